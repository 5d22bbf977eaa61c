"""Each activation with its derivatives of any order."""

import math
from functools import cache

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from agentloop.pinn.jets import Slopes


@cache
def _sigmoid_factor(order: int) -> tuple[float, ...]:
    """The coefficients of p in tanh^(order) = (1 - t^2) p(t), where t = tanh."""
    if order == 1:
        return (1.0,)
    return tuple(map(float, (Polynomial(_sigmoid_factor(order - 1)) * Polynomial([1, 0, -1])).deriv().coef))


def _tanh(z: Tensor, order: int) -> list[Tensor]:
    # Twice as fast as torch.tanh on a CPU, and as accurate in absolute terms.
    t = torch.sigmoid(2 * z).mul_(2).sub_(1)
    slopes = [t]
    if order:
        square = t * t
        slopes.append(1 - square)
    for k in range(2, order + 1):
        # p is even or odd, so Horner's rule runs in t^2.
        highest, *lower = _sigmoid_factor(k)[::-2]
        factor: Tensor | float = highest
        for coefficient in lower:
            factor = factor * square + coefficient
        slopes.append((slopes[1] if k % 2 else slopes[1] * t) * factor)
    return slopes


def _sin(z: Tensor, order: int) -> list[Tensor]:
    slopes = [torch.sin(z), torch.cos(z)] if order else [torch.sin(z)]
    for _ in range(2, order + 1):
        slopes.append(-slopes[-2])
    return slopes


def _gated(z: Tensor, gate: list[Tensor]) -> list[Tensor]:
    """The derivatives of z * gate(z)."""
    return [z * gate[0], *(z * gate[k] + k * gate[k - 1] for k in range(1, len(gate)))]


def _swish(z: Tensor, order: int) -> list[Tensor]:
    t, *slopes = _tanh(z / 2, order)
    return _gated(z, [(1 + t) / 2, *(slope / 2 ** (k + 2) for k, slope in enumerate(slopes))])


def bell(z: Tensor, order: int) -> list[Tensor]:
    """exp(-z^2 / 2) and its derivatives, by the recurrence of the Hermite polynomials."""
    # The floor keeps products of far tails out of the subnormal range, where arithmetic is very slow.
    slopes = [torch.exp((-0.5 * z * z).clamp_(min=-60))]
    for k in range(order):
        slopes.append(-z * slopes[k] - k * slopes[k - 1])
    return slopes


def _gelu(z: Tensor, order: int) -> list[Tensor]:
    density = [slope / math.sqrt(2 * math.pi) for slope in bell(z, order - 1)[:order]]
    return _gated(z, [torch.special.ndtr(z), *density])


ACTIVATIONS: dict[str, Slopes] = {"tanh": _tanh, "sin": _sin, "swish": _swish, "gelu": _gelu}
