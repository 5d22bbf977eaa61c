"""Where a design takes its residuals, and how many: rules that the runtime and the cost model share."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from agentloop.problem.facts import Category, ProblemFacts, TermFacts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.modes import GRID_DIMENSIONS, grid_counts, pieces, subdomains

if TYPE_CHECKING:
    from agentloop.problem.model import Term

_NEAR_CORNER = 300


class Batch(NamedTuple):
    """The terms that share their points."""

    points: float
    channels: int
    terms: int
    pieces: float
    """How many networks it meets."""


def rounds(spec: AlgorithmSpec, facts: ProblemFacts) -> int:
    """The smoothness of unknown functions is chosen anew in each round, so they need a few."""
    return max(int(spec.sampling.values.get("rounds", 1)), 3 if facts.unknown_functions else 1)


def is_linear(spec: AlgorithmSpec, facts: ProblemFacts) -> bool:
    """In the last layer, so that one solve is enough."""
    return facts.linear and spec.output_transform.kind == "linear"


def point_count(spec: AlgorithmSpec, category: Category) -> int:
    names = {"initial": "initial_points", "boundary": "boundary_points", "interface": "boundary_points"}
    return spec.sampling.whole(names.get(category, "points"))


def crowds_corners(spec: AlgorithmSpec) -> bool:
    """Graded points crowd towards singular points only for features that can follow them there."""
    return spec.sampling.kind == "graded" and (
        spec.enrichment.kind != "none" or spec.features.kind == "gaussian"
    )


def loss_weight(spec: AlgorithmSpec, term: "Term") -> float:
    return math.prod(spec.loss_weights.get(name, 1) for name in {term.name, term.category})


def _is_exact(spec: AlgorithmSpec, term: TermFacts) -> bool:
    return term.can_be_exact and getattr(spec.constraints, term.category, "soft") == "exact"


def solves_in_blocks(spec: AlgorithmSpec, facts: ProblemFacts) -> bool:
    """An unknown would touch every subdomain."""
    return spec.is_divided and not (facts.unknown_constants or facts.unknown_functions)


def _points(spec: AlgorithmSpec, facts: ProblemFacts, term: TermFacts) -> float:
    dimension = len(facts.coordinates)
    boxes = pieces(spec, facts) if spec.is_divided else 1
    if term.fixed_points or spec.sampling.kind != "graded" or dimension > GRID_DIMENSIONS:
        return term.fixed_points or point_count(spec, term.category) * (
            boxes if term.dimension == dimension else 1
        )
    counts = grid_counts(spec, facts)
    near = (
        _NEAR_CORNER * crowds_corners(spec) * (facts.singular_points + 2 * (spec.enrichment.kind == "poles"))
    )
    if term.dimension == dimension:
        plain = facts.is_box and facts.materials == 1
        return boxes * math.prod(counts) * (1 if plain else facts.materials + 0.4) + near
    if term.spans is None:
        return point_count(spec, term.category) + near / 2
    return (
        math.prod(counts[axis] for axis in term.spans) * math.pow(boxes, len(term.spans) / dimension)
        + near / 4
    )


def batches(spec: AlgorithmSpec, facts: ProblemFacts) -> Iterator[Batch]:
    """Of one window."""
    networks, dimension = pieces(spec, facts), len(facts.coordinates)
    places: dict[int, list[TermFacts]] = {}
    for term in facts.terms:
        if not _is_exact(spec, term):
            places.setdefault(term.place, []).append(term)
    for terms in places.values():
        channels, met = max(term.channels for term in terms), networks ** (terms[0].dimension / dimension)
        yield Batch(_points(spec, facts, terms[0]), channels, len(terms), met)
    counts = grid_counts(spec, facts)
    for count, parts, coordinate in zip(counts, subdomains(spec, facts), facts.coordinates, strict=True):
        if parts > 1 or (spec.layers and coordinate.role != "time"):
            on_grid = spec.sampling.kind == "graded"
            each = math.prod(counts) / count if on_grid else point_count(spec, "interface")
            terms_here = len(facts.fields) * coordinate.order
            yield Batch(networks * each, 2 * coordinate.order, terms_here, 1.5 * networks)
