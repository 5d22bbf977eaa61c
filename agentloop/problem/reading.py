"""From a task's text to its `Statement`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from sympy import Expr, Symbol

from agentloop.problem import layout, limits
from agentloop.problem.calculus import Calculus, comparisons_of_position, has_normal
from agentloop.problem.degeneracy import regularised
from agentloop.problem.document import parse_document
from agentloop.problem.facts import Category
from agentloop.problem.interfaces import distinct, dividers_of, implied_laws
from agentloop.problem.layout import Address
from agentloop.problem.measurements import read_measurements
from agentloop.problem.notation import NORMAL, Diff, Inner, Integral, Outer, inside_symbol
from agentloop.problem.origin import Origin
from agentloop.problem.places import Part, Side
from agentloop.problem.quadrature import Quadrature
from agentloop.problem.region import Region
from agentloop.problem.scope import Scope
from agentloop.problem.shapes import Plane, Shape
from agentloop.problem.source import TaskSource
from agentloop.problem.statement import Law, Statement, Unknown
from agentloop.problem.symbolic import jets_in, number


@dataclass(frozen=True)
class _Relation:
    expr: Expr
    origin: Origin
    is_inequality: bool


@dataclass(eq=False)
class _Entry:
    """One line of [conditions]."""

    address: Address
    relations: list[_Relation]
    surface: Shape | None = None
    side: Side = "within"

    @property
    def is_two_sided(self) -> bool:
        return any(relation.expr.has(Inner, Outer) for relation in self.relations)

    @property
    def is_lasting(self) -> bool:
        """It names a surface at all times, and not just a line or an instant of it."""
        return bool(self.surface) and len(self.address.fixed) == isinstance(self.surface, Plane)


def read_statement(source: TaskSource) -> Statement:
    return _Reading(Scope(parse_document(source.file_name, source.text), source)).statement()


class _Reading:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.fields = scope, tuple(scope.document.fields)
        self.warnings: list[str] = []
        self.unknowns = tuple(map(self._unknown, scope.document.unknowns))
        self.equations = [
            relation
            for index, text in enumerate(scope.document.equations)
            for relation in self._relations(f"equations[{index}]", [text])
        ]
        self.entries = [
            _Entry(layout.read_address(scope, place), self._relations(f'conditions."{place}"', texts))
            for place, texts in scope.document.conditions.items()
        ]
        self.frame = layout.read_frame(
            scope, self._differentiated(), [entry.address for entry in self.entries]
        )
        self.shapes = layout.read_shapes(scope, self.frame)
        self.calculus, self.region = self._undivided_region()

    def statement(self) -> Statement:
        guesses = {unknown.symbol: unknown.guess for unknown in self.unknowns}
        expanded = [self._expanded_equation(equation) for equation in self.equations]
        residuals, singular = regularised(expanded, self.fields, guesses, self.frame)
        for entry in self.entries:
            self._find_side(entry)
        self.region = self._divided_region(expanded)
        ones = np.ones(len(self.frame))
        interior = Part(self.region, -ones, ones, avoided=singular)
        equations = [
            Law("equation", "equation", equation.origin.text, equation.origin, interior, residual)
            for equation, residual in zip(self.equations, residuals, strict=True)
        ]
        parts = {
            entry: self._part(entry, interior) for entry in self.entries if entry.address.base != "boundary"
        }
        named = [part for entry, part in parts.items() if entry.side == "boundary" and entry.is_lasting]
        stated: list[Law] = []
        for entry in self.entries:
            stated += (
                self._laws(entry, parts[entry]) if entry in parts else self._on_rest(entry, named, singular)
            )
        measurements = read_measurements(self.scope, self.calculus, self.region)
        written = [(equation.expr, equation.origin) for equation in self.equations]
        implied, ambiguities = implied_laws(
            self.region, self.calculus, self.fields, self.shapes, written, stated
        )
        laws = _named_apart([*equations, *stated, *implied, *measurements])
        return Statement(
            self.scope,
            self.calculus,
            self.region,
            interior,
            singular,
            self.fields,
            self.unknowns,
            laws[: len(equations)],
            laws[len(equations) :],
            tuple(ambiguities),
            tuple(self.warnings),
        )

    def _unknown(self, name: str) -> Unknown:
        entry = self.scope.document.unknowns[name]
        origin = self.scope.origin(f"unknowns.{name}.guess", entry.guess)
        guess = self.scope.constant(origin)
        if entry.positive and guess <= 0:
            raise origin.error(
                "a positive unknown needs a positive guess", "Its order of magnitude is enough."
            )
        return Unknown(name, self.scope[name], guess, entry.positive, self.scope.arguments.get(name, ()))

    def _relations(self, key: str, texts: Sequence[str]) -> list[_Relation]:
        relations = []
        for origin in (self.scope.origin(key, text) for text in texts):
            for expr, is_inequality in self.scope.relations(origin):
                if not jets_in(expr) and not expr.has(*(unknown.symbol for unknown in self.unknowns)):
                    raise origin.error("no field or unknown", f'Write, for example, "{self.fields[0]} = 0".')
                relations.append(_Relation(expr, origin, is_inequality))
        return relations

    def _differentiated(self) -> set[int]:
        relations = [*self.equations, *(relation for entry in self.entries for relation in entry.relations)]
        jets = [jet for jet in jets_in(*(each.expr for each in relations)) if jet.function in self.fields]
        axes = {axis for jet in jets for axis, order in enumerate(jet.orders) if order}
        return axes | {int(node.args[1]) for relation in relations for node in relation.expr.atoms(Diff)}

    def _undivided_region(self) -> tuple[Calculus, Region]:
        frame = self.frame
        sided = [each for entry in self.entries if entry.is_two_sided for each in entry.relations]
        tests = (
            test for each in (*self.equations, *sided) for test in comparisons_of_position(each.expr, frame)
        )
        comparisons = {
            test: Symbol(f":test{index}", real=True) for index, test in enumerate(dict.fromkeys(tests))
        }
        indicators = {symbol: layout.test_of(test, frame) for test, symbol in comparisons.items()}
        indicators |= {inside_symbol(name): shape.contains for name, shape in self.shapes.items()}
        boxes = [layout.limits_of(entry.address, frame)[:2] for entry in self.entries]
        marks = tuple((axis, float(end)) for box in boxes for ends in box for axis, end in enumerate(ends))
        region = Region(frame, layout.read_solid(self.scope, self.shapes), indicators, marks=marks)
        if not len(region.inner_probes):
            raise self.scope.origin("region", self.scope.document.region).error(
                "the region is empty", "Its shapes must overlap the ranges in [domain]."
            )
        return Calculus(frame, self.scope.arguments, comparisons, tuple(indicators)), region

    def _expanded_equation(self, equation: _Relation) -> Expr:
        origin, expanded = equation.origin, self.calculus.expand(equation.expr, equation.origin)
        if equation.is_inequality or equation.expr.has(Integral):
            advice = 'State it under [conditions], on the place "domain".'
            raise origin.error("an inequality or an integral among the equations", advice)
        if equation.expr.has(Inner, Outer) or has_normal(expanded, self.frame):
            raise origin.error("a normal or a jump away from any surface", "State it under [conditions].")
        if not jets_in(expanded):
            raise origin.error("the fields cancel out")
        for node in sorted(equation.expr.atoms(Diff), key=sympy.default_sort_key):
            guessed = [unknown.symbol for unknown in self.unknowns]
            if any(jets_in(test) or test.has(*guessed) for test in node.atoms(sympy.Rel)):
                self.warnings.append(origin.message(
                    "a derivative of a where() whose test depends on the solution",
                    "That is right only if the branches meet without a jump; if not, blend them with tanh.",
                ))  # fmt: skip
                break
        return expanded

    def _find_side(self, entry: _Entry) -> None:
        address = entry.address
        if address.base == "boundary":
            entry.side = "boundary"
            return
        entry.surface = layout.surface_of(address, self.frame, self.shapes, entry.is_two_sided)
        if not entry.surface:
            return
        sides: tuple[Side, ...] = ("interface",) if entry.is_two_sided else ("boundary", "interface")
        found = [side for side in sides if layout.part_at(address, self.region, side, [entry.surface]).pieces]
        entry.side = found[0] if found else "boundary"
        if len(found) > 1 and isinstance(entry.surface, Plane):
            self.warnings.append(address.origin.message(
                "the plane is partly boundary and partly inside; the conditions hold on the boundary only",
                'To name either part alone, limit it, as in "x = 0.5, y > 0.5".',
            ))  # fmt: skip

    def _divided_region(self, equations: Sequence[Expr]) -> Region:
        dividers = [
            divider
            for equation in self.equations
            for divider in dividers_of(equation.expr, equation.origin, self.frame, self.shapes)
        ]
        is_support = self._is_fixed_from_outside(equations)
        for entry in self.entries:
            binds = any(not each.is_inequality and not each.expr.has(Integral) for each in entry.relations)
            splits = entry.is_two_sided or (binds and is_support and entry.is_lasting)
            if entry.surface and entry.side == "interface" and splits:
                dividers.append(entry.surface)
        region = replace(self.region, dividers=distinct(dividers, self.frame))
        if region.materials > limits.MATERIALS:
            raise self.equations[0].origin.error(
                f"the interfaces make more than {limits.MATERIALS} materials"
            )
        return region

    def _is_fixed_from_outside(self, equations: Sequence[Expr]) -> bool:
        """Whether a condition inside the region is one too many for a smooth solution, and so a support."""
        if self.unknowns or len(self.frame.space) != 1:
            return not self.unknowns
        (axis,), jets = self.frame.space, jets_in(*equations)
        needed = sum(
            max((jet.orders[axis] for jet in jets if jet.function == f), default=0) for f in self.fields
        )
        given = sum(
            len(entry.relations) * (2 if entry.address.base == "boundary" else 1)
            for entry in self.entries
            if entry.side == "boundary"
        )
        return given >= needed and needed > 1

    def _part(self, entry: _Entry, interior: Part) -> Part:
        address = entry.address
        if not entry.surface and not address.fixed and not address.tests:
            return interior
        part = layout.part_at(address, self.region, entry.side, [entry.surface] if entry.surface else [])
        if not part.pieces:
            ends = (
                f"{each.name} from {each.scale.offset - abs(each.scale.size):g} "
                f"to {each.scale.offset + abs(each.scale.size):g}"
                for each in self.frame.coordinates
            )
            raise address.origin.error("a place that is not on the region", f"It has {', '.join(ends)}.")
        return part

    def _on_rest(self, entry: _Entry, named: Sequence[Part], singular: Sequence[Plane]) -> Iterator[Law]:
        """The laws of "boundary": one for each face of the box, and one for all the shapes."""
        frame, address = self.frame, entry.address
        taken = [layout.outside_of(part.holds) for part in named]
        if address.tests == ():
            limited = [
                each for each in self.entries if each.address.base == "boundary" and each.address.tests
            ]
            boxes = [layout.part_at(each.address, self.region, "within") for each in limited]
            taken += [layout.outside_of(part.holds) for part in boxes]
        faces = [Plane(axis, end) for axis in frame.space if not frame.periodic[axis] for end in (-1.0, 1.0)]
        regular = [
            face
            for face in faces
            if not any((face.axis, face.position) == (s.axis, s.position) for s in singular)
        ]
        shapes = self.region.solid.shapes
        if any(relation.expr.has(Integral) for relation in entry.relations):
            groups: list[tuple[str, Sequence[Shape], Sequence[Plane]]] = [
                ("boundary", [*regular, *shapes], singular)
            ]
        else:
            groups = [(frame.plane_name(face.axis, face.position), [face], []) for face in regular]
            groups += [("boundary", shapes, faces)] if shapes else []
        is_empty = True
        for label, surfaces, covered in groups:
            filters = [*taken, *(layout.outside_of(face.touches) for face in covered)]
            part = layout.part_at(address, self.region, "boundary", surfaces, filters)
            if part.pieces:
                is_empty = False
                yield from self._laws(entry, part, label)
        if is_empty:
            self.warnings.append(address.origin.message(
                "no boundary is left for these conditions",
                "All of it is periodic, singular or named by another place.",
            ))  # fmt: skip

    def _laws(self, entry: _Entry, part: Part, label: str | None = None) -> Iterator[Law]:
        label = label or entry.address.origin.text
        quadrature = Quadrature(part)
        for relation in entry.relations:
            origin = relation.origin
            if relation.expr.has(Inner, Outer) and part.side != "interface":
                raise origin.error("jump, inner or outer on a place that is not inside the region")
            residual = self.calculus.expand(relation.expr, origin)
            if has_normal(residual, self.frame) and not part.shapes:
                advice = "Only a face or a shape has one. Name the coordinate instead, as in u_x."
                raise origin.error("a normal on a place that has none", advice)
            residual = residual.xreplace({key: number(value) for key, value in part.constant_normal.items()})
            subject = self._subject(relation.expr, residual)
            residual, integrands = self._without_integrals(residual, part, origin)
            yield Law(
                f"{''.join(label.split())}:{subject}",
                self._category(relation, part),
                f"{origin.text} on {label}",
                origin,
                part,
                residual,
                relation.is_inequality,
                integrands,
                quadrature if integrands else None,
            )

    def _subject(self, written: Expr, residual: Expr) -> str:
        """A short name for what a condition binds: its highest derivative."""
        jets = jets_in(residual)
        if residual.has(Integral) or not jets:
            return "integral" if residual.has(Integral) else "unknown"
        jet = max(jets, key=lambda jet: (jet.function in self.fields, sum(jet.orders)))
        if jet.function not in self.fields or not any(jet.orders):
            return jet.function
        if any(node.args[1] == NORMAL for node in written.atoms(Diff)):
            return f"{jet.function}_{'n' * sum(jet.orders)}"
        names = (each.name * order for each, order in zip(self.frame.coordinates, jet.orders, strict=True))
        return f"{jet.function}_{''.join(names)}"

    def _without_integrals(
        self, residual: Expr, part: Part, origin: Origin
    ) -> tuple[Expr, dict[Symbol, Expr]]:
        integrals = sorted(residual.atoms(Integral), key=sympy.default_sort_key)
        if not integrals:
            return residual, {}
        symbols = {each: Symbol(f":integral{index}", real=True) for index, each in enumerate(integrals)}
        rest = residual.xreplace(symbols)
        varying = [self.frame.symbols[axis] for axis in self.frame.space if axis not in part.fixed]
        if not varying:
            advice = 'Integrals run over space. If "t" is not a time here, write time = "".'
            raise origin.error("an integral over a place with no extent", advice)
        is_nested = any(each.args[0].has(Integral) for each in integrals)
        if (
            is_nested
            or jets_in(rest)
            or has_normal(rest, self.frame)
            or rest.has(*varying, *self.calculus.indicators)
        ):
            advice = "Beside an integral may stand only constants, time, parameters and other integrals."
            raise origin.error("an integral mixed with values at single points", advice)
        return rest, {symbol: integral.args[0] for integral, symbol in symbols.items()}

    def _category(self, relation: _Relation, part: Part) -> Category:
        time = self.frame.time
        if relation.is_inequality:
            return "inequality"
        if relation.expr.has(Integral):
            return "integral"
        if time is not None and part.high[time] == -1:
            return "initial"
        if part.side == "interface":
            points = part.probe(16)
            if relation.expr.has(Outer) or (points.material != points.outer_material).any():
                return "interface"
        return "boundary" if part.shapes or part.fixed else "equation"


def _named_apart(laws: Sequence[Law]) -> tuple[Law, ...]:
    seen: Counter[str] = Counter()
    named = []
    for law in laws:
        seen[law.name] += 1
        named.append(law if seen[law.name] == 1 else replace(law, name=f"{law.name}_{seen[law.name]}"))
    return tuple(named)
