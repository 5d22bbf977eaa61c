"""Scores, the order of trained designs under each objective, and who survives (the paper's section 3.4)."""

import math
from collections.abc import Iterable, Sequence

from agentloop.events.jobs import Metrics
from agentloop.events.settings import Objective
from agentloop.evolution import policy
from agentloop.evolution.state import State, Training
from agentloop.spec.identity import nearest_distance


def _number(value: float | None) -> float:
    return math.inf if value is None or math.isnan(value) else value


def score(metrics: Metrics, objective: Objective) -> float:
    """The primary metric. Lower is better."""
    return _number({"mse": metrics.mse, "physics": metrics.physics}.get(objective, metrics.relative_l2))


def pareto_front(trainings: Sequence[Training]) -> list[Training]:
    """Those that no other beats in both error and residual, from the least error to the least residual."""

    def point(training: Training) -> tuple[float, float]:
        return _number(training.result.metrics.relative_l2), _number(training.result.metrics.residual)

    front: list[Training] = []
    for training in sorted(trainings, key=point):
        if not front or point(training)[1] < point(front[-1])[1]:
            front.append(training)
    return front


def most_trusted(trainings: Iterable[Training]) -> tuple[Training, ...]:
    """Enough distinct models to give any one its peers. By physics, so that the reference has no part."""
    distinct = {training.result.model: training for training in trainings}
    ranked = sorted(distinct.values(), key=lambda training: score(training.result.metrics, "physics"))
    return tuple(ranked[: policy.PEERS + 1])


def within_residual(training: Training, state: State) -> bool:
    limit = state.settings.max_residual
    return limit is None or training.result.metrics.residual <= limit


def _tiers(trainings: Sequence[Training], objective: Objective) -> dict[str, int]:
    """By key. A lower tier ranks higher, whatever the scores."""
    if objective == "pareto":
        tiers: dict[str, int] = {}
        while rest := [training for training in trainings if training.key not in tiers]:
            tiers |= dict.fromkeys((training.key for training in pareto_front(rest)), len(tiers))
        return tiers
    physics = {training.key: score(training.result.metrics, "physics") for training in trainings}
    limit = policy.COMPETITIVE_PHYSICS * min(physics.values(), default=0) if objective == "auto" else math.inf
    return {key: value > limit for key, value in physics.items()}


def rank(trainings: Sequence[Training], state: State) -> list[Training]:
    """Best first. Ties keep their order, so a newcomer must be strictly better to displace a survivor."""
    objective = state.objective
    admissible = [training for training in trainings if within_residual(training, state)]
    others = [training for training in trainings if not within_residual(training, state)]
    tiers = _tiers(admissible, objective)

    def order(training: Training) -> tuple[int, float, float]:
        metrics = training.result.metrics
        secondary = metrics.relative_l2 if objective == "mse" else metrics.residual
        return tiers[training.key], score(metrics, objective), _number(secondary)

    return sorted(admissible, key=order) + sorted(others, key=lambda t: _number(t.result.metrics.residual))


def survivors(trainings: Sequence[Training], state: State) -> tuple[str, ...]:
    """The elites, and then those that best balance rank against distance from the ones kept. Best first."""
    ranked = rank(trainings, state)
    size = min(state.settings.population, len(ranked))
    if not state.settings.elitism:
        return _without_elites(ranked, size, state)
    elites, diversity = policy.ELITES, policy.DIVERSITY * state.settings.diversity
    if state.objective == "pareto":
        elites = max(elites, len(pareto_front([t for t in ranked if within_residual(t, state)])))
    specs = [training.design.proposal.spec for training in ranked]
    nearest = dict.fromkeys(range(len(ranked)), 1.0)

    def merit(place: int) -> float:
        return round((1 - diversity) * (1 - place / len(ranked)) + diversity * nearest[place], 9)

    for count in range(size):
        kept = count if count < elites else max(nearest, key=merit)
        del nearest[kept]
        if count + 1 == size:
            break
        for place in nearest:
            if place >= elites:
                nearest[place] = nearest_distance(specs[place], (specs[kept],), nearest[place])
    return tuple(training.fingerprint for place, training in enumerate(ranked) if place not in nearest)


def _without_elites(ranked: list[Training], size: int, state: State) -> tuple[str, ...]:
    """No rank protects an older design: the children stay, then the most distant, then the youngest."""
    kept = {t.key: t for t in ranked if t.design.generation == state.generation.number}

    def merit(training: Training) -> tuple[float, int, str]:
        apart = nearest_distance(
            training.design.proposal.spec, (t.design.proposal.spec for t in kept.values())
        )
        return round(apart, 9) * state.settings.diversity, training.design.generation, training.fingerprint

    while len(kept) < size:
        chosen = max((training for training in ranked if training.key not in kept), key=merit)
        kept[chosen.key] = chosen
    return tuple(training.fingerprint for training in ranked if training.key in kept)[:size]
