"""Overlapping subdomains, each with features of its own, joined by a partition of unity.

The sum of local models times their windows is as accurate as the local models are (Melenk and Babuska 1996),
and is smooth across the joints, so no condition has to hold it together.
"""

import math
from collections.abc import Callable
from functools import cache, reduce

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from agentloop.pinn.features import Derivatives, Tensors
from agentloop.pinn.jets import Orders, below
from agentloop.problem.model import Array

_OVERLAP = 0.3
"""How far a window reaches into its neighbour, in halves of a subdomain."""
_RAMP = (Polynomial([1, 0, -1]) ** 5).integ()
"""Odd, and flat to the fifth derivative at -1 and 1."""


def draw_subdomains(counts: list[int], inside: Array) -> dict[str, Tensor]:
    """The centres of those cells of a lattice that the region reaches, given a cloud of points `inside`."""
    sides = np.array(counts)
    cells = np.unique(np.minimum(np.floor((inside + 1) / 2 * sides), sides - 1), axis=0)
    return {
        "subdomains": torch.from_numpy((2 * cells + 1) / sides - 1),
        "halves": torch.from_numpy(1 / sides),
    }


def _rise(x: Tensor, order: int) -> Tensor:
    """That derivative of a smooth step from 0 to 1 around zero."""
    ramp, along = _RAMP.deriv(order) / (2 * _RAMP(1) * _OVERLAP**order), (x / _OVERLAP).clamp(-1, 1)
    value = reduce(lambda total, term: total * along + float(term), ramp.coef[::-1], torch.zeros_like(x))
    return value * (along.abs() < 1) if order else value + 0.5


def in_subdomains(tensors: Tensors, points: Tensor, family: Callable[[Tensor], Derivatives]) -> Derivatives:
    """For each subdomain: its window, and its window times each feature."""
    centres, halves = tensors["subdomains"], tensors["halves"]
    offsets = (points[:, None] - centres) / halves
    # A subdomain's features cover its overlaps, and nothing beyond the box.
    is_first, is_last = centres < 1.5 * halves - 1, centres > 1 - 1.5 * halves
    low, high = -1 - _OVERLAP * (~is_first).double(), 1 + _OVERLAP * (~is_last).double()
    local = (2 * offsets - low - high) / (high - low)
    features = cache(family(local.clamp(-1.01, 1.01).flatten(0, 1)))
    rates = 2 / (high - low) / halves

    @cache
    def window(axis: int, order: int) -> Tensor:
        x = offsets[..., axis]
        rising = torch.where(is_first[:, axis], float(order == 0), _rise(x + 1, order))
        return (rising - torch.where(is_last[:, axis], 0.0, _rise(x - 1, order))) / halves[axis] ** order

    def windows(orders: Orders) -> Tensor:
        return reduce(torch.mul, map(window, range(len(orders)), orders))[..., None]

    def derivative(orders: Orders) -> Tensor:
        parts = []
        for lower in below(orders):
            ways = math.prod(map(math.comb, orders, lower))
            factor = ways * (rates ** rates.new_tensor(lower)).prod(1, keepdim=True)
            rest = tuple(order - part for order, part in zip(orders, lower, strict=True))
            parts.append(features(lower).unflatten(0, (-1, len(centres))) * (windows(rest) * factor))
        return torch.cat([windows(orders), reduce(torch.add, parts)], 2).flatten(1)

    return derivative
