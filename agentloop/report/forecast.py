"""What a run may cost, said before its first call."""

from collections import Counter
from collections.abc import Iterator, Mapping

from agentloop.events.calls import Prompt
from agentloop.events.settings import Agent
from agentloop.events.types import Slot
from agentloop.evolution import policy
from agentloop.evolution.breeding import opening_counts
from agentloop.evolution.requests import request_for
from agentloop.evolution.spending import Tally, total
from agentloop.evolution.state import Ask, State
from agentloop.llm.designer import Designer
from agentloop.llm.prompts import CALL_TOKENS, PromptKit

_BYTES_PER_TOKEN = 4


def forecast(state: State, designers: Mapping[Agent, Designer], kit: PromptKit) -> Iterator[str]:
    """Say nothing if no LLM is called."""
    planned: Counter[Agent] = Counter()
    for generation in range(state.generation.number + state.generation.closed, state.settings.generations):
        planned.update(opening_counts(state, generation))
        planned["reflection"] += generation > 0 and policy.reflects(state.settings)
    request = request_for(state, Ask(Slot(agent="proposal", index=0)), seed=0)
    longest = Prompt(system=kit.system, user=" " * (_BYTES_PER_TOKEN * kit.user_tokens))
    llms = {agent: designers[agent] for agent in +planned if designers[agent].reads_prompts}
    if not llms:
        return
    worst = {agent: Tally.of(designer.worst_case(request, longest)) for agent, designer in llms.items()}
    most = total(worst[agent] for agent in llms for _ in range(planned[agent]))
    cost = "at a price that is not known" if most.unpriced else f"and cost ${most.cost:.2f}"
    names = ", ".join(sorted({llm.name for llm in llms.values()}))
    yield (
        f"The run plans up to {most.calls} calls to {names}, "
        f"each of about {CALL_TOKENS:,} tokens plus any thinking. At their worst they may use "
        f"{most.tokens:,} tokens, {cost}. A rejected reply is asked for again up to "
        f"{policy.ATTEMPTS - 1} times. --max-cost and --max-tokens are hard caps."
    )
