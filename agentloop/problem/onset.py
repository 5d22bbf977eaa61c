"""Where a flux switches on at the start of time, against an initial state that does not carry it."""

import numpy as np
import sympy

from agentloop.problem.exact import exact_form
from agentloop.problem.frame import Probes
from agentloop.problem.model import Array, Problem
from agentloop.problem.symbolic import evaluate, jets_in


def sudden_onsets(problem: Problem) -> list[Array]:
    """Singular points, for boundary conditions on derivatives. Unknown constants stand at their guesses."""
    symbols = [coordinate.symbol for coordinate in problem.coordinates]
    time = next((axis for axis, c in enumerate(problem.coordinates) if c.role == "time"), None)
    if time is None:
        return []
    start = exact_form(problem, initial=True, boundary=False)
    known = {field for field, factor in start.factor.items() if factor != 1}
    onsets = []
    for term in problem.terms:
        jets = jets_in(term.residual)
        follows_from_start = all(jet.function in known and not jet.orders[time] for jet in jets)
        if term.category != "boundary" or not follows_from_start or not any(any(jet.orders) for jet in jets):
            continue
        at_start = {
            j.symbol: sympy.diff(start.lift[j.function], *zip(symbols, j.orders, strict=True)) for j in jets
        }
        guesses = {constant.symbol: sympy.S.Zero for constant in problem.unknown_constants}
        points = term.place.sample(32, Probes(), (-1.0, -1.0))
        values = {**points.inputs, **dict(zip(symbols, points.coordinates.T, strict=True))}
        if (np.abs(evaluate(term.residual.xreplace(at_start | guesses), values)) > 1e-3).any():
            low, high = term.place.box or (np.zeros(len(symbols)), np.ones(len(symbols)))
            onsets.append(np.where(low == high, low, np.nan))
            onsets[-1][time] = -1
    return onsets
