"""Every event of a run.

A *decision* follows from the events before it, and replay recomputes it. A *result* comes from a designer or
from the hardware, under the key of its request. The rest is *operation*: it changes no result.
"""

from typing import Literal

from pydantic import JsonValue

from agentloop.events.calls import Prompt, Reply, Usage
from agentloop.events.design import Lesson, Operator, Proposal
from agentloop.events.jobs import Job, JobResult
from agentloop.events.settings import Agent, Operations, SearchSettings
from agentloop.problem.facts import ProblemFacts
from agentloop.problem.source import TaskSource
from agentloop.record import Record
from agentloop.spec.identity import Change

StopReason = Literal["generations", "tolerance", "noise", "plateau"]


class RunStarted(Record):
    type: Literal["run_started"] = "run_started"
    name: str
    source: TaskSource
    facts: ProblemFacts
    has_reference: bool
    settings: SearchSettings


class SettingsChanged(Record):
    """The run is extended or forked."""

    type: Literal["settings_changed"] = "settings_changed"
    settings: SearchSettings


class Slot(Record):
    """A place for one answer from one agent."""

    agent: Agent
    index: int
    parents: tuple[str, ...] = ()


class GenerationStarted(Record):
    type: Literal["generation_started"] = "generation_started"
    generation: int
    slots: tuple[Slot, ...]


class PoolRefilled(Record):
    type: Literal["pool_refilled"] = "pool_refilled"
    generation: int
    slots: tuple[Slot, ...]


class CallRequested(Record):
    type: Literal["call_requested"] = "call_requested"
    key: str
    slot: Slot
    seed: int


class DesignAccepted(Record):
    """The design is valid, new and affordable: it joins the generation's pool."""

    type: Literal["design_accepted"] = "design_accepted"
    key: str
    generation: int
    operator: Operator
    fingerprint: str
    parents: tuple[str, ...]
    changes: tuple[Change, ...]
    """Against the better parent."""
    novelty: float
    """The distance to the nearest survivor."""
    work: float
    proposal: Proposal


class ReplyRejected(Record):
    type: Literal["reply_rejected"] = "reply_rejected"
    key: str
    reason: str
    ask_again: bool
    lesson: Lesson | None = None
    """For the memory, if the cost model refused the design."""


class Pick(Record):
    fingerprint: str
    q: float


class DesignsSelected(Record):
    type: Literal["designs_selected"] = "designs_selected"
    generation: int
    picks: tuple[Pick, ...]
    """In the order in which they train."""


class JobRequested(Record):
    type: Literal["job_requested"] = "job_requested"
    key: str
    fingerprint: str
    job: Job


class GenerationClosed(Record):
    type: Literal["generation_closed"] = "generation_closed"
    generation: int
    survivors: tuple[str, ...]
    """Best first."""
    lessons: tuple[Lesson, ...]


class SurvivorsRanked(Record):
    """After a fork that changed what a score means."""

    type: Literal["survivors_ranked"] = "survivors_ranked"
    survivors: tuple[str, ...]


class DirectiveSet(Record):
    type: Literal["directive_set"] = "directive_set"
    key: str
    directive: str


class SearchStopped(Record):
    type: Literal["search_stopped"] = "search_stopped"
    reason: StopReason


class RunFinished(Record):
    type: Literal["run_finished"] = "run_finished"
    polish: str | None
    """The key of the polish that gave the final model, if one beat the winner."""
    estimate: str
    """The key of the job that judged the final model."""


class RunFailed(Record):
    type: Literal["run_failed"] = "run_failed"
    reason: str


class CallAnswered(Record):
    type: Literal["call_answered"] = "call_answered"
    key: str
    reply: Reply


class JobFinished(Record):
    type: Literal["job_finished"] = "job_finished"
    key: str
    result: JobResult


class RunOpened(Record):
    """A process took the run over. All that follows was decided by its policy, and worded by its prompts."""

    type: Literal["run_opened"] = "run_opened"
    policy: str
    operations: Operations
    prompt_kit: dict[str, JsonValue]
    environment: dict[str, str]


class CallSent(Record):
    """Committed before the call leaves. The reservation counts as spent until the call is settled."""

    type: Literal["call_sent"] = "call_sent"
    key: str
    designer: str
    prompt: Prompt | None
    reserved: Usage


class CallFailed(Record):
    type: Literal["call_failed"] = "call_failed"
    key: str
    reason: str
    usage: Usage | None
    """None if unknown: the reservation stays spent."""


class JobStarted(Record):
    type: Literal["job_started"] = "job_started"
    key: str


class WorkerLost(Record):
    type: Literal["worker_lost"] = "worker_lost"
    key: str
    reason: str


class RunSuspended(Record):
    type: Literal["run_suspended"] = "run_suspended"
    reason: str


Decision = (
    GenerationStarted
    | PoolRefilled
    | CallRequested
    | DesignAccepted
    | ReplyRejected
    | DesignsSelected
    | JobRequested
    | GenerationClosed
    | SurvivorsRanked
    | DirectiveSet
    | SearchStopped
    | RunFinished
    | RunFailed
)
Result = CallAnswered | JobFinished
Operation = RunOpened | CallSent | CallFailed | JobStarted | WorkerLost | RunSuspended
Event = RunStarted | SettingsChanged | Decision | Result | Operation
