"""Pointwise arithmetic, written once in SymPy for every engine to run."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import TypeAlias

import sympy
import torch
from torch import Tensor

from agentloop.pinn.program import Program, Values

Operand: TypeAlias = tuple[sympy.Symbol, ...] | sympy.Symbol
"""The planes along a tensor's first axis, or the one number that a tensor holds."""


class Formula:
    """Each result is a stack of planes. The planes of all operands and results have one shape."""

    def __init__(
        self,
        operands: Sequence[Operand],
        results: Sequence[Sequence[sympy.Expr]],
        definitions: Mapping[sympy.Symbol, sympy.Expr],
    ) -> None:
        self.operands, self.results, self.definitions = operands, results, definitions
        self._bound = cache(self._bind)

    @cached_property
    def planes(self) -> list[sympy.Expr]:
        return [plane for result in self.results for plane in result]

    def _bind(self, dtype: torch.dtype, device: torch.device) -> Callable[[Values], list[Tensor]]:
        return Program(self.planes, self.definitions).bind({}, torch.empty(0, dtype=dtype, device=device))

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        values: dict[sympy.Symbol, Tensor] = {}
        for operand, tensor in zip(self.operands, tensors, strict=True):
            values.update(
                zip(operand, tensor, strict=True) if isinstance(operand, tuple) else [(operand, tensor)]
            )
        planes = iter(self._bound(tensors[0].dtype, tensors[0].device)(values))
        return [
            torch.stack([next(planes).expand_as(tensors[0][0]) for _ in result]) for result in self.results
        ]
