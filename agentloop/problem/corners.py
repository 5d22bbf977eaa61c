"""Where the solution is not smooth: re-entrant corners, and where conditions change kind or disagree."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sympy import Expr

from agentloop.problem.frame import TOLERANCE
from agentloop.problem.model import Array
from agentloop.problem.places import Part
from agentloop.problem.shapes import Polygon
from agentloop.problem.statement import Law, Statement
from agentloop.problem.symbolic import evaluate, jets_in, partial, symbols_in


@dataclass(frozen=True, eq=False)
class Corner:
    position: Array
    """Scaled, with NaN along the coordinates in which it extends."""
    laws: tuple[Law, Law]
    values: tuple[float, float]


def given_value(law: Law, statement: Statement) -> Expr | None:
    """What a condition sets a field to, if that is all it does."""
    if law.is_inequality or law.integrands or not isinstance(law.place, Part) or len(law.jets) != 1:
        return None
    (jet,) = law.jets
    slope = partial(law.residual, jet.symbol)
    if any(jet.orders) or jet.function not in statement.fields or jets_in(slope) or slope == 0:
        return None
    value = -law.residual.xreplace({jet.symbol: 0}) / slope
    return (
        value if set(symbols_in(value)) <= {*statement.frame.symbols, *statement.region.indicators} else None
    )


def clashes(statement: Statement) -> list[Corner]:
    """Pairs of conditions that give one field different values where their places meet."""
    frame, region = statement.frame, statement.region
    given = {law: value for law in statement.conditions if (value := given_value(law, statement)) is not None}

    def values(law: Law, points: Array) -> Array:
        return evaluate(given[law], {**frame.values(points), **region.locate(points)[0].inputs})

    probes = {law: law.place.probe(128).coordinates for law in given}
    levels = {law: values(law, points) for law, points in probes.items()}
    found = []
    for first, second in itertools.combinations(given, 2):
        one, other = first.place, second.place
        if first.jets != second.jets or not isinstance(one, Part) or not isinstance(other, Part):
            continue
        low, high = np.maximum(one.low, other.low), np.minimum(one.high, other.high)
        if (low > high + TOLERANCE).any():
            continue
        points = np.clip(probes[second if other.shapes and not other.plane else first], low, high)
        points = points[one.holds(points) & other.holds(points) & region.nudged(points)[1]]
        if not len(points):
            continue
        both = np.array([values(first, points), values(second, points)])
        known = np.concatenate([level for law, level in levels.items() if law.jets == first.jets])
        known = known[np.isfinite(known)]
        gaps = np.nan_to_num(np.abs(both[0] - both[1]))
        if len(known) and gaps.max() > 1e-6 * np.ptp(known) + 1e-12 * np.abs(known).max():
            position = np.where(high - low < TOLERANCE, low, np.nan)
            found.append(Corner(position, (first, second), tuple(both[:, gaps.argmax()])))
    return found


def singular_points(statement: Statement, clashing: list[Corner]) -> Array:
    points = [
        *_sharp_vertices(statement),
        *_changes_of_kind(statement),
        *(each.position for each in clashing),
    ]
    kept: list[Array] = []
    for point in points:
        if np.isfinite(point).any() and not any(
            np.allclose(point, each, atol=1e-7, equal_nan=True) for each in kept
        ):
            kept.append(point)
    return np.array(kept).reshape(-1, len(statement.frame))


def _sharp_vertices(statement: Statement) -> Iterator[Array]:
    """Corners around which the region spans well over a half turn, or a material does not span just that."""
    region = statement.region
    angles = 2 * np.pi * (np.arange(72) + 0.5) / 72
    circle = 1e-6 * np.column_stack([np.cos(angles), np.sin(angles)])
    for shape, fractions in region.junctions.items():
        crossings = region.around(shape, fractions)[:, shape.axes]
        for vertex in [*shape.vertices, *crossings] if isinstance(shape, Polygon) else crossings:
            around = np.zeros((len(circle), len(region.frame)))
            around[:, shape.axes] = vertex + circle
            inside = region.contains(around).mean()
            is_wedge = shape in region.dividers and abs(shape.contains(around).mean() - 0.5) > 0.05
            if 0.55 < inside < 1 or (inside == 1 and is_wedge):
                point = np.full(len(region.frame), np.nan)
                point[shape.axes] = vertex
                yield point


def _changes_of_kind(statement: Statement) -> Iterator[Array]:
    """The ends of conditions that cover only part of a face."""
    for law in statement.conditions:
        part = law.place
        if not isinstance(part, Part) or not part.plane or part.fixed != [part.plane.axis] or law.integrands:
            continue
        for axis in statement.frame.space:
            for end in (part.low[axis], part.high[axis]):
                if axis != part.plane.axis and abs(end) < 1:
                    point = np.full(len(part.low), np.nan)
                    point[[part.plane.axis, axis]] = part.plane.position, end
                    yield point
