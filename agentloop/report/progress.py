"""Live progress. It follows the log from a thread of its own, so a stalled terminal cannot stall a search."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from agentloop.events import types as events
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.evolution.fold import Fold
from agentloop.evolution.ranking import score
from agentloop.evolution.state import State
from agentloop.report.plain import number
from agentloop.report.result import llm_line
from agentloop.report.summary import leaders, llm_use
from agentloop.report.trace import Trace, narrate

POLL = 0.2
_NOTABLE = (
    events.GenerationStarted,
    events.PoolRefilled,
    events.ReplyRejected,
    events.CallFailed,
    events.WorkerLost,
    events.JobFinished,
    events.SearchStopped,
)


def status_line(state: State) -> str:
    parts = [f"generation {state.generation.number} ({state.settings.generations} planned)"]
    if best := next(iter(leaders(state)), None):
        parts.append(f"best score {number(score(best.result.metrics, state.objective))}")
    waiting = state.unanswered()
    for noun, kind in (("calls", events.CallRequested), ("jobs", events.JobRequested)):
        if count := sum(isinstance(request, kind) for request in waiting):
            parts.append(f"{noun} open: {count}")
    if state.spending.measured:
        parts.append(llm_line(llm_use(state)))
    return ", ".join(parts)


class _Above:
    """A stream whose lines scroll past above the live status line."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def write(self, line: str) -> None:
        self._console.print(Text(line.rstrip()), no_wrap=True, overflow="ellipsis")

    def flush(self) -> None:
        """The console has flushed."""


def _follow(folder: RunFolder, after: int, stream: TextIO, done: threading.Event) -> None:
    console, spinner = Console(file=stream), Spinner("dots")
    terminal = stream.isatty()
    trace = Trace(_Above(console) if terminal else stream)  # type: ignore[arg-type]
    fold = Fold.of(entry for entry in read_entries(folder) if entry.seq <= after)
    live = Live(spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    with live if terminal else nullcontext():
        finished = False
        while not finished:
            finished = done.wait(POLL)
            # Read first and print afterwards: a reader that waits for a terminal holds back checkpoints.
            for entry in list(read_entries(folder, fold.last.seq)):
                event = fold.add(entry)
                if isinstance(event, _NOTABLE):
                    trace.say(entry, narrate(event))
                elif isinstance(event, events.GenerationClosed):
                    trace.say(entry, status_line(fold.state))
            spinner.update(text=Text(status_line(fold.state)))


@contextmanager
def show_progress(folder: RunFolder, after: int, stream: TextIO) -> Iterator[None]:
    """Narrate the events beyond a position while the block runs."""
    done = threading.Event()
    viewer = threading.Thread(target=_follow, args=(folder, after, stream, done), daemon=True)
    viewer.start()
    try:
        yield
    finally:
        done.set()
        viewer.join(timeout=1)
