"""Loads a task: its problem, the facts that designers see, and its reference."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import sympy

from agentloop.problem.corners import Corner, clashes, singular_points
from agentloop.problem.document import TableEntry
from agentloop.problem.exact import exact_terms
from agentloop.problem.facts import CoordinateFacts, ProblemFacts, TermFacts
from agentloop.problem.magnitudes import Magnitudes
from agentloop.problem.model import Array, Problem, Term
from agentloop.problem.onset import sudden_onsets
from agentloop.problem.origin import shortened
from agentloop.problem.reading import read_statement
from agentloop.problem.reference import Reference, read_reference
from agentloop.problem.scaling import Scaling
from agentloop.problem.source import TaskSource
from agentloop.problem.statement import Statement
from agentloop.problem.symbolic import jets_in


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    problem: Problem
    facts: ProblemFacts
    reference: Reference | None
    statement: Statement
    magnitudes: Magnitudes
    clashes: tuple[Corner, ...]


@np.errstate(all="ignore")  # Probing a formula meets undefined values, and passes over them.
def load(source: TaskSource) -> Task:
    statement = read_statement(source)
    clashing = clashes(statement)
    magnitudes = Magnitudes(statement, clashing)
    problem = Scaling(statement, magnitudes).problem(singular_points(statement, clashing))
    problem = replace(problem, singular_points=np.vstack([problem.singular_points, *sudden_onsets(problem)]))
    return Task(
        name=statement.scope.document.name or PurePath(source.file_name).stem,
        problem=problem,
        facts=_facts(statement, magnitudes, problem),
        reference=read_reference(statement),
        statement=statement,
        magnitudes=magnitudes,
        clashes=tuple(clashing),
    )


def _facts(statement: Statement, magnitudes: Magnitudes, problem: Problem) -> ProblemFacts:
    exact, places = exact_terms(problem), list(dict.fromkeys(term.place for term in problem.terms))
    return ProblemFacts(
        description=statement.scope.document.description,
        definitions=tuple(_definitions(statement)),
        coordinates=tuple(
            CoordinateFacts(
                name=each.name,
                role=each.role,
                periodic=each.periodic,
                order=statement.order(axis),
                frequency=magnitudes.fastest[axis],
                singular_at=_shared(problem.singular_points[:, axis]),
            )
            for axis, each in enumerate(problem.coordinates)
        ),
        fields=statement.fields,
        unknown_constants=tuple(unknown.name for unknown in problem.unknown_constants),
        unknown_functions={unknown.name: len(unknown.arguments) for unknown in problem.unknown_functions},
        terms=tuple(
            TermFacts(
                name=term.name,
                category=term.category,
                text=term.text,
                place=places.index(term.place),
                dimension=law.place.dimension,
                spans=term.place.box and tuple((term.place.box[0] < term.place.box[1]).nonzero()[0].tolist()),
                fixed_points=term.place.fixed_points,
                channels=_channels(term, problem),
                can_be_exact=term.name in exact,
            )
            for law, term in zip(statement.laws, problem.terms, strict=True)
        ),
        linear=all(_is_affine(term, problem) for term in problem.terms),
        is_box=statement.region.is_box,
        materials=len(problem.material_boxes),
        singular_points=len(problem.singular_points),
        can_march=statement.can_march,
    )


def _shared(positions: Array) -> float | None:
    return float(positions[0]) if len(positions) and np.ptp(positions) < 1e-9 else None


def _channels(term: Term, problem: Problem) -> int:
    jets = [
        jet for jet in jets_in(term.residual, *term.integrands.values()) if jet.function in problem.fields
    ]
    return max(
        len({below for jet in jets for below in itertools.product(*(range(n + 1) for n in jet.orders))}), 1
    )


def _is_affine(term: Term, problem: Problem) -> bool:
    exprs = [term.residual, *term.integrands.values()]
    jets = jets_in(*exprs)
    variables = {
        *(jet.symbol for jet in jets),
        *(each.symbol for each in problem.unknown_constants),
        *term.integrands,
    }
    of_fields = [each.name for each in problem.unknown_functions if jets_in(*each.arguments)]

    def is_affine(expr: sympy.Basic) -> bool:
        varying = [argument for argument in expr.args if argument.free_symbols & variables]
        if isinstance(expr, sympy.Piecewise):
            return all(is_affine(pair.expr) and not pair.cond.free_symbols & variables for pair in varying)
        return not varying or (
            (expr.is_Add or (expr.is_Mul and len(varying) == 1)) and all(map(is_affine, varying))
        )

    return all(map(is_affine, exprs)) and not any(jet.function in of_fields for jet in jets)


def _definitions(statement: Statement) -> Iterator[str]:
    scope, document = statement.scope, statement.scope.document
    for coordinate in statement.frame.coordinates:
        middle, half = coordinate.scale.offset, abs(coordinate.scale.size)
        yield f"{coordinate.name} in [{middle - half:g}, {middle + half:g}]"
    for name in document.constants:
        yield f"{name} = {float(scope[name]):g}"
    for name, entry in document.functions.items():
        yield f"{name} = " + (
            f"a table of {', '.join(entry.of)}" if isinstance(entry, TableEntry) else shortened(entry, 300)
        )
    for unknown in statement.unknowns:
        arguments = f"({', '.join(document.unknowns[unknown.name].of)})" if unknown.arguments else ""
        sign = ", positive" if unknown.positive else ""
        yield f"{unknown.name}{arguments} is unknown{sign}; guess {unknown.guess:g}"
    for name, shape in document.shapes.items():
        corners = " ".join(f"({x}, {y})" for x, y in shape.polygon or [])
        ball = f"ball at ({', '.join(shape.center or [])}) of radius {shape.radius}"
        yield f"{name} = " + (shortened(f"polygon {corners}", 300) if corners else ball)
    if document.region != "box":
        yield f"region = {document.region}"
