"""A lab table in torch, for an exported program. Training reads it through NumPy."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from numpy.polynomial.polynomial import polyder
from torch import Tensor

from agentloop.problem.lookup import HERMITE, Table


def interpolated(table: Table, orders: Sequence[int], arguments: Sequence[Tensor]) -> Tensor:
    bases = map(_basis, map(torch.tensor, table.knots), arguments, orders)
    terms = (zip(*combination, strict=True) for combination in itertools.product(*bases))
    return reduce(
        torch.add, (torch.tensor(table.data[datum])[at] * math.prod(weights) for datum, at, weights in terms)
    )


def _basis(knots: Tensor, argument: Tensor, order: int) -> Iterator[tuple[int, Tensor, Tensor]]:
    interval = (torch.bucketize(argument.contiguous(), knots) - 1).clamp(0, len(knots) - 2)
    width = knots.diff()[interval]
    position = (argument - knots[interval]) / width
    # Not `clamp`, whose slope at the ends would depend on the version of torch.
    inside = torch.where(position < 0, 0, torch.where(position > 1, 1, position))

    def cubic(coefficients: Sequence[int], order: int) -> Tensor:
        descending = polyder(coefficients, order)[::-1].tolist()
        return reduce(lambda total, next: total * inside + next, descending, torch.zeros_like(inside))

    for (end, datum), coefficients in HERMITE.items():
        weight = cubic(coefficients, order)
        if order == 0:
            weight = weight + (position - inside) * cubic(coefficients, 1)
        elif order > 1:
            weight = weight * (position == inside)
        yield datum, interval + end, weight * width ** (datum - order)
