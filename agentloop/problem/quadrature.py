"""The place of an integral: nodes and weights over a part's space, at several times and parameter values."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from agentloop.problem.frame import TOLERANCE, Probes
from agentloop.problem.model import Array, Draw, Points
from agentloop.problem.places import ALL_TIMES, Part, Piece, Window
from agentloop.problem.region import Region
from agentloop.problem.shapes import Ball, Polygon

_MOST_NODES = 128
"""Along one interval. A longer rule is made of several, since building one costs the cube of its length."""
Rule = tuple[Piece, Array, Array]


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Its weights add up to one; the integral in the user's units is `measure` times the weighted sum."""

    part: Part
    box = None
    fixed_points = None

    @functools.cached_property
    def measure(self) -> float:
        return sum(float(weights.sum()) for _, _, weights in _rules(self.part, 1024))

    def at(self, coordinates: Array) -> Points:
        return self.part.at(coordinates)

    def sample(self, count: int, draw: Draw, window: Window = ALL_TIMES) -> Points:
        part, frame = self.part, self.part.region.frame
        low, high = part.low.copy(), part.high.copy()
        if frame.time is not None:
            low[frame.time], high[frame.time] = (
                max(low[frame.time], window[0]),
                min(high[frame.time], window[1]),
            )
        if (low > high).any():
            return replace(part.described([]), weights=np.empty((0, 0)))
        others = [axis for axis in range(len(frame)) if axis not in frame.space and axis not in part.fixed]
        space = part.dimension - len(others)
        rules = _rules(part, round(max(count, 1) ** (space / max(part.dimension, 1))))
        weights = np.concatenate([weights for _, _, weights in rules]) / self.measure
        # Well more times and parameter values than a grid has, or a model could do as it likes between them.
        unit = draw(max(3 * count // len(weights), 24), len(others)) if others else np.empty((1, 0))
        found = []
        for values in low[others] + unit * (high - low)[others]:
            for piece, nodes, _ in rules:
                found.append((piece, nodes.copy()))
                found[-1][1][:, others] = values
        return replace(part.described(found), weights=np.tile(weights, (len(unit), 1)))


@functools.lru_cache(maxsize=64)
def _rules(part: Part, count: int) -> list[Rule]:
    """Weights are in the user's measure."""
    frame = part.region.frame
    rules = []
    for piece in part.pieces if part.shapes else [Piece(None, None, part.low, part.high)]:
        axes = [axis for axis in piece.free if axis in frame.space]
        dimension = len(axes) + (len(piece.shape.axes) - 1 if piece.shape else 0)
        per_axis = max(round(count ** (1 / max(dimension, 1))), 12 if dimension <= 2 else 2)
        nodes, weights = _surface_rule(piece, part.region, per_axis)
        for index, axis in enumerate(axes):
            known = [each for each in frame.space if each not in axes[index:]]
            nodes, weights = _extended(part, nodes, weights, axis, known, per_axis)
        inside = part.accepts(piece, nodes)
        rules.append((piece, nodes[inside], weights[inside]))
    return rules


def _surface_rule(piece: Piece, region: Region, per_axis: int) -> tuple[Array, Array]:
    """A rule over the piece's own surface, if it has one, with the other coordinates at their middle."""
    shape, middle, sizes = piece.shape, (piece.low + piece.high) / 2, region.frame.sizes
    if isinstance(shape, Polygon):
        ends = np.concatenate([[0], np.cumsum(shape.lengths)]) / shape.area
        arc, weights = _gauss(np.union1d(ends, region.junctions[shape]), per_axis, curved=False)
        stretch = np.linalg.norm(shape.edges * sizes[shape.axes], axis=1) / shape.lengths * shape.area
        unit, weights = arc[:, None], weights * stretch[np.searchsorted(ends, arc) - 1]
    elif isinstance(shape, Ball):
        if shape in region.junctions:
            arc, weights = _gauss(np.union1d([0, 1], region.junctions[shape]), per_axis, curved=False)
            unit = arc[:, None]
        else:
            count = max(per_axis ** (len(shape.axes) - 1), 2)
            unit, weights = Probes()(count, shape.freedom), np.full(count, 1 / count)
        weights = weights * Ball(shape.axes, shape.center, shape.radii * sizes[shape.axes]).area
    else:
        return middle[None], np.ones(1)
    nodes = np.tile(middle, (len(unit), 1))
    nodes[:, shape.axes] = shape.spread(nodes, unit)
    return nodes, weights


def _extended(
    part: Part, nodes: Array, weights: Array, axis: int, known: list[int], per_axis: int
) -> tuple[Array, Array]:
    """Replace each node by a Gauss rule along `axis`, split wherever the line meets a surface."""
    region = part.region
    shapes = [*region.solid.shapes, *region.dividers]
    curved = any(isinstance(shape, Ball) and set(shape.axes) - {axis, *known} for shape in shapes)
    low, high = part.low[axis], part.high[axis]
    corners = [
        region.around(outline, fractions)[:, axis]
        for outline, fractions in region.junctions.items()
        if axis in outline.axes and not set(outline.axes) & set(known)
    ]
    lines, line_weights = [], []
    for node, weight in zip(nodes, weights, strict=True):
        cuts = np.concatenate(
            [[low, high], *corners, *(shape.crossings(axis, node, known) for shape in shapes)]
        )
        positions, along = _gauss(np.unique(np.clip(cuts, low, high)), per_axis, curved=curved)
        lines.append(np.tile(node, (len(positions), 1)))
        lines[-1][:, axis] = positions
        line_weights.append(weight * along * region.frame.sizes[axis])
    return np.vstack(lines), np.concatenate(line_weights)


def _gauss(cuts: Array, count: int, *, curved: bool) -> tuple[Array, Array]:
    positions, weights = [], []
    for start, width in zip(cuts, np.diff(cuts), strict=False):
        if width > TOLERANCE:
            nodes, along = _unit_rule(max(round(count * width / (cuts[-1] - cuts[0])), min(count, 12)))
            if curved:
                # A ball's chords grow like a square root from its edge; in the angle they are smooth.
                nodes, along = np.sin(np.pi / 2 * nodes) ** 2, along * np.pi / 2 * np.sin(np.pi * nodes)
                along = along / along.sum()
            positions.append(start + width * nodes)
            weights.append(width * along)
    return np.concatenate(positions), np.concatenate(weights)


@functools.cache
def _unit_rule(count: int) -> tuple[Array, Array]:
    panels = -(-count // _MOST_NODES)
    nodes, weights = np.polynomial.legendre.leggauss(count // panels)
    return (np.arange(panels)[:, None] + (nodes + 1) / 2).ravel() / panels, np.tile(weights, panels) / (
        2 * panels
    )
