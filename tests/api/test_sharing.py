"""Runs in one event loop, on one executor."""

import anyio
import pytest
import torch

from agentloop import api
from agentloop.api.hosting import open_hardware
from agentloop.api.searching import resume_async, search_async
from agentloop.events.settings import Operations
from agentloop.events.types import JobFinished, RunOpened
from agentloop.pinn import jobs
from tests.cli.test_commands import ROD
from tests.stand_ins import Stage, events_of, run_job


@pytest.fixture
def rod(tmp_path):
    (tmp_path / "rod.toml").write_text(ROD)
    return tmp_path / "rod.toml"


async def test_runs_that_share_an_executor_keep_to_its_workers_and_to_their_own_digests(rod, tmp_path):
    stage, digests = Stage(job_delay=lambda: 0.01), {}

    async def one(seed):
        options = {"seed": seed, "generations": 2, "max_tokens": 10**6 + seed, "backends": stage.backends}
        digests[seed] = (
            await search_async(rod, out=tmp_path / str(seed), hardware=hardware, **options)
        ).summary.digest

    async with (
        open_hardware(Operations(workers=3), 3, stage.backends) as hardware,
        anyio.create_task_group() as runs,
    ):
        for seed in range(3):
            runs.start_soon(one, seed)
    assert stage.training.most == 3
    for seed in range(3):
        alone = api.search(
            rod, out=tmp_path / f"alone{seed}", seed=seed, generations=2, backends=Stage().backends
        )
        assert digests[seed] == alone.summary.digest
        (opened,) = events_of(tmp_path / str(seed), RunOpened)
        assert (opened.operations.workers, opened.operations.max_tokens) == (3, 10**6 + seed)


async def test_a_cancelled_run_is_suspended_and_resumes_to_the_same_digest(rod, run, tmp_path):
    def cancel_at_a_result(event):
        if isinstance(event, JobFinished):
            anyio.from_thread.run_sync(scope.cancel)

    slow, quick = Stage(job_delay=lambda: 0.1).backends, Stage().backends
    with anyio.CancelScope() as scope:
        await search_async(rod, out=run, generations=3, on_event=cancel_at_a_result, backends=slow)
    assert (api.show(run).status, api.show(run).reason) == ("suspended", "Interrupted.")
    calm = api.search(rod, out=tmp_path / "calm", generations=3, backends=quick)
    assert (await resume_async(run, backends=quick)).summary.digest == calm.summary.digest


def test_a_listener_that_raises_suspends_the_run(rod, run):
    with pytest.raises(ZeroDivisionError):
        api.search(rod, out=run, on_event=lambda _: 1 / 0, backends=Stage(job_delay=lambda: 60).backends)
    assert api.show(run).status == "suspended"


def test_on_a_gpu_jobs_take_turns_and_running_out_of_memory_costs_one_candidate(rod, run, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    def second_is_too_large(source, job, models):
        return (jobs.run_job if len(stage.jobs) == 2 else run_job)(source, job, models)

    monkeypatch.setattr(jobs.Model, "draw", exhausted)
    stage = Stage(run=second_is_too_large, job_delay=lambda: 0.01)
    found = api.search(rod, out=run, device="cuda", workers=4, generations=1, backends=stage.backends).summary
    assert (found.status, found.trainings, stage.training.most) == ("finished", 4, 1)
    assert [setback.failure for setback in found.setbacks] == ["it ran out of memory"]
