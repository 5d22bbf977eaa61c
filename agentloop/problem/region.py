"""The region, and the materials into which interfaces divide it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from sympy import Symbol

from agentloop.problem.frame import TOLERANCE, Frame, Mask, Probes
from agentloop.problem.model import Array, Box, Indices, Points
from agentloop.problem.roots import sign_changes
from agentloop.problem.shapes import Combination, Plane, Shape

Test = Callable[[Array], Mask]
NUDGE = 1e-9
"""How far a point steps off a surface to learn what lies on that side."""
ROUNDING = 2e-6
"""How far outside a point from a file may lie, and still count as on the boundary."""


@dataclass(frozen=True, eq=False)
class Region:
    frame: Frame
    solid: Combination
    indicators: Mapping[Symbol, Test] = field(default_factory=dict)
    """What `where` asks of a position. Points carry the answers, and so know their side of a jump."""
    dividers: tuple[Shape, ...] = ()
    marks: tuple[tuple[int, float], ...] = ()
    """Axes and positions at which places begin or end."""

    def contains(self, points: Array) -> Mask:
        inside: Mask = (np.abs(points) <= 1).all(axis=1) & self.solid.contains(points)
        return inside

    @cached_property
    def is_box(self) -> bool:
        return not self.solid.shapes or bool(self.solid.contains(self._probes).all())

    def stepped(self, points: Array, normals: Array) -> Array:
        """The points just off a surface; past a periodic face that is at the other end."""
        moved = points + NUDGE * normals
        return np.where(self.frame.periodic & (np.abs(moved) > 1), moved - 2 * np.sign(moved), moved)

    def nudged(self, points: Array, reach: float = ROUNDING) -> tuple[Array, Mask]:
        """Move each point just into the region and off every surface; and say for which that was possible."""
        moved, inside = points.copy(), np.zeros(len(points), dtype=bool)
        pending = np.flatnonzero((np.abs(points) <= 1 + reach).all(axis=1))
        for step in (distance * direction for distance in (NUDGE, reach) for direction in self.directions):
            if not len(pending):
                break
            trial = np.clip(points[pending] + step, -1 + TOLERANCE, 1 - TOLERANCE)
            found = self.solid.contains(trial)
            moved[pending[found]], inside[pending[found]] = trial[found], True
            pending = pending[~found]
        return moved, inside

    @cached_property
    def directions(self) -> Array:
        """The first points downwards, so that a point on a plane belongs to the inner side."""
        spread = 2 * Probes()(32, len(self.frame)) - 1
        return np.vstack([-(0.75 + spread[0] / 4) * np.sign(self.frame.sizes), spread])

    def locate(self, points: Array) -> tuple[Points, Mask]:
        moved, inside = self.nudged(points)
        return Points(points, self.material(moved), inputs=self.inputs(moved)), inside

    def inputs(self, points: Array) -> dict[Symbol, Array]:
        return {symbol: test(points).astype(float) for symbol, test in self.indicators.items()}

    @cached_property
    def cuts(self) -> list[Array]:
        """For each axis, the positions at which anything begins or ends."""
        shapes, center = [*self.solid.shapes, *self.dividers], np.zeros(len(self.frame))
        cuts = []
        for axis in range(len(self.frame)):
            marks = [position for marked, position in self.marks if marked == axis]
            crossings = [shape.crossings(axis, center) for shape in shapes]
            cuts.append(np.unique(np.clip(np.concatenate([[-1.0, 1.0], marks, *crossings]), -1, 1)))
        return cuts

    @cached_property
    def junctions(self) -> dict[Shape, Array]:
        """For each outline in a plane, how far around it another surface crosses it, from zero to one."""
        shapes = list(dict.fromkeys([*self.solid.shapes, *self.dividers]))
        ends = [*self.marks, *((axis, end) for axis in self.frame.space for end in (-1.0, 1.0))]
        planes = [Plane(*end) for end in dict.fromkeys(ends)]
        planes += [
            shape for shape in shapes if isinstance(shape, Plane) and (shape.axis, shape.position) not in ends
        ]
        shapes = [shape for shape in shapes if not isinstance(shape, Plane)]

        def parity(shape: Shape, around: Array) -> Array:
            points = self.around(shape, around)
            points -= NUDGE * shape.normal(points)
            inside = [other.contains(points) for other in (*planes, *shapes) if other is not shape]
            signs: Array = np.sum(inside, axis=0) % 2 - 0.5
            return signs

        grid = np.linspace(0, 1, 1025)
        outlines = [shape for shape in shapes if len(shape.axes) == 2 and shape.freedom == 1]
        return {shape: sign_changes(partial(parity, shape), grid) for shape in outlines}

    def around(self, outline: Shape, fractions: Array) -> Array:
        points = np.zeros((len(fractions), len(self.frame)))
        points[:, outline.axes] = outline.spread(points, fractions[:, None])
        return points

    def stratified(self, unit: Array, low: Array, high: Array) -> Array:
        """Points of a box that fall equally often between any two cuts, so that none misses a thin layer."""
        columns = []
        for axis, cuts in enumerate(self.cuts):
            cuts = np.unique(np.clip(cuts, low[axis], high[axis]))
            columns.append(np.interp(unit[:, axis], np.linspace(0, 1, len(cuts)), cuts))
        return np.column_stack(columns)

    def bounding_box(self, points: Array) -> Box:
        """The smallest box around the points that ends on cuts."""
        low = [
            cuts[cuts <= least + 2 * NUDGE][-1] for cuts, least in zip(self.cuts, points.min(0), strict=True)
        ]
        high = [
            cuts[cuts >= most - 2 * NUDGE][0] for cuts, most in zip(self.cuts, points.max(0), strict=True)
        ]
        return np.array(low), np.array(high)

    @cached_property
    def _probes(self) -> Array:
        """Points all over the box, and close to both sides of every surface."""
        draw, ones = Probes(), np.ones(len(self.frame))
        batches = [self.stratified(draw(2048, len(ones)), -ones, ones)]
        for shape in [*self.solid.shapes, *self.dividers]:
            unit = draw(256, len(ones) + shape.freedom)
            points = self.stratified(unit, -ones, ones)
            points[:, shape.axes] = shape.spread(points, unit[:, len(ones) :])
            batches += [points + side * NUDGE * shape.normal(points) for side in (-1, 1)]
        probes = np.vstack(batches)
        within: Array = probes[(np.abs(probes) < 1).all(axis=1)]
        return within

    @cached_property
    def inner_probes(self) -> Array:
        return self._probes[self.solid.contains(self._probes)]

    def _sides(self, points: Array) -> Array:
        return np.column_stack([np.where(divider.contains(points), -1.0, 1.0) for divider in self.dividers])

    @cached_property
    def signatures(self) -> Array:
        """For each material, the side of each divider on which it lies."""
        signatures: Array = np.unique(self._sides(self.inner_probes), axis=0)
        return signatures

    @property
    def materials(self) -> int:
        return len(self.signatures) if self.dividers else 1

    def material(self, points: Array) -> Indices:
        if not self.dividers:
            return np.zeros(len(points), dtype=np.intp)
        nearest: Indices = (self._sides(points) @ self.signatures.T).argmax(axis=1)
        return nearest

    @cached_property
    def material_boxes(self) -> tuple[Box, ...]:
        material = self.material(self.inner_probes)
        return tuple(self.bounding_box(self.inner_probes[material == each]) for each in range(self.materials))
