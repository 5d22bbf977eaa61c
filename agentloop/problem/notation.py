"""Operators that stay as written until the geometry is known, and the guard on every expression's size."""

import functools

import sympy
from sympy import Expr, Symbol

from agentloop.problem import limits
from agentloop.problem.model import Jet
from agentloop.problem.origin import Origin
from agentloop.problem.symbolic import NUMPY

Diff = sympy.Function("diff", real=True)
"""Diff(expr, axis). It is kept whole because its first argument is what an interface must conserve."""
NORMAL = -1
"""The axis of a normal derivative."""
Inner = sympy.Function("inner", real=True)
Outer = sympy.Function("outer", real=True)
Integral = sympy.Function("integral", real=True)
MEASURED = Symbol(":measured", real=True)


def normal_symbol(axis: int) -> Symbol:
    return Symbol(f":normal{axis}", real=True)


def inside_symbol(shape: str) -> Symbol:
    return Symbol(f":inside:{shape}", real=True)


def outer_symbol(indicator: Symbol) -> Symbol:
    return Symbol(f"{indicator.name}:outer", real=True)


def is_on(indicator: Symbol) -> sympy.Basic:
    return indicator > sympy.S.Half


@functools.lru_cache(maxsize=20_000)
def _extent(expr: sympy.Basic) -> tuple[int, int, int, bool]:
    """Nodes, depth, order of derivatives, and whether it is real, finite and within reach of NumPy."""
    if expr.is_Symbol:
        jet = Jet.of(expr)
        return 1, 1, sum(jet.orders) if jet else 0, True
    if not expr.args:
        return (
            1,
            1,
            0,
            not expr.is_Atom or expr.is_Boolean or bool(expr.is_real and abs(expr) < limits.MAGNITUDE),
        )
    nodes, depths, orders, valid = zip(*map(_extent, expr.args), strict=True)
    is_known = type(expr) in NUMPY or expr.func in (Diff, Inner, Outer, Integral) or hasattr(expr, "_imp_")
    return 1 + sum(nodes), 1 + max(depths), max(orders) + (expr.func == Diff), is_known and all(valid)


def guarded(expr: Expr, origin: Origin) -> Expr:
    nodes, depth, order, is_valid = _extent(expr)
    if not is_valid:
        raise not_a_number(origin)
    if order > limits.DERIVATIVE_ORDER:
        raise origin.error(
            f"a derivative of order above {limits.DERIVATIVE_ORDER}", "Write a system of lower order instead."
        )
    if nodes > limits.EXPRESSION_NODES or depth > limits.EXPRESSION_DEPTH:
        raise origin.error(
            f"more than {limits.EXPRESSION_NODES:,} operations or {limits.EXPRESSION_DEPTH} levels",
            "The count includes its functions and derivatives, written out. Make a part of it a field.",
        )
    return expr


def not_a_number(origin: Origin) -> Exception:
    return origin.error(
        f"a value that is not a real number below {limits.MAGNITUDE:g}",
        "Look for a division by zero, a huge power, or a root or logarithm of a negative number.",
    )
