"""One run as a row of a comparison: what its log says, and how its models score."""

import itertools
from collections.abc import Callable, Mapping

from agentloop.events.jobs import Verdict
from agentloop.evolution.fold import Fold
from agentloop.evolution.ranking import rank
from agentloop.evolution.state import Training
from agentloop.record import Record
from agentloop.report.summary import Status, all_trainings, final_training, leaders, summarize
from agentloop.spec.algorithm import AlgorithmSpec


class Errors(Record):
    """Relative L2 errors."""

    worst: float
    """Of the fields."""
    pooled: float
    """Of all outputs in one norm."""
    outputs: dict[str, float]
    """Of each field and unknown function."""
    of_variation: float
    """The worst field's, relative to its variation about its mean. This is what the runtime estimates."""


Scoring = Callable[[str, bool], Errors]
"""From a model's hash, and whether to take it untrained."""


class Row(Record):
    task: str
    arm: str
    seed: int
    run: str
    status: Status
    reason: str | None
    final: float | None
    """The worst field's relative L2 error, or `physics` if the task has no reference."""
    searched: float | None
    """The same before the polish."""
    errors: Errors | None
    untrained: float | None
    constants: dict[str, float]
    """The relative error of each unknown constant."""
    winner: str | None
    verdict: Verdict | None
    estimate: float | None
    noisy: bool
    trainings: int
    work: float
    """Of the successful trainings and polishes."""
    seconds: float | None
    calls: int
    cost: float | None
    best_so_far: tuple[tuple[float, float], ...]
    """After each training, the work spent and the measure of the design that the search held to be best."""


def family(spec: AlgorithmSpec) -> str:
    kinds = [part.kind for part in (spec.features, spec.enrichment, spec.network, spec.training)]
    telling = [kind for kind in kinds if kind not in ("none", "linear", "whole")] or ["linear"]
    return " + ".join(telling + ["zoom"] * any(path.startswith("zoom.") for path in spec.effective))


def row(
    fold: Fold,
    labels: Mapping[str, object],
    scoring: Scoring | None,
    constants: Mapping[str, float],
    has_writer: bool,
) -> Row:
    """`labels` has the task, the arm, the run and the seconds."""
    state, summary = fold.state, summarize(fold, has_writer=has_writer)
    trainings, final = all_trainings(state), final_training(state)

    def measure(training: Training) -> float:
        return scoring(training.result.model, False).worst if scoring else training.result.metrics.physics

    spent = list(itertools.accumulate(training.result.metrics.work for training in trainings))
    bests = [rank(trainings[: count + 1], state)[0] for count in range(len(trainings))]
    polishing = sum(polish.metrics.work for polish in summary.polishes if polish.metrics)
    found = summary.unknowns or {}
    return Row.model_validate(
        {
            **labels,
            "seed": state.settings.seed,
            "status": summary.status,
            "reason": summary.reason,
            "final": final and measure(final),
            "searched": final and measure(leaders(state)[0]),
            "errors": final and scoring and scoring(final.result.model, False),
            "untrained": final and scoring and scoring(final.result.model, True).worst,
            "constants": {
                name: abs(found[name] - true) / abs(true or 1)
                for name, true in constants.items()
                if name in found
            },
            "winner": final and family(final.result.spec),
            "verdict": summary.verdict,
            "estimate": summary.error_estimate,
            "noisy": any(term.category == "data" for term in state.start.facts.terms),
            "trainings": len(trainings),
            "work": sum(spent[-1:]) + polishing,
            "calls": summary.llm.calls,
            "cost": summary.llm.cost,
            "best_so_far": list(zip(spent, map(measure, bests), strict=True)),
        }
    )
