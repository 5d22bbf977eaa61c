"""What designers are asked, and what they answer. LLM designers render a request; others read it as data."""

from typing import Literal, Self

from agentloop.events.jobs import Diagnostics, Metrics
from agentloop.problem.facts import ProblemFacts
from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.identity import Change

Operator = Literal["proposal", "mutation", "crossover"]


class Member(Record):
    """A trained design. Lower scores are better."""

    fingerprint: str
    generation: int
    spec: AlgorithmSpec
    score: float
    metrics: Metrics
    diagnostics: Diagnostics


class Lesson(Record):
    """What became of one design, against the better of its parents."""

    generation: int
    operator: Operator
    fingerprint: str
    changes: tuple[Change, ...]
    """Empty for a design without parents."""
    summary: str
    """The design in one line."""
    score: float | None
    parent_score: float | None
    failure: str | None = None
    """Why it was refused or could not be trained."""


class Memory(Record):
    previous_best: float | None = None
    generation_best: float | None = None
    best: float | None = None
    best_summary: str = ""
    successes: tuple[Lesson, ...] = ()
    failures: tuple[Lesson, ...] = ()
    directive: str = ""


class Trial(Record):
    spec: AlgorithmSpec
    score: float | None
    """None if its training failed."""


class Rejection(Record):
    reply: str
    reason: str


class _Asking(Record):
    generation: int
    seed: int
    facts: ProblemFacts
    budget: Budget
    objective: str
    memory: Memory
    population: tuple[Member, ...]
    """Best first."""
    rejections: tuple[Rejection, ...] = ()
    """The earlier attempts at this slot."""


class DesignRequest(_Asking):
    operator: Operator
    slot: int
    """Counts this operator's calls in the generation, refills included."""
    parents: tuple[Member, ...]
    forbidden: tuple[str, ...]
    """Every fingerprint that is taken, oldest first."""
    trials: tuple[Trial, ...] = ()
    """Every training of the earlier generations. Only the `tpe` baseline is told them."""


class ReflectionRequest(_Asking):
    lessons: tuple[Lesson, ...]
    """Of this generation."""


class Proposal(Record):
    """A design, with the designer's hypothesis about it."""

    spec: AlgorithmSpec
    parents: tuple[str, ...]
    changed_fields: tuple[str, ...]
    preserved_strengths: tuple[str, ...]
    avoided_failures: tuple[str, ...]
    predicted_improvement: float
    """The expected fall in the score, as a fraction from 0 to 1."""
    novelty_claim: str
    rationale: str

    @classmethod
    def unclaimed(cls, spec: AlgorithmSpec) -> Self:
        """A design that comes with no hypothesis."""
        return cls(
            spec=spec,
            parents=(),
            changed_fields=(),
            preserved_strengths=(),
            avoided_failures=(),
            predicted_improvement=0,
            novelty_claim="",
            rationale=spec.metadata.rationale,
        )


class Reflection(Record):
    directive: str


Request = DesignRequest | ReflectionRequest
