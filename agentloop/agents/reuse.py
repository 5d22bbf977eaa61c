"""An executor for many runs, which does each distinct job once. The same job gives the same bytes."""

import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable

import anyio
import anyio.to_thread

from agentloop.agents.executor import Executor, Outcome, Progress
from agentloop.events.entry import Entry
from agentloop.events.folder import RunFolder
from agentloop.events.jobs import Job, JobFailed, JobResult, Trained
from agentloop.events.types import JobFinished, JobRequested, JobStarted, WorkerLost
from agentloop.problem.source import TaskSource


def _identity(source: TaskSource, job: Job) -> bytes:
    return hashlib.sha256((source.model_dump_json() + job.model_dump_json()).encode()).digest()


class ReusingExecutor(Executor):
    """A job that waits for its twin holds no worker. A failure is not reused: it may be the machine's."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._turns: dict[bytes, anyio.Lock] = defaultdict(anyio.Lock)
        self._done: dict[bytes, tuple[JobResult, RunFolder]] = {}

    def recall(self, folder: RunFolder, source: TaskSource, entries: Iterable[Entry]) -> None:
        """Take in the jobs that a run's log already holds."""
        jobs: dict[str, Job] = {}
        for event in (entry.event() for entry in entries if entry.type in ("job_requested", "job_finished")):
            if isinstance(event, JobRequested):
                jobs[event.key] = event.job
            elif isinstance(event, JobFinished) and not isinstance(event.result, JobFailed):
                self._done[_identity(source, jobs[event.key])] = event.result, folder

    async def run(
        self,
        folder: RunFolder,
        source: TaskSource,
        request: JobRequested,
        record: Callable[[JobStarted | WorkerLost], Awaitable[None]],
        progress: Progress = lambda _: None,
    ) -> Outcome:
        identity = _identity(source, request.job)
        async with self._turns[identity]:
            if identity in self._done:
                await record(JobStarted(key=request.key))
                progress(1)
                result, holder = self._done[identity]
                return result, holder.load_model(result.model) if isinstance(result, Trained) else None
            result, weights = await self._executor.run(folder, source, request, record, progress)
            if weights is not None:
                # Now, because a twin may look for them before this run has saved them.
                await anyio.to_thread.run_sync(folder.save_model, weights)
            if not isinstance(result, JobFailed):
                self._done[identity] = result, folder
            return result, weights
