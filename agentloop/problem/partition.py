"""A problem cut into boxes, each a material of its own, with conditions that join them smoothly.

Cuts run through the singular points, and boxes can shrink geometrically towards those. That restores the
exponential convergence of polynomials at a corner (the hp method of Babuska and Guo).
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from agentloop.problem.frame import Probes
from agentloop.problem.model import Array, Box, Draw, Indices, Jet, Place, Points, Problem, Term
from agentloop.problem.symbolic import jets_in

JOINT_SIZE = sympy.Symbol("joint size", real=True)
_SHRINK = 0.25
_TOUCH = 1e-9
_MOST_GAPS = 50_000


@dataclass(frozen=True, eq=False)
class Partitioned(Problem):
    whole: Problem
    is_fitted: bool
    """No outline of the region passes through a box."""


def _nearest(boxes: Sequence[Box], coordinates: Array) -> Indices:
    lows, highs = np.array(boxes).transpose(1, 2, 0)[:, :, None]
    # By chunks, since a table of all gaps could outgrow the memory.
    chunks = np.array_split(coordinates.T[..., None], 1 + len(coordinates) * len(boxes) // _MOST_GAPS, axis=1)
    return np.concatenate([np.maximum(lows - x, x - highs).max(axis=0).argmin(axis=1) for x in chunks])


def _labelled(boxes: Sequence[Box], points: Points) -> Points:
    return replace(points, material=_nearest(boxes, points.coordinates))


@dataclass(frozen=True, eq=False)
class _Divided:
    """A place of the whole problem, whose points know their box."""

    place: Place
    boxes: Sequence[Box]

    @property
    def box(self) -> Box | None:
        return self.place.box

    @property
    def fixed_points(self) -> int | None:
        return self.place.fixed_points

    def sample(self, count: int, draw: Draw, window: tuple[float, float] = (-1.0, 1.0)) -> Points:
        return _labelled(self.boxes, self.place.sample(count, draw, window))

    def at(self, coordinates: Array) -> Points:
        return _labelled(self.boxes, self.place.at(coordinates))


@dataclass(frozen=True, eq=False)
class Joints:
    """The faces across one coordinate that two boxes share."""

    whole: Problem
    boxes: Sequence[Box]
    axis: int
    faces: Sequence[Box]
    box = fixed_points = None

    def sample(self, count: int, draw: Draw, window: tuple[float, float] = (-1.0, 1.0)) -> Points:
        """As many on each face, however small."""
        low, high = np.array(self.faces)[np.arange(count) % len(self.faces)].transpose(1, 0, 2)
        is_time = np.array([coordinate.role == "time" for coordinate in self.whole.coordinates])
        low, high = np.where(is_time, window[0], low), np.where(is_time, window[1], high)
        unit = draw(count, low.shape[1])[
            np.argsort(np.arange(count) % len(self.faces), kind="stable").argsort()
        ]
        return self.at(low + (high - low) * unit)

    def at(self, coordinates: Array) -> Points:
        step = np.eye(coordinates.shape[1])[self.axis] * _TOUCH
        # A face can run along the region's outline, where it joins nothing.
        inside = [self.whole.locate(coordinates + side * 1e3 * step)[1] for side in (-1, 1)]
        points = self.whole.locate(coordinates[inside[0] & inside[1]])[0]
        inner, outer = (_nearest(self.boxes, points.coordinates + side * step) for side in (-1, 1))
        widths = np.array([high[self.axis] - low[self.axis] for low, high in self.boxes])
        sizes = np.minimum(widths[inner], widths[outer]) / 2
        return Points(points.coordinates, inner, outer, {**points.inputs, JOINT_SIZE: sizes})


def _cuts(count: int, singular: Array) -> Array:
    """Through the singular positions, as far as the count allows, and then evenly."""
    inner = np.unique(singular[np.abs(singular) < 1 - 1e-3].round(12))
    anchors = np.array([-1, *np.sort(inner[np.argsort(np.abs(inner), kind="stable")[: count - 1]]), 1])
    parts = np.ones(len(anchors) - 1, dtype=int)
    while parts.sum() < count:
        parts[np.argmax(np.diff(anchors) / parts)] += 1
    spans = zip(anchors[:-1], anchors[1:], parts, strict=True)
    return np.array([*(cut for a, b, n in spans for cut in np.linspace(a, b, n, endpoint=False)), 1])


def _peeled(box: Box, point: Array, axes: Sequence[int]) -> Iterator[Box]:
    """If the box holds the point: slabs off its sides, and last a smaller box that holds it still."""
    low, high = (corner.copy() for corner in box)
    if not ((point < low - _TOUCH) | (point > high + _TOUCH)).any():
        for axis in (axis for axis in axes if np.isfinite(point[axis])):
            reach = _SHRINK * (high[axis] - low[axis])
            for moved, cut in ((low, point[axis] - reach), (high, point[axis] + reach)):
                if low[axis] + reach / 2 < cut < high[axis] - reach / 2:
                    slab = low.copy(), high.copy()
                    slab[moved is low][axis] = moved[axis] = cut
                    yield slab
    yield low, high


def _filling(problem: Problem, box: Box) -> NDArray[np.bool_]:
    # Points within rounding of an outline count as inside, so even a tiny box is probed clear of its faces.
    low, sides = box[0], box[1] - box[0]
    margin = np.minimum(np.maximum(0.001, 1e-5 / sides), 0.4)
    return problem.locate(low + sides * (margin + (1 - 2 * margin) * Probes()(256, len(low))))[1]


def _joining(problem: Problem, boxes: Sequence[Box], axis: int) -> Iterator[Term]:
    """Each field is as smooth across a joint as the equations need: up to below their highest derivative."""
    shared = ((np.maximum(a[0], b[0]), np.minimum(a[1], b[1])) for a, b in itertools.combinations(boxes, 2))
    faces = [
        (low, high)
        for low, high in shared
        if abs(high[axis] - low[axis]) < _TOUCH and (np.delete(high - low, axis) > _TOUCH).all()
    ]
    if not faces:
        return
    place, name = Joints(problem, boxes, axis, faces), problem.coordinates[axis].name
    jets = jets_in(*(term.residual for term in problem.terms if term.category == "equation"))
    for field in problem.fields:
        for order in range(max((jet.orders[axis] for jet in jets if jet.function == field), default=0)):
            orders = tuple(order * (other == axis) for other in range(len(problem.coordinates)))
            jump = Jet(field, orders).symbol - Jet(field, orders, outer=True).symbol
            text = f"{field}{'_' * bool(order)}{name * order} at the joints along {name}"
            yield Term(text, "interface", text, place, jump * JOINT_SIZE**order)


def whole(problem: Problem) -> Problem:
    return problem.whole if isinstance(problem, Partitioned) else problem


@lru_cache(maxsize=64)
def partitioned(problem: Problem, counts: tuple[int, ...], layers: int) -> Problem:
    """So many parts along each coordinate, and so many layers around each singular point."""
    if max(counts) == 1 and not layers:
        return problem
    edges = map(_cuts, counts, problem.singular_points.T)
    cells = itertools.product(*(itertools.pairwise(cuts) for cuts in edges))
    boxes: list[Box] = [(np.array(cell)[:, 0], np.array(cell)[:, 1]) for cell in cells]
    axes = [axis for axis, c in enumerate(problem.coordinates) if c.role != "time" and not c.periodic]
    for _, point in itertools.product(range(layers), problem.singular_points):
        boxes = [part for box in boxes for part in _peeled(box, point, axes)]
    fillings = [_filling(problem, box) for box in boxes]
    boxes = [box for box, filling in zip(boxes, fillings, strict=True) if filling.any()]

    places = {
        id(place): _Divided(place, boxes) for place in (problem.interior, *(t.place for t in problem.terms))
    }

    def locate(coordinates: Array) -> tuple[Points, NDArray[np.bool_]]:
        points, inside = problem.locate(coordinates)
        return _labelled(boxes, points), inside

    changed: dict[str, Any] = {
        "terms": (
            *(replace(term, place=places[id(term.place)]) for term in problem.terms),
            *(term for axis in axes for term in _joining(problem, boxes, axis)),
        ),
        "interior": places[id(problem.interior)],
        "material_boxes": tuple(boxes),
        "locate": locate,
    }
    is_fitted = all(filling.all() or not filling.any() for filling in fillings)
    return Partitioned(**(vars(problem) | changed), whole=problem, is_fitted=is_fitted)
