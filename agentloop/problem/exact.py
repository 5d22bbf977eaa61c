"""Forms that meet conditions for any network: scaled field = lift + factor * network.

The lift is Gordon's transfinite interpolant: the Boolean sum, over the coordinates, of Hermite interpolation
between the two faces. It reads a condition's formula on that condition's face only.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr, Symbol

from agentloop.problem.frame import Probes
from agentloop.problem.lookup import Lookup
from agentloop.problem.model import Array, Problem, Term
from agentloop.problem.places import Part
from agentloop.problem.symbolic import evaluator, jets_in, number, partial, symbols_in

_AGREEMENT = 1e-10
_NOT_SMOOTH = (sympy.Piecewise, sympy.Abs, sympy.Min, sympy.Max, sympy.sign, sympy.Heaviside, Lookup)


@dataclass(frozen=True)
class ExactForm:
    lift: Mapping[str, Expr]
    factor: Mapping[str, Expr]
    satisfied: frozenset[str]


@dataclass(frozen=True)
class _Datum:
    """The derivative of a field of some order, across a whole face."""

    term: str
    field: str
    axis: int
    end: int
    order: int
    value: Expr
    is_initial: bool


def exact_form(problem: Problem, *, initial: bool, boundary: bool) -> ExactForm:
    symbols = [coordinate.symbol for coordinate in problem.coordinates]
    data = _usable(problem, initial, boundary)
    lifts, factors = {}, {}
    for field in problem.fields:
        lift, factor = sympy.S.Zero, sympy.S.One
        for axis, symbol in enumerate(symbols):
            own = [datum for datum in data if (datum.field, datum.axis) == (field, axis)]
            gaps = [datum.value - _on_face(lift, symbol, datum.order, datum.end) for datum in own]
            for gap, blend in zip(gaps, _blends(own, symbol), strict=True):
                # Without this the expression would triple with every coordinate.
                if np.abs(_sampled(gap, symbols)).max() > 1e-14:
                    lift += blend * gap
            factor *= _bubble(
                sum(datum.end < 0 for datum in own), sum(datum.end > 0 for datum in own), symbol
            )
        lifts[field], factors[field] = lift, factor
    return ExactForm(lifts, factors, frozenset(datum.term for datum in data))


def exact_terms(problem: Problem) -> frozenset[str]:
    """The terms that some form meets."""
    return frozenset(
        datum.term for flags in ((True, False), (False, True)) for datum in _usable(problem, *flags)
    )


@functools.lru_cache(maxsize=32)
def _usable(problem: Problem, initial: bool, boundary: bool) -> list[_Datum]:
    symbols = [coordinate.symbol for coordinate in problem.coordinates]
    data = _consecutive([datum for datum in _data(problem) if (initial if datum.is_initial else boundary)])
    dropped: list[_Datum] = []
    # Slopes are compared only among values that stay, and a start gives way to a boundary that stays.
    for with_initial, highest in itertools.product(
        (False, True), range(max((d.order for d in data), default=0) + 1)
    ):
        rivals = [
            datum for datum in data if datum.order <= highest and (with_initial or not datum.is_initial)
        ]
        for pair in itertools.combinations(rivals, 2):
            if not _agree(*pair, symbols):
                dropped += [datum for datum in pair if datum.is_initial] or pair
        data = _consecutive([datum for datum in data if datum not in dropped])
    return data


@functools.lru_cache(maxsize=8)
def _data(problem: Problem) -> list[_Datum]:
    return [datum for term in problem.terms if (datum := _datum(term, problem))]


def _datum(term: Term, problem: Problem) -> _Datum | None:
    jets, symbols = jets_in(term.residual), [coordinate.symbol for coordinate in problem.coordinates]
    if (
        term.category not in ("initial", "boundary")
        or not isinstance(term.place, Part)
        or not term.place.face
    ):
        return None
    if len(jets) != 1 or jets[0].function not in problem.fields:
        return None
    (jet,), (axis, end) = jets, term.place.face
    residual = term.residual.xreplace({symbols[axis]: number(end)})
    slope = partial(residual, jet.symbol)
    if (
        sum(jet.orders) != jet.orders[axis]
        or problem.coordinates[axis].periodic
        or jets_in(slope)
        or slope == 0
    ):
        return None
    value = -residual.xreplace({jet.symbol: sympy.S.Zero}) / slope
    if (
        residual.has(*_NOT_SMOOTH)
        or not set(symbols_in(value)) <= set(symbols)
        or not _is_smooth(value, problem)
    ):
        return None
    return _Datum(
        term.name, jet.function, axis, int(end), jet.orders[axis], value, term.category == "initial"
    )


def _is_smooth(value: Expr, problem: Problem) -> bool:
    """Finite up to the edges with the derivatives that the equations take, and periodic with them."""
    symbols = [coordinate.symbol for coordinate in problem.coordinates]
    jets = [jet for term in problem.terms for jet in jets_in(term.residual) if jet.function in problem.fields]
    if value.has(sympy.zoo, sympy.nan, sympy.I) or not np.isfinite(_sampled(value, symbols)).all():
        return False
    for axis, coordinate in enumerate(problem.coordinates):
        derivative = value
        for _ in range(max(jet.orders[axis] for jet in jets) + 1 if value.has(coordinate.symbol) else 0):
            inside, low, middle, high = (_sampled(derivative, symbols, {axis: at}) for at in (None, -1, 0, 1))
            if not np.isfinite([inside, low, middle, high]).all():
                return False
            if coordinate.periodic and np.abs(high - low).max() > _AGREEMENT * max(np.abs(inside).max(), 1):
                return False
            derivative = partial(derivative, coordinate.symbol)
    return True


def _consecutive(data: Sequence[_Datum]) -> list[_Datum]:
    """On each face, the value and the derivatives that follow it without a gap, each once."""
    kept: dict[tuple[str, int, int, int], _Datum] = {}
    for datum in sorted(data, key=lambda datum: datum.order):
        face = (datum.field, datum.axis, datum.end)
        if datum.order == 0 or (*face, datum.order - 1) in kept:
            kept.setdefault((*face, datum.order), datum)
    return list(kept.values())


def _agree(first: _Datum, second: _Datum, symbols: Sequence[Symbol]) -> bool:
    if first.field != second.field or first.axis == second.axis:
        return True
    edge = {first.axis: first.end, second.axis: second.end}
    one, other = (
        _sampled(_derivative(datum.value, symbols[across.axis], across.order), symbols, edge)
        for datum, across in ((first, second), (second, first))
    )
    return bool(np.abs(one - other).max() <= _AGREEMENT)


def _sampled(expr: Expr, symbols: Sequence[Symbol], fixed: Mapping[int, int | None] | None = None) -> Array:
    points = 2 * Probes()(256, len(symbols)) - 1
    for axis, position in (fixed or {}).items():
        if position is not None:
            points[:, axis] = position
    return evaluator([expr], symbols)(*points.T)[0]


def _derivative(expr: Expr, symbol: Symbol, order: int) -> Expr:
    for _ in range(order):
        expr = partial(expr, symbol)
    return expr


def _on_face(expr: Expr, symbol: Symbol, order: int, end: int) -> Expr:
    return _derivative(expr, symbol, order).xreplace({symbol: sympy.Integer(end)})


def _blends(data: Sequence[_Datum], symbol: Symbol) -> Iterator[Expr]:
    """The polynomials of lowest degree that are one for one datum and zero for the others."""
    powers = [symbol**power for power in range(len(data))]
    if data:
        matrix = sympy.Matrix(
            [[_on_face(each, symbol, datum.order, datum.end) for each in powers] for datum in data]
        )
        yield from sympy.Matrix([powers]) * matrix.inv()


def _bubble(low: int, high: int, symbol: Symbol) -> Expr:
    """Vanishes to these orders at the two ends, and peaks at one."""
    peak = sympy.Rational(low - high, max(low + high, 1))
    return sympy.Mul((1 + symbol) ** low, (1 - symbol) ** high, 1 / ((1 + peak) ** low * (1 - peak) ** high))
