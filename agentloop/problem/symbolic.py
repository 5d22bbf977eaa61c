"""Calculus on expressions of `Jet` symbols, and their evaluation with NumPy."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol
from sympy.functions.elementary.piecewise import ExprCondPair

from agentloop.problem.listing import Listing, Reading, constant, folded
from agentloop.problem.model import Array, Jet

Arguments = Mapping[str, tuple[Symbol, ...]]
"""What each unknown function depends on."""


def number(value: float) -> Expr:
    """The float as a constant that also prints with all its digits."""
    return sympy.Integer(int(value)) if value in (0, 1, -1) else sympy.Float(float(value), 17)


def symbols_in(*exprs: sympy.Basic) -> list[Symbol]:
    return sorted({symbol for expr in exprs for symbol in expr.free_symbols}, key=lambda symbol: symbol.name)


def jets_in(*exprs: sympy.Basic) -> list[Jet]:
    return [jet for symbol in symbols_in(*exprs) if (jet := Jet.of(symbol))]


def raised(jet: Jet, index: int, by: int = 1) -> Jet:
    return replace(jet, orders=tuple(order + by * (i == index) for i, order in enumerate(jet.orders)))


def on_side(symbol: Symbol, outer: bool) -> Symbol:
    jet = Jet.of(symbol)
    return replace(jet, outer=outer).symbol if jet else symbol


@functools.lru_cache(maxsize=4096)
def partial(expr: Expr, symbol: Symbol) -> Expr:
    """The derivative wherever there is one: steps contribute nothing."""
    if not expr.has(symbol):
        return sympy.S.Zero
    derivative = expr.diff(symbol)
    return derivative.xreplace(dict.fromkeys(derivative.atoms(sympy.DiracDelta), sympy.S.Zero))


def chain_rule(expr: Expr, coordinates: Sequence[Symbol], arguments: Arguments, axis: int) -> Expr:
    def rate(jet: Jet) -> Expr:
        if jet.function not in arguments:
            return raised(jet, axis).symbol
        return sympy.Add(*(
            raised(jet, index).symbol * chain_rule(on_side(argument, jet.outer), coordinates, arguments, axis)
            for index, argument in enumerate(arguments[jet.function])
        ))  # fmt: skip

    through_jets = (partial(expr, jet.symbol) * rate(jet) for jet in jets_in(expr))
    return sympy.Add(partial(expr, coordinates[axis]), *through_jets)


def _piecewise(*pairs: tuple[Any, Any]) -> Any:
    result: Any = np.nan
    for value, condition in reversed(pairs):
        result = np.where(condition, value, result)
    return result


NUMPY: dict[type, Callable[..., Any]] = {
    sympy.Add: folded(operator.add),
    sympy.Mul: folded(operator.mul),
    sympy.Pow: operator.pow,
    sympy.Min: folded(np.minimum),
    sympy.Max: folded(np.maximum),
    sympy.And: folded(np.logical_and),
    sympy.Or: folded(np.logical_or),
    sympy.Not: np.logical_not,
    sympy.ITE: np.where,
    sympy.Lt: np.less,
    sympy.Le: np.less_equal,
    sympy.Gt: np.greater,
    sympy.Ge: np.greater_equal,
    sympy.Eq: np.equal,
    sympy.Ne: np.not_equal,
    sympy.Piecewise: _piecewise,
    ExprCondPair: lambda *pair: pair,
    sympy.Heaviside: np.heaviside,
    sympy.DiracDelta: lambda value, *order: np.zeros_like(value),
    sympy.Abs: np.abs,
    sympy.cot: lambda value: 1 / np.tan(value),
    sympy.erf: np.vectorize(math.erf, otypes=[float]),
    sympy.erfc: np.vectorize(math.erfc, otypes=[float]),
    **{
        getattr(sympy, name): getattr(np, name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2")
    },
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.sign: np.sign,
}


def _constant(node: sympy.Basic) -> Any:
    if node in (sympy.true, sympy.false):
        return np.bool_(bool(node))
    return np.float64(float(node) if node.is_extended_real else np.nan)


def evaluator(exprs: Sequence[Expr], symbols: Sequence[Symbol]) -> Callable[..., list[Array]]:
    """A function of one array per symbol that gives each expression's values, in the arrays' joint shape.

    Undefined values are NaN.
    """
    positions = {symbol: position for position, symbol in enumerate(symbols)}

    def read(node: sympy.Basic) -> Reading:
        if node in positions:
            return None
        if node.is_Symbol:
            raise ValueError(f"no value is given for {node}")
        if node.args:
            return getattr(node, "_imp_", None) or NUMPY[type(node)], node.args
        return constant(_constant(node))

    listing = Listing(exprs, read)

    def evaluate(*arguments: Any) -> list[Array]:
        arrays = [np.asarray(argument, dtype=float) for _, argument in zip(symbols, arguments, strict=True)]
        shape = np.broadcast_shapes(*{array.shape for array in arrays})
        given = {slot: arrays[positions[symbol]] for symbol, slot in listing.given.items()}
        with np.errstate(all="ignore"):
            results = listing.run(listing.calls, given)
        return [np.full(shape, result, dtype=float) for result in results]

    return evaluate


def evaluate(expr: Expr, values: Mapping[Symbol, Any]) -> Array:
    return evaluator([expr], list(values))(*values.values())[0]
