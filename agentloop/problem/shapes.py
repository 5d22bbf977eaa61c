"""Solids and their surfaces, in scaled coordinates. Each extends along those that it does not use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sympy import Expr

from agentloop.problem.frame import TOLERANCE, Frame, Mask
from agentloop.problem.model import Array, Indices
from agentloop.problem.symbolic import evaluator, partial


class Shape(ABC):
    axes: list[int]
    """The coordinates that place a point on the surface."""
    freedom: int
    """How many uniform numbers `spread` takes for a point."""
    area: float

    @abstractmethod
    def contains(self, points: Array) -> Mask: ...

    @abstractmethod
    def touches(self, points: Array) -> Mask:
        """Which points lie on the surface."""

    @abstractmethod
    def normal(self, points: Array) -> Array:
        """The outward unit normal at points of the surface."""

    @abstractmethod
    def spread(self, points: Array, unit: Array) -> Array:
        """Values of `axes` that put the points on the surface, evenly if `unit` is even in the unit cube."""

    @abstractmethod
    def crossings(self, axis: int, point: Array, known: Collection[int] = ()) -> Array:
        """Where along `axis` the cross-section changes abruptly, given the `known` coordinates of `point`."""

    def _embedded(self, vectors: Array, points: Array) -> Array:
        normal = np.zeros_like(points)
        normal[:, self.axes] = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
        return normal


class Plane(Shape):
    """The half-space below a position; `direction` is -1 where the scaled coordinate runs backwards."""

    freedom, area = 0, 1.0

    def __init__(self, axis: int, position: float, direction: float = 1.0) -> None:
        self.axis, self.axes, self.position, self.direction = axis, [axis], position, direction

    def contains(self, points: Array) -> Mask:
        return self.direction * (points[:, self.axis] - self.position) < 0

    def touches(self, points: Array) -> Mask:
        return np.abs(points[:, self.axis] - self.position) < TOLERANCE

    def normal(self, points: Array) -> Array:
        return self._embedded(np.full((len(points), 1), self.direction), points)

    def spread(self, points: Array, unit: Array) -> Array:
        return np.full((len(points), 1), self.position)

    def crossings(self, axis: int, point: Array, known: Collection[int] = ()) -> Array:
        return np.array([self.position] if axis == self.axis else [])


class Ball(Shape):
    """Round in the user's units, so it has a radius for each scaled coordinate."""

    def __init__(self, axes: list[int], center: Array, radii: Array) -> None:
        self.axes, self.center, self.radii = axes, center, radii
        dimension = len(axes)
        self.freedom = 1 if dimension <= 2 else dimension
        radius = float(np.exp(np.log(radii).mean()))
        self.area = 2 * math.pi ** (dimension / 2) / math.gamma(dimension / 2) * radius ** (dimension - 1)

    def _relative(self, points: Array) -> Array:
        relative: Array = (points[..., self.axes] - self.center) / self.radii
        return relative

    def contains(self, points: Array) -> Mask:
        inside: Mask = np.square(self._relative(points)).sum(axis=1) < 1
        return inside

    def touches(self, points: Array) -> Mask:
        on: Mask = np.abs(np.linalg.norm(self._relative(points), axis=1) - 1) * self.radii.min() < TOLERANCE
        return on

    def normal(self, points: Array) -> Array:
        return self._embedded(self._relative(points) / self.radii, points)

    def spread(self, points: Array, unit: Array) -> Array:
        if len(self.axes) == 1:
            direction = np.where(unit < 0.5, -1.0, 1.0)
        elif len(self.axes) == 2:
            direction = np.hstack([np.cos(2 * np.pi * unit), np.sin(2 * np.pi * unit)])
        else:
            from scipy.special import ndtri  # Slow to import, and few tasks need it.

            direction = ndtri(np.clip(unit, 1e-12, 1 - 1e-12)) + 1e-100
            direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        return self.center + self.radii * direction

    def crossings(self, axis: int, point: Array, known: Collection[int] = ()) -> Array:
        left = 1 - np.square(self._relative(point))[[each in known for each in self.axes]].sum()
        if axis not in self.axes or left <= 0:
            return np.empty(0)
        index = self.axes.index(axis)
        ends: Array = self.center[index] + self.radii[index] * math.sqrt(left) * np.array([-1.0, 1.0])
        return ends


class Polygon(Shape):
    freedom = 1

    def __init__(self, axes: list[int], vertices: Array) -> None:
        self.axes = axes
        is_clockwise = _cross(vertices, np.roll(vertices, -1, axis=0)).sum() < 0
        self.vertices = vertices[::-1] if is_clockwise else vertices
        self.edges = np.roll(self.vertices, -1, axis=0) - self.vertices
        self.lengths = np.linalg.norm(self.edges, axis=1)
        self.area = float(self.lengths.sum())

    @property
    def is_simple(self) -> bool:
        """It encloses something, and no two edges cross."""
        starts = self.vertices[None] - self.vertices[:, None]
        edges = self.edges[:, None]
        straddles = _cross(edges, starts) * _cross(edges, starts + self.edges[None]) < -1e-14
        return _cross(self.vertices, self.edges).sum() > TOLERANCE and not (straddles & straddles.T).any()

    def _cuts(self, index: int, other: Array) -> Array:
        """Where lines along one of the two coordinates meet each edge; NaN where they miss it."""
        start = self.vertices[:, 1 - index]
        hits = (start > other) != (np.roll(start, -1) > other)
        slope = self.edges[:, index] / np.where(self.edges[:, 1 - index] == 0, 1, self.edges[:, 1 - index])
        return np.where(hits, self.vertices[:, index] + (other - start) * slope, np.nan)

    def contains(self, points: Array) -> Mask:
        x, y = points[:, self.axes[:1]], points[:, self.axes[1:]]
        inside: Mask = (self._cuts(0, y) > x).sum(axis=1) % 2 == 1
        return inside

    def _nearest_edge(self, points: Array) -> tuple[Indices, Array]:
        x, y = (points[:, [axis]] - self.vertices[:, index] for index, axis in enumerate(self.axes))
        along = np.clip((x * self.edges[:, 0] + y * self.edges[:, 1]) / self.lengths**2, 0, 1)
        squares = (x - along * self.edges[:, 0]) ** 2 + (y - along * self.edges[:, 1]) ** 2
        return squares.argmin(axis=1), np.sqrt(squares.min(axis=1))

    def touches(self, points: Array) -> Mask:
        return self._nearest_edge(points)[1] < TOLERANCE

    def normal(self, points: Array) -> Array:
        return self._embedded(self.edges[self._nearest_edge(points)[0], ::-1] * [1, -1], points)

    def spread(self, points: Array, unit: Array) -> Array:
        arc = np.concatenate([[0], np.cumsum(self.lengths)]) / self.area
        closed = np.vstack([self.vertices, self.vertices[:1]])
        return np.column_stack([np.interp(unit[:, 0], arc, column) for column in closed.T])

    def crossings(self, axis: int, point: Array, known: Collection[int] = ()) -> Array:
        if axis not in self.axes:
            return np.empty(0)
        index = self.axes.index(axis)
        if self.axes[1 - index] not in known:
            return self.vertices[:, index]
        cuts = self._cuts(index, point[self.axes[1 - index]])
        return cuts[np.isfinite(cuts)]


class Level(Shape):
    """Where a formula of several coordinates is negative, as in where(x^2 + y^2 < 1, ...)."""

    area = 2.0

    def __init__(self, formula: Expr, frame: Frame) -> None:
        self.axes = [axis for axis in frame.space if formula.has(frame.symbols[axis])]
        self.formula, self.freedom, self.frame = formula, len(self.axes), frame
        gradient = [partial(formula, frame.symbols[axis]) * frame.sizes[axis] for axis in self.axes]
        self._evaluate = evaluator([formula, *gradient], frame.symbols)

    def _linearised(self, points: Array) -> tuple[Array, Array]:
        value, *gradient = self._evaluate(*self.frame.user(points).T)
        return value, np.column_stack(gradient)

    def contains(self, points: Array) -> Mask:
        return self._linearised(points)[0] < 0

    def touches(self, points: Array) -> Mask:
        value, gradient = self._linearised(points)
        on: Mask = np.abs(value) < TOLERANCE * np.linalg.norm(gradient, axis=1)
        return on

    def normal(self, points: Array) -> Array:
        return self._embedded(self._linearised(points)[1], points)

    def spread(self, points: Array, unit: Array) -> Array:
        """Newton's method from points all over the box: it covers the surface, though not evenly."""
        points = points.copy()
        points[:, self.axes] = 2 * unit - 1
        with np.errstate(all="ignore"):
            for _ in range(20):
                value, gradient = self._linearised(points)
                points[:, self.axes] -= gradient * (value / np.square(gradient).sum(axis=1))[:, None]
        return np.nan_to_num(points[:, self.axes], nan=2.0).clip(-2, 2)

    def crossings(self, axis: int, point: Array, known: Collection[int] = ()) -> Array:
        return np.empty(0)


@dataclass(frozen=True)
class Combination:
    """Solids joined from left to right by +, - and &. `None` is the whole box."""

    operands: tuple["Shape | Combination | None", ...] = (None,)
    operators: tuple[str, ...] = ()

    def contains(self, points: Array) -> Mask:
        inside = np.zeros(len(points), dtype=bool)
        for operator, operand in zip(("+", *self.operators), self.operands, strict=True):
            other = operand.contains(points) if operand else np.ones_like(inside)
            inside = inside | other if operator == "+" else inside & (other if operator == "&" else ~other)
        return inside

    @cached_property
    def shapes(self) -> list[Shape]:
        nested = (each.shapes if isinstance(each, Combination) else [each] for each in self.operands if each)
        return list(dict.fromkeys(shape for shapes in nested for shape in shapes))


def _cross(first: Array, second: Array) -> Array:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
