"""The places on which terms hold: parts of the region, of its boundary and of its interfaces."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from sympy import Symbol

from agentloop.problem.frame import TOLERANCE, Mask, Probes
from agentloop.problem.model import Array, Box, Draw, Indices, Points
from agentloop.problem.notation import normal_symbol, outer_symbol
from agentloop.problem.region import Region, Test
from agentloop.problem.shapes import Plane, Shape

Side = Literal["within", "boundary", "interface"]
Window = tuple[float, float]
ALL_TIMES = (-1.0, 1.0)
_PROBES = 1024
_MOST_CANDIDATES = 1 << 18
_MOST_DRAWS = 12


@dataclass(frozen=True, eq=False)
class Piece:
    """What a part has of one surface, or of one material."""

    shape: Shape | None
    material: int | None
    low: Array
    high: Array
    share: float = 1.0
    """Of the points that `candidates` gives, how many belong to the part."""

    @cached_property
    def free(self) -> list[int]:
        taken = self.shape.axes if self.shape else []
        return [
            axis for axis in range(len(self.low)) if self.low[axis] < self.high[axis] and axis not in taken
        ]

    @property
    def freedom(self) -> int:
        return len(self.free) + (self.shape.freedom if self.shape else 0)

    @property
    def measure(self) -> float:
        return (
            float(np.prod((self.high - self.low)[self.free]))
            * (self.shape.area if self.shape else 1)
            * self.share
        )

    def candidates(self, unit: Array) -> Array:
        points = np.tile(self.low, (len(unit), 1))
        spanned = self.low[self.free] + unit[:, : len(self.free)] * (self.high - self.low)[self.free]
        points[:, self.free] = np.minimum(spanned, self.high[self.free])
        if self.shape:
            points[:, self.shape.axes] = self.shape.spread(points, unit[:, len(self.free) : self.freedom])
        return points


@dataclass(frozen=True, eq=False)
class Part:
    """The points between `low` and `high` that pass the filters and lie on one of the shapes, if any."""

    region: Region
    low: Array
    high: Array
    side: Side = "within"
    shapes: tuple[Shape, ...] = ()
    filters: tuple[Test, ...] = ()
    avoided: tuple[Plane, ...] = ()
    """Faces on which the equations cannot be evaluated."""

    @property
    def plane(self) -> Plane | None:
        return self.shapes[0] if len(self.shapes) == 1 and isinstance(self.shapes[0], Plane) else None

    @property
    def fixed(self) -> list[int]:
        return [int(axis) for axis in np.flatnonzero(self.low == self.high)]

    @property
    def dimension(self) -> int:
        return len(self.low) - len(self.fixed) - bool(self.shapes and not self.plane)

    @cached_property
    def box(self) -> Box | None:
        if not self.pieces or (self.shapes and not self.plane):
            return None
        if not self.shapes and not self.region.is_box and set(self.region.frame.space) - set(self.fixed):
            return None
        low = np.min([piece.low for piece in self.pieces], axis=0)
        high = np.max([piece.high for piece in self.pieces], axis=0)
        whole = Piece(self.plane, None, low, high)
        return (low, high) if self.accepts(whole, self._probes(whole)).all() else None

    @cached_property
    def face(self) -> tuple[int, float] | None:
        """The axis and end, if this is all that the region has of one face of the box."""
        if len(self.fixed) != 1 or abs(self.low[self.fixed[0]]) != 1:
            return None
        low, high = (
            (self.box or (self.low, self.low)) if self.shapes or self.filters else (self.low, self.high)
        )
        is_whole = np.delete(high - low, self.fixed).min(initial=2) == 2
        return (self.fixed[0], float(self.low[self.fixed[0]])) if is_whole else None

    @property
    def fixed_points(self) -> int | None:
        return None if self.dimension else len(self._finite.coordinates)

    def holds(self, points: Array) -> Mask:
        """Which of these points of the region's closure lie in the part."""
        on = np.any([shape.touches(points) for shape in self.shapes], axis=0) if self.shapes else True
        return self._passes(points) & on

    def at(self, coordinates: Array) -> Points:
        points = coordinates[self.holds(coordinates)]
        pieces = [Piece(shape, None, self.low, self.high) for shape in self.shapes or [None]]
        return self.described([(piece, points[self._kept(piece, points)]) for piece in pieces])

    def sample(self, count: int, draw: Draw, window: Window = ALL_TIMES) -> Points:
        time = self.region.frame.time
        if not self.dimension:
            return during(self._finite, time, window)
        pieces = [narrowed for piece in self.pieces if (narrowed := _narrowed(piece, time, window))]
        missing = _allocate(count, np.array([piece.measure for piece in pieces]))
        shares = np.array([piece.share for piece in pieces])
        found: list[tuple[Piece, Array]] = []
        for _ in range(_MOST_DRAWS):
            if not missing.any():
                break
            spare = np.where(shares < 1, 1.1 * missing + 3 * np.sqrt(missing), missing)
            asked = np.minimum(np.ceil(spare / shares), np.maximum(missing, _MOST_CANDIDATES)).astype(int)
            unit = draw(int(asked.sum()), max(piece.freedom for piece in pieces))
            for index, block in enumerate(np.split(unit, np.cumsum(asked)[:-1])):
                points = pieces[index].candidates(block)
                points = points[self._kept(pieces[index], points)]
                # A draw that is not uniform is accepted at a rate of its own.
                shares[index] = max(len(points), 1) / max(len(block), 1)
                found.append((pieces[index], points[: missing[index]]))
                missing[index] -= len(found[-1][1])
        return self.described(found)

    def probe(self, count: int) -> Points:
        return self.sample(count, Probes())

    def described(self, found: list[tuple[Piece, Array]]) -> Points:
        """Give points of the pieces their materials, indicators and normals."""
        region, empty = self.region, np.empty((0, len(self.low)))
        points = np.vstack([empty, *(points for _, points in found)])
        if not self.shapes:
            return region.locate(points)[0]
        normals = np.vstack([empty, *(piece.shape.normal(points) for piece, points in found if piece.shape)])
        if self.side == "boundary":
            normals[region.contains(region.stepped(points, normals))] *= -1
        inner = region.stepped(points, -normals)
        inputs = region.inputs(inner)
        user_normals = normals / region.frame.sizes
        user_normals /= np.linalg.norm(user_normals, axis=1, keepdims=True)
        inputs |= {normal_symbol(axis): column for axis, column in enumerate(user_normals.T)}
        if self.side == "boundary":
            return Points(points, region.material(inner), inputs=inputs)
        outer = region.stepped(points, normals)
        inputs |= {outer_symbol(symbol): values for symbol, values in region.inputs(outer).items()}
        return Points(points, region.material(inner), region.material(outer), inputs)

    @cached_property
    def constant_normal(self) -> Mapping[Symbol, float]:
        """The normal's components, where they are the same all over the part."""
        if not self.plane:
            return {}
        inputs = self.probe(64).inputs
        normal = {normal_symbol(axis): inputs[normal_symbol(axis)] for axis in range(len(self.low))}
        return {symbol: float(values[0]) for symbol, values in normal.items() if len(np.unique(values)) == 1}

    @cached_property
    def pieces(self) -> list[Piece]:
        """Those that are not empty, each in as tight a box as the cuts allow."""
        whole = [Piece(shape, None, self.low, self.high) for shape in self.shapes]
        if not self.shapes:
            materials = range(self.region.materials) if self.region.materials > 1 else [None]
            whole = [Piece(None, material, self.low, self.high) for material in materials]
        pieces = []
        for piece in whole if (self.low <= self.high).all() else []:
            points = self._probes(piece)
            if not piece.shape and piece.free:
                extra = np.where(self.low == self.high, self.low, self.region.inner_probes)
                points = np.vstack([points, extra])
            points = points[self.accepts(piece, points)]
            if len(points):
                low, high = self.region.bounding_box(np.clip(points, -1, 1))
                piece = replace(piece, low=np.maximum(low, self.low), high=np.minimum(high, self.high))
                share = self.accepts(piece, piece.candidates(Probes()(_PROBES, piece.freedom))).mean()
                pieces.append(replace(piece, share=max(float(share), 0.5 / _PROBES)))
        return pieces

    @cached_property
    def _finite(self) -> Points:
        probes = [(piece, np.unique(self._probes(piece), axis=0)) for piece in self.pieces]
        return self.described([(piece, points[self.accepts(piece, points)]) for piece, points in probes])

    def _probes(self, piece: Piece) -> Array:
        unit = Probes()(_PROBES if piece.freedom else 1, len(self.low) + piece.freedom)
        points = self.region.stratified(unit, piece.low, piece.high)
        if piece.shape:
            points[:, piece.shape.axes] = piece.shape.spread(
                points, unit[:, -1 : -1 - piece.shape.freedom : -1]
            )
        return points

    def _passes(self, points: Array) -> Mask:
        passes: Mask = np.all((points >= self.low - TOLERANCE) & (points <= self.high + TOLERANCE), axis=1)
        for test in self.filters:
            passes &= test(points)
        return passes

    def _kept(self, piece: Piece, points: Array) -> Mask:
        kept = self.accepts(piece, points)
        for face in self.avoided:
            kept &= ~face.touches(points)
        return kept

    def accepts(self, piece: Piece, points: Array) -> Mask:
        region, accepted = self.region, self._passes(points)
        if not piece.shape:
            on_closure = set(self.fixed) & set(region.frame.space)
            accepted &= region.nudged(points)[1] if on_closure else region.contains(points)
            return (
                accepted if piece.material is None else accepted & (region.material(points) == piece.material)
            )
        accepted &= piece.shape.touches(points)
        for earlier in self.shapes[: self.shapes.index(piece.shape)]:
            accepted &= ~earlier.touches(points)
        normals = piece.shape.normal(points)
        inner, outer = (region.contains(region.stepped(points, side * normals)) for side in (-1, 1))
        return accepted & (inner ^ outer if self.side == "boundary" else inner & outer)


@dataclass(frozen=True, eq=False)
class Measured:
    """The points at which something was measured."""

    points: Points
    time: int | None
    box = None
    dimension = 0

    @property
    def fixed_points(self) -> int:
        return len(self.points.coordinates)

    def sample(self, count: int, draw: Draw, window: Window = ALL_TIMES) -> Points:
        return during(self.points, self.time, window)

    def probe(self, count: int) -> Points:
        return selected(self.points, np.arange(self.fixed_points) % -(-self.fixed_points // count) == 0)

    def at(self, coordinates: Array) -> Points:
        given = {point.tobytes() for point in coordinates}
        return selected(
            self.points, np.array([point.tobytes() in given for point in self.points.coordinates])
        )


def selected(points: Points, mask: Mask | Indices | slice) -> Points:
    return Points(
        points.coordinates[mask],
        points.material[mask],
        None if points.outer_material is None else points.outer_material[mask],
        {symbol: values[mask] for symbol, values in points.inputs.items()},
    )


def during(points: Points, time: int | None, window: Window) -> Points:
    if time is None or window == ALL_TIMES:
        return points
    times = points.coordinates[:, time]
    return selected(points, (times >= window[0] - TOLERANCE) & (times <= window[1] + TOLERANCE))


def _narrowed(piece: Piece, time: int | None, window: Window) -> Piece | None:
    if time is None:
        return piece
    low, high = piece.low.copy(), piece.high.copy()
    low[time], high[time] = max(low[time], window[0]), min(high[time], window[1])
    is_empty = low[time] > high[time] or (
        low[time] == high[time] and time in piece.free and window[0] < window[1]
    )
    return None if is_empty else replace(piece, low=low, high=high)


def _allocate(count: int, measures: Array) -> Indices:
    """Share the points out by measure, except that a small piece is raised towards an even share."""
    if not len(measures):
        return np.zeros(0, dtype=int)
    weights = np.maximum(measures / measures.sum(), 0.5 / len(measures))
    ends: Indices = np.round(count * np.cumsum(weights) / weights.sum()).astype(np.intp)
    return np.diff(ends, prepend=0)
