"""The known answer, for scoring only. Nothing that builds the problem or its facts imports this."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sympy import Expr, Symbol

from agentloop.problem.model import Array
from agentloop.problem.notation import Integral
from agentloop.problem.origin import did_you_mean
from agentloop.problem.statement import Statement
from agentloop.problem.symbolic import evaluate, number, symbols_in
from agentloop.problem.syntax import spelled
from agentloop.problem.tables import read_table

_POINTS = 4096
_LARGEST_GRID = 300_000


@dataclass(frozen=True, eq=False)
class Reference:
    statement: Statement
    constants: dict[str, float]
    formulas: Mapping[str, Expr]
    """In the user's units: of the coordinates and, for an unknown function, of the fields."""
    rows: tuple[Array, dict[str, Array]] | None
    """From the file, if there is one."""

    def table(self, grid: int | None = None) -> tuple[Array, dict[str, Array]]:
        """Scaled points in the region, and the values there in the user's units."""
        points, values = self.rows or (self._points(grid), {})
        known = self.inputs(points, self.statement.region.nudged(points)[0])
        values = dict(values)
        for name, formula in self.formulas.items():
            known |= {
                self.statement.value_of(field): values[field]
                for field in self.statement.fields
                if field in values
            }
            values[name] = evaluate(formula, known)
        defined = (
            np.isfinite(list(values.values())).all(axis=0) if values else np.ones(len(points), dtype=bool)
        )
        return points[defined], {name: column[defined] for name, column in values.items()}

    def inputs(self, points: Array, nudged: Array) -> dict[Symbol, Array]:
        """What the formulas may ask of a point."""
        return self.statement.frame.values(points) | self.statement.region.inputs(nudged)

    def _points(self, grid: int | None) -> Array:
        region, dimension = self.statement.region, len(self.statement.frame)
        if grid and grid**dimension <= _LARGEST_GRID:
            lines = np.meshgrid(*[np.linspace(-1, 1, grid)] * dimension, indexing="ij")
            points = np.stack(lines, axis=-1).reshape(-1, dimension)
            if (inside := region.nudged(points)[1]).any():
                return points[inside]
        return self.statement.undivided.probe(_POINTS).coordinates


def read_reference(statement: Statement) -> Reference | None:
    scope, frame = statement.scope, statement.frame
    entries = dict(scope.document.reference)
    if not entries:
        return None
    functions = [*statement.fields, *scope.arguments]
    rows = _read_rows(statement, entries.pop("file"), functions) if "file" in entries else None
    names = {spelled(name): name for name in (*statement.fields, *scope.document.unknowns)}
    written = {}
    for key, text in entries.items():
        origin = scope.origin(f"reference.{key}", text)
        if spelled(key) not in names:
            raise origin.error(
                f'"{key}" is neither a field nor an unknown', did_you_mean(key, names.values())
            )
        written[names[spelled(key)]] = origin
    constants = {name: scope.constant(origin) for name, origin in written.items() if name not in functions}
    allowed = {*frame.symbols, *statement.region.indicators}
    allowed |= {statement.value_of(field) for field in statement.fields if rows and field in rows[1]}
    formulas = {}
    for name in (name for name in functions if name in written):
        formula = statement.calculus.expand(scope.expression(written[name]), written[name])
        formulas[name] = formula.xreplace({scope[each]: number(value) for each, value in constants.items()})
        if formula.has(Integral) or not set(symbols_in(formulas[name])) <= allowed:
            advice = "Write it with coordinates, constants and the values that the reference gives before it."
            raise written[name].error("a reference that is not an explicit formula", advice)
        allowed |= {statement.value_of(name)} if name in statement.fields else set()
    return Reference(statement, constants, formulas, rows)


def _read_rows(statement: Statement, file: str, names: list[str]) -> tuple[Array, dict[str, Array]]:
    scope, coordinates = statement.scope, list(statement.scope.document.domain)
    columns = read_table(file, scope.source.files[file], coordinates, names).columns
    points = statement.frame.scaled(np.column_stack([columns[name] for name in coordinates]))
    inside = statement.region.nudged(points)[1]
    values = {name: columns[name][inside] for name in names if name in columns}
    if not values:
        raise scope.origin("reference.file").error(f"{file} has no column named after a field")
    if inside.mean() < 0.5:
        advice = "Give the coordinates in the units of [domain]."
        raise scope.origin("reference.file").error(f"most points of {file} lie outside the region", advice)
    return points[inside], values
