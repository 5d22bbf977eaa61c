"""What a designer is told."""

from agentloop.events.design import DesignRequest, Memory, ReflectionRequest, Request, Trial
from agentloop.evolution import policy
from agentloop.evolution.ranking import score
from agentloop.evolution.state import Ask, State


def request_for(state: State, ask: Ask, seed: int) -> Request:
    history, generation, slot = state.history, state.generation, ask.slot
    shared = {
        "generation": generation.number,
        "seed": seed,
        "facts": state.start.facts,
        "budget": policy.training_budget(state.settings),
        "objective": state.objective,
        "memory": history.memory if state.settings.memory else Memory(best=history.memory.best),
        "population": tuple(history.members.values()),
        "rejections": ask.rejections,
    }
    if slot.agent == "reflection":
        return ReflectionRequest.model_validate({**shared, "lessons": generation.lessons})
    parents = tuple(history.members[parent] for parent in slot.parents)
    request = DesignRequest.model_validate(
        {**shared, "operator": slot.agent, "slot": slot.index, "parents": parents, "forbidden": ()}
    )
    forbidden = history.forbidden + tuple(generation.pool) if state.settings.deduplication else ()
    # Validating the whole history for each call would make a run's cost grow with its square.
    request = request.model_copy(update={"forbidden": forbidden})
    return _for_baseline(request, state) if state.settings.baseline else request


def _for_baseline(request: DesignRequest, state: State) -> DesignRequest:
    """One long generation zero. Its slots count on, so that a designer's angles all have their turn."""
    slot = request.generation * state.settings.trainings + request.slot
    trials = _trials(state) if state.settings.baseline == "tpe" else ()
    return request.model_copy(
        update={"generation": 0, "slot": slot, "memory": Memory(), "population": (), "trials": trials}
    )


def _trials(state: State) -> tuple[Trial, ...]:
    history = state.history
    scored = [(t.design, score(t.result.metrics, state.objective)) for t in history.trainings]
    tried = sorted([*scored, *((design, None) for design in history.failed)], key=lambda t: t[0].generation)
    return tuple(Trial(spec=design.proposal.spec, score=achieved) for design, achieved in tried)
