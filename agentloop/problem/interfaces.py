"""Where the coefficients jump, and what the equations say must be continuous there.

Integrating an equation across an interface leaves the jump of its flux: the sum, over its outermost
derivatives, of what is differentiated times the normal's component. Everything that is differentiated inside
the flux must be continuous too, or the flux would hold a delta function.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from sympy import Expr

from agentloop.problem import layout, limits
from agentloop.problem.calculus import Calculus, comparisons_of_position
from agentloop.problem.frame import TOLERANCE, Frame
from agentloop.problem.model import Jet
from agentloop.problem.notation import NORMAL, Diff, inside_symbol, normal_symbol, outer_symbol
from agentloop.problem.origin import Origin
from agentloop.problem.places import Part
from agentloop.problem.region import Region
from agentloop.problem.roots import sign_changes
from agentloop.problem.shapes import Level, Plane, Shape
from agentloop.problem.statement import Law
from agentloop.problem.symbolic import evaluate, evaluator, jets_in, number, partial, raised, symbols_in


def dividers_of(equation: Expr, origin: Origin, frame: Frame, shapes: Mapping[str, Shape]) -> Iterator[Shape]:
    """The surfaces across which an equation, as written, changes its formula."""
    yield from (shape for name, shape in shapes.items() if equation.has(inside_symbol(name)))
    for comparison in comparisons_of_position(equation, frame):
        formula = comparison.lts - comparison.gts
        axes = [axis for axis, symbol in enumerate(frame.symbols) if formula.has(symbol)]
        is_differentiated = any(
            each.has(comparison) and each.args[1] in axes for each in equation.atoms(Diff)
        )
        if len(axes) == 1 and frame.coordinates[axes[0]].role != "parameter":
            planes = _planes(formula, axes[0], frame)
            if len(planes) < limits.MATERIALS:
                yield from planes
            elif is_differentiated:
                raise origin.error(f"a coefficient of more than {limits.MATERIALS} materials")
        elif set(axes) <= set(frame.space) or (is_differentiated and set(axes) & set(frame.space)):
            yield Level(formula, frame)


def _planes(formula: Expr, axis: int, frame: Frame) -> list[Plane]:
    along = evaluator([formula], [frame.symbols[axis]])
    offset, size = frame.offsets[axis], frame.sizes[axis]
    roots = sign_changes(lambda scaled: along(offset + size * scaled)[0], np.linspace(-1, 1, 8193))
    return [Plane(axis, float(root), float(np.sign(size))) for root in roots if abs(root) < 1 - TOLERANCE]


def distinct(dividers: Sequence[Shape], frame: Frame) -> tuple[Shape, ...]:
    kept: list[Shape] = []
    for divider in dividers:
        if not any(_coincide(divider, other) for other in kept):
            kept.append(divider)
    # A ring of two materials has a second interface, where its ends meet.
    seams = [axis for axis in frame.space if frame.periodic[axis] and any(axis in each.axes for each in kept)]
    return (*kept, *(Plane(axis, 1.0) for axis in seams))


def _coincide(first: Shape, second: Shape) -> bool:
    if isinstance(first, Plane) and isinstance(second, Plane):
        return first.axis == second.axis and abs(first.position - second.position) < TOLERANCE
    return first is second


def implied_laws(
    region: Region,
    calculus: Calculus,
    fields: Sequence[str],
    shapes: Mapping[str, Shape],
    equations: Sequence[tuple[Expr, Origin]],
    stated: Sequence[Law],
) -> tuple[list[Law], list[str]]:
    """The continuities that no stated condition overrules, and a message for each that is only a guess."""
    laws, ambiguities = [], []
    names, ones = {shape: name for name, shape in shapes.items()}, np.ones(len(region.frame))
    for index, divider in enumerate(region.dividers):
        repeated = tuple(layout.outside_of(earlier.touches) for earlier in region.dividers[:index])
        whole = layout.confined(Part(region, -ones, ones, "interface", (divider,), repeated))
        interface, plane = Interface(whole, calculus, fields), whole.plane
        if (interface.points.material == interface.points.outer_material).all():
            continue
        label = (
            region.frame.plane_name(plane.axis, plane.position) if plane else names.get(divider, "interface")
        )
        for continuity, part in interface.remaining(interface.continuities(equations), stated):
            if continuity.is_ambiguous:
                field = continuity.fields[0]
                problem = f"a coefficient of the highest derivative jumps at {label}, which is ambiguous"
                advice = (
                    f'Say what holds there: "{label}" = ["jump({field}) = 0", "jump(k*{field}_n) = 0"], '
                    f"or write the equation with diff(k*{field}_x, x)."
                )
                ambiguities.append(continuity.origin.message(problem, advice))
            name = f"{label.replace(' ', '')}:{continuity.name}"
            text = f"{continuity.name} is continuous across {label} (implied)"
            jump = calculus.outer(continuity.quantity) - continuity.quantity
            laws.append(Law(name, "interface", text, continuity.origin, part, jump))
    return laws, ambiguities


@dataclass(frozen=True)
class Continuity:
    """A quantity that has no jump, unless a stated condition takes its place."""

    name: str
    quantity: Expr
    origin: Origin
    fields: tuple[str, ...]
    order: int
    is_ambiguous: bool = False


class Interface:
    def __init__(self, part: Part, calculus: Calculus, fields: Sequence[str]) -> None:
        self.part, self.calculus, self.fields = part, calculus, fields
        self.axes = part.shapes[0].axes
        self.points = part.probe(64)

    def continuities(self, equations: Sequence[tuple[Expr, Origin]]) -> list[Continuity]:
        expanded = [self.calculus.expand(equation, origin) for equation, origin in equations]
        highest = {field: self._order(expanded, field) for field in self.fields}
        found: dict[Expr, Continuity] = {}
        for equation, origin in equations:
            for continuity in self._of_equation(equation, origin, highest):
                found.setdefault(continuity.quantity, continuity)
        return sorted(found.values(), key=lambda continuity: continuity.order)

    def remaining(
        self, continuities: Sequence[Continuity], stated: Sequence[Law]
    ) -> Iterator[tuple[Continuity, Part]]:
        """Each continuity with the part of the interface on which nothing overrules it."""
        overruled: dict[Continuity, list[Part]] = {continuity: [] for continuity in continuities}
        for law in stated:
            place = law.place
            if law.category == "interface" and isinstance(place, Part) and self._overlaps(place):
                left = [continuity for continuity, places in overruled.items() if place not in places]
                if replaced := self._replaced_by(law.residual, left):
                    overruled[replaced].append(place)
        for continuity, places in overruled.items():
            filters = (*self.part.filters, *(layout.outside_of(place.holds) for place in places))
            part = replace(self.part, filters=filters) if places else self.part
            if part.pieces:
                yield continuity, part

    def _overlaps(self, place: Part) -> bool:
        return place.dimension == self.part.dimension and bool(
            self.part.holds(place.probe(64).coordinates).any()
        )

    def _replaced_by(self, stated: Expr, remaining: Sequence[Continuity]) -> Continuity | None:
        """Which continuity a stated condition overrules.

        One on both sides overrules the continuity of the same order. One on a single side is a support, and
        overrules its reaction: holding a value frees the flux, as a hinge in a beam frees the slope.
        """
        jets = [jet for jet in jets_in(stated) if jet.function in self.fields]
        paired = [jet for jet in jets if jet.outer and replace(jet, outer=False) in jets]
        candidates = [
            each for each in remaining if {jet.function for jet in paired or jets} & set(each.fields)
        ]
        if not candidates:
            return None
        order = max(self._across(jet) for jet in paired or jets)
        if not paired:
            order = max(each.order for each in candidates) - order
        return max(candidates, key=lambda each: (each.order == order, each.order))

    def _across(self, jet: Jet) -> int:
        return sum(jet.orders[axis] for axis in self.axes)

    def _order(self, exprs: Sequence[Expr], field: str) -> int:
        return max((self._across(jet) for jet in jets_in(*exprs) if jet.function == field), default=0)

    def _of_equation(
        self, equation: Expr, origin: Origin, highest: Mapping[str, int]
    ) -> Iterator[Continuity]:
        placeholders = {node: sympy.Dummy(real=True) for node in _outermost(equation)}
        flat = equation.xreplace(placeholders)
        written_out = {dummy: node for node, dummy in placeholders.items()}
        terms = [(dummy, node.args[0], int(node.args[1])) for node, dummy in placeholders.items()]
        terms = [term for term in terms if term[2] in self.axes]
        conserved = len(terms)
        for jet in jets_in(flat):
            if jet.function in self.fields and 0 < self._across(jet) == highest[jet.function]:
                axis = next(axis for axis in self.axes if jet.orders[axis])
                terms.append((jet.symbol, raised(jet, axis, -1).symbol, axis))
        if not terms:
            return
        factors = [
            self.calculus.expand(partial(flat, term[0]).xreplace(written_out), origin) for term in terms
        ]
        is_ambiguous = any(map(self._jumps, factors[conserved:]))
        if len(terms) == 1 or any(map(self._jumps, factors)):
            factors = [factor / factors[0] for factor in factors]
        is_ambiguous |= any(map(self._jumps, factors))
        flux = sympy.Add(*(
            factor * inner * (1 if self.part.plane else normal_symbol(axis))
            for factor, (_, inner, axis) in zip(factors, terms, strict=True)
        ))  # fmt: skip
        inside = itertools.chain.from_iterable(self._differentiated(inner) for _, inner, _ in terms)
        for quantity in (*inside, flux):
            expanded = self.calculus.expand(quantity, origin)
            jets = [jet for jet in jets_in(expanded) if jet.function in self.fields]
            if not jets:
                continue
            top = max(jets, key=self._across)
            order, coordinates = self._across(top), self.calculus.frame.coordinates
            along = coordinates[self.axes[0]].name if self.part.plane else "n"
            name = f"{top.function}_{along * order}" if order else top.function
            if quantity is flux and order and not expanded.is_Symbol:
                name = "flux" if len(self.fields) == 1 else f"flux_{top.function}"
            is_spatial = coordinates[self.axes[0]].role == "space"
            fields = tuple(dict.fromkeys(jet.function for jet in jets if self._across(jet) == order))
            ambiguous = is_ambiguous and quantity is flux and order > 0 and is_spatial
            yield Continuity(name, expanded, origin, fields, order, ambiguous)

    def _differentiated(self, expr: Expr) -> Iterator[Expr]:
        nodes = _outermost(expr)
        for node in nodes:
            yield from self._differentiated(node.args[0])
            if node.args[1] in self.axes:
                yield node.args[0]
        for jet in jets_in(expr.xreplace({node: sympy.Dummy(real=True) for node in nodes})):
            if jet.function in self.fields:
                quantity = Jet(jet.function, (0,) * len(jet.orders)).symbol
                for _ in range(self._across(jet)):
                    yield quantity
                    quantity = Diff(quantity, self.axes[0] if self.part.plane else NORMAL)

    def _jumps(self, coefficient: Expr) -> bool:
        if not coefficient.has(*self.calculus.indicators):
            return False
        known = {**self.calculus.frame.values(self.points.coordinates), **self.points.inputs}
        generic = {symbol: number(0.7) for symbol in symbols_in(coefficient) if symbol not in known}
        inner = coefficient.xreplace(generic)
        outer = inner.xreplace({symbol: outer_symbol(symbol) for symbol in self.calculus.indicators})
        return not np.allclose(
            evaluate(inner, known), evaluate(outer, known), rtol=1e-7, atol=0, equal_nan=True
        )


def _outermost(expr: Expr) -> list[Expr]:
    if expr.func == Diff:
        return [expr]
    return list(dict.fromkeys(node for argument in expr.args for node in _outermost(argument)))
