"""Resume, extension and fork."""

import threading
from collections import Counter

import pytest

from agentloop import api
from agentloop.errors import InputError
from agentloop.events.jobs import JobFailed, TrainJob
from agentloop.events.types import CallAnswered, JobFinished, SurvivorsRanked
from agentloop.spec.budget import TRAINING_WORK
from agentloop.spec.identity import fingerprint
from tests.stand_ins import WORST, Stage, entries_of, erratic, events_of, run_job, trained, write_log

SMALL = {"generations": 2, "trainings": 2}


def flaky(source, job, models):
    if isinstance(job, TrainJob) and job.seed % 3 == 0:
        return JobFailed(reason="the loss is NaN"), None
    return run_job(source, job, models)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    Stage(erratic, flaky).search(run, seed=2, **SMALL)
    return run


def test_a_kill_at_any_event_boundary_repeats_nothing_and_gives_the_same_digest(whole, tmp_path):
    entries, digest = entries_of(whole), api.show(whole).digest
    total = Counter(entry.type for entry in entries)
    assert total["reply_rejected"]
    assert api.show(whole).setbacks
    for cut in range(1, len(entries) + 1):
        run, stage = write_log(tmp_path / str(cut), entries[:cut], whole), Stage(erratic, flaky)
        assert stage.resume(run).digest == digest, cut
        recorded = Counter(entry.type for entry in entries[:cut])
        assert len(stage.requests) == total["call_answered"] - recorded["call_answered"]
        assert len(stage.jobs) == total["job_finished"] - recorded["job_finished"]
        assert api.replay(run).digest == digest


def test_a_call_that_was_in_flight_at_the_kill_stays_spent(whole, run):
    entries = entries_of(whole)
    cut = next(entry.seq for entry in entries if entry.type == "call_sent")
    summary = Stage(erratic, flaky).resume(write_log(run, entries[:cut]))
    assert (summary.llm.unsettled.calls, summary.llm.unsettled.cost) == (1, WORST.cost)


def test_resuming_a_finished_run_writes_nothing(whole):
    before = entries_of(whole)
    assert Stage().resume(whole, generations=2).status == "finished"
    assert entries_of(whole) == before


def test_an_extended_run_is_the_longer_run(tmp_path):
    Stage().search(tmp_path / "short", **SMALL)
    extended = Stage().resume(tmp_path / "short", generations=4)
    longer = Stage().search(tmp_path / "long", **SMALL | {"generations": 4})
    assert (extended.generations, extended.best) == (longer.generations, longer.best)
    assert extended.trainings == 8
    api.replay(tmp_path / "short")


def test_a_run_that_was_killed_while_polishing_can_be_extended(whole, run):
    entries = entries_of(whole)
    cut = next(entry.seq for entry in entries if entry.type == "job_started" and "polish" in entry.key)
    assert Stage().resume(write_log(run, entries[:cut], whole), generations=3).trainings == 6
    api.replay(run)


def test_an_extension_outlasts_the_rule_that_stopped_the_search(run):
    assert Stage().search(run, tolerance=10, trainings=1).stopped == "tolerance"
    assert Stage().resume(run).trainings == 1
    assert Stage().resume(run, generations=3).trainings == 3


@pytest.mark.parametrize(("options", "message"), [({"seed": 9}, "Use fork"), ({"generations": 1}, "too few")])
def test_resume_refuses_to_rewrite_history(whole, options, message):
    with pytest.raises(InputError, match=message):
        Stage().resume(whole, **options)


def test_a_fork_with_the_same_settings_is_the_same_run(whole, run):
    before, stage = entries_of(whole), Stage(erratic, flaky)
    assert api.fork(whole, 0, out=run, backends=stage.backends).summary.digest == api.show(whole).digest
    assert min(request.generation for request in stage.requests if hasattr(request, "slot")) == 1
    assert entries_of(whole) == before


def test_a_fork_with_another_seed_shares_only_the_past(whole, run):
    old, new = api.show(whole), api.fork(whole, 0, out=run, backends=Stage().backends, seed=7).summary
    assert new.generations[0] == old.generations[0]
    assert new.generations[1] != old.generations[1]
    assert not events_of(run, SurvivorsRanked)
    api.replay(run)


def test_a_fork_with_another_budget_trains_its_survivors_again(whole, run):
    stage, old = Stage(), api.show(whole)
    new = api.fork(whole, 0, out=run, backends=stage.backends, effort=10).summary
    assert {fingerprint(job.spec) for job in stage.jobs[:2]} == {
        training.fingerprint for training in old.generations[0].trainings
    }
    assert {job.budget.work for job in stage.jobs if isinstance(job, TrainJob)} == {10 * TRAINING_WORK}
    scores = sorted(training.score / 10 for training in old.generations[0].trainings)
    assert [member.score for member in stage.requests[0].population] == pytest.approx(scores)
    assert sorted(training.score for training in new.generations[0].trainings) == pytest.approx(scores)
    assert new.trainings == 4
    api.replay(run)


def test_a_fork_with_another_objective_ranks_its_survivors_again(tmp_path, run):
    def contrary(source, job, models):
        result, weights = run_job(source, job, models)
        error = isinstance(job, TrainJob) and result.metrics.relative_l2
        return trained(job.spec, error, physics=1 / error) if error else (result, weights)

    old = Stage(run=contrary).search(tmp_path / "old", objective="mse", generations=1)
    stage = Stage(run=contrary)
    new = api.fork(tmp_path / "old", 0, out=run, backends=stage.backends, objective="physics").summary
    assert new.leaderboard == old.leaderboard[::-1]
    assert not any(isinstance(job, TrainJob) for job in stage.jobs)


@pytest.mark.parametrize("at", [-1, 2])
def test_a_fork_needs_a_completed_generation(whole, run, at):
    with pytest.raises(InputError, match="has completed generations 0 to 1"):
        api.fork(whole, at, out=run)
    assert not run.exists()


def test_a_run_is_never_overwritten(whole):
    before = entries_of(whole)
    with pytest.raises(InputError, match="already holds a run"):
        api.search("wave", out=whole)
    assert entries_of(whole) == before


def test_during_a_run_show_and_tail_work_and_a_second_writer_is_refused(run):
    training, looked = threading.Event(), threading.Event()

    def held(source, job, models):
        training.set()
        looked.wait(60)
        return run_job(source, job, models)

    searching = threading.Thread(target=Stage(run=held).search, args=(run,), kwargs=SMALL)
    searching.start()
    try:
        assert training.wait(60)
        assert api.show(run).status == "running"
        with pytest.raises(InputError, match="Another process is writing"):
            Stage().resume(run)
        following = api.tail(run, follow=True)
        followed = [next(following)]
    finally:
        looked.set()
    followed += following
    searching.join()
    assert followed == entries_of(run)
    assert len(events_of(run, CallAnswered | JobFinished)) > 10
