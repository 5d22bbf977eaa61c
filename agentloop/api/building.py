"""A task built in code. It becomes the text of a task file, so it is read and logged like any other."""

import csv
import io
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import tomli_w
from numpy.typing import ArrayLike

from agentloop.arrays import real_array
from agentloop.errors import InputError
from agentloop.problem import limits
from agentloop.problem.document import parse_document
from agentloop.problem.files import open_text, read_task
from agentloop.problem.source import TaskSource

if TYPE_CHECKING:
    from agentloop.problem.check import CheckReport

Formula = str | float
Texts = str | Sequence[str]
Table = Mapping[str, ArrayLike] | str | Path
"""Columns by name, as in a dict or a data frame, or else the path of a CSV file."""
_FILE_NAME = "task.toml"


class Task:
    """The keys are those of a task file. Wherever that names a CSV file, columns can stand instead."""

    source: TaskSource

    def __init__(
        self,
        *,
        fields: Texts,
        equations: Texts,
        domain: Mapping[str, Sequence[Formula]],
        conditions: Mapping[str, Texts] | None = None,
        constants: Mapping[str, Formula] | None = None,
        data: Table | Sequence[Table] | None = None,
        **other_keys: Any,
    ) -> None:
        keys = {"fields": fields, "equations": equations, "data": data, "domain": domain}
        self.source = _source(keys | {"constants": constants, "conditions": conditions} | other_keys, {})

    @classmethod
    def load(cls, task: str | Path) -> Self:
        """From a file, or by the name of a shipped task."""
        return cls._of(read_task(task))

    @classmethod
    def _of(cls, source: TaskSource) -> Self:
        task = cls.__new__(cls)
        task.source = source
        return task

    def replace(self, **keys: Any) -> Self:
        """A copy with other keys. Of a table such as `constants`, only the given entries change.

        None removes a key or an entry.
        """
        merged = tomllib.loads(self.source.text)
        for key, value in keys.items():
            merged[key] = merged[key] | dict(value) if _are_mappings(merged.get(key), value) else value
        return self._of(_source(merged, self.source.files, self.source.file_name))

    def check(self) -> "CheckReport":
        """The problem as understood, with its mistakes."""
        from agentloop.api.tasks import check

        return check(self)

    def __repr__(self) -> str:
        return self.source.text


def source_of(task: Task | str | Path) -> TaskSource:
    if not isinstance(task, Task | str | Path):
        raise InputError(
            f"A task is a Task, a path or the name of a shipped task, not {type(task).__name__}."
        )
    return task.source if isinstance(task, Task) else read_task(task)


def _are_mappings(*values: object) -> bool:
    return all(isinstance(value, Mapping) for value in values)


def _source(keys: dict[str, Any], known: Mapping[str, str], file_name: str = _FILE_NAME) -> TaskSource:
    """Each new table gets a name after its key, so that the log holds no path of this machine."""
    files = dict(known)

    def named(table: Any, key: str) -> Any:
        if isinstance(table, str) and table in known:
            return table
        name = f"{key}.csv"
        while name in files:
            name = f"_{name}"
        files[name] = _csv(table, key)
        return name

    if (data := keys.get("data")) is not None:
        tables = data if isinstance(data, list | tuple) else [data]
        keys["data"] = [named(table, f"data{index or ''}") for index, table in enumerate(tables)]
    if _are_mappings(functions := keys.get("functions", ())):
        keys["functions"] = {
            name: {**entry, "table": named(entry["table"], name)}
            if _are_mappings(entry) and "table" in entry
            else entry
            for name, entry in functions.items()
        }
    if _are_mappings(reference := keys.get("reference", ())) and reference.get("file") is not None:
        keys["reference"] = {**reference, "file": named(reference["file"], "reference")}
    text = tomli_w.dumps(_plain(keys, "the task"))
    used = parse_document(file_name, text).named_files()
    return TaskSource(file_name=file_name, text=text, files={name: files[name] for name in used})


def _plain(value: Any, key: str) -> Any:
    """In the types of TOML."""
    if isinstance(value, Mapping):
        return {str(name): _plain(inner, str(name)) for name, inner in value.items() if inner is not None}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(inner, key) for inner in value]
    if not isinstance(value, str | int | float):
        raise InputError(
            f'{key}: a task holds numbers, and formulas as text such as "sin(pi*x)", not a '
            f"{type(value).__name__}. To use a Python function, give a table of its values."
        )
    return value


def _csv(table: Any, key: str) -> str:
    if isinstance(table, str | Path):
        with open_text(Path(table)) as file:
            text = file.read(limits.FILE_BYTES + 1)
    else:
        text = _written(table, key)
    if len(text) > limits.FILE_BYTES:
        raise InputError(
            f"{key}: as text, the table is larger than the limit of {limits.FILE_BYTES:,} bytes."
        )
    return text


def _written(table: Any, key: str) -> str:
    if not hasattr(table, "items"):
        raise InputError(f'{key}: give columns by name, as in {{"x": x, "u": u}}, or the path of a CSV file.')
    columns = {str(name): real_array(column, f"{key}, column {name}") for name, column in table.items()}
    shapes = {name: column.shape for name, column in columns.items() if column.ndim}
    # A column of shape (n, 1) beside one of (n,) would otherwise give n * n rows.
    if len(set(shapes.values())) > 1:
        raise InputError(f"{key}: the columns differ in shape: {shapes}.")
    rows = zip(*(column.ravel().tolist() for column in np.broadcast_arrays(*columns.values())), strict=True)
    text = io.StringIO()
    # An empty cell is a value that was not measured.
    cells = (["" if np.isnan(value) else value for value in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows((columns, *cells))
    return text.getvalue()
