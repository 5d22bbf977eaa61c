"""Concurrency, retries and money."""

import io
import itertools
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentloop import api
from agentloop.agents import calling
from agentloop.errors import InputError
from agentloop.events.calls import Usage
from agentloop.events.types import CallAnswered, CallFailed, CallSent, RunOpened
from agentloop.evolution.fold import Fold
from agentloop.llm.designer import ProviderError
from tests.stand_ins import USAGE, WORST, Stage, entries_of, erratic, events_of, sensible

SMALL = {"generations": 2, "trainings": 2}


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return Stage(erratic).search(tmp_path_factory.mktemp("calm"), workers=1, concurrency=1, **SMALL)


@pytest.fixture
def waits(monkeypatch):
    """The backoffs, which are noted and not waited for."""
    noted = []

    async def note(seconds):
        noted.append(seconds)

    monkeypatch.setattr(calling, "sleep", note)
    return noted


def failing(error, times=None, then=erratic):
    count = itertools.count()

    def reply(request):
        if times is None or next(count) < times:
            raise error
        return then(request)

    return reply


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(), workers=st.integers(1, 4), concurrency=st.integers(1, 8))
def test_delays_workers_and_concurrency_do_not_change_the_digest(
    calm, tmp_path_factory, seed, workers, concurrency
):
    rng, run = random.Random(seed), tmp_path_factory.mktemp("shuffled")
    stage = Stage(erratic, call_delay=lambda: rng.uniform(0, 0.02), job_delay=lambda: rng.uniform(0, 0.02))
    assert stage.search(run, workers=workers, concurrency=concurrency, **SMALL).digest == calm.digest
    assert api.replay(run).digest == calm.digest
    assert stage.calling.most <= concurrency


def test_another_seed_gives_another_digest(calm, run):
    assert Stage(erratic).search(run, seed=1, **SMALL).digest != calm.digest


@pytest.mark.parametrize(("device", "overlap"), [("cpu", 2), ("cuda", 1)])
def test_on_a_gpu_trainings_never_overlap_while_calls_do(run, device, overlap):
    stage = Stage(call_delay=lambda: 0.4, job_delay=lambda: 0.2)
    stage.search(run, device=device, workers=2, generations=1, trainings=2, polish=False)
    assert stage.training.most == overlap
    assert stage.calling.most > 1


def test_a_passing_fault_is_retried_with_backoff_outside_the_digest(calm, run, waits):
    stage = Stage(failing(ProviderError("503", retry=True), times=3))
    assert stage.search(run, concurrency=1, **SMALL).digest == calm.digest
    assert len(events_of(run, CallFailed)) == 3
    assert all(1 <= wait / (calling.FIRST_BACKOFF * 2**index) <= 1.5 for index, wait in enumerate(waits))


def test_the_wait_that_a_provider_names_is_obeyed(run, waits):
    Stage(failing(ProviderError("429", retry=True, wait=37), times=1)).search(run, **SMALL)
    assert waits == [37]


@pytest.mark.parametrize(
    ("error", "sends"),
    [
        (ProviderError("a wrong key", retry=False), 1),
        (ProviderError("an outage", retry=True), calling.SENDS),
        (ProviderError("come back tomorrow", retry=True, wait=86_400), 1),
    ],
)
def test_a_lasting_fault_suspends_with_its_cause_and_another_provider_can_go_on(
    calm, run, waits, error, sends
):
    stage = Stage(failing(error))
    summary = stage.search(run, llm="openai:first", concurrency=1, **SMALL)
    assert (summary.status, summary.trainings) == ("suspended", 0)
    assert str(error) in summary.reason
    assert len(stage.requests) == sends
    assert Stage(erratic).resume(run, llm="anthropic:second").digest == calm.digest
    assert [e.operations.designers["mutation"]["llm"] for e in events_of(run, RunOpened)] == [
        "openai:first",
        "anthropic:second",
    ]


def test_calls_in_flight_finish_before_a_suspension(run):
    delays = iter([0.3, 0.5, 0.5])
    stage = Stage(
        failing(ProviderError("quota", retry=False, usage=Usage()), 1), call_delay=lambda: next(delays)
    )
    summary = stage.search(run, **SMALL)
    assert len(events_of(run, CallAnswered)) == len(stage.requests) - 1 > 0
    assert summary.llm.unsettled.calls == 0


@pytest.mark.parametrize(
    ("cap", "limit", "measure"),
    [("max_cost", 0.115, lambda tally: tally.cost), ("max_tokens", 10_000, lambda tally: tally.tokens)],
)
def test_a_cap_holds_at_every_event_and_a_higher_one_goes_on(calm, run, cap, limit, measure):
    summary = Stage(erratic, call_delay=lambda: 0.01).search(run, **{cap: limit}, **SMALL)
    assert summary.status == "suspended"
    assert cap.replace("_", "-") in summary.reason
    first, *rest = entries_of(run)
    fold = Fold(first)
    for entry in rest:
        fold.add(entry)
        assert measure(fold.state.spending.committed) <= limit
    # Only two worst cases fit at once, but bills make room until the next cannot fit: seven calls.
    assert summary.llm.calls == 7
    assert Stage(erratic).resume(run).llm.calls == 7
    assert Stage(erratic).resume(run, **{cap: 1000 * limit}).digest == calm.digest


def test_a_call_without_a_bill_counts_as_its_worst_case(run, waits):
    stage = Stage(failing(ProviderError("timeout", retry=True, usage=None)))
    summary = stage.search(run, max_cost=2.5 * WORST.cost, **SMALL)
    assert len(stage.requests) == summary.llm.unsettled.calls == 2
    assert "--max-cost" in summary.reason


def test_a_cost_cap_on_a_model_without_a_price_is_refused(run):
    with pytest.raises(InputError, match="price of ollama:tiny is not known"):
        Stage().search(run, llm="ollama:tiny", max_cost=1)


def test_each_agent_has_its_own_model_and_its_own_account(run):
    stage = Stage()
    summary = stage.search(run, llm="openai:most", agents={"reflection": {"llm": "anthropic:wise"}}, **SMALL)
    assert stage.asked == {
        ("openai:most", "proposal"): 4,
        ("openai:most", "mutation"): 3,
        ("openai:most", "crossover"): 1,
        ("anthropic:wise", "reflection"): 1,
    }
    assert {agent: use.calls for agent, use in summary.llm.agents.items()} == {
        agent: calls for (_, agent), calls in stage.asked.items()
    }
    assert (summary.llm.input_tokens, summary.llm.cost) == (
        9 * USAGE.input_tokens,
        pytest.approx(9 * USAGE.cost),
    )


def test_what_a_run_may_cost_is_said_before_its_first_call(run):
    progress, said = io.StringIO(), []

    def reply(request):
        said.append(progress.getvalue())
        return sensible(request)

    summary = Stage(reply).search(run, progress=progress, **SMALL)
    calls, cost = re.search(r"up to (\d+) calls.*\$([\d.]+\d)", said[0]).groups()
    assert (int(calls), float(cost)) == (summary.llm.calls, pytest.approx(summary.llm.calls * WORST.cost))


def test_a_rule_based_designer_is_no_llm(run):
    progress = io.StringIO()
    summary = Stage(llm=False).search(run, max_tokens=0, progress=progress, **SMALL)
    assert (summary.status, summary.llm.calls) == ("finished", 0)
    assert {event.prompt for event in events_of(run, CallSent)} == {None}
    assert "LLM" not in progress.getvalue()


def test_nonsense_fails_the_run_and_only_a_named_designer_gets_another_chance(run):
    assert Stage(lambda _: "nonsense").search(run, **SMALL).status == "failed"
    assert Stage().resume(run).status == "failed"
    assert Stage().resume(run, llm="builtin").trainings == 4
    api.replay(run)
