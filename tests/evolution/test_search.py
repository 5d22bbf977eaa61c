"""The paper's sections 3.2 to 3.5 and its Appendix C, on whole simulated searches."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentloop.events import types as events
from agentloop.events.design import DesignRequest
from agentloop.events.jobs import JobFailed, TrainJob
from agentloop.evolution import policy
from agentloop.spec.identity import distance, fingerprint
from tests.stand_ins import Simulation, design, erratic, proposal_text, rate_of, run_job, sensible

FULL = {"early_stop": False, "tolerance": None}


def flaky(source, job, models):
    if isinstance(job, TrainJob) and job.seed % 3 == 0:
        return JobFailed(reason="the loss is NaN"), None
    return run_job(source, job, models)


def first_attempts(text, operator="proposal"):
    """Reply with this text at first, and sensibly once that is rejected."""
    return lambda request: (
        text(request)
        if getattr(request, "operator", None) == operator and not request.rejections
        else sensible(request)
    )


def test_the_paper_preset_is_the_protocol_of_its_section_4_2():
    run = Simulation(**policy.PRESETS["paper"])
    designs = [request for request in run.requests if isinstance(request, DesignRequest)]
    assert Counter(request.operator for request in designs) == {
        "proposal": 20,
        "mutation": 90,
        "crossover": 90,
    }
    jobs = [event.job for event in run.of(events.JobRequested)]
    assert [job.kind for job in jobs] == ["train"] * 30 + ["estimate"]
    assert {(job.budget.steps, job.grid) for job in jobs[:-1]} == {(10_000, 32)}
    assert len(run.state.history.survivors) == 10


def test_evolution_improves_and_never_loses_its_best():
    run = Simulation(**FULL)
    errors = [best.result.metrics.relative_l2 for best in run.state.history.bests]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] == min(training.result.metrics.relative_l2 for training in run.state.history.trainings)
    assert errors[-1] < errors[0] / 10


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), order=st.integers())
def test_the_order_of_results_changes_no_decision(seed, order):
    calm, shuffled = (
        Simulation(erratic, flaky, arrival, seed=seed, generations=3)
        for arrival in (None, random.Random(order))
    )
    assert calm.of(events.Decision) == shuffled.of(events.Decision)


def test_every_generation_has_its_full_count_despite_failures_and_nonsense():
    run = Simulation(erratic, flaky, **FULL)
    counts = Counter(training.design.generation for training in run.state.history.trainings)
    assert counts == dict.fromkeys(range(8), 4)
    assert any(lesson.failure == "the loss is NaN" for lesson in run.state.history.setbacks)
    trained = [event.fingerprint for event in run.of(events.JobRequested) if event.job.kind == "train"]
    assert len(trained) == len(set(trained)) > 32


def test_a_pool_that_runs_dry_is_refilled():
    run = Simulation(lambda request: sensible(request) if request.slot > 3 else "{}", generations=1)
    assert len(run.of(events.PoolRefilled)) == 1
    assert len(run.state.history.trainings) == 4


def test_nonsense_stops_the_run_after_a_bounded_number_of_calls_and_says_why():
    run = Simulation(lambda _: "no")
    slots = policy.slot_counts(run.state.settings).first_proposals + policy.REFILLS * 4
    assert len(run.requests) == slots * policy.ATTEMPTS
    assert "0 of 4" in run.state.ending.reason
    assert "not one JSON object" in run.state.ending.reason


def test_trainings_that_all_fail_stop_the_run_and_say_why():
    run = Simulation(run=lambda *_: (JobFailed(reason="it ran out of memory"), None))
    assert "it ran out of memory" in run.state.ending.reason


def test_of_duplicates_within_a_generation_the_first_key_wins_whenever_it_arrives():
    run = Simulation(
        first_attempts(lambda _: proposal_text(design())), arrival=random.Random(1), generations=1
    )
    assert [e.key for e in run.of(events.DesignAccepted) if e.fingerprint == fingerprint(design())] == [
        "g0/proposal/0/0"
    ]
    retries = [request for request in run.requests if request.rejections]
    assert len(retries) == 5
    assert all("duplicate" in request.rejections[0].reason for request in retries)
    assert all(fingerprint(design()) in request.forbidden for request in retries)


def test_a_renamed_copy_of_a_trained_design_is_a_duplicate():
    def renamed(request):
        return proposal_text(request.parents[0].spec.replace(metadata={"name": "brand new"}))

    run = Simulation(first_attempts(renamed, "mutation"), generations=2)
    assert len(rejections := run.of(events.ReplyRejected)) == 6
    assert all("generation 0 already tried" in event.reason for event in rejections)


def test_a_mutation_is_verified_by_its_diff_and_not_by_its_claim():
    def sweeping(request):
        spec = design(40, 0.02, activation="sin", precision="float32")
        return proposal_text(spec, changed_fields=("activation",))

    run = Simulation(first_attempts(sweeping, "mutation"), generations=2)
    assert {"this one changes 4" in event.reason for event in run.of(events.ReplyRejected)} == {True}
    mutations = [event for event in run.of(events.DesignAccepted) if event.operator == "mutation"]
    assert {len(event.changes) for event in mutations} == {1}


def test_a_refusal_goes_back_to_the_designer_and_into_the_memory():
    huge = design(
        network={"kind": "mlp", "params": {"depth": 16, "width": 1024}},
        sampling={"kind": "sobol", "params": {"points": 200_000}},
    )

    def reply(request):
        first = request.generation == 0 and getattr(request, "slot", None) == 0 and not request.rejections
        return proposal_text(huge) if first else sensible(request)

    run = Simulation(reply, generations=2)
    (refusal,) = run.of(events.ReplyRejected)
    assert [r.rejections[0].reason for r in run.requests if r.rejections] == [refusal.reason]
    assert refusal.reason in [lesson.failure for lesson in run.requests[-1].memory.failures]
    assert fingerprint(huge) in run.requests[-1].forbidden
    assert fingerprint(huge) not in [event.fingerprint for event in run.of(events.JobRequested)]


def test_parents_follow_the_rules_of_each_operator():
    run = Simulation(**FULL)
    late = [r for r in run.requests if isinstance(r, DesignRequest) and r.generation > 0]
    mutations = [request for request in late if request.operator == "mutation"]
    assert sum(request.parents == request.population[:1] for request in mutations) == len(mutations) / 2
    for request in (request for request in late if request.operator == "crossover"):
        elite = request.population[request.slot]
        (other,) = (parent for parent in request.parents if parent.fingerprint != elite.fingerprint)
        better_half = request.population[: (len(request.population) + 1) // 2]
        assert other in better_half
        assert distance(elite.spec, other.spec) == max(distance(elite.spec, m.spec) for m in better_half)


def test_selection_cycles_through_the_operators_and_gives_the_best_a_child():
    run = Simulation(**FULL)
    for generation in range(1, 8):
        designs = [t.design for t in run.state.history.trainings if t.design.generation == generation]
        start = (generation - 1) * 4
        assert Counter(d.operator for d in designs) == Counter(
            policy.CYCLE[turn % len(policy.CYCLE)] for turn in range(start, start + 4)
        )
        assert (run.state.history.bests[generation - 1].fingerprint,) in [d.parents for d in designs]
        assert [d.work for d in designs] == sorted((d.work for d in designs), reverse=True)


def test_reflection_sorts_children_by_equation_5_and_its_directive_reaches_the_next_prompts():
    run = Simulation(generations=4, **FULL)
    scores = {t.fingerprint: t.result.metrics.relative_l2 for t in run.state.history.trainings}
    parents = {t.fingerprint: t.design.parents for t in run.state.history.trainings}
    memory = run.requests[-1].memory
    for lessons, improved in ((memory.successes, True), (memory.failures, False)):
        children = [lesson for lesson in lessons if parents[lesson.fingerprint]]
        assert children
        for lesson in children:
            assert lesson.parent_score == min(scores[parent] for parent in parents[lesson.fingerprint])
            assert (scores[lesson.fingerprint] < lesson.parent_score) == improved
    assert memory.directive == "Tune the rate."
    assert memory.best == min(memory.previous_best, memory.generation_best)


def test_a_useless_reflection_does_not_stop_the_search():
    run = Simulation(
        lambda request: sensible(request) if isinstance(request, DesignRequest) else "", generations=2
    )
    assert isinstance(run.state.ending, events.RunFinished)
    assert len(run.of(events.ReplyRejected)) == policy.ATTEMPTS


def test_lineage_is_recorded_in_the_spec():
    child = Simulation(generations=2).state.history.trainings[-1].design
    metadata = child.proposal.spec.metadata
    assert (metadata.generation, metadata.parents) == (1, child.parents)
    assert metadata.rationale == child.proposal.rationale


@pytest.mark.parametrize(("trainings", "asks"), [(1, False), (3, True)])
def test_given_designs_train_first(trainings, asks):
    run = Simulation(start=(design(rate=0.5),), trainings=trainings, generations=1)
    assert 0.5 in [rate_of(t.design.proposal.spec) for t in run.state.history.trainings]
    assert bool(run.requests) == asks


def test_a_population_of_one_has_no_crossover():
    run = Simulation(population=1, generations=3, **FULL)
    assert len(run.state.history.trainings) == 12
    assert "crossover" not in {event.operator for event in run.of(events.DesignAccepted)}
