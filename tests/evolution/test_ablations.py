"""Each switch changes what it says. The same search with the switch on is the control."""

import random
from collections import Counter

import pytest

from agentloop.events.design import DesignRequest, ReflectionRequest
from agentloop.events.jobs import JobFailed, PolishJob, TrainJob
from agentloop.events.settings import ABLATIONS
from agentloop.events.types import (
    DesignAccepted,
    DesignsSelected,
    GenerationClosed,
    JobRequested,
    ReplyRejected,
)
from agentloop.evolution.ranking import rank
from agentloop.report.summary import final_training
from agentloop.spec.identity import fingerprint
from tests.stand_ins import Simulation, design, erratic, proposal_text, rate_of, run_job, sensible

SMALL = {"generations": 4, "trainings": 3, "population": 4, "tolerance": None, "early_stop": False}


def both(name, reply=sensible, **settings):
    return (Simulation(reply, **SMALL | settings | {name: on}) for on in (True, False))


def trained_specs(search):
    return [event.job.spec for event in search.of(JobRequested) if isinstance(event.job, TrainJob)]


def test_without_memory_nobody_reflects_and_designers_are_told_no_lesson():
    def told(search):
        memories = [request.memory for request in search.requests]
        return [
            any(isinstance(request, ReflectionRequest) for request in search.requests),
            *(any(getattr(m, part) for m in memories) for part in ("successes", "failures", "directive")),
        ]

    control, ablated = both("memory")
    assert all(told(control))
    assert not any(told(ablated))
    assert ablated.requests[-1].parents or ablated.requests[-1].population


def test_without_deduplication_a_design_is_trained_again_with_the_same_seed():
    def repetitive(request):
        if isinstance(request, DesignRequest) and not request.parents and not request.rejections:
            return proposal_text(design(8, 1e-5))
        return sensible(request)

    control, ablated = both("deduplication", repetitive)
    assert max(Counter(map(fingerprint, trained_specs(control))).values()) == 1
    assert any("duplicate" in event.reason for event in control.of(ReplyRejected))
    first = ablated.of(JobRequested)[:3]
    assert first[0].job == first[1].job == first[2].job
    assert len(ablated.of(GenerationClosed)[0].survivors) == 3
    assert not ablated.of(ReplyRejected)
    assert not any(getattr(request, "forbidden", ()) for request in ablated.requests)


def test_without_crossover_its_slots_go_to_mutations():
    control, ablated = (
        Counter(d.operator for d in search.of(DesignAccepted)) for search in both("crossover")
    )
    assert control["crossover"] > 0 == ablated["crossover"]
    assert ablated["mutation"] == control["mutation"] + control["crossover"]


def ever_worse(request):
    if not isinstance(request, DesignRequest):
        return sensible(request)
    return proposal_text(design(16, 10 ** -(2 + request.generation + random.Random(request.seed).random())))


def test_without_elitism_the_best_can_die_out_but_is_still_the_answer():
    control, ablated = both("elitism", ever_worse, population=3)
    for search, kept in ((control, True), (ablated, False)):
        best = rank(search.state.history.trainings, search.state)[0]
        assert (best.fingerprint in search.of(GenerationClosed)[-1].survivors) == kept
        assert (best.fingerprint == search.requests[-1].population[0].fingerprint) == kept
        assert final_training(search.state).fingerprint == best.fingerprint
        polished = {event.job.model for event in search.of(JobRequested) if isinstance(event.job, PolishJob)}
        assert polished == {best.result.model}


def test_without_diversity_survival_is_by_rank_and_novelty_earns_nothing():
    alike = [design(16, rate) for rate in (1e-2, 9e-3, 8e-3, 7e-3)]
    far = design(
        200, 1e-4, features="sine", activation="sin", sampling="adaptive", output_transform="bounded"
    )
    control, ablated = both("diversity", start=(*alike, far), trainings=5, generations=1)
    assert control.of(GenerationClosed)[0].survivors == tuple(map(fingerprint, (*alike[:3], far)))
    assert ablated.of(GenerationClosed)[0].survivors == tuple(map(fingerprint, alike))
    # A given design claims nothing, so all of its q is novelty.
    assert all(pick.q > 0 for pick in control.of(DesignsSelected)[0].picks)
    assert all(pick.q == 0 for pick in ablated.of(DesignsSelected)[0].picks)


@pytest.mark.parametrize("setting", [*({name: False} for name in ABLATIONS), {"baseline": "tpe"}], ids=str)
def test_timing_changes_no_decision(setting):
    first, second = (Simulation(erratic, arrival=random.Random(n), **SMALL, **setting) for n in (1, 2))
    assert first.state.ending.type == "run_finished"
    assert first.of(JobRequested) == second.of(JobRequested)


@pytest.mark.parametrize("baseline", ["random", "tpe", "independent"])
def test_a_baseline_trains_what_it_proposes_and_only_tpe_hears_the_results(baseline):
    given = (design(8, 1e-5), design(9, 2e-5), design(10, 3e-5))

    def one_diverges(source, job, models):
        if isinstance(job, TrainJob) and rate_of(job.spec) == 2e-5:
            return JobFailed(reason="NaN"), None
        return run_job(source, job, models)

    search = Simulation(run=one_diverges, **SMALL, baseline=baseline, start=given)
    assert len(search.state.history.trainings) == 12
    later = [event for event in search.of(DesignAccepted) if event.generation]
    assert {event.fingerprint for event in later} == set(map(fingerprint, trained_specs(search)[4:]))
    assert {request.operator for request in search.requests} == {"proposal"}
    assert not any(r.population or r.memory.best or r.memory.failures for r in search.requests)
    heard = {fingerprint(trial.spec): trial.score for trial in search.requests[-1].trials}
    if baseline == "tpe":
        assert heard.keys() == set(map(fingerprint, trained_specs(search)[:-3]))
        assert [name for name, score in heard.items() if score is None] == [fingerprint(given[1])]
    else:
        assert not heard
