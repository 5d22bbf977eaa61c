"""Judges a model by its residuals alone, on points and with weights that no design can choose."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from agentloop.events.jobs import Layer
from agentloop.pinn.form import form_of
from agentloop.pinn.handover import HANDOVER, field_values, state
from agentloop.pinn.inference import Linearization, has_measurements
from agentloop.pinn.model import Model
from agentloop.pinn.points import by_place, emphasis, fills_its_boxes, joined, sobol, towards_faces
from agentloop.pinn.products import FullTensor, Separable
from agentloop.pinn.sheet import evaluate, evaluate_form
from agentloop.problem.model import Array, Jet, Points, Problem, Term
from agentloop.problem.places import selected

_INTERIOR_POINTS, _CONDITION_POINTS = 6144, 512
_THIN = 0.12
_LEAST_SPREAD = 0.02


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


@cache
def _fresh(problem: Problem) -> list[tuple[list[Term], Points]]:
    """A third of the points crowd towards the faces, where a basis goes wrong first."""
    draw = sobol(np.random.default_rng(0))
    batches = []
    for terms in by_place(problem.terms):
        place = terms[0].place
        count = _INTERIOR_POINTS if place is problem.interior else _CONDITION_POINTS
        if place.fixed_points or terms[0].integrands:
            batches.append((terms, place.sample(count, draw)))
        else:
            even, crowded = place.sample(count * 2 // 3, draw), place.sample(count // 3, towards_faces(draw))
            batches.append((terms, joined([even, crowded])))
    return batches


@cache
def even_points(problem: Problem) -> Points:
    return problem.interior.sample(4096, sobol(np.random.default_rng(1)))


def user_coordinates(problem: Problem, point: Array) -> dict[str, float]:
    return {
        c.name: float(c.scale.offset + c.scale.size * x)
        for c, x in zip(problem.coordinates, point, strict=True)
    }


@dataclass(frozen=True)
class Validation:
    terms: dict[str, float]
    """Root mean squares. That of measurements is of their misfits when each is left out."""
    residual: float
    peak: float
    peak_at: dict[str, float]
    crowded: dict[str, float]
    spread: float

    @property
    def physics(self) -> float:
        return float(np.linalg.norm(list(self.terms.values()))) / self.spread


def validate(model: Model) -> Validation:
    problem = model.problem
    rows: dict[str, Array] = {}
    for terms, points in _fresh(problem):
        if points.coordinates.size:
            for term, values in zip(
                terms, evaluate_form(model, form_of(problem, terms), points), strict=True
            ):
                rows[term.name] = values * emphasis(problem, term, points)
    if has_measurements(model):
        rows |= Linearization(model).held_out_misfits()
    sizes = {name: root_mean_square(values) for name, values in rows.items()}
    if model.spec.zoom:
        sizes |= {name: max(size, sizes[name]) for name, size in _inside_the_zoom(model).items()}
    if model.spec.windows > 1:
        sizes[HANDOVER] = _jumps_between_windows(model)
    equations, points = next(
        (terms, points) for terms, points in _fresh(problem) if terms[0].place is problem.interior
    )
    local = np.linalg.norm([rows[term.name] for term in equations if term.category == "equation"], axis=0)
    return Validation(
        terms=sizes,
        residual=root_mean_square(local) ** 2,
        peak=float(local.max()) / max(root_mean_square(local), 1e-300),
        peak_at=user_coordinates(problem, points.coordinates[local.argmax()]),
        crowded=_crowded(problem, points.coordinates, local),
        spread=_spread(model),
    )


def _spread(model: Model) -> float:
    """A model that sinks to a trivial solution has small residuals only because it is small itself.

    Measurements rule that out already, and their misfit must not reward a wider fit.
    """
    if has_measurements(model):
        return 1.0
    values = evaluate(model, field_values(model), selected(even_points(model.problem), slice(1024)))
    return float(np.clip(np.std(values, axis=1).max(), _LEAST_SPREAD, 1))


def _crowded(problem: Problem, coordinates: Array, sizes: Array) -> dict[str, float]:
    # A single point near a corner must not outweigh a whole band.
    squares = np.minimum(sizes, np.quantile(sizes, 0.99)) ** 2
    return {
        coordinate.name: end
        for coordinate, positions in zip(problem.coordinates, coordinates.T, strict=True)
        for end in (-1.0, 1.0)
        if not coordinate.periodic and squares[end * positions > 0.5].sum() > 0.7 * squares.sum()
    }


def _inside_the_zoom(model: Model) -> dict[str, float]:
    """The equations again, by a quadrature that follows the zoom: a jump there would hide from all else."""
    problem, axes = model.problem, model.whole_chart
    local = 2 * sobol(np.random.default_rng(2))(2048, len(axes)) - 1
    points = problem.interior.at(np.stack([a.from_local(x) for a, x in zip(axes, local.T, strict=True)], 1))
    if not len(points.material):
        return {}
    measure = np.prod([a.spacing(x) for a, x in zip(axes, points.coordinates.T, strict=True)], axis=0)
    equations = [term for term in problem.terms if term.category == "equation"]
    residuals = evaluate_form(model, form_of(problem, equations), points)
    return {
        term.name: float(
            np.sqrt(np.average((values * emphasis(problem, term, points)) ** 2, weights=measure))
        )
        for term, values in zip(equations, residuals, strict=True)
    }


def _jumps_between_windows(model: Model) -> float:
    """The root of the sum, over the joints, of the mean square jump in the state."""
    joints = model.edges[1:-1]
    even = even_points(model.problem)
    each = max(16, 2048 // len(joints))
    points = selected(even, np.arange(each * len(joints)) % len(even.material))
    sides = []
    for times in (joints, np.nextafter(joints, 2)):
        coordinates = points.coordinates.copy()
        coordinates[:, model.time_axis] = np.repeat(times, each)
        sides.append(np.array(evaluate(model, state(model), replace(points, coordinates=coordinates))))
    return float(np.linalg.norm(sides[1] - sides[0]) / np.sqrt(each))


def variation(model: Model) -> tuple[dict[str, float], dict[str, Layer]]:
    """Along each coordinate: the largest ratio of a field's slope to its spread, and that field's layer.

    A layer is the narrowest interval that holds half of the squared slope, if it is thin.
    """
    problem, points = model.problem, even_points(model.problem)
    directions = np.eye(len(problem.coordinates) + 1, len(problem.coordinates), -1, dtype=int).tolist()
    symbols = [Jet(field, tuple(orders)).symbol for orders in directions for field in problem.fields]
    values, *slopes = np.array(evaluate(model, symbols, points)).reshape(
        len(directions), len(problem.fields), -1
    )
    roughness, layers = {}, {}
    for coordinate, positions, slope in zip(problem.coordinates, points.coordinates.T, slopes, strict=True):
        ratios = np.sqrt(np.mean(slope**2, axis=1)) / np.maximum(values.std(axis=1), 1e-6)
        roughness[coordinate.name] = float(ratios.max())
        order = np.argsort(positions)
        mass = np.cumsum(np.append(0, slope[ratios.argmax(), order] ** 2))
        fences = np.append(-1, positions[order])
        starts = np.flatnonzero(~(mass > mass[-1] / 2))
        stops = np.minimum(np.searchsorted(mass, mass[starts] + mass[-1] / 2), len(mass) - 1)
        lows, highs = fences[starts], fences[stops]
        low, high = lows[np.argmin(highs - lows)], highs[np.argmin(highs - lows)]
        if high - low < _THIN and ratios.max() > 0.1 and not coordinate.periodic:
            middle, width = float(low + high) / 2, max(float(high - low), 1e-4)
            layers[coordinate.name] = Layer(
                at=np.sign(middle) if 1 - abs(middle) < 2 * width else middle, width=width
            )
    return roughness, layers


def unresolved(model: Model) -> dict[str, float]:
    """Along each coordinate, the last coefficients of a spectral basis relative to the largest."""
    names, pieces = (
        [c.name for c in model.problem.coordinates],
        zip(model.networks, model.network_columns(), strict=True),
    )
    if found := [
        network.tails(row[columns])
        for network, columns in pieces
        if isinstance(network, Separable | FullTensor)
        for row in model.parameters
    ]:
        return dict(zip(names, np.max(found, axis=0).tolist(), strict=True))
    kinds = model.spec.features.kind, model.spec.enrichment.kind, model.spec.network.kind
    # Elsewhere the basis is redundant, and its coefficients say nothing.
    if kinds not in (("spectral", "none", "linear"), ("spectral", "layers", "linear")) or not fills_its_boxes(
        model
    ):
        return {}
    tails = np.zeros(len(model.periodic))
    for network, columns, tensors in zip(
        model.networks, model.network_columns(), model.features, strict=True
    ):
        weights = model.parameters[:, columns][:, : network.biases.start].abs().cpu().numpy()
        modes = tensors["modes"].numpy()
        sizes = weights.reshape(-1, len(modes)).max(axis=0)
        for axis, along in enumerate(modes.T):
            # At least two, since symmetry can make every other coefficient vanish.
            last = along >= max(1, min(along.max() - 1, 0.9 * along.max()))
            tails[axis] = max(tails[axis], sizes[last].max(initial=0) / max(sizes.max(), 1e-300))
    return dict(zip(names, tails.tolist(), strict=True))
