"""Reads named columns of numbers from CSV, as people and spreadsheets save it."""

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agentloop.errors import InputError
from agentloop.problem.files import open_text
from agentloop.problem.model import Array, Indices
from agentloop.problem.origin import shortened
from agentloop.problem.syntax import spelled

_HEADER_SEARCH_LINES = 50
_NOT_MEASURED = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_UNITS = re.compile(r"(?<=\S)\s*(\([^()]*\)|\[.*\]|\s/.+|\sin\s.+)$")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Rows:
    columns: dict[str, Array]
    """Those of the wanted columns that the file has. An empty cell is NaN."""
    lines: Indices


def read_points(path: Path, names: Sequence[str], chunk: int = 16384) -> Iterator[Array]:
    """Stream the named columns, in arrays of shape (at most `chunk`, len(names))."""
    with open_text(path) as file:
        for rows in _Reader(str(path), file, names, ()).chunks(chunk):
            yield np.column_stack([rows.columns[name] for name in names])


def read_table(file_name: str, text: str, required: Sequence[str], optional: Sequence[str] = ()) -> Rows:
    """Read a whole file. Every row must fill the `required` columns."""
    (rows,) = _Reader(file_name, text.splitlines(), required, optional).chunks(len(text))
    return rows


def _label(text: str) -> str:
    return spelled("".join(text.split()).strip('"'))


def _find_columns(cells: Sequence[str], names: Sequence[str]) -> dict[str, list[int]]:
    """Letter case is ignored, except where it tells two names apart, as with T and t."""
    labels, wanted = [_label(cell) for cell in cells], [_label(name) for name in names]
    folded = [label.lower() for label in wanted]
    found = {}
    for name, label in zip(names, wanted, strict=True):
        matches = [index for index, cell in enumerate(labels) if cell == label]
        if not matches and folded.count(label.lower()) == 1:
            matches = [index for index, cell in enumerate(labels) if cell.lower() == label.lower()]
        if matches:
            found[name] = matches
    return found


class _Reader:
    def __init__(
        self, file_name: str, lines: Iterable[str], required: Sequence[str], optional: Sequence[str]
    ):
        self.file_name, self.lines, self.required = file_name, iter(lines), required
        self.names = [*required, *optional]
        self.marks: dict[str, str] = {}
        """The first number seen with each decimal mark."""

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.file_name}, line {line}: {problem}")

    def chunks(self, size: int) -> Iterator[Rows]:
        try:
            yield from self._chunks(size)
        except csv.Error as error:
            advice = "Look for a quotation mark that is not closed, or save it again as CSV."
            raise InputError(f"{self.file_name}: not a CSV file ({error}). {advice}") from None

    def _chunks(self, size: int) -> Iterator[Rows]:
        header_line, delimiter, width, positions = self._header()
        reader = csv.reader(self.lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        filled = (
            (header_line + reader.line_num, row)
            for row in reader
            if any(row[position].strip() for position in positions.values() if position < len(row))
            and not row[0].startswith("# ")
        )
        is_empty = True
        while batch := list(itertools.islice(filled, size)):
            lines, rows = zip(*batch, strict=True)
            for line, row in batch:
                if len(row) != width:
                    if "".join(row[width:]).strip():
                        raise self.error(
                            line,
                            f"{len(row)} cells under a header of {width}. "
                            "If the decimals have commas, separate the columns with semicolons.",
                        )
                    row += [""] * (width - len(row))
            columns = {
                name: self._numbers(name, [row[position] for row in rows], lines, delimiter)
                for name, position in positions.items()
            }
            is_empty = False
            yield Rows(columns, np.array(lines))
        if is_empty:
            raise self.error(header_line, "there are no rows of numbers under the header.")

    def _header(self) -> tuple[int, str, int, dict[str, int]]:
        """Find the first line that names every required column, and the separator with which it does."""
        nearest: tuple[int, str, Sequence[str]] = (-1, "", self.required)
        for line, text in enumerate(itertools.islice(self.lines, _HEADER_SEARCH_LINES), start=1):
            text = text.lstrip("#").lstrip(" ")
            for delimiter in ";\t,| " if text.strip() else "":
                cells = next(csv.reader([text.rstrip()], delimiter=delimiter, skipinitialspace=True))
                found = _find_columns(cells, self.names)
                missing = [name for name in self.required if name not in found]
                # Words of a title, or units after a name, must not pass for columns set apart by spaces.
                if delimiter == " " and len(found) < len(cells):
                    continue
                if not missing:
                    for name, matches in found.items():
                        if len(matches) > 1:
                            raise self.error(line, f'two columns are named "{name}". Keep one.')
                    self._refuse_near_misses(line, cells, found)
                    width = len(next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)))
                    return line, delimiter, width, {name: matches[0] for name, matches in found.items()}
                if len(found) > nearest[0]:
                    nearest = (len(found), text, missing)
        raise InputError(
            f'{self.file_name}: no column is named "{nearest[2][0]}"; the header seems to be '
            f'"{shortened(nearest[1])}".\nIt must name {", ".join(self.required)}, without units, '
            "and the numbers must be in the task's units."
        )

    def _refuse_near_misses(self, line: int, cells: Sequence[str], found: dict[str, list[int]]) -> None:
        """A wanted column with units, or "sigma_u" for "sigma(u)", must not pass for an extra one."""
        taken = {matches[0] for matches in found.values()}
        bare = [
            ""
            if index in taken
            else re.sub(r"(?i)^sigma[ _](\w+)$", r"sigma(\1)", _UNITS.sub("", cell.strip()))
            for index, cell in enumerate(cells)
        ]
        for name, matches in _find_columns(bare, self.names).items():
            if name not in found:
                raise self.error(
                    line,
                    f'the column "{shortened(cells[matches[0]].strip(), 40)}" seems to be meant as "{name}". '
                    f'Name it "{name}", with its numbers in the units of the task, or remove it.',
                )

    def _numbers(self, name: str, cells: list[str], lines: Sequence[int], delimiter: str) -> Array:
        joined = "".join(cells)
        for mark in ",.":
            if mark in joined and mark not in self.marks:
                self._note_decimal_mark(mark, cells, lines, delimiter)
        plain = [cell.replace(",", ".") for cell in cells] if "," in joined else cells
        try:
            values = np.array(plain, dtype=float)
            if np.isfinite(values).all():
                return values
        except ValueError:
            pass
        return np.array([self._number(name, cell, line) for cell, line in zip(cells, lines, strict=True)])

    def _note_decimal_mark(self, mark: str, cells: list[str], lines: Sequence[int], delimiter: str) -> None:
        marked = [(line, cell.strip()) for line, cell in zip(lines, cells, strict=True) if mark in cell]
        line, self.marks[mark] = marked[0]
        if len(self.marks) > 1:
            raise self.error(
                line,
                f'the file has both "{self.marks[","]}" and "{self.marks["."]}". '
                "Use one decimal mark throughout, and no separator of thousands.",
            )
        if mark == "," and delimiter != ";" and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in marked):
            raise self.error(
                line, f'the comma in "{self.marks[mark]}" may mark decimals or thousands. Write it without.'
            )

    def _number(self, name: str, cell: str, line: int) -> float:
        text = unicodedata.normalize("NFKC", cell).strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if text.lower() in _NOT_MEASURED:
            if name in self.required:
                raise self.error(line, f'the column "{name}" has no value. Fill it in, or delete the row.')
            return math.nan
        try:
            if math.isfinite(value := float(text)):
                return value
        except ValueError:
            pass
        raise self.error(
            line,
            f'"{shortened(cell, 40)}" in the column "{name}" is not a number. Write it plainly, as 1.5e-3.',
        )
