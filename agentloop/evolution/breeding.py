"""Which designs a generation asks for, and from which parents (the paper's section 3.2)."""

import bisect
import itertools
import math
from collections import Counter

from agentloop.events.design import Operator
from agentloop.events.types import Slot
from agentloop.evolution import policy
from agentloop.evolution.state import State
from agentloop.spec.identity import distance


def opening_slots(state: State, generation: int) -> tuple[Slot, ...]:
    return _slots(state, generation, opening_counts(state, generation), Counter())


def opening_counts(state: State, generation: int) -> dict[Operator, int]:
    settings, counts = state.settings, policy.slot_counts(state.settings)
    if settings.baseline:
        return {"proposal": max(0, settings.trainings - (0 if generation else len(settings.start)))}
    if generation > 0 and not settings.crossover:
        return {"proposal": counts.proposals, "mutation": counts.mutations + counts.crossovers}
    if generation > 0:
        return {"proposal": counts.proposals, "mutation": counts.mutations, "crossover": counts.crossovers}
    return {"proposal": counts.first_proposals} if len(settings.start) < settings.trainings else {}


def can_refill(state: State) -> bool:
    """A run that is nothing but its given designs asks no designer, even if one of them fails."""
    settings = state.settings
    only_given = settings.generations == 1 and len(settings.start) >= settings.trainings
    return state.generation.refills < policy.REFILLS and not only_given


def refill_slots(state: State) -> tuple[Slot, ...]:
    """One for each training. Proposals take part because a parent's near neighbours may be used up."""
    generation, trainings = state.generation, state.settings.trainings
    mutations = trainings // 2 if generation.number and not state.settings.baseline else 0
    counts: dict[Operator, int] = {"proposal": trainings - mutations, "mutation": mutations}
    return _slots(state, generation.number, counts, Counter(slot.agent for slot in generation.slots))


def _slots(
    state: State, generation: int, counts: dict[Operator, int], used: Counter[str]
) -> tuple[Slot, ...]:
    if len(state.history.survivors) == 1 and "crossover" in counts:
        counts = {**counts, "mutation": counts["mutation"] + counts["crossover"], "crossover": 0}
    return tuple(
        Slot(agent=operator, index=index, parents=_parents(state, operator, generation, index))
        for operator, count in counts.items()
        for index in range(used[operator], used[operator] + count)
    )


def _parents(state: State, operator: Operator, generation: int, index: int) -> tuple[str, ...]:
    """The better one first."""
    ranked = list(state.history.survivors)
    if operator == "proposal":
        return ()
    if operator == "crossover":
        return tuple(sorted(_crossover_parents(state, ranked, index), key=ranked.index))
    if index % 2 == 0 or len(ranked) == 1:
        return (ranked[0],)
    odds = list(itertools.accumulate(policy.PARENT_ODDS**place for place in range(len(ranked) - 1)))
    draw = policy.uniform(state.settings, "parent", (generation, index))
    return (ranked[1 + bisect.bisect_left(odds, draw * odds[-1])],)


def _crossover_parents(state: State, ranked: list[str], index: int) -> tuple[str, str]:
    """Each elite in turn, with the farthest of the better half; on the next turn, with the next farthest."""
    turn, place = divmod(index, min(policy.ELITES, len(ranked)))
    members, elite = state.history.members, ranked[place]
    competitive = [other for other in ranked[: max(2, math.ceil(len(ranked) / 2))] if other != elite]
    competitive.sort(key=lambda other: -round(distance(members[elite].spec, members[other].spec), 9))
    return elite, competitive[turn % len(competitive)]
