"""Where a design's residuals are taken: random, low-discrepancy, graded and residual-adaptive points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from agentloop.pinn.features import REFINEMENTS, lattice
from agentloop.pinn.form import form_of
from agentloop.pinn.model import Model
from agentloop.pinn.poles import aspect, corners
from agentloop.pinn.sheet import evaluate_form
from agentloop.problem.model import Array, Box, Draw, Place, Points, Problem, Term
from agentloop.problem.partition import Joints, Partitioned
from agentloop.problem.places import selected
from agentloop.problem.symbolic import jets_in
from agentloop.spec.cost import RefusedDesignError
from agentloop.spec.layout import point_count
from agentloop.spec.modes import GRID_DIMENSIONS, grid_counts

_SINGULAR_RADIUS = 0.25
_RING_POINTS = 24


def by_place(terms: Sequence[Term]) -> list[list[Term]]:
    groups: dict[int, list[Term]] = {}
    for term in terms:
        groups.setdefault(id(term.place), []).append(term)
    return list(groups.values())


def joined(parts: Sequence[Points]) -> Points:
    outer = [part.outer_material for part in parts if part.outer_material is not None]
    return Points(
        np.concatenate([part.coordinates for part in parts]),
        np.concatenate([part.material for part in parts]),
        np.concatenate(outer) if outer else None,
        {symbol: np.concatenate([part.inputs[symbol] for part in parts]) for symbol in parts[0].inputs},
    )


def sobol(rng: np.random.Generator) -> Draw:
    def draw(count: int, dimension: int) -> Array:
        if not count * dimension:
            return np.zeros((count, dimension))
        # A random shift is enough to make the points new, and costs far less than scrambling.
        engine = torch.quasirandom.SobolEngine(dimension)  # type: ignore[no-untyped-call]
        return np.asarray((engine.draw(count, dtype=torch.float64).numpy() + rng.random(dimension)) % 1)

    return draw


def towards_faces(draw: Draw) -> Draw:
    return lambda count, dimension: (1 - np.cos(np.pi * draw(count, dimension))) / 2


def fading(problem: Problem, coordinates: Array) -> Array:
    """One, falling to zero at the singular points."""
    offsets = np.nan_to_num(coordinates[:, None] - problem.singular_points)
    return np.asarray((np.linalg.norm(offsets, axis=2) / _SINGULAR_RADIUS).min(axis=1, initial=1))


def emphasis(problem: Problem, term: Term, points: Points, crowded: bool = False) -> Array:
    """How much each row of a term counts, at most about 1.

    Derivatives of the true solution are unbounded at a singular point, so residuals fade towards one: just
    fast enough that each ring around it counts alike. For points `crowded` into the rings, that is faster.
    Measurements count by their stated precision.
    """
    if term.integrands and points.weights is not None:
        return np.ones(len(points.weights))
    if term.noise is not None:
        return np.asarray(1 / term.noise / np.sqrt(np.mean(term.noise**-2)))
    if term.place.fixed_points or not len(problem.singular_points):
        return np.ones(len(points.coordinates))
    order = max((sum(jet.orders) for jet in jets_in(term.residual)), default=0)
    power = max(0.5, order - (0 if crowded else 1 if term.category == "equation" else 0.5))
    return fading(problem, points.coordinates) ** power


def fills_its_boxes(model: Model) -> bool:
    problem = model.problem
    return problem.is_fitted if isinstance(problem, Partitioned) else model.facts.is_box


class Sampler:
    """Draws the points of one window as the design asks."""

    def __init__(self, model: Model, window: int, rng: np.random.Generator) -> None:
        self._model, self._window, self._rng = model, window, rng
        self._problem, self._sampling = model.problem, model.spec.sampling
        self._draw: Draw = sobol(rng)
        if self._sampling.kind == "uniform":
            self._draw = lambda count, dimension: rng.random((count, dimension))
        self._interior: Points | None = None

    def points(self, terms: Sequence[Term]) -> Points:
        place, span = terms[0].place, self._model.window(self._window)
        count = point_count(self._model.spec, terms[0].category)
        if isinstance(place, Joints):
            count *= len(place.faces)
        elif place is self._problem.interior and self._model.spec.is_divided:
            count *= len(self._model.networks)
        if terms[0].integrands or place.fixed_points:
            return place.sample(count, self._draw, span)
        if self._sampling.kind == "graded":
            return self._graded(place, count, span)
        if place is not self._problem.interior:
            return place.sample(count, self._draw, span)
        if self._sampling.kind == "adaptive" and self._interior is not None:
            self._interior = self._adapted(terms, self._interior, count, span)
        else:
            self._interior = place.sample(count, self._draw, span)
        return self._interior

    def start_of_window(self) -> Points:
        """The whole region at the time when this window takes over."""
        start = self._model.window(self._window)[0]
        count = 1 if len(self._problem.coordinates) == 1 else point_count(self._model.spec, "initial")
        if self._sampling.kind == "graded":
            return self._graded(self._problem.interior, count, (start, start))
        return self._problem.interior.sample(count, self._draw, (start, start))

    def _graded(self, place: Place, count: int, span: tuple[float, float]) -> Points:
        is_interior = place is self._problem.interior
        if len(self._problem.coordinates) > GRID_DIMENSIONS:
            return place.sample(count, towards_faces(self._draw), span)
        if isinstance(place, Joints):
            return place.at(np.concatenate([self._lattice(0, face, span) for face in place.faces]))
        if place.box is None and not is_interior:
            parts = [place.sample(count, self._draw, span), *self._on_subdomain_faces(place, span)]
        else:
            parts = [self._grid(place, material, span) for material in range(len(self._model.networks))]
        if is_interior and not any(len(part.material) for part in parts):
            raise RefusedDesignError("no point of its grid lies in the region")
        if is_interior and not (fills_its_boxes(self._model) and self._model.facts.materials == 1):
            parts += self._along_outlines(sum(len(part.material) for part in parts), span)
        if (enrichment := self._model.spec.enrichment).kind == "poles":
            enriched = corners(self._problem, enrichment.whole("count"))
            parts += [self._near(place, corner.at, corner.closest, span) for corner in enriched]
        elif self._model.spec.features.kind == "gaussian":
            parts += [self._near(place, at, 0.5**REFINEMENTS, span) for at in self._problem.singular_points]
        return joined(parts)

    def _grid(self, place: Place, material: int, span: tuple[float, float]) -> Points:
        """Over the part of the place in one piece."""
        low, high = np.array([(axis.low, axis.high) for axis in self._model.chart(self._window, material)]).T
        if place.box is not None:
            low, high = np.maximum(low, place.box[0]), np.minimum(high, place.box[1])
        points = place.at(self._lattice(material, (low, high), span))
        return selected(points, points.material == material)

    def _on_subdomain_faces(self, place: Place, span: tuple[float, float]) -> list[Points]:
        """Where an outline runs along the faces of subdomains, each needs its grid, however small it is."""
        if not self._model.spec.is_divided:
            return []
        faces = [
            self._lattice(0, (np.where(across, side, box[0]), np.where(across, side, box[1])), span)
            for box in self._problem.material_boxes
            for across in np.eye(len(box[0]), dtype=bool)
            for side in box
        ]
        return [place.at(np.concatenate(faces))]

    def _lattice(self, material: int, box: Box, span: tuple[float, float]) -> Array:
        """Chebyshev points over a box; even ones along periodic coordinates."""
        chart, (low, high) = self._model.chart(self._window, material), np.array(box)
        if (time := self._model.time_axis) is not None:
            low[time], high[time] = max(low[time], span[0]), min(high[time], span[1])
        axes = []
        counts = grid_counts(self._model.spec, self._model.facts)
        for axis, a, b, count, periodic in zip(chart, low, high, counts, self._model.periodic, strict=True):
            even = (np.arange(count) + 0.5) / count
            if b - a > 1e-12:
                nodes = 2 * even - 1 if periodic else -np.cos(np.pi * even)
                axes.append(replace(axis, low=a, high=b).from_local(nodes))
            else:
                axes.append(np.full(int(b - a > -1e-12), a))
        return lattice(axes)

    def _along_outlines(self, grid_points: int, span: tuple[float, float]) -> list[Points]:
        """A grid crowds towards the faces of its box alone. These points crowd towards all other outlines."""
        dimension = len(self._problem.coordinates)
        outlines = [
            terms[0].place
            for terms in by_place(self._problem.terms)
            if terms[0].category in ("boundary", "interface")
            and not terms[0].place.fixed_points
            and not isinstance(terms[0].place, Joints)
        ]
        layers = []
        for outline in outlines:
            on = outline.sample(grid_points // len(outlines), self._draw, span).coordinates
            reach = 4 / grid_points ** (1 / dimension) * self._rng.random((len(on), 1)) ** 2
            near = on + reach * self._rng.normal(size=on.shape)
            layers.append(self._problem.interior.at(self._within(near, span)))
        return layers

    def _near(self, place: Place, centre: Array, closest: float, span: tuple[float, float]) -> Points:
        """About as many points in each ring of half the radius of the last, down to inside `closest`.

        They are points of the place, shrunk towards the centre: that keeps them on its straight edges.
        """
        rings = np.log2(4 / closest)
        stretch = aspect(self._problem) if self._model.facts.is_plane else 1
        count = round(rings * (_RING_POINTS if place is self._problem.interior else _RING_POINTS / 2))
        pool = place.sample(16 * count, self._draw, span).coordinates
        offsets = np.nan_to_num(pool - centre)
        distance = np.linalg.norm(offsets * stretch, axis=1)
        near = np.flatnonzero((distance > 0) & (distance < 0.6))
        chosen = np.resize(near, count if len(near) else 0)
        radius = 0.5 ** (1 + rings * self._draw(len(chosen), 1)[:, 0])
        moved = pool[chosen] + offsets[chosen] * (radius / distance[chosen] - 1)[:, None]
        return place.at(self._within(moved, span))

    def _within(self, coordinates: Array, span: tuple[float, float]) -> Array:
        if (time := self._model.time_axis) is None:
            return coordinates
        return coordinates[(span[0] <= coordinates[:, time]) & (coordinates[:, time] <= span[1])]

    def _adapted(self, terms: Sequence[Term], last: Points, count: int, span: tuple[float, float]) -> Points:
        """Choose by the residual among even points and neighbours of the last ones, so the focus sharpens."""
        place = self._problem.interior
        focused = round(count * self._sampling["focus"])
        spacing = 2 / count ** (1 / last.coordinates.shape[1])
        copies = np.repeat(last.coordinates, 2, axis=0)
        steps = (
            self._rng.normal(size=copies.shape) * spacing * 10 ** self._rng.uniform(-1, 0, (len(copies), 1))
        )
        pool = joined(
            [place.sample(3 * count, self._draw, span), place.at(self._within(copies + steps, span))]
        )
        residuals = evaluate_form(self._model, form_of(self._problem, terms), pool, self._window)
        size = np.linalg.norm(
            [r * emphasis(self._problem, t, pool) for t, r in zip(terms, residuals, strict=True)], axis=0
        )
        # The smallest exponential clocks are a weighted draw without replacement.
        chosen = np.argsort(self._rng.exponential(size=len(size)) / (size + 1e-300))[:focused]
        return joined([place.sample(count - focused, self._draw, span), selected(pool, chosen)])
