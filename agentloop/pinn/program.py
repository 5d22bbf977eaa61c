"""SymPy expressions as tensor operations."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import sympy
import torch
from torch import Tensor

from agentloop.pinn.interpolation import interpolated
from agentloop.pinn.tracing import TRACING
from agentloop.problem.listing import Function, Listing, Reading, constant, folded
from agentloop.problem.lookup import Lookup

Values = Mapping[sympy.Symbol, Tensor]


def _piecewise(*branches: Tensor) -> Tensor:
    chosen = torch.full_like(branches[0], torch.nan)
    for value, condition in reversed(list(zip(branches[::2], branches[1::2], strict=True))):
        chosen = torch.where(condition, value, chosen)
    return chosen


def _looked_up(node: Lookup, *arguments: Tensor) -> Tensor:
    if TRACING.get():
        return interpolated(node.table, node.orders, arguments)
    values = node._imp_(*(argument.cpu().numpy() for argument in arguments))
    return torch.as_tensor(np.asarray(values)).to(arguments[0])


def _power(exponent: float, base: Tensor) -> Tensor:
    """Many times faster than with the exponent as a tensor."""
    return base**exponent


_SAME_NAME = "sin cos tan sinh cosh tanh asin acos atan atan2 exp log sign erf erfc"
_OPERATIONS: dict[type, Function] = {
    **{getattr(sympy, name): getattr(torch, name) for name in _SAME_NAME.split()},
    sympy.cot: lambda x: 1 / torch.tan(x),
    sympy.coth: lambda x: 1 / torch.tanh(x),
    sympy.Add: folded(operator.add),
    sympy.Mul: folded(operator.mul),
    sympy.Pow: operator.pow,
    sympy.Abs: torch.abs,
    sympy.re: torch.clone,
    sympy.im: torch.zeros_like,
    sympy.Min: folded(torch.minimum),
    sympy.Max: folded(torch.maximum),
    sympy.Heaviside: lambda x, *_: (torch.sign(x) + 1) / 2,
    sympy.DiracDelta: lambda x, *_: torch.zeros_like(x),
    sympy.Piecewise: _piecewise,
    sympy.ITE: torch.where,
    sympy.And: folded(operator.and_),
    sympy.Or: folded(operator.or_),
    sympy.Not: operator.invert,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
}


def _read(node: sympy.Basic) -> Reading:
    if node.is_Symbol:
        return None
    if node in (sympy.true, sympy.false):
        return constant(torch.tensor(bool(node)))
    if node.is_Atom:
        return constant(torch.tensor(float(node) if node.is_real else torch.nan, dtype=torch.float64))
    if node.is_Pow and (node.exp.is_Rational or node.exp.is_Float):
        return partial(_power, float(node.exp)), [node.base]
    parts = [part for pair in node.args for part in pair] if node.is_Piecewise else node.args
    return partial(_looked_up, node) if isinstance(node, Lookup) else _OPERATIONS[node.func], parts


class Program:
    def __init__(
        self, expressions: Sequence[sympy.Expr], definitions: Mapping[sympy.Symbol, sympy.Expr] | None = None
    ) -> None:
        self._listing = Listing(expressions, _read, definitions)

    def bind(self, known: Values, like: Tensor) -> Callable[[Values], list[Tensor]]:
        """Compute now, in full precision, all that depends on `known` alone.

        The results have the type and device of `like`. One that is the same at every point has no axes.
        """
        listing, later = self._listing, []
        ready = {slot: known[symbol] for symbol, slot in listing.given.items() if symbol in known}
        for call in listing.calls:
            if all(argument in ready for argument in call.arguments):
                ready[call.slot] = call.function(*(ready[argument] for argument in call.arguments))
            else:
                later.append(call)
        used = {*listing.results, *(argument for call in later for argument in call.arguments)}
        kept = {
            slot: value.to(like) if value.is_floating_point() else value.to(like.device)
            for slot, value in ready.items()
            if slot in used
        }
        variables = [(symbol, slot) for symbol, slot in listing.given.items() if symbol not in known]
        return lambda given: listing.run(later, kept | {slot: given[symbol] for symbol, slot in variables})
