"""Runs in one event loop, on one executor."""

import anyio
import pytest

from agentloop import api
from agentloop.api.hosting import open_hardware
from agentloop.api.searching import search_or_resume
from agentloop.errors import InputError
from agentloop.events.settings import Operations
from agentloop.events.types import JobFinished, RunOpened
from tests.cli.test_commands import ROD
from tests.stand_ins import Stage, entries_of, events_of


@pytest.fixture
def rod(tmp_path):
    (tmp_path / "rod.toml").write_text(ROD)
    return tmp_path / "rod.toml"


async def test_runs_that_share_an_executor_keep_to_its_workers_and_to_their_own_digests(rod, tmp_path):
    stage, digests = Stage(job_delay=lambda: 0.01), {}

    async def one(seed):
        options = {"seed": seed, "generations": 2, "max_tokens": 10**6 + seed, "backends": stage.backends}
        digests[seed] = (
            await search_or_resume(hardware, rod, tmp_path / str(seed), **options)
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


async def test_a_cancelled_run_is_suspended_then_resumed_and_then_left_alone(rod, run, tmp_path):
    stage = Stage(job_delay=lambda: 0.02)
    options = {"generations": 8, "tolerance": 1e-1, "backends": stage.backends}

    def cancel_at_a_result(event):
        if isinstance(event, JobFinished):
            anyio.from_thread.run_sync(scope.cancel)

    async with open_hardware(Operations(workers=1), 1, stage.backends) as hardware:
        with anyio.CancelScope() as scope:
            await search_or_resume(hardware, rod, run, on_event=cancel_at_a_result, **options)
        assert (api.show(run).status, api.show(run).reason) == ("suspended", "Interrupted.")
        stage.job_delay = lambda: 0
        summary = (await search_or_resume(hardware, rod, run, **options)).summary
        assert summary.digest == api.search(rod, out=tmp_path / "calm", **options).summary.digest
        assert summary.stopped != "generations"
        before = entries_of(run)
        await search_or_resume(hardware, rod, run, **options)
        assert entries_of(run) == before
        with pytest.raises(InputError, match="other settings"):
            await search_or_resume(hardware, rod, run, seed=1, **options)
