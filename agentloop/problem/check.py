"""Shows the problem as understood, and names its mistakes before any training."""

from collections.abc import Iterator, Mapping

import numpy as np
import sympy
from sympy import Expr, Symbol

from agentloop.problem.counting import Count, Finding, floats
from agentloop.problem.frequencies import exponents
from agentloop.problem.lookup import Lookup
from agentloop.problem.model import Array, Problem
from agentloop.problem.places import Measured, Part
from agentloop.problem.statement import Law
from agentloop.problem.symbolic import evaluate, jets_in, symbols_in
from agentloop.problem.task import Task
from agentloop.problem.verification import verify_reference
from agentloop.record import Record

_TABLE_MARGIN = 1e-3
"""A solution that sits on a table's last row overshoots it by its own error."""


class CheckReport(Record):
    understood: tuple[str, ...]
    errors: tuple[str, ...]
    warnings: tuple[str, ...]


@np.errstate(all="ignore")
def check(task: Task) -> CheckReport:
    statement = task.statement
    structure = list(_structure(task))
    findings: list[Finding] = [
        *(("error", message) for message in statement.errors),
        *(("warning", message) for message in statement.warnings),
        *(structure or Count(statement, task.magnitudes).findings()),
        *_undetermined(task),
        *_undefined(task),
        *_disagreements(task),
        *_backward_in_time(task),
        *verify_reference(task),
    ]
    findings = list(dict.fromkeys(findings))
    return CheckReport(
        understood=tuple(_understood(task)),
        errors=tuple(message for severity, message in findings if severity == "error"),
        warnings=tuple(message for severity, message in findings if severity == "warning"),
    )


def out_of_table(problem: Problem, values: Mapping[Symbol, Array]) -> str | None:
    """Say so if a solution, given as scaled coordinates and jets at some points, leaves a table's range."""
    coordinates = np.column_stack([values[coordinate.symbol] for coordinate in problem.coordinates])
    known = {**problem.locate(coordinates)[0].inputs, **values}
    for term in problem.terms:
        for expr in (term.residual, *term.integrands.values()):
            if expr.has(Lookup):
                here = term.place.holds(coordinates) if isinstance(term.place, Part) else True
                if message := _beyond_table(expr, known, np.broadcast_to(here, len(coordinates))):
                    return message
    return None


def _beyond_table(expr: Expr, values: Mapping[Symbol, Array], here: Array) -> str | None:
    """Only arguments that can be computed from `values` are looked at, and only on a branch that is taken."""
    if isinstance(expr, sympy.Piecewise) and all(
        set(symbols_in(pair.cond)) <= set(values) for pair in expr.args
    ):
        for branch, condition in expr.args:
            holds = evaluate(condition, values) > 0
            if message := _beyond_table(branch, values, np.logical_and(here, holds)):
                return message
            here = np.logical_and(here, ~holds)
        return None
    if isinstance(expr, Lookup) and np.any(here):
        table = expr.table
        for name, knots, argument in zip(table.arguments, table.knots, expr.args, strict=True):
            if set(symbols_in(argument)) <= set(values):
                reached, margin = (
                    evaluate(argument, values)[np.asarray(here, bool)],
                    _TABLE_MARGIN * np.ptp(knots),
                )
                if reached.min() < knots[0] - margin or reached.max() > knots[-1] + margin:
                    return (
                        f"{table.file_name}: {name} runs from {reached.min():g} to {reached.max():g}, but "
                        f"the table of {table.name} covers {knots[0]:g} to {knots[-1]:g}. Extend the table."
                    )
    messages = (_beyond_table(argument, values, here) for argument in expr.args if argument.has(Lookup))
    return next(filter(None, messages), None)


def _understood(task: Task) -> Iterator[str]:
    statement, facts = task.statement, task.facts
    kind = "linear" if facts.linear else "nonlinear"
    yield f"{task.name}: a {kind} problem for {', '.join(task.problem.outputs)}"
    yield "Coordinates"
    for coordinate, known, line in zip(
        task.problem.coordinates, facts.coordinates, facts.definitions, strict=False
    ):
        notes = [coordinate.role, *["periodic"] * coordinate.periodic]
        notes += ["run from its high end"] * (coordinate.scale.size < 0)
        notes += [f"about {known.frequency / np.pi:.2g} waves across"] * (known.frequency > np.pi / 2 + 0.01)
        yield f"  {line}: {', '.join(notes)}"
    if definitions := facts.definitions[len(facts.coordinates) :]:
        yield "Definitions"
        yield from (f"  {line}" for line in definitions)
    yield "Scales"
    for field, scale in task.problem.fields.items():
        level = scale.offset if abs(scale.offset) > 0.01 * scale.size else 0
        yield f"  {field} varies by about {scale.size:.3g} around {level:.6g}"
    yield "Terms, each with the size by which it is divided"
    width = max(len(law.name) for law in statement.laws)
    for law in statement.laws:
        yield f"  {law.name:<{width}}  {' '.join(law.text.split())}  [{task.magnitudes.size_of(law):.3g}]"
    if facts.materials > 1:
        yield f"Interfaces divide the region into {facts.materials} materials."
    for face in statement.singular_faces:
        where = statement.frame.plane_name(face.axis, face.position)
        yield f"The equation is singular or degenerate on {where}: the solution is regular there."
    for point in task.problem.singular_points:
        yield f"The solution is not smooth at {statement.frame.point_name(point)}."


def _structure(task: Task) -> Iterator[Finding]:
    statement = task.statement
    origin = statement.scope.origin
    everywhere = [law for law in statement.laws if law.category == "equation"]
    used = {jet.function for law in everywhere for jet in law.jets}
    for field in statement.fields:
        if field not in used:
            yield (
                "error",
                origin("fields").message(f'"{field}" is in no equation', "Add its equation, or remove it."),
            )
    equations, fields = len(statement.equations), len(statement.fields)
    has_data = any(law.category == "data" for law in statement.laws)
    problem = f"{equations} equation{'s' * (equations > 1)} for {fields} field{'s' * (fields > 1)}"
    if len(everywhere) < fields:
        advice = "Give one equation for each field; what is to be inferred belongs under [unknowns]."
        yield "warning" if has_data else "error", origin("equations").message(problem, advice)
    elif equations > fields + len(task.problem.unknown_functions):
        yield "warning", origin("equations").message(problem, "They have a solution only if they agree.")


def _undetermined(task: Task) -> Iterator[Finding]:
    statement = task.statement
    origin = statement.scope.origin
    binding = [law for law in statement.laws if not law.is_inequality]
    for field in statement.fields:
        is_used = any(jet.function == field for law in statement.equations for jet in law.jets)
        if is_used and floats(field, binding, statement):
            corner = ", ".join(
                f"{statement.frame.coordinates[axis].name} = ..." for axis in statement.frame.space
            )
            yield "error", origin("conditions").message(
                f'nothing pins the level of "{field}": any constant can be added to it',
                f'Give its value somewhere, as in "{corner or "t = 0"}" = "{field} = 0", '
                f'or its mean: "domain" = "integral({field}) = 0".',
            )  # fmt: skip
    for unknown in statement.unknowns:
        users = [
            law
            for law in binding
            if law.pointwise.has(unknown.symbol) or unknown.name in (jet.function for jet in law.jets)
        ]
        if not users:
            yield (
                "error",
                origin(f"unknowns.{unknown.name}").message(
                    "nothing depends on this unknown", "Use it, or remove it."
                ),
            )
    # In one coordinate the count of conditions covers this.
    if statement.unknowns and len(statement.frame) > 1 and not any(map(_is_surplus, binding)):
        advice = 'Add data = ["measured.csv"], unless a condition fixes them.'
        yield "warning", origin("unknowns").message("there are unknowns but no measurements", advice)
    if not task.magnitudes.is_forced:
        yield "warning", origin("conditions").message(
            "nothing drives the problem, so uniform fields solve it",
            'For an eigenfunction, fix its size: "domain" = "integral(u^2) = 1".',
        )  # fmt: skip


def _is_surplus(law: Law) -> bool:
    """Whether it is of a kind that can determine an unknown: a measurement, an integral or a pinned point."""
    return not isinstance(law.place, Part) or bool(law.integrands) or len(law.place.fixed) > 1


def _undefined(task: Task) -> Iterator[Finding]:
    """Given functions that have no value on part of their place."""
    state = task.magnitudes.state
    for law, gauge in task.magnitudes.gauges.items():
        points = gauge.points
        known = {**gauge.frame.values(points.coordinates), **points.inputs}
        if message := _beyond_table(law.pointwise, known, np.ones(len(points.material))):
            yield "error", law.origin.message("a table is too short", message)
        for given in _given_parts(law.pointwise, set(known)):
            if (undefined := ~np.isfinite(evaluate(given, known))).mean() > 0.01:
                where = gauge.frame.point_name(points.coordinates[undefined.argmax()])
                advice = "Look for a division by zero, or a root or logarithm of a negative number."
                yield "error", law.origin.message(f"no finite value at {where}", advice)
                break
        else:
            if not np.isfinite(gauge.evaluate(gauge.values(state))[0]).any():
                yield "warning", law.origin.message("no finite value for fields of the expected size")


def _given_parts(expr: Expr, known: set[Symbol]) -> Iterator[Expr]:
    """The largest subexpressions that depend on position alone, outside the branches of any other test."""
    if expr.free_symbols <= known:
        yield from [expr] if expr.args else []
    elif not isinstance(expr, sympy.Piecewise):
        for argument in expr.args:
            yield from _given_parts(argument, known)


def _disagreements(task: Task) -> Iterator[Finding]:
    for corner in task.clashes:
        first, second = corner.laws
        where = task.statement.frame.point_name(corner.position) or "their common edge"
        is_contradiction = _coincide(first.place, second.place)
        yield "error" if is_contradiction else "warning", second.origin.message(
            f"{jets_in(first.residual)[0].function} is {corner.values[1]:g} at {where}, "
            f'but {corner.values[0]:g} by "{first.text}"',
            "Keep one." if is_contradiction else "If the jump is meant, expect less accuracy near it.",
        )  # fmt: skip


def _coincide(one: Part | Measured, other: Part | Measured) -> bool:
    """Whether two places are the same box, rather than meeting at an edge."""
    return bool(one.box and other.box and np.array_equal(one.box, other.box))


def _backward_in_time(task: Task) -> Iterator[Finding]:
    """Hadamard's test: the finer a ripple, the faster it grows, without bound."""
    statement, magnitudes, time = task.statement, task.magnitudes, task.statement.frame.time
    places = [law.place for law in statement.conditions if isinstance(law.place, Part)]
    instants = {place.low[time] for place in places if time is not None and time in place.fixed}
    if time is None or len(instants) != 1:
        return
    (start,) = instants
    for axis in statement.frame.space:
        ripple = np.eye(len(statement.frame))[axis]
        coarse, fine = (
            exponents(magnitudes.equations, statement.fields, magnitudes.state, time, wavenumber * ripple)
            for wavenumber in (1e4, 1e5)
        )
        # From an instant inside the range, time runs both ways.
        rates = [roots.real if start == -1 else np.abs(roots.real) for roots in (coarse, fine)]
        growth = [np.sort(each.max(axis=1))[len(each) // 10] for each in rates]
        if growth[1] > max(5 * growth[0], 1e-3 * np.abs(fine).max(), 1):
            has_data = any(law.category == "data" for law in statement.conditions)
            yield "warning" if has_data else "error", statement.equations[0].origin.message(
                f"ill-posed from {statement.frame.plane_name(time, start)}: like diffusion run backwards "
                "in time, it makes fine ripples grow without bound",
                "Check the sign of the highest derivative, and which end of time carries the conditions.",
            )  # fmt: skip
            return
