"""Rewrites a statement in scaled variables: the `Problem` that the runtime trains on."""

from dataclasses import replace

import sympy
from sympy import Expr, Symbol

from agentloop.problem.calculus import has_normal
from agentloop.problem.magnitudes import Magnitudes
from agentloop.problem.model import Array, Jet, Problem, Scale, Term, UnknownConstant, UnknownFunction
from agentloop.problem.notation import Inner, Integral, Outer
from agentloop.problem.origin import Origin
from agentloop.problem.statement import Law, Statement, Unknown
from agentloop.problem.symbolic import jets_in, number, on_side, partial, raised, symbols_in


class Scaling:
    def __init__(self, statement: Statement, magnitudes: Magnitudes) -> None:
        self.statement, self.magnitudes = statement, magnitudes
        self.unknowns = {unknown.name: unknown for unknown in statement.unknowns}
        self.unknown_sizes = {
            unknown.name: magnitudes.unknown_size(unknown) for unknown in statement.unknowns
        }
        self.scales: dict[Symbol, Scale] = {each.symbol: each.scale for each in statement.frame.coordinates}
        self.scales |= {statement.value_of(field): scale for field, scale in magnitudes.scales.items()}

    def problem(self, singular_points: Array) -> Problem:
        statement = self.statement
        names = [*statement.fields, *self.unknowns]
        return Problem(
            coordinates=statement.frame.coordinates,
            fields=self.magnitudes.scales,
            unknown_constants=tuple(
                UnknownConstant(each.name, each.symbol) for each in statement.unknowns if not each.arguments
            ),
            unknown_functions=tuple(
                UnknownFunction(each.name, each.arguments) for each in statement.unknowns if each.arguments
            ),
            terms=tuple(map(self.term, statement.laws)),
            interior=statement.interior,
            material_boxes=statement.region.material_boxes,
            singular_points=singular_points,
            outputs={name: self.scaled(statement.scope[name]) for name in names},
            express=self.express,
            locate=statement.region.locate,
        )

    def express(self, text: str) -> Expr:
        statement = self.statement
        origin = Origin(statement.scope.source.file_name, "--expr", text)
        written = statement.scope.expression(origin)
        expr = statement.calculus.expand(written, origin)
        if written.has(Inner, Outer, Integral) or has_normal(expr, statement.frame):
            raise origin.error("no value at a single point", "Write it without normals, jumps and integrals.")
        return self.scaled(expr)

    def scaled(self, expr: Expr) -> Expr:
        """The same quantity, still in the user's units, as a function of the scaled variables."""
        return expr.xreplace({symbol: self._replacement(symbol) for symbol in symbols_in(expr)})

    def term(self, law: Law) -> Term:
        size = self.magnitudes.size_of(law)
        residual, integrands = self.scaled(law.residual), {}
        if law.quadrature:
            for symbol, integrand in law.integrands.items():
                unit = self.magnitudes.size_of(replace(law, residual=symbol))
                integrands[symbol] = number(law.quadrature.measure / unit) * self.scaled(integrand)
                residual = residual.xreplace({symbol: number(unit) * symbol})
        residual = sympy.Add(*(number(1 / size) * term for term in sympy.Add.make_args(residual)))
        if law.is_inequality:
            residual = sympy.Min(residual, 0, evaluate=False)
        noise = None if law.noise is None else law.noise / size
        return Term(
            law.name, law.category, law.text, law.quadrature or law.place, residual, integrands, noise
        )

    def _replacement(self, symbol: Symbol) -> Expr:
        jet = Jet.of(symbol)
        if unknown := self.unknowns.get(jet.function if jet else symbol.name):
            return self._unknown(unknown, jet)
        if jet and any(jet.orders):
            size = self.magnitudes.scales[jet.function].size
            return number(size / (self.statement.frame.sizes**jet.orders).prod()) * symbol
        if scale := self.scales.get(on_side(symbol, False)):
            return number(scale.offset) + number(scale.size) * symbol
        return symbol

    def _unknown(self, unknown: Unknown, jet: Jet | None) -> Expr:
        symbol = on_side(unknown.symbol, jet.outer) if jet else unknown.symbol
        guess, size = number(unknown.guess), number(self.unknown_sizes[unknown.name])
        value = guess * sympy.exp(symbol) if unknown.positive else guess + size * symbol
        for index, order in enumerate(jet.orders if jet else ()):
            for _ in range(order):
                slopes = (partial(value, each.symbol) * raised(each, index).symbol for each in jets_in(value))
                value = sympy.Add(*slopes) * number(1 / self.scales[unknown.arguments[index]].size)
        return value
