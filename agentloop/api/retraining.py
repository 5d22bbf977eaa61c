"""Running again the jobs that a log records, for `replay --retrain`."""

from collections import defaultdict
from collections.abc import Sequence

import anyio
from anyio.lowlevel import checkpoint

from agentloop.agents.executor import Executor
from agentloop.api.blocking import run_blocking
from agentloop.api.hosting import Backends, open_hardware
from agentloop.events.folder import RunFolder
from agentloop.events.jobs import JobResult
from agentloop.events.settings import Operations
from agentloop.evolution.state import State


def run_again(folder: RunFolder, jobs: Sequence[tuple[State, str]], backends: Backends) -> list[JobResult]:
    """Each job is given by a state that holds it and its key."""
    results: dict[int, JobResult] = {}
    batches: dict[tuple[str, int], list[int]] = defaultdict(list)
    for index, (state, _) in enumerate(jobs):
        had = state.opened.operations if state.opened else Operations()
        batches[had.device, had.threads].append(index)

    async def run_one(executor: Executor, index: int) -> None:
        state, key = jobs[index]
        request = state.jobs[key].event
        results[index], _ = await executor.run(folder, state.start.source, request, lambda _: checkpoint())

    async def run_all() -> None:
        for (device, threads), batch in batches.items():
            hardware = open_hardware(Operations(device=device, threads=threads), len(batch), backends)
            async with hardware as (_, executor), anyio.create_task_group() as running:
                for index in batch:
                    running.start_soon(run_one, executor, index)

    run_blocking(run_all)
    return [results[index] for index in range(len(jobs))]
