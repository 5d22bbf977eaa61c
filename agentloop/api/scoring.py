"""Scoring finished runs against a reference that they never saw."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import numpy as np

from agentloop.errors import InputError
from agentloop.events.folder import RunFolder
from agentloop.problem.blinding import with_reference
from agentloop.problem.files import open_text
from agentloop.problem.model import Array
from agentloop.problem.source import TaskSource
from agentloop.problem.task import load
from agentloop.report.comparison_rows import Errors

if TYPE_CHECKING:
    from agentloop.pinn.examiner import Examiner


def _reference_file(source: TaskSource, references: Path) -> Path | None:
    if not references.is_dir():
        raise InputError(f"--references {references} is not a folder.")
    stem = PurePath(source.file_name).stem
    return next(filter(Path.is_file, (references / f"{stem}{end}" for end in (".fine.csv", ".csv"))), None)


class Judge:
    """For one task. A file in `references` takes the place of the task's own reference."""

    def __init__(self, source: TaskSource, references: Path | None) -> None:
        file = _reference_file(source, Path(references)) if references else None
        if file:
            with open_text(file) as text:
                source = with_reference(source, file.name, text.read())
        self._task = load(source)
        reference = self._task.reference
        self._points, columns = reference.table() if reference else (np.empty(0), {})
        self._truth = {name: column for name, column in columns.items() if column.any()}
        self._known: dict[tuple[str, bool], Errors] = {}
        self.constants = reference.constants if reference else {}
        self.reference = (file.name if file else "the task's own") if self._truth else None
        """Where it comes from; None if there is none from which to take a relative error."""

    @cached_property
    def _examiner(self) -> "Examiner":
        from agentloop.pinn.examiner import Examiner

        return Examiner(self._task, self._points, list(self._truth))

    def errors(self, folder: RunFolder, model: str, untrained: bool = False) -> Errors:
        if (model, untrained) not in self._known:
            values = self._examiner.values(folder.load_model(model), untrained=untrained)
            self._known[model, untrained] = self.errors_of(values)
        return self._known[model, untrained]

    @property
    def points(self) -> Array:
        """Of the reference, in the user's units."""
        return self._task.statement.frame.user(self._points)

    def errors_of(self, values: Mapping[str, Array]) -> Errors:
        """From the outputs at the points."""
        wrong = {name: _size(values[name] - column) for name, column in self._truth.items()}
        sizes = {name: _size(column) for name, column in self._truth.items()}
        fields = [name for name in wrong if name in self._task.problem.fields] or list(wrong)
        spreads = {name: _size(self._truth[name] - self._truth[name].mean()) for name in fields}
        return Errors(
            worst=max(wrong[name] / sizes[name] for name in fields),
            pooled=math.hypot(*wrong.values()) / math.hypot(*sizes.values()),
            outputs={name: wrong[name] / sizes[name] for name in wrong},
            of_variation=max(wrong[name] / (spreads[name] or sizes[name]) for name in fields),
        )


def _size(values: Array) -> float:
    size = float(np.linalg.norm(values))
    return math.inf if math.isnan(size) else size
