"""How many modes, features and grid points a design has along each coordinate, and in all."""

import math
from collections.abc import Sequence
from functools import lru_cache

from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec

MOST_MODES = 20_000
MOST_PIECES = 256
"""Cutting a region and joining its boxes cost the square of their number, which no plan counts."""
GRID_DIMENSIONS = 3
"""With more coordinates than this, graded points are scattered and not a grid."""


def stretches(spec: AlgorithmSpec, facts: ProblemFacts) -> list[float]:
    return [spec.stretch.get(coordinate.name, 1.0) for coordinate in facts.coordinates]


def subdomains(spec: AlgorithmSpec, facts: ProblemFacts) -> list[int]:
    return [int(spec.subdomains.get(coordinate.name, 1)) for coordinate in facts.coordinates]


def divisible(facts: ProblemFacts) -> list[str]:
    """The coordinates along which the region can be cut."""
    return [c.name for c in facts.coordinates if c.role != "time" and not c.periodic]


def pieces(spec: AlgorithmSpec, facts: ProblemFacts) -> int:
    """About how many networks a window has."""
    counts, cut = subdomains(spec, facts), len(divisible(facts))
    around = 1 + sum(
        count > 1 and abs(c.singular_at or 0) < 1 for count, c in zip(counts, facts.coordinates, strict=True)
    )
    # In space the singular points are edges, and where two meet, the layers of each cut those of the other.
    crossings = spec.layers * min(facts.singular_points - 1, 4) * (cut > 2)
    boxes = (
        facts.materials * math.prod(counts) + spec.layers * facts.singular_points * (cut + crossings) * around
    )
    # Cuts through a re-entrant corner leave a part of the boxes outside.
    return math.ceil(0.8 * boxes) if around > 2 and facts.singular_points and not facts.is_box else boxes


def degrees(spec: AlgorithmSpec, facts: ProblemFacts) -> tuple[int, ...]:
    return tuple(max(1, round(spec.features["degree"] * stretch)) for stretch in stretches(spec, facts))


def modes_by_axis(spec: AlgorithmSpec, facts: ProblemFacts) -> list[int]:
    """The lengths of a product network's series. Periodic ones hold whole pairs of sine and cosine."""
    return [
        degree + (2 + degree % 2 if coordinate.periodic else 1)
        for degree, coordinate in zip(degrees(spec, facts), facts.coordinates, strict=True)
    ]


@lru_cache(maxsize=256)
def modes(highest: tuple[int, ...], norm: float) -> Sequence[tuple[int, ...]]:
    """The degrees k with sum((k / (highest + 1/2))^norm) <= 1, in order, and at most `MOST_MODES` of them."""
    found: list[tuple[tuple[int, ...], float]] = [((), 1.0)]
    for limit in highest:
        shares = [(degree / (limit + 0.5)) ** norm for degree in range(min(limit, MOST_MODES) + 1)]
        longer: list[tuple[tuple[int, ...], float]] = []
        for mode, room in found:
            for degree, share in enumerate(shares):
                if share > room or len(longer) == MOST_MODES:
                    break
                longer.append(((*mode, degree), room - share))
        found = longer
    return [mode for mode, _ in found]


def grid_counts(spec: AlgorithmSpec, facts: ProblemFacts) -> list[int]:
    """The sides of a graded grid: in proportion to the modes of a spectral basis, or else to the stretch."""
    is_spectral = spec.features.kind == "spectral"
    sides = [n + 1.0 for n in degrees(spec, facts)] if is_spectral else stretches(spec, facts)
    factor = (spec.sampling["points"] / math.prod(sides)) ** (1 / len(sides))
    # A tensor follows its degrees: its grid is never too coarse to fix its coefficients.
    least = [(1.25 if c.periodic else 1) * (spec.network.kind == "tensor") for c in facts.coordinates]
    return [max(2, round(side * max(factor, floor))) for side, floor in zip(sides, least, strict=True)]


def feature_count(spec: AlgorithmSpec, facts: ProblemFacts) -> int:
    if spec.network.is_product:
        return sum(modes_by_axis(spec, facts))
    if spec.features.kind == "none":
        return sum(1 + coordinate.periodic for coordinate in facts.coordinates)
    if spec.features.kind == "spectral":
        return len(modes(degrees(spec, facts), spec.features["norm"])) - 1
    return spec.features.whole("count")
