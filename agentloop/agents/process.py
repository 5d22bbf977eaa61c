"""A worker that is a warm child process.

It is a plain subprocess and not a `multiprocessing` one, which would import the user's script again.
"""

import contextlib
from collections.abc import Mapping

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from agentloop import children
from agentloop.agents.executor import Outcome, Progress, WorkerLostError
from agentloop.agents.journal import SuspensionError
from agentloop.agents.wire import HEADER, Order, Report, frame
from agentloop.events.jobs import Job
from agentloop.events.settings import Operations
from agentloop.problem.source import TaskSource

RUNTIME = "agentloop.pinn.jobs"
PATIENCE = 300.0
"""Seconds without a sign of life, after which a worker counts as hung."""
STARTS = 3


class ProcessWorker:
    def __init__(self, operations: Operations, runtime: str = RUNTIME, patience: float = PATIENCE) -> None:
        self._arguments = runtime, operations.device, str(operations.threads)
        self._patience = patience
        self._child: tuple[Process, BufferedByteReceiveStream] | None = None
        self._ready = False

    async def start(self) -> None:
        process = await anyio.open_process(
            children.command("agentloop.agents.worker", *self._arguments),
            env=children.environment(),
            stderr=None,
            # Ctrl-C must reach only the parent, or it would look like the death of a worker.
            start_new_session=True,
        )
        assert process.stdout
        self._child, self._ready = (process, BufferedByteReceiveStream(process.stdout)), False

    async def run(
        self, source: TaskSource, job: Job, models: Mapping[str, bytes], progress: Progress
    ) -> Outcome:
        try:
            await self._warm()
            order = Order(source=source, job=job, models=tuple(models))
            return await self._exchange(progress, order, *models.values())
        except BaseException:
            await self.aclose()
            raise

    async def _warm(self) -> None:
        """No job is to blame for a worker that died while idle, or that cannot start."""
        failure = None
        for _ in range(STARTS):
            if self._child is None or self._child[0].returncode is not None:
                await self.aclose()
                await self.start()
            try:
                if not self._ready:
                    await self._report(PATIENCE)
                    self._ready = True
                return
            except WorkerLostError as error:
                failure = error
                await self.aclose()
        raise SuspensionError(f"A worker cannot start: {failure}")

    async def _exchange(self, progress: Progress, *contents: Order | bytes) -> Outcome:
        assert self._child
        pipe = self._child[0].stdin
        assert pipe
        # If the worker is dead or hung, the wait for its report says which.
        with (
            anyio.move_on_after(self._patience),
            contextlib.suppress(anyio.BrokenResourceError, ConnectionError),
        ):
            await pipe.send(b"".join(map(frame, contents)))
        while (report := await self._report(self._patience)).result is None:
            progress(report.fraction)
        return report.result, await self._frame(self._patience) or None

    async def _report(self, patience: float) -> Report:
        report = Report.model_validate_json(await self._frame(patience))
        if report.state == "crashed":
            raise WorkerLostError(report.error)
        return report

    async def _frame(self, patience: float) -> bytes:
        assert self._child
        process, stream = self._child
        with anyio.move_on_after(patience):
            try:
                size = int.from_bytes(await stream.receive_exactly(HEADER))
                return await stream.receive_exactly(size) if size else b""
            except anyio.IncompleteRead:
                status = await process.wait()
                how = f"by signal {-status}, perhaps for memory" if status < 0 else f"with status {status}"
                raise WorkerLostError(f"the worker died {how}") from None
        raise WorkerLostError(f"the worker hung for {patience:g} s")

    async def aclose(self) -> None:
        if self._child:
            (process, _), self._child = self._child, None
            with anyio.CancelScope(shield=True):
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.aclose()
