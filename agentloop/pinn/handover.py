"""Conditions that tie a model to known values: those of the window before it, or of another model."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace

import sympy

from agentloop.pinn.model import Model
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.system import Batch
from agentloop.problem.model import Jet, Points, Term
from agentloop.problem.symbolic import jets_in

HANDOVER = "handover"


def field_values(model: Model) -> list[sympy.Expr]:
    return [Jet(field, (0,) * len(model.periodic)).symbol for field in model.problem.fields]


def state(model: Model) -> list[sympy.Expr]:
    """What fixes the future: each field's time derivatives below the highest, in units of its pace."""
    time, problem = model.time_axis, model.problem
    assert time is not None
    jets = jets_in(*(term.residual for term in problem.terms if term.category == "equation"))
    pace = max(1.0, model.facts.coordinates[time].frequency)
    return [
        Jet(field, tuple(order * (axis == time) for axis in range(len(problem.coordinates)))).symbol
        / pace**order
        for field in problem.fields
        for order in range(max((jet.orders[time] for jet in jets if jet.function == field), default=0))
    ]


def state_terms(model: Model) -> list[Term]:
    return _terms(model, state(model))


def _terms(model: Model, residuals: Iterable[sympy.Expr]) -> list[Term]:
    return [Term(HANDOVER, "initial", HANDOVER, model.problem.interior, residual) for residual in residuals]


def matching(teacher: Model, window: int | None, expressions: Sequence[sympy.Expr], points: Points) -> Batch:
    """Terms that ask these expressions to equal the teacher's at these points."""
    targets = [sympy.Symbol(f"target {index}", real=True) for index in range(len(expressions))]
    # Another model may have other subdomains.
    own = points if window is not None else teacher.problem.locate(points.coordinates)[0]
    values = dict(zip(targets, evaluate(teacher, expressions, own, window), strict=True))
    terms = _terms(teacher, map(operator.sub, expressions, targets))
    return terms, replace(points, inputs={**points.inputs, **values})
