"""Writing a run's page."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentloop.errors import InputError
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.problem.task import Task, load
from agentloop.report.page.chronicle import Chronicle
from agentloop.report.page.fields import Survey
from agentloop.report.page.rendering import render


def report(run: str | Path, *, out: str | Path | None = None) -> Path:
    """Write the run as it stands to one HTML file, by default `report.html` in its folder."""
    folder = RunFolder(Path(run))
    page = Path(out or folder.path / "report.html")
    # An earlier page is replaced, and nothing else must be.
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {page}: give the name of a file that ends in .html.")
    has_writer = folder.has_writer()
    chronicle = Chronicle(list(read_entries(folder)), has_writer=has_writer)
    task, best = load(chronicle.state.start.source), chronicle.summary.best
    with _survey(task, folder.load_model(best.model)) if best else nullcontext() as survey:
        _write(page, render(chronicle, task, survey))
    return page


@contextmanager
def _survey(task: Task, weights: bytes) -> Iterator[Survey]:
    from agentloop.pinn import sheet, storage
    from agentloop.pinn.threads import computing

    with computing():
        model = storage.load(task.problem, task.facts, weights).model
        # A model may divide the region in its own way, and its points must know their part.
        yield Survey(replace(task, problem=model.problem), partial(sheet.evaluate, model))


def _write(page: Path, html: str) -> None:
    """By a rename: a browser never sees half a page, and a link in someone else's folder is not followed."""
    draft = page.with_suffix(f".{os.urandom(4).hex()}.partial")
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(html, "utf-8")
        draft.replace(page)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise InputError(f"{page} cannot be written: {error.strerror}. Choose another --out.") from error
