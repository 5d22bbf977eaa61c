"""Each activation as a SymPy expression, from which its derivatives of any order follow."""

from dataclasses import dataclass
from functools import cache, lru_cache

import sympy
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


@cache
def activation_of(kind: str) -> Activation:
    """The kind of a user's own holds its formula."""
    return ACTIVATIONS.get(kind) or Activation(read_activation(kind))
