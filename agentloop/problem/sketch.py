"""Corrects the fields' scales by a rough solution: a few hundred polynomials, fitted by least squares.

A balance of terms cannot foresee that large terms cancel, as shear does in a slender beam, or exchange in a
fast reaction. A solution can. It is believed only where two degrees agree and little residual is left.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.polynomial import chebyshev
from threadpoolctl import threadpool_limits

from agentloop.problem.gauge import Gauge, State
from agentloop.problem.model import Array, Indices, Points
from agentloop.problem.places import Part
from agentloop.problem.statement import Law, Statement

_COEFFICIENTS = 240
_DEGREE = 32
_NEWTON_STEPS = 6
_RIDGE = 1e-7
"""Keeps a resonance, which has no solution, from passing for a very large one."""
_MISFIT = 0.03
_TOLERATED = 8.0
"""A size within this factor of the sketch's stays as it is."""


def corrected(statement: Statement, gauges: Mapping[Law, Gauge], state: State) -> State:
    """Corrections are powers of two, so that the fit's rounding errors leave no trace of the units."""
    if statement.unknowns or any(law.is_inequality or law.category == "data" for law in gauges):
        return state
    # On a busy machine, threads that wait for each other make these small solves twenty times slower.
    with threadpool_limits(1, "blas"):
        found = np.array([_Sketch(statement, gauges, state, *box).ranges() for box in _slices(statement)])
    offsets, sizes = dict(state.offsets), dict(state.sizes)
    for field, ends in zip(statement.fields, found.swapaxes(0, 1), strict=True):
        if np.isnan(ends).all():
            continue
        low, high, is_complete = np.nanmin(ends), np.nanmax(ends), not np.isnan(ends).any()
        is_aloof = is_complete and abs(low + high) > _TOLERATED / 2 * (high - low)
        reach = (high - low) / 2 if is_aloof else max(-low, high)
        is_off = reach > _TOLERATED or (is_complete and reach < 1 / _TOLERATED)
        factor = 2.0 ** round(math.log2(reach)) if is_off else 1.0
        sizes[field] *= factor
        offsets[field] += sizes[field] * round((low + high) / 2 / factor) * is_aloof
    return replace(state, offsets=offsets, sizes=sizes)


def _slices(statement: Statement) -> Iterator[tuple[Array, Array]]:
    """Boxes that fix the parameters near their ends: no polynomial follows them across decades."""
    is_parameter = np.array([each.role == "parameter" for each in statement.frame.coordinates])
    for ends in itertools.product((-0.98, 0.98), repeat=min(is_parameter.sum(), 2)):
        low, high = -np.ones(len(is_parameter)), np.ones(len(is_parameter))
        low[is_parameter] = high[is_parameter] = np.resize(ends, is_parameter.sum())
        yield low, high


class _Basis:
    """Products of Chebyshev polynomials, or of sines and cosines, up to a total degree, in each material."""

    def __init__(self, statement: Statement, axes: Sequence[int]) -> None:
        self.frame, self.boxes, self.axes = statement.frame, statement.region.material_boxes, axes
        most = _COEFFICIENTS // (len(statement.fields) * len(self.boxes))
        fitting = (degree for degree in range(_DEGREE + 1) if math.comb(degree + len(axes), degree) <= most)
        self.degree = max(fitting, default=0)
        products = itertools.combinations_with_replacement(range(len(axes) + 1), self.degree)
        degrees = [np.bincount(np.array(each, int), minlength=len(axes) + 1)[1:] for each in products]
        self.degrees = np.array(degrees)
        self.totals = np.tile(self.degrees.sum(axis=1), len(self.boxes))

    def at(self, coordinates: Array, materials: Indices, orders: Sequence[int]) -> tuple[Array, Array]:
        """A derivative of each function at each point, and that of a half wave across its material."""
        matrix = np.zeros((len(coordinates), len(self.boxes), len(self.degrees)))
        unit = np.ones(len(coordinates))
        for material, (low, high) in enumerate(self.boxes):
            here, product = materials == material, np.ones(1)
            for axis, degrees in zip(self.axes, self.degrees.T, strict=True):
                half, order = (high[axis] - low[axis]) / 2, orders[axis]
                away, repeats = coordinates[here, axis] - low[axis] - half, self.frame.periodic[axis]
                # The far side of a periodic seam lies at the other end.
                away = (away + 1) % 2 - 1 if repeats else away
                columns = self._along(away / half, order, is_periodic=repeats and half == 1)
                stretch = (half * self.frame.sizes[axis]) ** order
                product = product * columns[:, degrees] / stretch
                unit[here] *= (np.pi / 2) ** order / abs(stretch)
            matrix[here, material] = product
        return matrix.reshape(len(coordinates), -1), unit

    def _along(self, local: Array, order: int, *, is_periodic: bool) -> Array:
        index = np.arange(self.degree + 1)
        if is_periodic:
            rates = np.pi * ((index + 1) // 2)
            waves: Array = rates**order * np.cos(np.outer(local, rates) + np.pi / 2 * (order - index % 2))
            return waves
        slopes = chebyshev.chebder(np.eye(len(index)), order)
        return np.asarray(chebyshev.chebvander(local, len(slopes) - 1) @ slopes, dtype=float)


class _Rows:
    """One law at some points. Coefficients have a row for each field, in units of its size in `state`."""

    def __init__(self, gauge: Gauge, points: Points, basis: _Basis, state: State) -> None:
        self.gauge, self.points = gauge, points
        self.fields = [list(state.sizes).index(jet.function) for jet in gauge.jets]
        self.offsets = [0.0 if any(jet.orders) else state.offsets[jet.function] for jet in gauge.jets]
        self.matrices, self.units = [], []
        for jet in gauge.jets:
            is_outer = jet.outer and points.outer_material is not None
            materials = np.asarray(points.outer_material) if is_outer else points.material
            matrix, unit = basis.at(points.coordinates, materials, jet.orders)
            self.matrices.append(state.sizes[jet.function] * matrix)
            self.units.append(state.sizes[jet.function] * unit)

    def evaluate(self, coefficients: Array) -> list[Array]:
        parts = zip(self.offsets, self.matrices, self.fields, strict=True)
        jets = [offset + matrix @ coefficients[field] for offset, matrix, field in parts]
        return self.gauge.evaluate_at(self.points, jets)

    def weights(self, coefficients: Array, sizes: Array) -> Array:
        """Each point is measured by its own terms, and each law counts alike."""
        slopes = self.evaluate(coefficients)[1:]
        terms = np.abs(slopes) * self.units * sizes[self.fields, None]
        total = terms.sum(axis=0)
        weights: Array = 1 / (np.maximum(total, 1e-3 * np.median(total)) * np.sqrt(len(total)))
        # An integral asks only for the mean to vanish.
        if self.gauge.law.integrands:
            weights[:] = 1 / total.sum()
        return np.where(np.isfinite(weights), weights, 0.0)

    def residual(self, coefficients: Array, weights: Array) -> Array:
        return self._reduced(weights * self.evaluate(coefficients)[0])

    def jacobian(self, coefficients: Array, weights: Array, active: Indices) -> Array:
        blocks = np.zeros((len(weights), len(coefficients), len(active)))
        slopes = self.evaluate(coefficients)[1:]
        for slope, matrix, field in zip(slopes, self.matrices, self.fields, strict=True):
            blocks[:, field] += (weights * slope)[:, None] * matrix[:, active]
        return self._reduced(blocks.reshape(len(weights), -1))

    def _reduced(self, rows: Array) -> Array:
        return rows.sum(axis=0, keepdims=True) if self.gauge.law.integrands else rows


class _Sketch:
    def __init__(
        self, statement: Statement, gauges: Mapping[Law, Gauge], state: State, low: Array, high: Array
    ) -> None:
        axes = np.flatnonzero(low < high).tolist()
        self.basis, self.count = _Basis(statement, axes), len(statement.fields)
        self.is_linear = not any(
            slope.has(*each.variables) for each in gauges.values() for slope in each.slopes
        )
        probes: dict[Part, Points] = {}

        def probe(part: Part) -> Points:
            if part not in probes:
                within = replace(part, low=np.maximum(part.low, low), high=np.minimum(part.high, high))
                within = part if len(axes) == len(low) else within
                # Evenly spread points hold a polynomial only if they far outnumber its degree.
                along = self.basis.degree * len(self.basis.boxes)
                count = 2 * len(self.basis.totals) + 4 * along
                is_edge = within.dimension == 1 < len(axes)
                probes[part] = within.probe((8 if part.shapes[1:] else 3) * along if is_edge else count)
            return probes[part]

        self.rows: list[_Rows] = []
        if self.basis.degree < 2 + max(map(statement.order, range(len(low)))):
            return
        for gauge in gauges.values():
            if gauge.part and gauge.jets and len((points := probe(gauge.part)).material):
                self.rows.append(_Rows(gauge, points, self.basis, state))
        inside = probe(statement.interior)
        self.values = self.basis.at(inside.coordinates, inside.material, [0] * len(low))[0]

    def ranges(self) -> Array:
        """The least and greatest value of each field in its scaled units, or NaN where they are in doubt."""
        doubt = np.full((self.count, 2), np.nan)
        if not self.rows:
            return doubt
        coarse, sizes = np.zeros((self.count, len(self.basis.totals))), np.ones(self.count)
        # The weights depend on the sizes, and the first ones may be far off.
        for _ in range(4):
            coarse = self._fitted(coarse, sizes, math.ceil(0.7 * self.basis.degree))
            before, sizes = sizes, np.maximum(np.abs(self.values @ coarse.T).max(axis=0), 0.01)
            if np.abs(np.log(sizes / before)).max() < np.log(2):
                break
        if self._misfit(coarse, sizes) > 10 * _MISFIT:
            return doubt
        fine = self._fitted(coarse, sizes, self.basis.degree)
        values, misfit = self.values @ fine.T, self._misfit(fine, sizes)
        spread, change = np.ptp(values, axis=0), np.abs(values - self.values @ coarse.T).max(axis=0)
        is_sure = (misfit < _MISFIT) & (change < 0.5 * spread) & (spread > (10 * misfit + 1e-4) * sizes)
        return np.where(is_sure[:, None], np.transpose([values.min(axis=0), values.max(axis=0)]), doubt)

    def _misfit(self, coefficients: Array, sizes: Array) -> float:
        residuals = (rows.residual(coefficients, rows.weights(coefficients, sizes)) for rows in self.rows)
        return float(np.max([np.linalg.norm(residual) for residual in residuals]))

    def _fitted(self, coefficients: Array, sizes: Array, degree: int) -> Array:
        """Gauss-Newton steps in the functions up to a degree, halved until they help."""
        active = np.flatnonzero(self.basis.totals <= degree)
        for _ in range(1 if self.is_linear else _NEWTON_STEPS):
            weighted = [(rows, rows.weights(coefficients, sizes)) for rows in self.rows]
            residual = _residual(weighted, coefficients)
            matrix = np.vstack([rows.jacobian(coefficients, weights, active) for rows, weights in weighted])
            if not (np.isfinite(matrix).all() and np.isfinite(residual).all()):
                break
            step, before = np.zeros_like(coefficients), np.linalg.norm(residual)
            step[:, active] = _least_squares(matrix, -residual).reshape(self.count, -1)
            for _ in range(8):
                if (after := np.linalg.norm(_residual(weighted, coefficients + step))) < before:
                    coefficients = coefficients + step
                    break
                step /= 2
            if not 1e-5 < after < 0.9 * before:
                break
        return coefficients


def _residual(weighted: Sequence[tuple[_Rows, Array]], coefficients: Array) -> Array:
    return np.concatenate([rows.residual(coefficients, weights) for rows, weights in weighted])


def _least_squares(matrix: Array, target: Array) -> Array:
    """By QR, since the normal equations would lose the very cancellations that are sought."""
    norms, count = np.linalg.norm(matrix, axis=0), matrix.shape[1]
    norms = np.where(norms > 0, norms, 1.0)
    ridge = _RIDGE * np.eye(count, count + 1)
    stacked = np.vstack([np.column_stack([matrix / norms, target]), ridge])
    triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
    return np.asarray(np.linalg.solve(triangle[:count, :count], triangle[:count, count]) / norms, dtype=float)
