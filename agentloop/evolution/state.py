"""All that a run knows. It is a fold over the log, and is never changed in place."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from agentloop.events.calls import Reply
from agentloop.events.design import Lesson, Member, Memory, Rejection, Request
from agentloop.events.jobs import JobResult, Trained
from agentloop.events.settings import Objective, SearchSettings
from agentloop.events.types import (
    CallRequested,
    DesignAccepted,
    JobRequested,
    RunFailed,
    RunFinished,
    RunOpened,
    RunStarted,
    RunSuspended,
    Slot,
    StopReason,
)
from agentloop.evolution.spending import Spending


class Training(NamedTuple):
    """A design with its trained model."""

    key: str
    design: DesignAccepted
    result: Trained

    @property
    def fingerprint(self) -> str:
        return self.design.fingerprint


class Ask(NamedTuple):
    slot: Slot
    rejections: tuple[Rejection, ...] = ()


class Call(NamedTuple):
    event: CallRequested
    request: Request
    reply: Reply | None = None


class Assignment(NamedTuple):
    event: JobRequested
    result: JobResult | None = None


class Generation(NamedTuple):
    """The latest generation: while it is bred and trained, and then until the next one starts."""

    number: int = -1
    closed: bool = True
    slots: tuple[Slot, ...] = ()
    refills: int = 0
    judged: int = 0
    """How many designs and replies have been accepted or rejected."""
    pool: Mapping[str, DesignAccepted] = {}
    picks: tuple[str, ...] = ()
    rejection: str = ""
    """The latest reason."""
    lessons: tuple[Lesson, ...] = ()
    """The refusals so far; once it is closed, all."""
    reflected: bool = False

    def key(self, *place: object) -> str:
        return "/".join((f"g{self.number}", *map(str, place)))


class History(NamedTuple):
    """What the closed generations have left."""

    trainings: tuple[Training, ...] = ()
    trusted: tuple[Training, ...] = ()
    """The few of them with the best physics, which needs no reference. Best first."""
    setbacks: tuple[Lesson, ...] = ()
    """The designs that were refused, or whose training failed."""
    failed: tuple[DesignAccepted, ...] = ()
    """Those of them whose training failed."""
    taken: Mapping[str, int] = {}
    """The generation of each fingerprint that was trained or refused."""
    forbidden: tuple[str, ...] = ()
    """The keys of `taken`, which all of a generation's first requests share."""
    survivors: Mapping[str, Training] = {}
    """Best first."""
    members: Mapping[str, Member] = {}
    """The survivors, as designers see them."""
    bests: tuple[Training, ...] = ()
    """The best so far after each generation, since scores last changed their meaning."""
    memory: Memory = Memory()


class State(NamedTuple):
    start: RunStarted
    settings: SearchSettings
    ranked_under: SearchSettings
    """The settings under which the survivors were trained and ranked."""
    revision: int = 0
    """How often the settings have changed."""
    opened: RunOpened | None = None
    spending: Spending = Spending()
    history: History = History()
    generation: Generation = Generation()
    due: tuple[Ask, ...] = ()
    """Waiting to be requested."""
    calls: Mapping[str, Call] = {}
    """Requested and not yet judged, oldest first."""
    jobs: Mapping[str, Assignment] = {}
    """Of the latest generation, with its estimates and polishes."""
    stopped: StopReason | None = None
    ending: RunFinished | RunFailed | None = None
    suspension: RunSuspended | None = None

    @property
    def objective(self) -> Objective:
        blind = self.settings.objective == "auto" and not self.start.has_reference
        return "physics" if blind else self.settings.objective

    def result(self, key: str) -> JobResult | None:
        return self.jobs[key].result if key in self.jobs else None

    def picked(self) -> Iterator[tuple[str, DesignAccepted, JobResult | None]]:
        """The latest generation's selected designs, with the keys and the results of their trainings."""
        for index, fingerprint in enumerate(self.generation.picks):
            key = self.generation.key("train", index)
            yield key, self.generation.pool[fingerprint], self.result(key)

    def children(self) -> list[Training]:
        """The successful trainings that have not yet passed into the history."""
        if self.generation.closed:
            return []
        return [Training(key, design, got) for key, design, got in self.picked() if isinstance(got, Trained)]

    def retraining_key(self, survivor: Training) -> str:
        return self.generation.key("retrain", self.revision, survivor.fingerprint)

    def unanswered(self) -> list[CallRequested | JobRequested]:
        calls = [call.event for call in self.calls.values() if call.reply is None]
        return [*calls, *(job.event for job in self.jobs.values() if job.result is None)]
