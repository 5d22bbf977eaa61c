"""Writes out derivatives and the sides of interfaces, once the coordinates have their roles."""

from collections.abc import Mapping
from dataclasses import dataclass

import sympy
from sympy import Expr, Symbol

from agentloop.problem.frame import Frame
from agentloop.problem.notation import (
    NORMAL,
    Diff,
    Inner,
    Integral,
    Outer,
    guarded,
    is_on,
    normal_symbol,
    outer_symbol,
)
from agentloop.problem.origin import Origin
from agentloop.problem.symbolic import Arguments, chain_rule, jets_in, on_side, symbols_in


@dataclass(frozen=True, eq=False)
class Calculus:
    frame: Frame
    arguments: Arguments
    comparisons: Mapping[sympy.Basic, Symbol]
    """The comparisons of position that each point answers for itself, with their indicators."""
    indicators: tuple[Symbol, ...]

    def expand(self, expr: Expr, origin: Origin) -> Expr:
        indicated = expr.xreplace({test: is_on(symbol) for test, symbol in self.comparisons.items()})
        return guarded(self._expand(indicated, origin), origin)

    def outer(self, expr: Expr) -> Expr:
        sides = {jet.symbol: on_side(jet.symbol, True) for jet in jets_in(expr)}
        return expr.xreplace(sides | {symbol: outer_symbol(symbol) for symbol in self.indicators})

    def _expand(self, expr: Expr, origin: Origin) -> Expr:
        if not expr.has(Diff, Inner, Outer):
            return expr
        operand, *rest = (self._expand(argument, origin) for argument in expr.args)
        if expr.func == Inner:
            return operand
        if expr.func == Outer:
            return self.outer(operand)
        if expr.func != Diff:
            return expr.func(operand, *rest)
        if operand.has(Integral):
            raise origin.error("a derivative of an integral", "Differentiate inside it: integral(u_t).")
        axis = int(rest[0])
        directions = {each: normal_symbol(each) for each in self.frame.space} if axis == NORMAL else {axis: 1}
        slopes = (
            component * chain_rule(operand, self.frame.symbols, self.arguments, each)
            for each, component in directions.items()
        )
        return guarded(sympy.Add(*slopes), origin)


def comparisons_of_position(expr: Expr, frame: Frame) -> list[sympy.Basic]:
    plain = (each for each in expr.atoms(sympy.Rel) if not each.has(Diff, Inner, Outer, Integral))
    found = (each for each in plain if set(symbols_in(each)) <= set(frame.symbols))
    return sorted(found, key=sympy.default_sort_key)


def has_normal(expr: Expr, frame: Frame) -> bool:
    return bool(expr.has(*(normal_symbol(axis) for axis in range(len(frame)))))
