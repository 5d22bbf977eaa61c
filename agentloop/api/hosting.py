"""Wiring: one process takes a run over, and conducts it until it ends or is suspended."""

import platform
import signal
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
)
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import NamedTuple, TextIO

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus

from agentloop.agents.calling import Switchboard
from agentloop.agents.coordinator import NAME, Service, conduct
from agentloop.agents.designing import DesignAgent
from agentloop.agents.executor import Executor, Worker, local_places, open_executor
from agentloop.agents.journal import Journal, SuspensionError
from agentloop.agents.process import ProcessWorker
from agentloop.api.designers import has_price, open_designer
from agentloop.api.options import validated
from agentloop.api.reading import POLL
from agentloop.errors import InputError
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.events.settings import Agent, Operations, SearchSettings
from agentloop.events.types import Event, RunOpened
from agentloop.evolution import policy
from agentloop.llm.designer import Designer
from agentloop.llm.prompts import load_kit
from agentloop.llm.settings import DesignerSettings
from agentloop.report.forecast import forecast
from agentloop.report.plain import fitted, plain
from agentloop.report.progress import show_progress

Listener = Callable[[Event], object]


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
    places: Callable[[Operations], int] = local_places


DEFAULT_BACKENDS = Backends()
_OF_HARDWARE = ("workers", "threads", "device")


def on_ray(address: str, backends: Backends) -> Backends:
    """The address is never logged: a cluster runs code, so only the user may name one."""
    try:
        from agentloop.agents import cluster
    except ModuleNotFoundError as error:
        raise InputError(f"--ray needs Ray ({error}). Run: pip install ray") from error
    return replace(
        backends, worker=cluster.RayWorker, device=partial(cluster.join, address), places=cluster.places
    )


class Hardware(NamedTuple):
    operations: Operations
    """With the device that was found."""
    executor: Executor


class Venue(NamedTuple):
    """Where a run takes place, and who watches. None of this changes its result."""

    backends: Backends = DEFAULT_BACKENDS
    hardware: Hardware | None = None
    """Already open, and shared with other runs."""
    ray: str | None = None
    """The address of a cluster to train on."""
    progress: TextIO | None = None
    on_event: Listener | None = None
    signals: bool = False
    """Take over SIGINT and SIGTERM, as only a program's own main loop may."""

    def open_hardware(self, operations: Operations, jobs: int) -> AbstractAsyncContextManager[Hardware]:
        if self.hardware is None:
            backends = self.backends if self.ray is None else on_ray(self.ray, self.backends)
            return open_hardware(operations, jobs, backends)
        shared = {name: getattr(self.hardware.operations, name) for name in _OF_HARDWARE}
        return nullcontext(self.hardware._replace(operations=operations.model_copy(update=shared)))


class Crew(NamedTuple):
    hardware: Hardware
    designers: Mapping[Agent, Designer]
    signals: AsyncIterator[signal.Signals] | None


def most_jobs(settings: SearchSettings) -> int:
    return max(settings.trainings, len(policy.polish_budgets(settings)))


@asynccontextmanager
async def open_hardware(operations: Operations, jobs: int, backends: Backends) -> AsyncIterator[Hardware]:
    """Start workers for so many jobs at a time. They take seconds to load torch, so this comes first."""
    device = await anyio.to_thread.run_sync(backends.device, operations.device, abandon_on_cancel=True)
    operations = operations.model_copy(update={"device": device})
    workers = [backends.worker(operations) for _ in range(min(backends.places(operations), jobs))]
    async with open_executor(workers) as executor:
        yield Hardware(operations, executor)


@asynccontextmanager
async def open_crew(hardware: Hardware, venue: Venue) -> AsyncIterator[Crew]:
    """Whatever is wrong with a key or a cap is raised here, before anything is written."""
    operations = hardware.operations
    async with AsyncExitStack() as opened:
        chosen = {
            agent: validated(DesignerSettings, fields) for agent, fields in operations.designers.items()
        }
        designers: dict[DesignerSettings, Designer] = {}
        for settings in dict.fromkeys(chosen.values()):
            designers[settings] = venue.backends.designer(settings)
            opened.push_async_callback(designers[settings].aclose)
            if operations.max_cost is not None and not has_price(settings):
                raise InputError(
                    f"--max-cost cannot be kept: the price of {settings.llm} is not known. Use --max-tokens."
                )
        # Signals queue from here on, so a run that exists is always suspended in good order.
        signals = None
        in_main_thread = threading.current_thread() is threading.main_thread()
        if venue.signals and in_main_thread and platform.system() != "Windows":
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


async def host(folder: RunFolder, journal: Journal, crew: Crew, venue: Venue, heard: int = 0) -> str | None:
    """Return the cause if the run is suspended. A listener gets the events beyond the position `heard`."""
    operations, executor = crew.hardware
    budget = policy.training_budget(journal.state.settings)
    kit = load_kit(journal.state.start.facts, budget.denied, budget.activations)
    opening = RunOpened(
        policy=policy.policy_version(),
        operations=operations,
        prompt_kit=kit.model_dump(mode="json"),
        environment=_environment(),
    )
    await journal.commit(opening, NAME)
    fractions: dict[str, float] = {}
    async with AsyncExitStack() as viewers:
        if venue.on_event:
            await viewers.enter_async_context(_listening(folder, heard, venue.on_event))
        if progress := venue.progress:
            lines = (f"The run is in {folder.path}.", *forecast(journal.state, crew.designers, kit))
            print(fitted(plain("\n".join(lines)), progress), file=progress, flush=True)
            viewers.enter_context(show_progress(folder, journal.position, progress, fractions))
        switchboard = Switchboard(journal, operations)
        services: list[Service] = [partial(executor.serve, journal, folder, fractions)]
        for agent, designer in crew.designers.items():
            services.append(DesignAgent(agent, designer, kit, journal, switchboard).serve)
        if crew.signals:
            services.append(partial(_suspend_on, crew.signals))
        return await conduct(journal, services)


@asynccontextmanager
async def _listening(folder: RunFolder, after: int, listener: Listener) -> AsyncIterator[None]:
    """The listener follows the log in a thread, so it cannot stall the search. The block waits for it."""
    done = anyio.Event()

    async def follow(position: int) -> None:
        finished = False
        while not finished:
            with anyio.move_on_after(POLL):
                await done.wait()
            finished = done.is_set()
            for entry in list(read_entries(folder, position)):
                await anyio.to_thread.run_sync(listener, entry.event())
                position = entry.seq

    async with anyio.create_task_group() as following:
        following.start_soon(follow, after)
        yield
        done.set()


async def _suspend_on(signals: AsyncIterator[signal.Signals], *, task_status: TaskStatus[None]) -> None:
    task_status.started()
    async for received in signals:
        raise SuspensionError(f"Interrupted by {received.name}.")
