"""The commands that only read a log. They work while the run is being written."""

import gc
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from agentloop.errors import InputError
from agentloop.events.entry import EVENT_TYPES, Entry
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.events.settings import AGENTS
from agentloop.evolution.fold import Fold
from agentloop.report.summary import Summary, summarize
from agentloop.spec.algorithm import unknown_name

POLL = 0.1
_AUTHORS = (*AGENTS, "coordinator", "executor", "user")


@contextmanager
def collector_paused() -> Iterator[None]:
    """The state grows and holds no cycles, so the collector would spend a third of the time in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@collector_paused()
def show(run: Path) -> Summary:
    folder = RunFolder(Path(run))
    # Asked first: a run that ends between the two reads is then finished, and never seems suspended.
    has_writer = folder.has_writer()
    return summarize(Fold.of(read_entries(folder)), has_writer=has_writer)


def tail(
    run: Path, *, follow: bool = False, types: Collection[str] = (), agents: Collection[str] = ()
) -> Iterator[Entry]:
    """The run's entries. With `follow`, also those still to come, for as long as a process writes it."""
    for what, wanted, known in (("event type", types, EVENT_TYPES), ("agent", agents, _AUTHORS)):
        for name in wanted:
            if name not in known:
                raise InputError(unknown_name(what, name, known))
    folder, position = RunFolder(Path(run)), 0
    while True:
        alive = follow and folder.has_writer()
        for entry in read_entries(folder, position):
            position = entry.seq
            if (not types or entry.type in types) and (not agents or entry.agent in agents):
                yield entry
        if not alive:
            return
        time.sleep(POLL)
