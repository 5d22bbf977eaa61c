"""Tests a reference that is given as formulas against the equations and conditions."""

from collections.abc import Iterator

import numpy as np
import sympy
from sympy import Expr, Symbol

from agentloop.problem.counting import Finding
from agentloop.problem.frame import Probes
from agentloop.problem.model import Array, Jet, Points
from agentloop.problem.notation import normal_symbol
from agentloop.problem.reference import Reference
from agentloop.problem.statement import Law
from agentloop.problem.symbolic import evaluate, jets_in, partial, symbols_in
from agentloop.problem.task import Task

_WRONG = 1e-3
_WRONG_ON_A_CONDITION = 0.1
"""A truncated series solves its equation exactly, and meets its conditions only roughly."""


def verify_reference(task: Task) -> Iterator[Finding]:
    reference = task.reference
    if not reference:
        return
    known = {*reference.formulas, *reference.constants}
    for law in task.statement.laws:
        variables = task.magnitudes.gauges[law].variables
        if (
            law.category == "data"
            or not {(Jet.of(each) or Jet(each.name, ())).function for each in variables} <= known
        ):
            continue
        residual = _residual(reference, law) / task.magnitudes.size_of(law)
        residual = np.minimum(residual, 0) if law.is_inequality else residual
        is_finite = np.isfinite(residual)
        miss = float(np.abs(residual[is_finite]).mean()) if is_finite.mean() > 0.5 else 0.0
        is_plain = law.category == "equation" or law.place.dimension == 0
        subject = "this" if law.origin.text in law.text else law.name
        if miss > _WRONG:
            yield "error" if is_plain or miss > _WRONG_ON_A_CONDITION else "warning", law.origin.message(
                f"the reference misses {subject} by {miss:.2g} of its size",
                "One of the two has a mistake: compare their signs and constants.",
            )  # fmt: skip


def _residual(reference: Reference, law: Law) -> Array:
    points = law.quadrature.sample(4096, Probes()) if law.quadrature else law.place.probe(256)
    values = _values(reference, points, jets_in(law.residual, *law.integrands.values()))
    if law.quadrature and points.weights is not None:
        weights = law.quadrature.measure * points.weights
        sums = {
            symbol: (evaluate(integrand, values).reshape(weights.shape) * weights).sum(axis=1)
            for symbol, integrand in law.integrands.items()
        }
        values = {symbol: column[:: weights.shape[1]] for symbol, column in values.items()} | sums
    return evaluate(law.residual, values)


def _values(reference: Reference, points: Points, jets: list[Jet]) -> dict[Symbol, Array]:
    statement, count = reference.statement, len(points.material)
    frame, scope = statement.frame, statement.scope
    normals = np.column_stack(
        [points.inputs.get(normal_symbol(axis), np.zeros(count)) for axis in range(len(frame))]
    )
    # A piecewise formula is read just off a surface, on the side that each jet means.
    moved = [
        statement.region.stepped(points.coordinates, side * np.sign(frame.sizes) * normals)
        for side in (-1, 1)
    ]
    sides = [
        reference.inputs(each, statement.region.nudged(each)[0] if not normals.any() else each)
        for each in moved
    ]
    for side in sides:
        formulas = {
            field: formula for field, formula in reference.formulas.items() if field in statement.fields
        }
        for field in (field for field, formula in formulas.items() if set(symbols_in(formula)) <= set(side)):
            side[statement.value_of(field)] = evaluate(formulas[field], side)
    values = {**frame.values(points.coordinates), **points.inputs}
    values |= {scope[name]: np.full(count, value) for name, value in reference.constants.items()}
    for jet in jets:
        formula = _derivative(reference, jet)
        is_known = set(symbols_in(formula)) <= set(sides[jet.outer])
        values[jet.symbol] = evaluate(formula, sides[jet.outer]) if is_known else np.full(count, np.nan)
    return values


def _derivative(reference: Reference, jet: Jet) -> Expr:
    statement, formula = reference.statement, reference.formulas[jet.function]
    arguments = statement.scope.arguments.get(jet.function, statement.frame.symbols)
    if jet.function in statement.fields:
        for field in reversed(statement.fields):
            formula = formula.xreplace({statement.value_of(field): reference.formulas.get(field, sympy.nan)})
    for symbol, order in zip(arguments, jet.orders, strict=True):
        for _ in range(order):
            formula = partial(formula, symbol)
    return formula
