"""A run's result as one value: what `show --json` prints."""

import itertools
from collections.abc import Sequence
from typing import Literal

from agentloop.events.design import Lesson, Operator
from agentloop.events.entry import Entry
from agentloop.events.jobs import Diagnostics, Estimated, JobFailed, Metrics, PolishJob, Trained, Verdict
from agentloop.events.settings import Agent, Objective, SearchSettings
from agentloop.events.types import RunFailed, RunFinished, StopReason
from agentloop.evolution.fold import Fold
from agentloop.evolution.ranking import pareto_front, rank, score, within_residual
from agentloop.evolution.spending import Tally, total
from agentloop.evolution.state import State, Training
from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.identity import Change

Status = Literal["running", "suspended", "finished", "failed"]


class TrainingSummary(Record):
    key: str
    generation: int
    fingerprint: str
    operator: Operator
    parents: tuple[str, ...]
    changes: tuple[Change, ...]
    predicted_improvement: float
    score: float
    metrics: Metrics
    diagnostics: Diagnostics
    model: str
    spec: AlgorithmSpec


class Best(TrainingSummary):
    """The winning design. Its score, metrics and model are those of its polish, if that is better."""

    polished: bool
    within_max_residual: bool


class GenerationSummary(Record):
    generation: int
    best: str
    trainings: tuple[TrainingSummary, ...]


class PolishSummary(Record):
    variant: int
    score: float | None = None
    metrics: Metrics | None = None
    model: str | None = None
    spec: AlgorithmSpec | None = None
    """As the polish grew it."""
    failure: str | None = None


class Use(Record):
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class LlmUse(Use):
    agents: dict[Agent, Use]
    unsettled: Use
    """The worst case of calls that have no bill. It is not in the totals, but counts against the caps."""


class Summary(Record):
    task: str
    status: Status
    reason: str | None
    """Why the run is suspended or has failed."""
    digest: str
    events: int
    trainings: int
    best: Best | None
    unknowns: dict[str, float] | None
    verdict: Verdict | None
    error_estimate: float | None
    explanation: str | None
    uncertainties: dict[str, float] | None
    inseparable: tuple[tuple[str, ...], ...] | None
    llm: LlmUse
    objective: Objective
    stopped: StopReason | None
    settings: SearchSettings
    generations: tuple[GenerationSummary, ...]
    leaderboard: tuple[str, ...]
    """The survivors and the current generation, best first."""
    pareto_front: tuple[str, ...] | None
    polishes: tuple[PolishSummary, ...]
    setbacks: tuple[Lesson, ...]


def leaders(state: State) -> list[Training]:
    survivors, children = list(state.history.survivors.values()), state.children()
    return rank([*survivors, *children], state) if children else survivors


def final_training(state: State) -> Training | None:
    """The best design so far, with the model that `predict` uses."""
    best = next(iter(leaders(state)), None)
    if best and isinstance(state.ending, RunFinished) and (key := state.ending.polish):
        polished = state.result(key)
        if isinstance(polished, Trained):
            return Training(key, best.design, polished)
    return best


def all_trainings(state: State) -> list[Training]:
    return [*state.history.trainings, *state.children()]


def seconds_open(entries: Sequence[Entry]) -> float:
    """For how long any process had the run open."""
    opened = list(itertools.dropwhile(lambda entry: entry.type != "run_opened", entries))
    pairs = itertools.pairwise(opened)
    return sum(b.time - a.time for a, b in pairs if b.type not in ("run_opened", "settings_changed"))


def summarize(fold: Fold, *, has_writer: bool) -> Summary:
    state = fold.state
    trainings, ranked, final = all_trainings(state), leaders(state), final_training(state)
    status, reason = _status(state, has_writer)
    judged = state.result(state.ending.estimate) if isinstance(state.ending, RunFinished) else None
    estimate = judged if isinstance(judged, Estimated) else None
    verdict, explanation = (estimate.verdict, estimate.explanation) if estimate else (None, None)
    if isinstance(judged, JobFailed):
        verdict, explanation = "uncertain", f"The error could not be estimated. {judged.reason}"
    front = pareto_front([training for training in trainings if within_residual(training, state)])
    return Summary(
        task=state.start.name,
        status=status,
        reason=reason,
        digest=fold.digest.hexdigest(),
        events=fold.last.seq,
        trainings=len(trainings),
        best=final
        and Best(
            **dict(_training(final, state)),
            polished=final.key != ranked[0].key,
            within_max_residual=within_residual(final, state),
        ),
        unknowns=(final and final.result.unknowns) or None,
        verdict=verdict,
        error_estimate=estimate and estimate.error_estimate,
        explanation=explanation,
        uncertainties=(estimate and estimate.uncertainties) or None,
        inseparable=(estimate and estimate.inseparable) or None,
        llm=llm_use(state),
        objective=state.objective,
        stopped=state.stopped,
        settings=state.settings,
        generations=tuple(
            _generation(number, list(group), state)
            for number, group in itertools.groupby(trainings, lambda training: training.design.generation)
        ),
        leaderboard=tuple(training.fingerprint for training in ranked),
        pareto_front=tuple(training.fingerprint for training in front) if state.start.has_reference else None,
        polishes=_polishes(state),
        setbacks=state.history.setbacks,
    )


def _status(state: State, has_writer: bool) -> tuple[Status, str | None]:
    if isinstance(state.ending, RunFailed):
        return "failed", state.ending.reason
    if state.ending:
        return "finished", None
    if state.suspension:
        return "suspended", state.suspension.reason
    return ("running", None) if has_writer else ("suspended", "Its process ended without a word.")


def _training(training: Training, state: State) -> TrainingSummary:
    design, result = training.design, training.result
    return TrainingSummary(
        key=training.key,
        generation=design.generation,
        fingerprint=design.fingerprint,
        operator=design.operator,
        parents=design.parents,
        changes=design.changes,
        predicted_improvement=design.proposal.predicted_improvement,
        score=score(result.metrics, state.objective),
        metrics=result.metrics,
        diagnostics=result.diagnostics,
        model=result.model,
        spec=design.proposal.spec,
    )


def _generation(number: int, trainings: list[Training], state: State) -> GenerationSummary:
    return GenerationSummary(
        generation=number,
        best=rank(trainings, state)[0].fingerprint,
        trainings=tuple(_training(training, state) for training in trainings),
    )


def _polishes(state: State) -> tuple[PolishSummary, ...]:
    polishes = []
    for request, result in state.jobs.values():
        if isinstance(job := request.job, PolishJob) and isinstance(result, JobFailed):
            polishes.append(PolishSummary(variant=job.variant, failure=result.reason))
        elif isinstance(job, PolishJob) and isinstance(result, Trained):
            polishes.append(
                PolishSummary(
                    variant=job.variant,
                    score=score(result.metrics, state.objective),
                    metrics=result.metrics,
                    model=result.model,
                    spec=result.spec,
                )
            )
    return tuple(polishes)


def _use(tally: Tally) -> Use:
    return Use(
        calls=tally.calls,
        input_tokens=tally.input_tokens,
        output_tokens=tally.output_tokens,
        cost=None if tally.unpriced else tally.cost,
    )


def llm_use(state: State) -> LlmUse:
    spending = state.spending.abandon()
    return LlmUse(
        **dict(_use(total(spending.measured.values()))),
        agents={agent: _use(tally) for agent, tally in sorted(spending.measured.items())},
        unsettled=_use(spending.unsettled),
    )
