import math
import statistics
import sys
from collections import Counter

import anyio
import pytest

from agentloop.errors import InputError
from agentloop.events.design import DesignRequest, Memory, Trial
from agentloop.llm.baselines import open_sampler, random_draws
from agentloop.llm.replies import parse
from agentloop.llm.space import Retracing, Space, position_of, span, value_at
from agentloop.spec.budget import Budget
from agentloop.spec.catalogue import CATALOGUE, NAMED_NUMBERS
from agentloop.spec.cost import plan
from agentloop.spec.identity import fingerprint
from agentloop.spec.wire import catalogue_for
from tests.stand_ins import FACTS

PARAMETERS = {p for kinds in CATALOGUE.values() for kind in kinds.values() for p in kind.parameters}


def asking(seed, trials=(), forbidden=(), work=2.0, denied=()):
    return DesignRequest(
        generation=0,
        seed=seed,
        facts=FACTS,
        budget=Budget(work=work, denied=denied),
        objective="physics",
        memory=Memory(),
        population=(),
        operator="proposal",
        slot=0,
        parents=(),
        forbidden=forbidden,
        trials=trials,
    )


def answer(name, request):
    return parse(request, anyio.run(open_sampler(name).answer, request, None)).spec


def test_positions_span_each_declared_range_with_the_default_at_zero():
    for parameter in (*PARAMETERS, *NAMED_NUMBERS.values()):
        low, high = span(parameter)
        ends = [value_at(parameter, position) for position in (low, 0, high)]
        assert ends == pytest.approx([parameter.low, parameter.default, parameter.high], rel=1e-4)
        for position in (0.7 * low, 0.4 * high):
            value = value_at(parameter, position)
            assert value_at(parameter, position_of(parameter, value)) == value


def test_random_search_reaches_every_kind_that_applies_and_none_that_is_denied():
    denied = ("activation.tanh", "optimizer.lbfgs")
    drawn = (next(random_draws(asking(seed, denied=denied))) for seed in range(300))
    seen = {(path.rpartition(".")[2], kind) for spec in drawn for path, kind in spec.effective.items()}
    assert {(slot, kind) for slot, kinds in catalogue_for(FACTS, denied).items() for kind in kinds} <= seen
    assert not seen & {("activation", "tanh"), ("optimizer", "lbfgs")}


def test_every_network_that_applies_has_a_fair_share_of_the_answers():
    networks = Counter(answer("random", asking(seed)).network.kind for seed in range(150))
    assert all(networks[kind] >= 8 for kind in catalogue_for(FACTS)["network"]), networks


def test_a_design_is_retraced_to_itself():
    space = Space(FACTS, ())
    for spec in (next(random_draws(asking(seed))) for seed in range(50)):
        if len(spec.stages) == 1:
            assert fingerprint(space.draw(Retracing(spec))) == fingerprint(spec)


@pytest.mark.parametrize("name", ["random", "tpe"])
def test_an_answer_fits_is_new_and_follows_from_its_request(name):
    trials = tuple(Trial(spec=answer("random", asking(seed)), score=seed or None) for seed in range(3))
    request = asking(7, trials, work=0.2)
    spec = answer(name, request)
    assert plan(spec, FACTS, request.budget).work <= 0.2 * (1 + 1e-9)
    assert answer(name, request) == spec != answer(name, asking(8, trials, work=0.2))
    assert answer(name, asking(7, trials, (fingerprint(spec),), work=0.2)) != spec


def test_tpe_learns_from_the_trials_and_random_search_does_not():
    def score(spec):
        return abs(math.log10(spec.sampling["points"] / 60)) + (spec.network.kind != "linear")

    def draw(name, request):
        """Before the cost model has its say, whose every change would give other answers."""
        return next(open_sampler(name).draws(request))

    tried = [draw("random", asking(seed)) for seed in range(30)]
    trials = tuple(Trial(spec=spec, score=score(spec)) for spec in tried)
    random, tpe = (
        statistics.mean(score(draw(name, asking(100 + seed, trials))) for seed in range(20))
        for name in ("random", "tpe")
    )
    assert tpe < random - 1


def test_tpe_without_optuna_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.delitem(sys.modules, "agentloop.llm.tpe", raising=False)
    with pytest.raises(InputError, match="pip install optuna"):
        open_sampler("tpe")
