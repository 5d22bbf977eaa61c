"""How fast things vary, in radians per scaled unit: in given formulas, and by the equations' own rates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentloop.problem.gauge import Gauge, State
from agentloop.problem.model import Array, Indices

_SAMPLES = 2048
_ROUGH = (np.pi, 6 * np.pi)
"""Steps and kinks have no highest frequency. Their bulk is slow, and they need a good many modes."""


class Frequencies(NamedTuple):
    typical: Array
    fastest: Array


def rounded(values: Array) -> Array:
    """To three digits, so that the units in which they were found leave no trace."""
    return np.array([float(f"{value:.3g}") for value in values])


def frequencies_of(lines: Array, step: float, noise: float = 0.0) -> tuple[float, float]:
    """The typical and the fastest frequency of a function sampled along lines.

    They are sqrt(|f''| / |f - mean|) and sqrt(|f''''| / |f''|). Both are exact for a sine, and in a sum of
    sines the second is soon led by the fastest.
    """
    lines = lines[np.isfinite(lines).all(axis=1)]
    if not lines.size or np.ptp(lines, axis=1).max() <= 1e-9 * max(noise, np.abs(lines).max()):
        return 0.0, 0.0
    lines = lines - lines.mean(axis=1, keepdims=True)
    lines = lines / np.abs(lines).max()

    def ratio(order: int, stride: int) -> float:
        lower = np.diff(lines[:, ::stride], order)
        size = np.square(lower[:, 1:-1]).mean()
        return float((np.square(np.diff(lower, 2)).mean() / size) ** 0.25 / (step * stride)) if size else 0.0

    if ratio(0, 1) < 0.1:
        return 0.0, 0.0
    if (fastest := ratio(2, 1)) * step > 0.5:
        return _ROUGH
    # Fourth differences on the finest grid are mostly rounding unless the function is fast.
    stride = int(np.clip(0.1 / (max(fastest, 1) * step), 1, 32))
    return ratio(0, 1), max(ratio(0, 1), ratio(2, stride))


def formula_frequencies(gauge: Gauge, state: State, *, of_coefficients: bool = False) -> Frequencies:
    """Of a law's source or given values along each coordinate; or else of its coefficients."""
    found = np.zeros((2, len(gauge.frame)))
    if not (part := gauge.part):
        return Frequencies(*found)
    jets = gauge.values(state if of_coefficients else state.at_rest(), np.full(len(gauge.jets), 0.6))
    exprs = gauge.slopes if of_coefficients else [gauge.law.pointwise]
    count = len(gauge.points.material)
    rows = np.array([np.abs(gauge.forcing(state)).argmax(), count // 7, count // 2, count * 5 // 6])
    for axis, symbol in enumerate(gauge.frame.symbols):
        if axis in part.fixed or not any(expr.has(symbol) for expr in exprs):
            continue
        step = (part.high[axis] - part.low[axis]) / _SAMPLES
        coordinates = np.repeat(gauge.points.coordinates[rows, None], _SAMPLES, axis=1)
        coordinates[..., axis] = part.low[axis] + step * (np.arange(_SAMPLES) + 0.5)
        residual, *slopes = gauge.evaluate(jets, rows[:, None], coordinates)
        if of_coefficients:
            found[:, axis] = max(frequencies_of(slope, step)[0] for slope in slopes)
        else:
            offsets = [
                np.abs(np.nan_to_num(slope * jet)).max() for slope, jet in zip(slopes, jets, strict=False)
            ]
            found[:, axis] = frequencies_of(residual, step, max(offsets, default=0.0))
    return Frequencies(rounded(found[0]), rounded(found[1]))


def structural_degree(equations: Sequence[Gauge], fields: Sequence[str], axis: int) -> int | None:
    """How many constants of integration a system has along an axis; None if it is not square.

    It is the largest sum of orders over the ways to give each field an equation (Jacobi's bound).
    """
    orders = np.full((len(equations), len(fields)), -np.inf)
    for row, gauge in enumerate(equations):
        for jet in gauge.jets:
            column = fields.index(jet.function)
            orders[row, column] = max(orders[row, column], jet.orders[axis])
    if len(equations) != len(fields):
        return None
    degree = np.trace(orders[best_assignment(np.maximum(orders, -1000))])
    return int(degree) if np.isfinite(degree) else None


def best_assignment(weights: Array) -> Indices:
    """The row for each column that makes the sum of whole weights largest.

    Each new row takes a column, whose row takes another, and so on along the best such chain to the new
    column. SciPy does this too, but importing it takes longer than the rest of a check.
    """
    rows = np.arange(len(weights))
    for new in range(1, len(weights)):
        gains, previous = weights[new, : new + 1], np.full(new + 1, -1)
        held = weights[rows[:new], : new + 1]
        moves = held - np.diag(held)[:, None]
        while ((chains := gains[:new, None] + moves) > gains).any():
            previous = np.where(chains.max(axis=0) > gains, chains.argmax(axis=0), previous)
            gains = np.maximum(gains, chains.max(axis=0))
        column = new
        while previous[column] >= 0:
            rows[column] = rows[previous[column]]
            column = int(previous[column])
        rows[column] = new
    return rows


def exponents(
    equations: Sequence[Gauge], fields: Sequence[str], state: State, axis: int, wavenumbers: Array
) -> NDArray[np.complex128]:
    """The z for which exp(z s + i k.x) solves the linearised equations, with s the scaled coordinate `axis`.

    One row for each of some points and uniform states. The matrix polynomial in z is solved through its
    companion pencil, shifted and inverted so that a singular leading matrix does no harm.
    """
    degree = structural_degree(equations, fields, axis)
    if not degree:
        return np.zeros((1, 1), dtype=complex)
    size, order = len(fields), max(jet.orders[axis] for gauge in equations for jet in gauge.jets)
    factors = 1j * wavenumbers / equations[0].frame.sizes
    factors[axis] = 1 / equations[0].frame.sizes[axis]
    rows = np.linspace(0, len(equations[0].points.material) - 1, 32).astype(int)
    blocks = np.zeros((len(rows), order + 1, size, size), dtype=complex)
    phases = np.cos(np.outer(np.sqrt(np.arange(2, size + 2) + 0.3), 7 * np.arange(len(rows))))
    for row, gauge in enumerate(equations):
        own = np.array([phases[fields.index(jet.function)] * (not any(jet.orders)) for jet in gauge.jets])
        slopes = gauge.evaluate(gauge.values(state, own), rows, gauge.points.coordinates[rows])[1:]
        for jet, slope in zip(gauge.jets, slopes, strict=False):
            blocks[:, jet.orders[axis], row, fields.index(jet.function)] += slope * np.prod(
                factors**jet.orders
            )
    blocks = blocks[np.isfinite(blocks).all(axis=(1, 2, 3))]
    for across in ((1, 3), (1, 2)) * 2:
        blocks /= np.maximum(np.abs(blocks).max(axis=across, keepdims=True), 1e-300)
    left = np.tile(np.eye(order * size, k=size, dtype=complex), (len(blocks), 1, 1))
    right = np.tile(np.eye(order * size, dtype=complex), (len(blocks), 1, 1))
    left[:, -size:], right[:, -size:, -size:] = (
        -np.concatenate(blocks.swapaxes(0, 1)[:-1], axis=2),
        blocks[:, -1],
    )
    shift = 0.37 + 0.61j
    regular = np.isfinite(np.linalg.slogdet(left - shift * right).logabsdet)
    found = np.linalg.eigvals(np.linalg.solve((left - shift * right)[regular], right[regular]))
    inverses = np.take_along_axis(found, np.argsort(-np.abs(found), axis=1)[:, :degree], axis=1)
    is_finite = np.abs(inverses) > 1e-15 * np.abs(inverses[:, :1])
    roots: NDArray[np.complex128] = np.where(is_finite, shift + 1 / np.where(is_finite, inverses, 1), 0)
    return roots if len(roots) else np.zeros((1, 1), dtype=complex)


def rate(roots: NDArray[np.complex128], *, is_time: bool) -> tuple[float, float]:
    """The frequency of oscillation, and the one that also resolves decay.

    Polynomials resolve exp(-r s) at a degree of about sqrt(r). In space only the slowest decay is sure to
    occur: the others are boundary layers that the conditions may or may not call for.
    """
    oscillation = np.abs(roots.imag).max(axis=1)
    decay = np.abs(roots.real).max(axis=1) if is_time else np.abs(roots).min(axis=1)
    both = np.maximum(oscillation, np.minimum(decay, 2 * np.sqrt(decay)))
    found = rounded(np.array([np.sort(values)[3 * len(values) // 4] for values in (oscillation, both)]))
    oscillating, overall = np.where(found > 0.01, found, 0.0)
    return float(oscillating), float(overall)
