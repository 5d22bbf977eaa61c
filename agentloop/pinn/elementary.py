"""SymPy expressions as vector instructions. LLVM has no vector exp or sin of its own."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import sympy

from agentloop.pinn.assembly import Assembly, Value
from agentloop.problem.listing import Listing, Reading, constant, folded


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    *lower, highest = coefficients
    return reduce(lambda total, c: total * x + c, reversed(lower), x.code.constant(highest))


def _digits(x: Value) -> int:
    return int(np.finfo(f"f{x.code.itemsize}").nmant)


def _reduced(x: Value, period: sympy.Expr) -> tuple[Value, Value]:
    """The rest and the n in x = n * period + rest (Cody and Waite, 1980). Only the low bits hold n."""
    shift = 1.5 * 2 ** _digits(x)
    shifted = x * (1 / float(period)) + shift
    whole, left = shifted - shift, period.evalf(50)
    # The first parts are so short that their products with n are exact.
    for bits in (_digits(x) // 3, 2 * _digits(x) // 3, 120):
        part = round(float(left) * 2**bits) / 2**bits
        x, left = x - whole * part, left - sympy.Rational(part)
    return x, shifted.recast()


def _exp(x: Value) -> Value:
    """It stops short of overflow, and of the subnormal range, where arithmetic is very slow."""
    limits = np.finfo(f"f{x.code.itemsize}")
    reach = 0.68 * limits.maxexp
    rest, n = _reduced(x.limited("<", -0.7 * reach).limited(">", reach), sympy.log(2))
    series = _polynomial(rest, [1 / math.factorial(k) for k in range(x.code.itemsize * 3 // 2 + 2)])
    return series * ((n + (limits.maxexp - 1)) << _digits(x)).recast()


def _tanh(x: Value) -> Value:
    """Accurate in absolute terms."""
    return x.code.constant(1) - x.code.constant(2) / (_exp(x + x) + 1.0)


def _wave(odd: int, x: Value) -> Value:
    rest, n = _reduced(x, sympy.pi)
    terms = [(-1) ** k / math.factorial(2 * k + odd) for k in range(x.code.itemsize + 4 - odd)]
    series = _polynomial(rest * rest, terms)
    return ((series * rest if odd else series).recast() ^ (n << (8 * x.code.itemsize - 1))).recast()


def _from_library(name: str, x: Value) -> Value:
    return x.code.by_lane(name, x)


def _power(x: Value, exponent: sympy.Rational) -> Value:
    if exponent < 0:
        return x.code.constant(1) / _power(x, -exponent)
    return reduce(operator.mul, [x if exponent.q == 1 else x.code.square_root(x)] * exponent.p)


_FUNCTIONS: dict[type, Callable[..., Value]] = {
    sympy.Add: folded(operator.add),
    sympy.Mul: folded(operator.mul),
    sympy.exp: _exp,
    sympy.tanh: _tanh,
    sympy.sin: partial(_wave, 1),
    sympy.cos: partial(_wave, 0),
    **{getattr(sympy, name): partial(_from_library, name) for name in ("erf", "log", "atan")},
}


def is_elementary(node: sympy.Expr) -> bool:
    if node.is_Symbol or (node.is_number and node.is_real):
        return True
    if node.is_Pow:
        return bool(node.exp.is_Rational and node.exp.q <= 2) and is_elementary(node.base)
    return node.func in _FUNCTIONS and all(map(is_elementary, node.args))


def assemble(
    code: Assembly,
    expressions: Sequence[sympy.Expr],
    definitions: Mapping[sympy.Symbol, sympy.Expr],
    known: Mapping[sympy.Symbol, Value],
) -> list[Value]:
    def read(node: sympy.Expr) -> Reading:
        if node.is_Symbol:
            return None
        if node.is_number:
            return constant(code.constant(node))
        if node.is_Pow:
            return partial(_power, exponent=node.exp), [node.base]
        return _FUNCTIONS[node.func], node.args

    listing = Listing(expressions, read, definitions)
    return listing.run(listing.calls, {slot: known[symbol] for symbol, slot in listing.given.items()})
