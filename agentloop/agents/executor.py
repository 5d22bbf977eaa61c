"""The actor that owns the hardware."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Protocol

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus

from agentloop.agents.journal import Journal
from agentloop.events.folder import RunFolder
from agentloop.events.jobs import EstimateJob, Job, JobFailed, JobResult, PolishJob
from agentloop.events.settings import Operations
from agentloop.events.types import JobFinished, JobRequested, JobStarted, WorkerLost
from agentloop.problem.source import TaskSource

NAME = "executor"
Outcome = tuple[JobResult, bytes | None]
Progress = Callable[[float], None]
"""Is told the fraction of a job that is done."""


class WorkerLostError(Exception):
    """The worker died, hung or crashed. That may be the job's doing, or the machine's."""


class Worker(Protocol):
    async def start(self) -> None:
        """Begin to warm up, without waiting for it."""

    async def run(
        self, source: TaskSource, job: Job, models: Mapping[str, bytes], progress: Progress
    ) -> Outcome:
        """Raises `WorkerLostError`, and can be used again after that."""

    async def aclose(self) -> None: ...


def local_places(operations: Operations) -> int:
    """How many jobs this machine runs at a time."""
    if operations.device != "cpu":
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return operations.workers or cores


def _models(job: Job) -> tuple[str, ...]:
    if isinstance(job, EstimateJob):
        return job.model, *job.peers
    return (job.model,) if isinstance(job, PolishJob) else ()


class Executor:
    """Jobs start in the order of their requests. Several runs can share one executor."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._size = len(workers)
        self._idle = list(workers)
        self._free = anyio.Semaphore(len(workers))
        self._queue = anyio.Lock()

    @asynccontextmanager
    async def _worker(self, *, alone: bool) -> AsyncIterator[Worker]:
        async with AsyncExitStack() as held:
            async with self._queue:
                for _ in range(self._size if alone else 1):
                    await held.enter_async_context(self._free)
            worker = self._idle.pop()
            held.callback(self._idle.append, worker)
            yield worker

    async def run(
        self,
        folder: RunFolder,
        source: TaskSource,
        request: JobRequested,
        record: Callable[[JobStarted | WorkerLost], Awaitable[None]],
        progress: Progress = lambda _: None,
    ) -> Outcome:
        """A job that loses its worker runs again with the machine to itself, in case memory was the cause."""
        reason = ""
        for alone in (False, True):
            async with self._worker(alone=alone) as worker:
                await record(JobStarted(key=request.key))
                progress(0)
                models = {model: folder.load_model(model) for model in _models(request.job)}
                try:
                    return await worker.run(source, request.job, models, progress)
                except WorkerLostError as error:
                    reason = str(error)
                    await record(WorkerLost(key=request.key, reason=reason))
        return JobFailed(reason=f"It lost its worker twice: {reason}"), None

    async def serve(
        self,
        journal: Journal,
        folder: RunFolder,
        fractions: dict[str, float],
        *,
        task_status: TaskStatus[None],
    ) -> None:
        """`fractions` tells viewers how far each running job is, by key. It stays out of the log."""

        async def execute(request: JobRequested) -> None:
            source, progress = journal.state.start.source, partial(fractions.__setitem__, request.key)
            result, weights = await self.run(
                folder, source, request, lambda event: journal.commit(event, NAME), progress
            )
            del fractions[request.key]
            if weights is not None:
                await anyio.to_thread.run_sync(folder.save_model, weights)
            await journal.commit(JobFinished(key=request.key, result=result), NAME)

        with journal.bus.subscribe(JobRequested) as requests:
            task_status.started()
            async with anyio.create_task_group() as jobs:
                async for request in requests:
                    jobs.start_soon(execute, request)


@asynccontextmanager
async def open_executor(workers: Sequence[Worker]) -> AsyncIterator[Executor]:
    try:
        for worker in workers:
            await worker.start()
        yield Executor(workers)
    finally:
        with anyio.CancelScope(shield=True):
            for worker in workers:
                await worker.aclose()
