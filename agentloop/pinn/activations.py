"""Each activation as a SymPy expression, from which its derivatives of any order follow."""

from dataclasses import dataclass
from functools import cache, lru_cache

import sympy
import torch
from torch import Tensor

from agentloop.pinn.program import Program
from agentloop.problem.activation import read_activation

Z = sympy.Symbol("z", real=True)


@dataclass(frozen=True)
class Activation:
    expression: sympy.Expr
    """Of `Z`."""

    def slope(self, order: int, at: sympy.Symbol = Z) -> sympy.Expr:
        return _derivative(self.expression, order).xreplace({Z: at})

    def __call__(self, z: Tensor, order: int) -> list[Tensor]:
        """The function and its derivatives up to that order."""
        return _slopes(self, order).bind({}, z)({Z: z})


@lru_cache(maxsize=256)
def _derivative(expression: sympy.Expr, order: int) -> sympy.Expr:
    return expression.diff(Z, order)


@cache
def _slopes(function: Activation, order: int) -> Program:
    return Program([function.slope(k) for k in range(order + 1)])


ACTIVATIONS = {
    "tanh": Activation(sympy.tanh(Z)),
    "sin": Activation(sympy.sin(Z)),
    # Unlike a quotient of exponentials, this has derivatives that never overflow.
    "swish": Activation(Z * (1 + sympy.tanh(Z / 2)) / 2),
    "gelu": Activation(Z * (1 + sympy.erf(Z / sympy.sqrt(2))) / 2),
}


def add_activation(name: str, expression: sympy.Expr) -> None:
    """Raises ValueError unless `expression` has one symbol, and only functions that the runtime knows."""
    if len(expression.free_symbols) != 1:
        raise ValueError(f"an activation has exactly one variable, and {expression} does not")
    function = Activation(expression.xreplace(dict.fromkeys(expression.free_symbols, Z)))
    try:
        _slopes(function, 2)
    except KeyError as error:
        raise ValueError(f"an activation cannot use {error.args[0].__name__}") from None
    ACTIVATIONS[name] = function


def activation_of(kind: str) -> Activation:
    """The kind of a user's own holds its formula."""
    if kind not in ACTIVATIONS:
        add_activation(kind, read_activation(kind))
    return ACTIVATIONS[kind]


def bell(z: Tensor, order: int) -> list[Tensor]:
    """exp(-z^2 / 2) and its derivatives, by the recurrence of the Hermite polynomials."""
    # The floor keeps products of far tails out of the subnormal range, where arithmetic is very slow.
    slopes = [torch.exp((-0.5 * z * z).clamp_(min=-60))]
    for k in range(order):
        slopes.append(-z * slopes[k] - k * slopes[k - 1])
    return slopes
