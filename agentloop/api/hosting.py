"""Wiring: one process takes a run over, and conducts it until it ends or is suspended."""

import platform
import signal
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import NamedTuple, TextIO, TypeVar

import anyio
from anyio.abc import TaskStatus
from anyio.lowlevel import checkpoint

from agentloop.agents.calling import Switchboard
from agentloop.agents.coordinator import NAME, Service, conduct, first_leaf
from agentloop.agents.designing import DesignAgent
from agentloop.agents.executor import Executor, Worker, open_executor, worker_count
from agentloop.agents.journal import Journal, SuspensionError
from agentloop.agents.process import ProcessWorker
from agentloop.api.options import validated
from agentloop.errors import InputError
from agentloop.events.folder import RunFolder
from agentloop.events.jobs import JobResult
from agentloop.events.settings import Agent, Operations, SearchSettings
from agentloop.events.types import RunOpened
from agentloop.evolution import policy
from agentloop.evolution.state import State
from agentloop.llm.designer import Designer
from agentloop.llm.designers import DesignerSettings, has_price, open_designer
from agentloop.llm.prompts import load_kit
from agentloop.report.forecast import forecast
from agentloop.report.plain import plain
from agentloop.report.progress import show_progress

T = TypeVar("T")


def _resolve_device(name: str) -> str:
    if name == "cpu":
        return name
    from agentloop.pinn.jobs import resolve_device

    return resolve_device(name)


@dataclass(frozen=True)
class Backends:
    """Where designers and workers come from."""

    designer: Callable[[DesignerSettings], Designer] = open_designer
    worker: Callable[[Operations], Worker] = ProcessWorker
    device: Callable[[str], str] = _resolve_device


DEFAULT_BACKENDS = Backends()


class Hardware(NamedTuple):
    operations: Operations
    """With the device that was found."""
    executor: Executor


class Crew(NamedTuple):
    hardware: Hardware
    designers: Mapping[Agent, Designer]
    signals: AsyncIterator[signal.Signals] | None


def most_jobs(settings: SearchSettings) -> int:
    return max(settings.trainings, len(policy.polish_budgets(settings)))


@asynccontextmanager
async def open_hardware(operations: Operations, jobs: int, backends: Backends) -> AsyncIterator[Hardware]:
    """Start workers for so many jobs at a time. They take seconds to load torch, so this comes first."""
    operations = operations.model_copy(update={"device": backends.device(operations.device)})
    workers = [backends.worker(operations) for _ in range(worker_count(operations, jobs))]
    async with open_executor(workers) as executor:
        yield Hardware(operations, executor)


@asynccontextmanager
async def open_crew(hardware: Hardware, backends: Backends) -> AsyncIterator[Crew]:
    """Whatever is wrong with a key or a cap is raised here, before anything is written."""
    operations = hardware.operations
    async with AsyncExitStack() as opened:
        chosen = {
            agent: validated(DesignerSettings, fields) for agent, fields in operations.designers.items()
        }
        designers: dict[DesignerSettings, Designer] = {}
        for settings in dict.fromkeys(chosen.values()):
            designers[settings] = backends.designer(settings)
            opened.push_async_callback(designers[settings].aclose)
            if operations.max_cost is not None and not has_price(settings):
                raise InputError(
                    f"--max-cost cannot be kept: the price of {settings.llm} is not known. Use --max-tokens."
                )
        # Signals queue from here on, so a run that exists is always suspended in good order.
        signals = None
        if threading.current_thread() is threading.main_thread() and platform.system() != "Windows":
            signals = opened.enter_context(anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
        by_agent = {agent: designers[settings] for agent, settings in chosen.items()}
        yield Crew(hardware, by_agent, signals)


def _environment() -> dict[str, str]:
    packages = ("agentloop", "torch", "numpy", "scipy", "sympy", "pydantic")
    machine = {
        "python": platform.python_version(),
        "system": platform.system(),
        "machine": platform.machine(),
    }
    return machine | {package: version(package) for package in packages}


async def host(folder: RunFolder, journal: Journal, crew: Crew, progress: TextIO | None) -> str | None:
    """Return the cause if the run is suspended."""
    operations, executor = crew.hardware
    kit = load_kit(journal.state.start.facts, policy.training_budget(journal.state.settings).denied)
    opening = RunOpened(
        policy=policy.policy_version(),
        operations=operations,
        prompt_kit=kit.model_dump(mode="json"),
        environment=_environment(),
    )
    await journal.commit(opening, NAME)
    with ExitStack() as viewers:
        if progress:
            lines = (f"The run is in {folder.path}.", *forecast(journal.state, crew.designers, kit))
            print(plain("\n".join(lines)), file=progress, flush=True)
            viewers.enter_context(show_progress(folder, journal.position, progress))
        switchboard = Switchboard(journal, operations)
        services: list[Service] = [partial(executor.serve, journal, folder)]
        for agent, designer in crew.designers.items():
            services.append(DesignAgent(agent, designer, kit, journal, switchboard).serve)
        if crew.signals:
            services.append(partial(_suspend_on, crew.signals))
        return await conduct(journal, services)


async def _suspend_on(signals: AsyncIterator[signal.Signals], *, task_status: TaskStatus[None]) -> None:
    task_status.started()
    async for received in signals:
        raise SuspensionError(f"Interrupted by {received.name}.")


def run_blocking(work: Callable[[], Awaitable[T]]) -> T:
    """Run an event loop. Of failures that left a task group together, the first tells the story."""
    try:
        return anyio.run(work)
    except ExceptionGroup as group:
        raise first_leaf(group) from group


def run_again(folder: RunFolder, jobs: Sequence[tuple[State, str]], backends: Backends) -> list[JobResult]:
    """The results of jobs that a log records, each given by a state that holds it and its key."""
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
