"""The solution, its residual and its error: lines in one coordinate, maps in two, and slices in more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sympy import Expr

from agentloop.problem.model import Array, Points
from agentloop.problem.places import selected
from agentloop.problem.task import Task
from agentloop.report.page.charts import INK, ORANGE, Lines, Map, Plot, Series, shades

Evaluate = Callable[[Sequence[Expr], Points], Sequence[Array]]
"""The trained model: the value of each expression at each point."""
LINE_POINTS = 600
MOST_DOTS = 2000
_SIDE, _SLICE_SIDE = 176, 88
"""Points along each side of a map. That of a residual, which costs several times more, has half as many."""
_PROBES = 512
_ANCHORS, _GLANCE = 16, 10
"""How many places are tried for the slices, and on how coarse a grid."""
_PROFILES = 5
_MOST_ELONGATED = 4
_ROW = ":row"


class Cut(NamedTuple):
    """A line or a plane through a scaled point, along one or two axes."""

    axes: tuple[int, ...]
    through: Array

    def grid(self, side: int) -> Array:
        """The middles of the cells, which keep off the faces, where an equation may be singular."""
        ticks = (2 * np.arange(side) + 1) / side - 1
        if len(self.axes) == 1:
            # A line can afford to follow a thin layer at either end.
            near = 1 - np.geomspace(1e-7, 1 / side, 16)[:-1]
            ticks = np.concatenate([-near, ticks, near[::-1]])
        points = np.tile(self.through, (len(ticks) ** len(self.axes), 1))
        points[:, self.axes] = np.stack(np.meshgrid(*[ticks] * len(self.axes)), -1).reshape(len(points), -1)
        return points


def thinned(count: int) -> slice:
    return slice(0, None, -(-count // MOST_DOTS))


class Survey:
    def __init__(self, task: Task, evaluate: Evaluate) -> None:
        self.task, self.evaluate = task, evaluate
        self.frame = task.statement.frame
        self._problem = task.problem
        self._probes = task.statement.undivided.probe(_PROBES).coordinates
        functions = task.problem.unknown_functions
        self._mapped = (*task.problem.fields, *(each.name for each in functions if len(each.arguments) > 1))

    def values(self, expressions: Sequence[Expr], scaled: Array) -> Array:
        """Shape (expressions, points), with NaN outside the region."""
        points, inside = self._problem.locate(scaled)
        values = np.full((len(expressions), len(scaled)), np.nan)
        if inside.any():
            values[:, inside] = self.evaluate(expressions, selected(points, inside))
        return np.where(np.isfinite(values), values, np.nan)

    def outputs(self, names: Sequence[str], scaled: Array) -> dict[str, Array]:
        return dict(zip(names, self.values([self._problem.outputs[n] for n in names], scaled), strict=True))

    def truth(self, scaled: Array) -> tuple[Array, dict[str, Array]]:
        """The reference at these points if it is a formula, and otherwise at the points of its file."""
        reference = self.task.reference
        if reference is None:
            return scaled, {}
        if reference.rows:
            points, known = reference.table()
            kept = thinned(len(points))
            return points[kept], {name: column[kept] for name, column in known.items()}
        # The table leaves out the points at which a formula has no value, so their numbers go along.
        known = replace(reference, rows=(scaled, {_ROW: np.arange(float(len(scaled)))})).table()[1]
        rows, filled = known.pop(_ROW).astype(int), np.full((len(known), len(scaled)), np.nan)
        filled[:, rows] = np.reshape(list(known.values()), (len(known), len(rows)))
        return scaled, dict(zip(known, filled, strict=True))

    def axis_name(self, axis: int) -> str:
        return self.frame.coordinates[axis].name

    @cached_property
    def _axes(self) -> list[int]:
        """Space first, then time, then parameters."""
        roles = [("space", "time", "parameter").index(each.role) for each in self.frame.coordinates]
        return sorted(range(len(roles)), key=roles.__getitem__)

    @cached_property
    def cuts(self) -> list[Cut]:
        """Three slices along time, or else the third coordinate, through the middle of all others.

        The middle may be a hole or a nodal plane, and then they go where there is more to see.
        """
        plane, others = tuple(self._axes[:2]), self._axes[2:]
        if not others:
            return [Cut(plane, np.zeros(len(plane)))]
        swept = self.frame.time if self.frame.time in others else others[0]
        positions = np.quantile(self._probes[:, swept], (0.2, 0.5, 0.8)).round(2)
        if swept == self.frame.time:
            positions = np.linspace(-1, 1, 3)
        anchors = [np.zeros(len(self.frame)), *self._probes[: _ANCHORS * (len(others) > 1)].round(1)]
        is_swept = np.arange(len(self.frame)) == swept
        choices = [[Cut(plane, np.where(is_swept, at, anchor)) for at in positions] for anchor in anchors]
        grids = np.concatenate([cut.grid(_GLANCE) for cuts in choices for cut in cuts])
        (field,) = self.outputs(self._mapped[:1], grids).values()
        seen = np.ma.masked_invalid(field).reshape(len(choices), len(positions), -1)
        contrast = (seen.std(axis=2).filled(0) * seen.count(axis=2)).sum(axis=1)
        return choices[int(np.argmax(contrast >= contrast.max() / 2))]

    def plots(self) -> list[Plot]:
        each = [list(self._plots_on(cut)) for cut in self.cuts]
        plots = [plot for slices in zip(*each, strict=True) for plot in slices]
        if self.task.reference and self.task.reference.rows and len(self.frame) > 1:
            plots += self._errors_at_rows()
        if len(self.frame) == 2 and self.frame.space != (0, 1):
            plots += self._profiles()
        return plots

    def _plots_on(self, cut: Cut) -> Iterator[Plot]:
        is_line = len(cut.axes) == 1
        side = LINE_POINTS if is_line else _SIDE if len(self.frame) == 2 else _SLICE_SIDE
        grid, coarse = cut.grid(side), cut.grid(side if is_line else side // 2)
        solved, (points, truth) = self.outputs(self._mapped, grid), self.truth(grid)
        compared = [name for name in self._mapped if name in truth and (is_line or points is grid)]
        fixed = (axis for axis in range(len(self.frame)) if axis not in cut.axes)
        note = ", ".join(self.frame.plane_name(axis, cut.through[axis]) for axis in fixed)

        for name, values in solved.items():
            chart = self._chart(cut, grid, values)
            if isinstance(chart, Lines) and name in truth:
                known = self._series(cut, points, truth[name])._replace(
                    label="reference", mark="dashes", colour=INK
                )
                chart = replace(chart, series=[chart.series[0]._replace(label="solution"), known])
            yield Plot("Solution" if name in self._problem.fields else "Inferred", chart, name, note)
        equations = [term.residual for term in self._problem.terms if term.category == "equation"]
        residual = np.linalg.norm(self.values(equations, coarse), axis=0)
        yield Plot("Residual", self._chart(cut, coarse, residual, is_magnitude=True), note=note)
        there = self.outputs(compared, points) if compared and points is not grid else solved
        for name in compared:
            error = np.abs(there[name] - truth[name])
            yield Plot("Error of", self._chart(cut, points, error, is_magnitude=True), name, note)

    def _errors_at_rows(self) -> Iterator[Plot]:
        cut, (points, truth) = self.cuts[0], self.truth(self._probes)
        note = "at the points of the reference" + ", all projected on this plane" * (len(self.frame) > 2)
        for name, values in self.outputs(self._mapped, points).items():
            if name in truth and (known := np.isfinite(error := np.abs(values - truth[name]))).any():
                chart = self._map(cut, error[known], is_magnitude=True)
                dots = self.frame.user(points[known])[:, cut.axes]
                yield Plot("Error of", replace(chart, points=dots), name, note)

    def _profiles(self) -> Iterator[Plot]:
        """Along the first coordinate, at a few times or values of the parameter."""
        along, across = self._axes
        positions = np.linspace(-1, 1, _PROFILES)
        series: dict[str, list[Series]] = {name: [] for name in self._mapped}
        for position, colour in zip(positions, shades(_PROFILES), strict=True):
            cut = Cut((along,), np.full(2, position))
            grid, label = cut.grid(LINE_POINTS), self.frame.plane_name(across, position)
            for name, values in self.outputs(self._mapped, grid).items():
                series[name].append(self._series(cut, grid, values)._replace(label=label, colour=colour))
        for name, lines in series.items():
            yield Plot("Profiles of", Lines(self.axis_name(along), "", lines), name)

    def _series(self, cut: Cut, points: Array, values: Array) -> Series:
        positions = self.frame.user(points)[:, cut.axes[0]]
        order = np.argsort(positions)
        return Series(positions[order], values[order])

    def _chart(self, cut: Cut, points: Array, values: Array, *, is_magnitude: bool = False) -> Lines | Map:
        if len(cut.axes) == 1:
            series = self._series(cut, points, values)
            series = series._replace(colour=ORANGE) if is_magnitude else series
            return Lines(self.axis_name(cut.axes[0]), "", [series], log_y=is_magnitude)
        # A time that runs backwards has its scaled values in falling order.
        x_step, y_step = np.sign(self.frame.sizes[list(cut.axes)]).astype(int)
        square = values.reshape(round(len(values) ** 0.5), -1)[::y_step, ::x_step]
        return self._map(cut, square, is_magnitude=is_magnitude)

    def _map(self, cut: Cut, values: Array, *, is_magnitude: bool) -> Map:
        (x, y), (width, height) = self.frame.offsets[list(cut.axes)], np.abs(self.frame.sizes[list(cut.axes)])
        is_plane = set(cut.axes) <= set(self.frame.space)
        return Map(
            self.axis_name(cut.axes[0]),
            self.axis_name(cut.axes[1]),
            (x - width, x + width, y - height, y + height),
            values,
            is_magnitude,
            to_scale=is_plane and max(width / height, height / width) <= _MOST_ELONGATED,
        )
