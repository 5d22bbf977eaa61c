"""Finds the faces on which an equation is singular or degenerate, such as r = 0 in polar coordinates."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy
from sympy import Expr, Symbol

from agentloop.problem.frame import Frame, Probes
from agentloop.problem.model import Array
from agentloop.problem.shapes import Plane
from agentloop.problem.symbolic import evaluator, jets_in, number, partial, symbols_in

_DISTANCES = np.array([1e-6, 1e-9])


def regularised(
    equations: Sequence[Expr], fields: Sequence[str], guesses: Mapping[Symbol, float], frame: Frame
) -> tuple[list[Expr], tuple[Plane, ...]]:
    """The equations, each times the power of the distance that keeps it finite, and the faces in question.

    A face is degenerate if the highest derivative across it fades there beside another term, or altogether.
    """
    faces: dict[tuple[int, float], Plane] = {}
    results = []
    for equation in equations:
        jets = [jet for jet in jets_in(equation) if jet.function in fields]
        coefficients = [partial(equation, jet.symbol) for jet in jets]
        factor = sympy.S.One
        for axis in frame.space:
            if frame.periodic[axis] or not any(each.has(frame.symbols[axis]) for each in coefficients):
                continue
            orders = np.array([jet.orders[axis] for jet in jets])
            for end in (-1.0, 1.0):
                powers = _powers(coefficients, guesses, frame, axis, end)
                if orders.max() and powers[orders == orders.max()].min() > min(powers.min(), 0) + 0.25:
                    faces[axis, end] = Plane(axis, end)
                if powers.min() < -0.25:
                    faces[axis, end] = Plane(axis, end)
                    distance = frame.symbols[axis] - number(frame.offsets[axis] + frame.sizes[axis] * end)
                    factor *= distance ** int(np.ceil(-powers.min() - 0.25))
        results.append(sympy.Add(*(factor * term for term in sympy.Add.make_args(equation))))
    return results, tuple(faces.values())


def _powers(
    coefficients: Sequence[Expr], guesses: Mapping[Symbol, float], frame: Frame, axis: int, end: float
) -> Array:
    """The p with which each coefficient goes like distance^p towards a face."""
    points = np.repeat(2 * Probes()(8, len(frame))[None] - 1, 2, axis=0)
    points[..., axis] = end * (1 - _DISTANCES[:, None])
    values = dict(zip(frame.symbols, np.moveaxis(frame.user(points), -1, 0), strict=True))
    others = [symbol for symbol in symbols_in(*coefficients) if symbol not in values]
    generic = [guesses.get(symbol) or 0.6 + index / 100 for index, symbol in enumerate(others)]
    magnitudes = np.abs(evaluator(coefficients, [*values, *others])(*values.values(), *generic)).max(axis=-1)
    with np.errstate(all="ignore"):
        powers = np.log(magnitudes[:, 1] / magnitudes[:, 0]) / np.log(_DISTANCES[1] / _DISTANCES[0])
    clipped: Array = np.nan_to_num(powers, nan=0.0).clip(-8, 8)
    return clipped
