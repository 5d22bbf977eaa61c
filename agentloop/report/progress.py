"""Live progress. It follows the log from a thread of its own, so a stalled terminal cannot stall a search."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import MappingProxyType
from typing import TextIO

from rich.live import Live

from agentloop.events import types as events
from agentloop.events.entry import Entry
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.report.dashboard import ASCII, BLOCKS, frame, standing
from agentloop.report.result import trains_one_design
from agentloop.report.trace import Trace, is_setback, narrate
from agentloop.report.watch import Fractions, Watch

POLL = 0.5
_NOTABLE = (events.GenerationStarted, events.PoolRefilled, events.JobFinished, events.ReplyRejected)
"""Where there is no dashboard, these get a line too."""


def _news(watch: Watch, entry: Entry, *, has_dashboard: bool) -> str | None:
    event = watch.add(entry)
    if trains_one_design(watch.state) and not isinstance(event, events.JobFinished | events.WorkerLost):
        return None
    if isinstance(event, events.GenerationClosed):
        return standing(watch, None if has_dashboard else entry.time)
    if isinstance(event, events.SearchStopped) or is_setback(event):
        return narrate(event)
    return narrate(event) if isinstance(event, _NOTABLE) and not has_dashboard else None


def _follow(
    folder: RunFolder, after: int, stream: TextIO, fractions: Fractions, done: threading.Event
) -> None:
    watch = Watch(itertools.takewhile(lambda entry: entry.seq <= after, read_entries(folder)))
    trace = Trace(stream)
    console = trace.console
    live = Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    with live if console else nullcontext():
        finished = False
        while not finished:
            finished = done.wait(POLL)
            # Read first and print afterwards: a reader that waits for a terminal holds back checkpoints.
            for entry in list(read_entries(folder, watch.fold.last.seq)):
                if line := _news(watch, entry, has_dashboard=console is not None):
                    trace.say(entry, line)
            watch.advance(fractions)
            if console:
                glyphs = ASCII if console.options.ascii_only else BLOCKS
                live.update(frame(watch, time.time(), *console.size, glyphs), refresh=True)


@contextmanager
def show_progress(
    folder: RunFolder, after: int, stream: TextIO, fractions: Fractions = MappingProxyType({})
) -> Iterator[None]:
    """Show what happens beyond a position while the block runs. The executor keeps `fractions` up."""
    done = threading.Event()
    viewer = threading.Thread(target=_follow, args=(folder, after, stream, fractions, done), daemon=True)
    viewer.start()
    try:
        yield
    finally:
        done.set()
        viewer.join(timeout=1)
