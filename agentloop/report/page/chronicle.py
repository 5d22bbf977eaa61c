"""What a run's state forgets and its page needs: every call, every curve, every failure, and the times."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentloop.events import types as events
from agentloop.events.calls import Prompt, Reply
from agentloop.events.design import Proposal
from agentloop.events.entry import Entry
from agentloop.events.jobs import Curves, JobFailed, Trained
from agentloop.evolution.fold import Fold
from agentloop.report.summary import seconds_open, summarize


@dataclass
class Exchange:
    """One call to a designer, however often it was sent."""

    key: str
    generation: int
    designer: str = ""
    prompts: list[Prompt] = field(default_factory=list)
    """Several only if the run was resumed with other templates."""
    faults: list[str] = field(default_factory=list)
    reply: Reply | None = None
    outcome: events.DesignAccepted | events.ReplyRejected | events.DirectiveSet | None = None


class Failure(NamedTuple):
    job: events.JobRequested
    reason: str


class Chronicle:
    def __init__(self, entries: Sequence[Entry], *, has_writer: bool) -> None:
        self.exchanges: dict[str, Exchange] = {}
        self.proposals: dict[str, Proposal] = {}
        """By fingerprint."""
        self.curves: dict[str, Curves] = {}
        """By model."""
        self.failures: list[Failure] = []
        self.leaders: dict[int, str] = {}
        """The best design so far, at the end of each generation."""
        fold = self._fold = Fold.of(entries[:1])
        self.began, self.seconds = fold.last.time, seconds_open(entries)
        for entry in entries[1:]:
            self._note(fold.add(entry))
        self.state, self.summary = fold.state, summarize(fold, has_writer=has_writer)
        if self.state.children():
            self.leaders[self.state.generation.number] = self.summary.leaderboard[0]

    def _note(self, event: events.Event) -> None:
        match event:
            case events.CallRequested():
                self.exchanges[event.key] = Exchange(event.key, self._fold.state.generation.number)
            case events.CallSent():
                exchange = self.exchanges[event.key]
                exchange.designer = event.designer
                if event.prompt and event.prompt not in exchange.prompts:
                    exchange.prompts.append(event.prompt)
            case events.CallFailed():
                self.exchanges[event.key].faults.append(event.reason)
            case events.CallAnswered():
                self.exchanges[event.key].reply = event.reply
            case events.DesignAccepted() | events.ReplyRejected() | events.DirectiveSet():
                if isinstance(event, events.DesignAccepted):
                    self.proposals[event.fingerprint] = event.proposal
                # A design that the user gave had no call.
                if event.key in self.exchanges:
                    self.exchanges[event.key].outcome = event
            case events.JobFinished(result=Trained() as result):
                self.curves[result.model] = result.curves
            case events.JobFinished(result=JobFailed() as result):
                self.failures.append(Failure(self._fold.state.jobs[event.key].event, result.reason))
            case events.GenerationClosed():
                self.leaders[event.generation] = event.survivors[0]
