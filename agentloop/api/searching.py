"""The commands that write a run.

`options` are the flags of the command line, under their Python names, and the fields of `Venue`.
"""

import os
import re
import shlex
import tempfile
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO, Unpack

import anyio.to_thread

from agentloop.agents.journal import Journal
from agentloop.api import options as layering
from agentloop.api.blocking import blocking, first_failure
from agentloop.api.designers import Design
from agentloop.api.hosting import Venue, host, most_jobs, open_crew
from agentloop.api.keywords import Options
from agentloop.api.options import Layer
from agentloop.api.reading import show
from agentloop.api.runs import Run
from agentloop.errors import InputError
from agentloop.events.entry import Entry, entry_after
from agentloop.events.folder import RunFolder
from agentloop.events.jobs import Trained
from agentloop.events.log import open_writer, read_entries
from agentloop.events.settings import Operations, SearchSettings
from agentloop.events.types import JobFinished, RunFailed, SettingsChanged
from agentloop.evolution.fold import Fold
from agentloop.evolution.state import State
from agentloop.report.plain import plain

if TYPE_CHECKING:
    from agentloop.api.building import Task

USER = "user"
"""The agent of the events that a command causes."""


class _Opening(NamedTuple):
    """What a new run's log begins with, and the run that holds its models, if it is a fork."""

    name: str
    entries: Sequence[Entry]
    parent: RunFolder | None = None


async def search_async(
    task: "Task | str | Path",
    *,
    out: str | Path | None = None,
    settings_file: str | Path | None = None,
    **options: Unpack[Options],
) -> Run:
    """Check the task, and evolve designs for it. Without `out`, the run gets a new folder under `traces/`."""
    venue, layers = _read(settings_file, options)
    return await _begin_task(task, layers, Operations(), out, venue)


async def train_async(
    task: "Task | str | Path",
    spec: Design | str | Path,
    *,
    threads: int = 1,
    out: str | Path | None = None,
    **options: Unpack[Options],
) -> Run:
    """Train one design and estimate its error: a search of one generation, with its one design given."""
    alone = {"generations": 1, "trainings": 1, "tolerance": None, "early_stop": False, "polish": False}
    venue, layers = _read(None, {**options, **alone, "start": (spec,)})
    base = layering.validated(Operations, {"threads": threads})
    if out:
        return await _begin_task(task, layers, base, out, venue)
    with tempfile.TemporaryDirectory(prefix="agentloop-") as scratch:
        run = await _begin_task(task, layers, base, Path(scratch), venue, narrate=False)
    return run._replace(folder=None)


async def fork_async(
    run: str | Path,
    at: int,
    *,
    out: str | Path | None = None,
    settings_file: str | Path | None = None,
    **options: Unpack[Options],
) -> Run:
    """Copy a run up to the end of generation `at`, and go on from there with other settings."""
    (venue, layers), parent = _read(settings_file, options), RunFolder(Path(run))
    logged = list(read_entries(parent))
    ends = [entry.seq for entry in logged if entry.type == "generation_closed"]
    if not 0 <= at < len(ends):
        completed = f"generations 0 to {len(ends) - 1}" if ends else "no generation"
        raise InputError(f"--at {at}: {run} has completed {completed}.")
    entries = logged[: ends[at]]
    state = Fold.of(entries).state
    settings = layering.search_settings(state.settings, layers, has_reference=state.start.has_reference)
    _check_generations(settings, least=at + 1)
    if settings.start != state.settings.start:
        raise InputError("A fork keeps its generation zero, so it takes no --start.")
    if settings != state.settings:
        entries.append(entry_after(entries[-1], SettingsChanged(settings=settings), USER))
    # The caps and designers are those that the run had last.
    operations = _operations(Fold.of(logged).state, layers)
    opening = _Opening(state.start.name, entries, parent)
    return await _begin(lambda: opening, settings, operations, out, venue)


async def resume_async(
    run: str | Path, *, settings_file: str | Path | None = None, **options: Unpack[Options]
) -> Run:
    """Go on from the log.

    Of the settings that shape the result, only `generations` may change, and none is read from the file.
    """
    venue, layers = _read(settings_file, options)
    return await _resume(RunFolder(Path(run)), layers, venue)


search, train = blocking(search_async), blocking(train_async)
fork, resume = blocking(fork_async), blocking(resume_async)


def _read(settings_file: str | Path | None, options: Layer) -> tuple[Venue, list[Layer]]:
    venue = Venue(**{name: value for name, value in options.items() if name in Venue._fields})
    flags = {name: value for name, value in options.items() if name not in Venue._fields}
    return venue, layering.read_layers(Path(settings_file) if settings_file else None, flags)


async def _resume(folder: RunFolder, layers: Sequence[Layer], venue: Venue) -> Run:
    seen = Fold.of(read_entries(folder))
    if seen.state.ending and not _change_on_resume(seen.state, layers):
        if venue.progress:
            print("The run had already ended, and is left as it is.", file=venue.progress)
        return _outcome(folder, None)
    with first_failure():
        async with open_writer(folder) as log:
            # Another writer may have been at work until the lock was ours.
            for entry in read_entries(folder, seen.last.seq):
                seen.add(entry)
            journal, change = Journal(log, seen.state), _change_on_resume(seen.state, layers)
            operations, jobs = _operations(seen.state, layers), most_jobs(seen.state.settings)
            async with venue.open_hardware(operations, jobs) as hardware, open_crew(hardware, venue) as crew:
                if change:
                    await journal.commit(change, USER)
                cause = await host(folder, journal, crew, venue, heard=seen.last.seq)
    return _outcome(folder, cause)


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


def _start(task: "Task | str | Path", layers: Sequence[Layer], progress: TextIO | None) -> _Opening:
    from agentloop.api.tasks import open_sound_task

    opened = open_sound_task(task)
    for warning in opened.report.warnings if progress else ():
        print(plain(f"Warning: {warning}"), file=progress)
    start = opened.first_event(SearchSettings(), layers)
    return _Opening(start.name, [entry_after(None, start, USER)])


def _default_folder(name: str) -> Path:
    stem = re.sub(r"\W+", "_", name)[:40]
    return Path("traces", f"{stem}_{datetime.now():%Y%m%d_%H%M%S}_{os.urandom(2).hex()}")


async def _begin_task(
    task: "Task | str | Path",
    layers: Sequence[Layer],
    base: Operations,
    out: str | Path | None,
    venue: Venue,
    *,
    narrate: bool = True,
) -> Run:
    # Whether the task has a reference is checked once it has been read.
    settings = layering.search_settings(SearchSettings(), layers, has_reference=True)
    prepare, operations = partial(_start, task, layers, venue.progress), layering.operations(base, layers)
    return await _begin(
        prepare, settings, operations, out, venue if narrate else venue._replace(progress=None)
    )


async def _begin(
    prepare: Callable[[], _Opening],
    settings: SearchSettings,
    operations: Operations,
    out: str | Path | None,
    venue: Venue,
) -> Run:
    """The workers warm up while `prepare` reads and checks the task."""
    with first_failure():
        async with venue.open_hardware(operations, most_jobs(settings)) as hardware:
            # In a thread, so that Ctrl-C need not wait for the algebra.
            name, entries, parent = await anyio.to_thread.run_sync(prepare, abandon_on_cancel=True)
            folder = RunFolder(Path(out or _default_folder(name)))
            async with open_crew(hardware, venue) as crew, open_writer(folder) as log:
                if log.last:
                    raise InputError(
                        f"{out} already holds a run. Choose another --out, "
                        f"or go on with: agentloop resume {shlex.quote(str(out))}"
                    )
                if parent:
                    _copy_models(entries, parent, folder)
                await log.extend(entries)
                cause = await host(folder, Journal(log, Fold.of(entries).state), crew, venue)
    return _outcome(folder, cause)


def _copy_models(entries: Sequence[Entry], parent: RunFolder, folder: RunFolder) -> None:
    for entry in entries:
        event = entry.event()
        if isinstance(event, JobFinished) and isinstance(event.result, Trained):
            folder.save_model(parent.load_model(event.result.model))


def _outcome(folder: RunFolder, cause: str | None) -> Run:
    summary = show(folder.path)
    # On a full disk the cause is not in the log.
    return Run(folder.path, summary.model_copy(update={"reason": cause}) if cause else summary)
