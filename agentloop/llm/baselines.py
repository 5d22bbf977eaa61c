"""Random search and TPE as designers. An answer follows from its request alone, so resume and replay hold."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agentloop.errors import InputError
from agentloop.events.calls import Prompt, Reply
from agentloop.events.design import DesignRequest, Proposal, Request
from agentloop.llm.designer import FreeDesigner
from agentloop.llm.space import OPTIONAL, Space, span, value_at
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.catalogue import Parameter
from agentloop.spec.cost import RefusedDesignError, plan
from agentloop.spec.identity import fingerprint

DRAWS = 2000
"""For one answer. Only the one that is answered costs a training."""
DRAWS_PER_NETWORK = 150
"""Before random search draws another kind. Changing it at once would favour the kinds that fit easily."""
TUNED = 0.2
"""The chance of each named number. At even odds, nearly every random design would zoom somewhere."""
LEAST_STEPS = 20
"""For each window of an iterative stage. A design that gets fewer is too large for its budget."""


@dataclass(frozen=True)
class Sampler(FreeDesigner):
    name: str
    draws: Callable[[DesignRequest], Iterator[AlgorithmSpec]]

    async def answer(self, request: Request, prompt: Prompt | None) -> Reply:
        """The first draw that is new and fits, or else the last, which the search judges like any other."""
        assert isinstance(request, DesignRequest)
        for spec in itertools.islice(self.draws(request), DRAWS):
            if _is_usable(spec, request):
                break
        proposal = Proposal.unclaimed(spec)
        return Reply(text=proposal.model_dump_json(exclude_defaults=True), model=self.name)


def open_sampler(name: str) -> Sampler:
    if name == "random":
        return Sampler(name, random_draws)
    try:
        from agentloop.llm.tpe import tpe_draws
    except ModuleNotFoundError as error:
        raise InputError(f"The tpe baseline needs Optuna ({error}). Run: pip install optuna") from error
    return Sampler(name, lambda request: (tpe_draws if request.trials else random_draws)(request))


def _is_usable(spec: AlgorithmSpec, request: DesignRequest) -> bool:
    if not spec.network.has_layers and spec.features.kind == spec.enrichment.kind == "none":
        # An affine function, which nobody would spend a training on.
        return False
    try:
        steps = plan(spec, request.facts, request.budget).steps
    except RefusedDesignError:
        return False
    least = 0 if request.budget.steps else LEAST_STEPS * spec.windows
    starved = any(stage.has_share and count < least for stage, count in zip(spec.stages, steps, strict=True))
    return not starved and fingerprint(spec) not in request.forbidden


class _Dice:
    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self.held: dict[str, str] = {}

    def word(self, path: str, options: Sequence[str]) -> str:
        if options == OPTIONAL:
            return OPTIONAL[self._rng.random() < TUNED]
        return self.held.get(path) or self._rng.choice(options)

    def number(self, name: str, path: str, parameter: Parameter) -> float:
        return value_at(parameter, self._rng.uniform(*span(parameter)))


def random_draws(request: DesignRequest) -> Iterator[AlgorithmSpec]:
    space, dice = Space(request.facts, request.budget.denied, request.budget.activations), _Dice(request.seed)
    while True:
        dice.held = {}
        yield (first := space.draw(dice))
        dice.held = {"network": first.network.kind}
        yield from (space.draw(dice) for _ in range(DRAWS_PER_NETWORK))
