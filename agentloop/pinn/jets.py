"""Forward jets: a function's value and derivatives, stacked as channels of shape (channels, points, units).

A linear layer acts on every channel alike. This file has the rest: the chain rule for a pointwise function
(Faa di Bruno's formula), its adjoint, and the product rule.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import sympy
import torch
from sympy.utilities.iterables import multiset_partitions
from torch import Tensor

Orders = tuple[int, ...]
Slopes = Callable[[Tensor, int], list[Tensor]]
"""Gives a pointwise function and its derivatives, up to an order."""


def below(orders: Orders) -> Iterator[Orders]:
    """Every derivative that is of no higher order along any axis, itself included."""
    return itertools.product(*(range(order + 1) for order in orders))


@dataclass(frozen=True)
class Channels:
    partials: tuple[Orders, ...]
    """The value first. With each derivative come all those below it."""
    combined: tuple[tuple[Orders, float], ...] = ()
    """A weighted sum of further derivatives, such as a Laplacian, that travels as one last channel."""

    @classmethod
    def covering(
        cls, dimension: int, needed: Iterable[Orders], combined: tuple[tuple[Orders, float], ...] = ()
    ) -> Self:
        partials = {(0,) * dimension, *(lower for orders in needed for lower in below(orders))}
        partials |= {lower for orders, _ in combined for lower in below(orders) if lower != orders}
        return cls(tuple(sorted(partials, key=lambda orders: (sum(orders), orders))), combined)

    def __len__(self) -> int:
        return len(self.partials) + bool(self.combined)

    @property
    def sums(self) -> list[tuple[tuple[Orders, float], ...]]:
        """Each channel as a weighted sum of derivatives."""
        return [((orders, 1.0),) for orders in self.partials] + ([self.combined] if self.combined else [])

    def stack(self, derivative: Callable[[Orders], Tensor]) -> Tensor:
        """The jet of a function whose derivatives are known."""
        channels = [derivative(orders) for orders in self.partials]
        if self.combined:
            (first, weight), *rest = self.combined
            channels.append(derivative(first) * weight)
            for orders, weight in rest:
                channels[-1].add_(derivative(orders), alpha=weight)
        return torch.stack(channels)


def product_rule(channels: Channels, factor: Callable[[Orders], Tensor]) -> Tensor:
    """M, of shape (channels, channels, ...), with jet(factor * f)[i] = sum_j M[i, j] jet(f)[j]."""
    value = factor(channels.partials[0])
    matrix = value.new_zeros(len(channels), len(channels), *value.shape)
    for row, weighted in enumerate(channels.sums):
        matrix[row, row] = value
        for orders, weight in weighted:
            for lower in below(orders):
                if lower != orders:
                    rest = tuple(order - part for order, part in zip(orders, lower, strict=True))
                    ways = math.prod(map(math.comb, orders, lower))
                    matrix[row, channels.partials.index(lower)] += weight * ways * factor(rest)
    return matrix


def _splittings(orders: Orders) -> Counter[tuple[Orders, ...]]:
    """In how many ways a derivative splits into each product of two or more lower ones."""
    axes = [axis for axis, order in enumerate(orders) for _ in range(order)]
    return Counter(
        tuple(sorted(tuple(sum(axes[i] == a for i in block) for a in range(len(orders))) for block in blocks))
        for blocks in multiset_partitions(len(axes))
        if len(blocks) > 1
    )


class ChainRule:
    """The jet of f(z) from the jet of z, as straight-line code for one set of channels."""

    def __init__(self, channels: Channels) -> None:
        self.order = max(sum(orders) for weighted in channels.sums for orders, _ in weighted)
        self._weights = [weight for _, weight in channels.combined]
        slopes = sympy.symbols(f"s:{self.order + 2}")
        inner = sympy.symbols(f"z:{len(channels)}")
        adjoints = sympy.symbols(f"g:{len(channels)}")
        weights = sympy.symbols(f"w:{len(self._weights)}")

        def nonlinear(orders: Orders) -> sympy.Expr:
            return sum(
                ways * slopes[len(parts)] * math.prod(inner[channels.partials.index(part)] for part in parts)
                for parts, ways in _splittings(orders).items()
            )

        extra = [nonlinear(orders) for orders in channels.partials[1:]]
        if channels.combined:
            extra.append(sum(w * nonlinear(o) for w, (o, _) in zip(weights, channels.combined, strict=True)))
        outer = [slopes[0], *(slopes[1] * z + rest for z, rest in zip(inner[1:], extra, strict=True))]
        paired = sympy.Add(*(g * y for g, y in zip(adjoints, outer, strict=True)))
        pulled = [sum(paired.diff(s) * after for s, after in itertools.pairwise(slopes))]
        pulled += [paired.diff(z) for z in inner[1:]]
        self._push = _code([slopes[:-1], inner, weights], outer, slopes)
        self._pull = _code([slopes, inner, weights, adjoints], pulled, slopes)

    def push(self, slopes: Sequence[Tensor], inner: Tensor) -> Tensor:
        return torch.stack(self._push(slopes[: self.order + 1], inner.unbind(), self._weights))

    def pull(self, slopes: Sequence[Tensor], inner: Tensor, adjoint: Tensor) -> Tensor:
        """The adjoint of `inner`. It takes one more slope than `push` does."""
        return torch.stack(self._pull(slopes, inner.unbind(), self._weights, adjoint.unbind()))


def _code(
    arguments: list[Sequence[sympy.Symbol]], results: list[sympy.Expr], slopes: Sequence[sympy.Symbol]
) -> Callable[..., list[Tensor]]:
    collected = [sympy.collect(sympy.expand(result), slopes) for result in results]
    function: Callable[..., list[Tensor]] = sympy.lambdify(arguments, collected, modules=[{}], cse=True)
    return function


chain_rule = cache(ChainRule)
