import pytest

from agentloop.events import types as events
from agentloop.events.jobs import EstimateJob, JobFailed, PolishJob, TrainJob
from agentloop.evolution import policy
from agentloop.spec import budget
from tests.stand_ins import Simulation, run_job, trained


def jobs(run, kind):
    return [event.job for event in run.of(events.JobRequested) if isinstance(event.job, kind)]


def replacing(kind, outcome):
    return lambda source, job, models: (
        outcome(job, models) if isinstance(job, kind) else run_job(source, job, models)
    )


def test_below_the_tolerance_the_search_stops_with_no_polish_and_no_second_estimate():
    run = Simulation(tolerance=10)
    assert (run.state.stopped, run.state.generation.number) == ("tolerance", 0)
    assert not jobs(run, PolishJob)
    assert len(jobs(run, EstimateJob)) == 1


def test_at_the_noise_the_search_stops_and_polishes():
    def noisy(job, models):
        return run_job(None, job, models)[0].model_copy(update={"at_noise": True}), None

    run = Simulation(run=replacing(EstimateJob, noisy))
    assert (run.state.stopped, run.state.generation.number) == ("noise", 0)
    assert len(jobs(run, PolishJob)) == budget.POLISH_VARIANTS


@pytest.mark.parametrize(("early_stop", "reason"), [(True, "plateau"), (False, "generations")])
def test_a_plateau_stops_the_search_unless_that_is_switched_off(early_stop, reason):
    run = Simulation(run=replacing(TrainJob, lambda job, _: trained(job.spec, 0.1)), early_stop=early_stop)
    assert run.state.stopped == reason
    assert run.state.generation.number == (policy.PLATEAU_GENERATIONS if early_stop else 7)
    # The best never changed after generation zero, so only that generation and the end were estimated.
    assert len(jobs(run, EstimateJob)) == 2


def test_the_best_polish_is_judged_with_the_other_finalists_among_its_peers():
    run = Simulation(generations=3, effort=2)
    assert {job.budget.work for job in jobs(run, PolishJob)} == {2 * budget.POLISH_WORK}
    assert {job.budget.work for job in jobs(run, TrainJob)} == {2 * budget.TRAINING_WORK}
    polishes = [run.state.result(f"g2/polish/{variant}").model for variant in range(budget.POLISH_VARIANTS)]
    verdict = jobs(run, EstimateJob)[-1]
    assert verdict.model == polishes[-1]
    assert {*polishes[:-1], run.state.history.bests[-1].result.model} <= set(verdict.peers)
    assert len(set(verdict.peers) - {verdict.model}) == policy.PEERS
    assert not set(polishes) & {survivor.result.model for survivor in run.state.history.survivors.values()}


def test_peers_are_chosen_by_physics_under_any_objective():
    def contrary(job, models):
        error = run_job(None, job, models)[0].metrics.relative_l2
        return trained(job.spec, error, physics=1 / error)

    run = Simulation(run=replacing(TrainJob, contrary), objective="mse", generations=4, polish=False)
    by_physics = sorted(run.state.history.trainings, key=lambda training: training.result.metrics.physics)
    assert jobs(run, EstimateJob)[-1].peers == tuple(t.result.model for t in by_physics[: policy.PEERS])


def test_failed_polishes_leave_the_winner():
    run = Simulation(run=replacing(PolishJob, lambda *_: (JobFailed(reason="NaN"), None)), generations=1)
    assert run.state.ending.polish is None


def test_an_exact_step_count_has_no_polish():
    assert not jobs(Simulation(steps=50, generations=1), PolishJob)


def test_the_trusted_peers_are_the_best_by_physics_of_all_generations():
    history = Simulation(generations=6, early_stop=False).state.history
    physics = sorted(training.result.metrics.physics for training in history.trainings)
    assert [training.result.metrics.physics for training in history.trusted] == physics[: policy.PEERS + 1]
