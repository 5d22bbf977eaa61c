"""The map from a piece's box to the [-1, 1] that its features see.

Along most coordinates it is affine. With a zoom z about a position c it is affine in asinh((z - 1)(x - c)),
which spends as much resolution on each decade of distance from c: a thin layer there looks wide.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy
import torch
from torch import Tensor

from agentloop.pinn.features import Derivatives
from agentloop.pinn.jets import Orders
from agentloop.pinn.program import Program
from agentloop.problem.model import Array

_Y = sympy.Symbol("y", real=True)


@cache
def _asinh_rule(order: int) -> Program:
    """The a[k] with (d/dy)^order f(asinh y) = sum of a[k] f^(k), for k from 1."""
    slopes = [sympy.asinh(_Y).diff(_Y, k) for k in range(1, order + 1)]
    return Program([sympy.bell(order, k, slopes) for k in range(1, order + 1)])


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    zoom: float
    centre: float

    def _warped(self, x: Any) -> Any:
        asinh: Any = torch.asinh if isinstance(x, Tensor) else np.arcsinh
        return x if self.zoom == 1 else asinh((self.zoom - 1) * (x - self.centre))

    @property
    def _half(self) -> float:
        return float(self._warped(self.high) - self._warped(self.low)) / 2

    def local(self, x: Any) -> Any:
        """Of an array, or of a tensor, and then the ends may be tensors too."""
        start = self._warped(self.low)
        return (self._warped(x) - start) / ((self._warped(self.high) - start) / 2) - 1

    def to_local(self, x: Array) -> Array:
        return np.asarray(self.local(x))

    def from_local(self, local: Array) -> Array:
        warped = self._warped(self.low) + (local + 1) * self._half
        x = warped if self.zoom == 1 else self.centre + np.sinh(warped) / (self.zoom - 1)
        return np.asarray(np.clip(x, self.low, self.high))

    def spacing(self, x: Array) -> Array:
        """In proportion to the distance between points that are even in the local coordinate."""
        return np.hypot(1, (self.zoom - 1) * (x - self.centre))

    def rule(self, x: Tensor, order: int) -> list[tuple[int, Tensor | float]]:
        """That derivative along x, as local derivatives and their factors."""
        if self.zoom == 1 or order == 0:
            return [(order, self._half**-order)]
        factors = _asinh_rule(order).bind({_Y: (self.zoom - 1) * (x[:, None] - self.centre)}, x)({})
        return [(k, a * ((self.zoom - 1) ** order / self._half**k)) for k, a in enumerate(factors, 1)]


def to_local(axes: Sequence[Axis], points: Array) -> Array:
    return np.stack([axis.to_local(x) for axis, x in zip(axes, points.T, strict=True)], axis=1)


def pulled_back(axes: Sequence[Axis], points: Tensor, local: Derivatives) -> Derivatives:
    """Derivatives along the problem's coordinates, from those along the piece's own."""

    def derivative(orders: Orders) -> Tensor:
        rules = (axis.rule(x, order) for axis, x, order in zip(axes, points.T, orders, strict=True))
        parts = (zip(*choice, strict=True) for choice in itertools.product(*rules))
        return reduce(torch.add, (torch.mul(local(lower), math.prod(factors)) for lower, factors in parts))

    return derivative
