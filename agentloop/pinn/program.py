"""SymPy expressions as tensor operations, with shared parts computed once. No code is generated."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import sympy
import torch
from torch import Tensor

from agentloop.pinn.interpolation import interpolated
from agentloop.pinn.tracing import TRACING
from agentloop.problem.lookup import Lookup

Values = Mapping[sympy.Symbol, Tensor]
Operation = Callable[..., Tensor]


def _folded(pairwise: Operation) -> Operation:
    return lambda *arguments: reduce(pairwise, arguments)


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
_OPERATIONS: dict[type, Operation] = {
    **{getattr(sympy, name): getattr(torch, name) for name in _SAME_NAME.split()},
    sympy.cot: lambda x: 1 / torch.tan(x),
    sympy.coth: lambda x: 1 / torch.tanh(x),
    sympy.Add: _folded(operator.add),
    sympy.Mul: _folded(operator.mul),
    sympy.Pow: operator.pow,
    sympy.Abs: torch.abs,
    sympy.re: torch.clone,
    sympy.im: torch.zeros_like,
    sympy.Min: _folded(torch.minimum),
    sympy.Max: _folded(torch.maximum),
    sympy.Heaviside: lambda x, *_: (torch.sign(x) + 1) / 2,
    sympy.DiracDelta: lambda x, *_: torch.zeros_like(x),
    sympy.Piecewise: _piecewise,
    sympy.ITE: torch.where,
    sympy.And: _folded(operator.and_),
    sympy.Or: _folded(operator.or_),
    sympy.Not: operator.invert,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
}


class Program:
    def __init__(
        self, expressions: Sequence[sympy.Expr], definitions: Mapping[sympy.Symbol, sympy.Expr] | None = None
    ) -> None:
        """`definitions` name parts of the expressions."""
        self._definitions = definitions or {}
        self._slots: dict[sympy.Basic, int] = {}
        self._symbols: dict[sympy.Symbol, int] = {}
        self._constants: dict[int, Tensor] = {}
        self._steps: list[tuple[int, Operation, list[int]]] = []
        self._results = [self._slot(sympy.sympify(expression, strict=True)) for expression in expressions]

    def _slot(self, node: sympy.Basic) -> int:
        if node in self._definitions:
            return self._slot(self._definitions[node])
        if node in self._slots:
            return self._slots[node]
        slot = self._slots[node] = len(self._slots)
        if node.is_Symbol:
            self._symbols[node] = slot
        elif node in (sympy.true, sympy.false):
            self._constants[slot] = torch.tensor(bool(node))
        elif node.is_Atom:
            self._constants[slot] = torch.tensor(
                float(node) if node.is_real else torch.nan, dtype=torch.float64
            )
        elif node.is_Pow and (node.exp.is_Rational or node.exp.is_Float):
            self._steps.append((slot, partial(_power, float(node.exp)), [self._slot(node.base)]))
        else:
            parts = [part for pair in node.args for part in pair] if node.is_Piecewise else node.args
            operation = partial(_looked_up, node) if isinstance(node, Lookup) else _OPERATIONS[node.func]
            self._steps.append((slot, operation, [self._slot(part) for part in parts]))
        return slot

    def bind(self, known: Values, like: Tensor) -> Callable[[Values], list[Tensor]]:
        """Compute now, in full precision, all that depends on `known` alone.

        The results have the type and device of `like`. One that is the same at every point has no axes.
        """
        ready = self._constants | {slot: known[s] for s, slot in self._symbols.items() if s in known}
        later = []
        for slot, operation, arguments in self._steps:
            if all(argument in ready for argument in arguments):
                ready[slot] = operation(*(ready[argument] for argument in arguments))
            else:
                later.append((slot, operation, arguments))
        used = {*self._results, *(argument for _, _, arguments in later for argument in arguments)}
        kept = {
            slot: value.to(like) if value.is_floating_point() else value.to(like.device)
            for slot, value in ready.items()
            if slot in used
        }
        variables = [(symbol, slot) for symbol, slot in self._symbols.items() if symbol not in known]

        def run(given: Values) -> list[Tensor]:
            values = kept | {slot: given[symbol] for symbol, slot in variables}
            for slot, operation, arguments in later:
                values[slot] = operation(*(values[argument] for argument in arguments))
            return [values[slot] for slot in self._results]

        return run
