"""Workers on a Ray cluster. Each job is one Ray task, which gets all that it needs as JSON and weights."""

import hashlib
import importlib
import logging
import queue
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import anyio
import ray
from ray.exceptions import RayError, RayTaskError

from agentloop.agents.executor import Outcome, Progress, WorkerLostError
from agentloop.agents.journal import SuspensionError
from agentloop.agents.process import PATIENCE, RUNTIME, STARTS
from agentloop.agents.wire import Order, Report
from agentloop.agents.worker import carry_out, crash_report
from agentloop.errors import InputError
from agentloop.events.jobs import Job
from agentloop.events.settings import Operations
from agentloop.problem.source import TaskSource

_CONNECTING = threading.Lock()


def join(address: str, device: str) -> str:
    """Connect, unless this process already has, and return the device that jobs will use."""
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"With --ray, the cluster assigns the GPUs. Use cpu, cuda or auto, not {device!r}.")
    with _CONNECTING:
        _connect(address)
    found = device if device != "auto" else "cuda" if _capacity("cuda") else "cpu"
    if not _capacity(found):
        raise InputError(f"The Ray cluster at {address} has no {_resource(found)}. Add a node that has one.")
    return found


@cache
def _connect(address: str) -> None:
    if ray.is_initialized():
        if address != "auto":
            raise InputError(
                'This process is already connected to a Ray cluster. To use it, give ray="auto".'
            )
        return
    # Other words would have Ray start a cluster, or use its client, which cannot stream progress.
    if not (parts := re.fullmatch(r"auto|\[?([\w.:-]+)\]?:(\d{1,5})", address)):
        raise InputError(f"--ray {address}: give the head's HOST:PORT, or auto, on a node of the cluster.")
    try:
        if parts[1]:
            # Ray itself tries a wrong address for many minutes.
            socket.create_connection((parts[1], int(parts[2])), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, RayError) as error:
        raise InputError(f"The Ray cluster at {address} cannot be joined: {error}") from error


def _resource(device: str) -> str:
    return "CPU" if device == "cpu" else "GPU"


def _capacity(device: str) -> int:
    return int(ray.cluster_resources().get(_resource(device), 0))


def places(operations: Operations) -> int:
    return operations.workers or _capacity(operations.device)


@cache
def _code_hash() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _task(
    code: str, runtime: str, device: str, threads: int, order: str, *weights: bytes
) -> Iterator[str | bytes]:
    """Runs on a node, and says what a worker process would."""
    if code != _code_hash():
        raise ImportError("a node has another version of agentloop")
    run_job = importlib.import_module(runtime).run_job
    yield Report(state="ready").model_dump_json()
    said: queue.SimpleQueue[tuple[Report | bytes, ...]] = queue.SimpleQueue()

    def work() -> None:
        try:
            given = Order.model_validate_json(order)
            carry_out(run_job, given, weights, device, threads, lambda *contents: said.put(contents))
        except Exception as error:
            # The task then waits to be killed, since a crash can leave a GPU unusable for this process.
            said.put((crash_report(error),))

    threading.Thread(target=work, daemon=True).start()
    while True:
        for content in said.get():
            if isinstance(content, bytes):
                yield content
                return
            yield content.model_dump_json()


class RayWorker:
    def __init__(self, operations: Operations, runtime: str = RUNTIME, patience: float = PATIENCE) -> None:
        self._patience = patience
        # The executor tries a lost job again, and logs that. Processes stay warm, with a GPU too.
        gpus = int(operations.device != "cpu")
        task: Any = ray.remote(max_retries=0, max_calls=0, num_cpus=operations.threads, num_gpus=gpus)(_task)
        self._submit = partial(task.remote, _code_hash(), runtime, operations.device, operations.threads)

    async def start(self) -> None:
        """Nothing is reserved between jobs, so that others can use the cluster."""

    async def run(
        self, source: TaskSource, job: Job, models: Mapping[str, bytes], progress: Progress
    ) -> Outcome:
        order = Order(source=source, job=job, models=tuple(models)).model_dump_json()
        for _ in range(STARTS):
            stream = self._submit(order, *models.values())
            try:
                try:
                    # It may wait its turn for any time.
                    await _next(stream)
                except RayError as error:
                    cause = error.cause if isinstance(error, RayTaskError) else type(error).__name__
                else:
                    return await self._outcome(stream, progress)
            except BaseException:
                ray.cancel(stream, force=True)
                raise
        raise SuspensionError(
            f"A worker cannot start on the Ray cluster: {str(cause).strip().splitlines()[-1]}. "
            "Install the same agentloop on every node."
        )

    async def _outcome(self, stream: Any, progress: Progress) -> Outcome:
        async def heard() -> Any:
            try:
                with anyio.fail_after(self._patience):
                    return await _next(stream)
            # Ray's own text holds addresses and paths, which must stay out of the log.
            except RayError as error:
                raise WorkerLostError(f"Ray lost the worker ({type(error).__name__})") from None
            except TimeoutError:
                raise WorkerLostError(f"the worker hung for {self._patience:g} s") from None

        while (report := Report.model_validate_json(await heard())).result is None:
            if report.state == "crashed":
                raise WorkerLostError(report.error)
            progress(report.fraction)
        return report.result, await heard() or None

    async def aclose(self) -> None:
        """A job that is cancelled has already ended its task."""


async def _next(stream: Any) -> Any:
    return await (await anext(stream))
