"""The commands that write a run. `options` are the flags of the command line, under their Python names."""

import os
import re
import shlex
import tempfile
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import anyio.to_thread

from agentloop.agents.journal import Journal
from agentloop.api import options as layering
from agentloop.api.hosting import (
    DEFAULT_BACKENDS,
    Backends,
    host,
    most_jobs,
    open_crew,
    open_hardware,
    run_blocking,
)
from agentloop.api.options import Layer
from agentloop.api.reading import show
from agentloop.errors import InputError
from agentloop.events.entry import Entry, entry_after
from agentloop.events.folder import RunFolder
from agentloop.events.jobs import Trained
from agentloop.events.log import open_writer, read_entries
from agentloop.events.settings import Operations, SearchSettings
from agentloop.events.types import JobFinished, RunFailed, RunStarted, SettingsChanged
from agentloop.evolution import policy
from agentloop.evolution.fold import Fold
from agentloop.evolution.state import State
from agentloop.report.plain import plain
from agentloop.report.summary import Summary
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.cost import RefusedDesignError, plan

USER = "user"
"""The agent of the events that a command causes."""


class Run(NamedTuple):
    folder: Path | None
    """None for a training that was not kept."""
    summary: Summary


class _Opening(NamedTuple):
    """What a new run's log begins with, and the run that holds its models, if it is a fork."""

    name: str
    entries: Sequence[Entry]
    parent: RunFolder | None = None


def search(
    task: str | Path,
    *,
    out: Path | None = None,
    settings_file: Path | None = None,
    progress: TextIO | None = None,
    backends: Backends = DEFAULT_BACKENDS,
    **options: Any,
) -> Run:
    """Check the task, and evolve designs for it. Without `out`, the run gets a new folder under `traces/`."""
    layers = layering.read_layers(settings_file, options)
    return _begin_task(task, layers, Operations(), out, backends, progress)


def train(
    task: str | Path,
    spec: AlgorithmSpec | Path,
    *,
    threads: int = 1,
    out: Path | None = None,
    progress: TextIO | None = None,
    backends: Backends = DEFAULT_BACKENDS,
    **options: Any,
) -> Run:
    """Train one design and estimate its error: a search of one generation, with its one design given."""
    design = spec if isinstance(spec, AlgorithmSpec) else layering.read_spec(spec)
    alone = {"generations": 1, "trainings": 1, "tolerance": None, "early_stop": False, "polish": False}
    layers = layering.read_layers(None, {**options, **alone, "start": (design,)})
    base = layering.validated(Operations, {"threads": threads})
    if out:
        return _begin_task(task, layers, base, out, backends, progress)
    with tempfile.TemporaryDirectory(prefix="agentloop-") as scratch:
        run = _begin_task(task, layers, base, Path(scratch), backends, progress, narrate=False)
    return run._replace(folder=None)


def fork(
    run: Path,
    at: int,
    *,
    out: Path | None = None,
    settings_file: Path | None = None,
    progress: TextIO | None = None,
    backends: Backends = DEFAULT_BACKENDS,
    **options: Any,
) -> Run:
    """Copy a run up to the end of generation `at`, and go on from there with other settings."""
    layers, parent = layering.read_layers(settings_file, options), RunFolder(Path(run))
    logged = list(read_entries(parent))
    ends = [entry.seq for entry in logged if entry.type == "generation_closed"]
    if not 0 <= at < len(ends):
        completed = f"generations 0 to {len(ends) - 1}" if ends else "no generation"
        raise InputError(f"--at {at}: {run} has completed {completed}.")
    entries = logged[: ends[at]]
    state = Fold.of(entries).state
    settings = layering.search_settings(state.settings, layers, has_reference=state.start.has_reference)
    _check_generations(settings, least=at + 1)
    if settings != state.settings:
        entries.append(entry_after(entries[-1], SettingsChanged(settings=settings), USER))
    # The caps and designers are those that the run had last.
    operations = _operations(Fold.of(logged).state, layers)
    opening = _Opening(state.start.name, entries, parent)
    return _begin(lambda: opening, settings, operations, out, backends, progress)


def resume(
    run: Path,
    *,
    settings_file: Path | None = None,
    progress: TextIO | None = None,
    backends: Backends = DEFAULT_BACKENDS,
    **options: Any,
) -> Run:
    """Go on from the log.

    Of the settings that shape the result, only `generations` may change, and none is read from the file.
    """
    layers, folder = layering.read_layers(settings_file, options), RunFolder(Path(run))
    seen = Fold.of(read_entries(folder))
    if seen.state.ending and not _change_on_resume(seen.state, layers):
        if progress:
            print("The run had already ended, and is left as it is.", file=progress)
        return Run(folder.path, show(folder.path))

    async def go_on() -> str | None:
        async with open_writer(folder) as log:
            # Another writer may have been at work until the lock was ours.
            for entry in read_entries(folder, seen.last.seq):
                seen.add(entry)
            journal, change = Journal(log, seen.state), _change_on_resume(seen.state, layers)
            operations, jobs = _operations(seen.state, layers), most_jobs(seen.state.settings)
            async with (
                open_hardware(operations, jobs, backends) as hardware,
                open_crew(hardware, backends) as crew,
            ):
                if change:
                    await journal.commit(change, USER)
                return await host(folder, journal, crew, progress)

    return _outcome(folder, run_blocking(go_on))


def _change_on_resume(state: State, layers: Sequence[Layer]) -> SettingsChanged | None:
    old = state.settings
    new = layering.search_settings(old, layers[-1:], has_reference=state.start.has_reference)
    if fixed := [name for name, value in new if value != getattr(old, name) and name != "generations"]:
        raise InputError(f"resume cannot change {', '.join(fixed)}. Use fork, which copies the run.")
    begun = state.generation.number + 1
    _check_generations(new, least=begun)
    if state.stopped and not (new.generations > begun and "generations" in layers[-1]):
        return None
    if state.stopped:
        # Or the rule that stopped the search would stop it again at once.
        new = new.model_copy(update={"tolerance": None, "early_stop": False})
    another_chance = isinstance(state.ending, RunFailed) and layering.names_a_designer(layers)
    return SettingsChanged(settings=new) if new != old or another_chance else None


def _check_generations(settings: SearchSettings, least: int) -> None:
    if settings.generations < least:
        raise InputError(f"--generations {settings.generations} is too few: the run already has {least}.")


def _operations(state: State, layers: Sequence[Layer]) -> Operations:
    return layering.operations(state.opened.operations if state.opened else Operations(), layers)


def _start(task: str | Path, layers: Sequence[Layer], progress: TextIO | None) -> _Opening:
    from agentloop.api.tasks import can_score, open_task

    source, loaded, report = open_task(task)
    if report.errors:
        raise InputError("\n".join(report.errors))
    for warning in report.warnings if progress else ():
        print(plain(f"Warning: {warning}"), file=progress)
    has_reference = can_score(loaded)
    settings = layering.search_settings(SearchSettings(), layers, has_reference=has_reference)
    for design in settings.start:
        try:
            plan(design, loaded.facts, policy.training_budget(settings))
        except RefusedDesignError as refusal:
            raise InputError(f"The design cannot be trained: {refusal}") from refusal
    start = RunStarted(
        name=loaded.name, source=source, facts=loaded.facts, has_reference=has_reference, settings=settings
    )
    return _Opening(start.name, [entry_after(None, start, USER)])


def _default_folder(name: str) -> Path:
    stem = re.sub(r"\W+", "_", name)[:40]
    return Path("traces", f"{stem}_{datetime.now():%Y%m%d_%H%M%S}_{os.urandom(2).hex()}")


def _begin_task(
    task: str | Path,
    layers: Sequence[Layer],
    base: Operations,
    out: Path | None,
    backends: Backends,
    progress: TextIO | None,
    *,
    narrate: bool = True,
) -> Run:
    # Whether the task has a reference is checked once it has been read.
    settings = layering.search_settings(SearchSettings(), layers, has_reference=True)
    prepare, operations = partial(_start, task, layers, progress), layering.operations(base, layers)
    return _begin(prepare, settings, operations, out, backends, progress if narrate else None)


def _begin(
    prepare: Callable[[], _Opening],
    settings: SearchSettings,
    operations: Operations,
    out: Path | None,
    backends: Backends,
    progress: TextIO | None,
) -> Run:
    """The workers warm up while `prepare` reads and checks the task."""

    async def begin() -> tuple[RunFolder, str | None]:
        async with open_hardware(operations, most_jobs(settings), backends) as hardware:
            # In a thread, so that Ctrl-C need not wait for the algebra.
            name, entries, parent = await anyio.to_thread.run_sync(prepare, abandon_on_cancel=True)
            folder = RunFolder(Path(out or _default_folder(name)))
            async with open_crew(hardware, backends) as crew, open_writer(folder) as log:
                if log.last:
                    raise InputError(
                        f"{out} already holds a run. Choose another --out, "
                        f"or go on with: agentloop resume {shlex.quote(str(out))}"
                    )
                if parent:
                    _copy_models(entries, parent, folder)
                await log.extend(entries)
                return folder, await host(folder, Journal(log, Fold.of(entries).state), crew, progress)

    return _outcome(*run_blocking(begin))


def _copy_models(entries: Sequence[Entry], parent: RunFolder, folder: RunFolder) -> None:
    for entry in entries:
        event = entry.event()
        if isinstance(event, JobFinished) and isinstance(event.result, Trained):
            folder.save_model(parent.load_model(event.result.model))


def _outcome(folder: RunFolder, cause: str | None) -> Run:
    summary = show(folder.path)
    # On a full disk the cause is not in the log.
    return Run(folder.path, summary.model_copy(update={"reason": cause}) if cause else summary)
