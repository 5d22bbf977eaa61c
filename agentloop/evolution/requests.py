"""What a designer is told."""

from agentloop.events.design import DesignRequest, ReflectionRequest, Request
from agentloop.evolution import policy
from agentloop.evolution.state import Ask, State


def request_for(state: State, ask: Ask, seed: int) -> Request:
    history, generation, slot = state.history, state.generation, ask.slot
    shared = {
        "generation": generation.number,
        "seed": seed,
        "facts": state.start.facts,
        "budget": policy.training_budget(state.settings),
        "objective": state.objective,
        "memory": history.memory,
        "population": tuple(history.members.values()),
        "rejections": ask.rejections,
    }
    if slot.agent == "reflection":
        return ReflectionRequest.model_validate({**shared, "lessons": generation.lessons})
    parents = tuple(history.members[parent] for parent in slot.parents)
    request = DesignRequest.model_validate(
        {**shared, "operator": slot.agent, "slot": slot.index, "parents": parents, "forbidden": ()}
    )
    # Validating the whole history for each call would make a run's cost grow with its square.
    return request.model_copy(update={"forbidden": history.forbidden + tuple(generation.pool)})
