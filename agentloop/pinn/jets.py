"""Forward jets: a function's value and derivatives, stacked as channels of shape (channels, points, units).

A linear layer acts on every channel alike. This file has the rest: the chain rule for a pointwise function
(Faa di Bruno's formula), its adjoint, and the product rule.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple, Self

import sympy
import torch
from sympy.utilities.iterables import multiset_partitions
from torch import Tensor

from agentloop.pinn.activations import Activation
from agentloop.pinn.formula import Formula, Operand

Orders = tuple[int, ...]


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

    def planes(self, derivative: Callable[[Orders], Tensor]) -> Iterator[Tensor]:
        """The channels of a function whose derivatives are known."""
        yield from map(derivative, self.partials)
        if self.combined:
            (first, weight), *rest = self.combined
            total = derivative(first) * weight
            for orders, weight in rest:
                total.add_(derivative(orders), alpha=weight)
            yield total

    def stack(self, derivative: Callable[[Orders], Tensor]) -> Tensor:
        return torch.stack(list(self.planes(derivative)))


def _leibniz(channels: Channels) -> Iterator[tuple[int, int, Orders, float]]:
    """The terms of jet(f * g)[i] that differentiate f: i, the channel of g, the orders of f, the factor."""
    for row, weighted in enumerate(channels.sums):
        for orders, weight in weighted:
            for lower in below(orders):
                if lower != orders:
                    rest = tuple(order - part for order, part in zip(orders, lower, strict=True))
                    ways = math.prod(map(math.comb, orders, lower))
                    yield row, channels.partials.index(lower), rest, weight * ways


def product_rule(channels: Channels, factor: Callable[[Orders], Tensor]) -> Tensor:
    """M, of shape (channels, channels, ...), with jet(factor * f)[i] = sum_j M[i, j] jet(f)[j]."""
    value = factor(channels.partials[0])
    matrix = value.new_zeros(len(channels), len(channels), *value.shape)
    for row in range(len(channels)):
        matrix[row, row] = value
    for row, column, orders, weight in _leibniz(channels):
        matrix[row, column] += weight * factor(orders)
    return matrix


def _splittings(orders: Orders) -> Counter[tuple[Orders, ...]]:
    """In how many ways a derivative splits into each product of two or more lower ones."""
    axes = [axis for axis, order in enumerate(orders) for _ in range(order)]
    return Counter(
        tuple(sorted(tuple(sum(axes[i] == a for i in block) for a in range(len(orders))) for block in blocks))
        for blocks in multiset_partitions(len(axes))
        if len(blocks) > 1
    )


class Operation(NamedTuple):
    """A pointwise function of jets and trained numbers."""

    push: Formula
    pull: Formula
    """Takes the result's adjoint after the operands, and gives theirs: for a number, its terms."""


def _operation(
    operands: Sequence[Operand], result: Sequence[sympy.Expr], slopes: dict[sympy.Symbol, sympy.Expr]
) -> Operation:
    """`slopes` are the successive derivatives of one function, at the value of the first operand."""
    adjoints = sympy.symbols(f"g:{len(result)}")
    paired = sympy.Add(*(g * y for g, y in zip(adjoints, result, strict=True)))
    pulled = [[paired.diff(symbol) for symbol in sympy.flatten([operand])] for operand in operands]
    pulled[0][0] += sum(paired.diff(slope) * after for slope, after in itertools.pairwise(slopes))
    return Operation(Formula(operands, [result], slopes), Formula([*operands, adjoints], pulled, slopes))


class ChainRule:
    """The operations between the linear layers of a network, for one set of channels."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._x, self._y, self._z = (sympy.symbols(f"{name}:{len(channels)}", real=True) for name in "xyz")
        self._number = sympy.Symbol("a")
        self.activation = lru_cache(maxsize=32)(self._activation)
        self.scaling = lru_cache(maxsize=32)(self._scaling)

    def _activation(self, function: Activation) -> Operation:
        """function(z)"""
        channels, z = self._channels, self._z
        order = max(sum(orders) for weighted in channels.sums for orders, _ in weighted)
        slopes = sympy.symbols(f"s:{order + 2}")
        result = [slopes[0]]
        for channel, weighted in zip(z[1:], channels.sums[1:], strict=True):
            terms = [channel] + [sympy.S.Zero] * order
            for orders, weight in weighted:
                for parts, ways in _splittings(orders).items():
                    factors = (z[channels.partials.index(part)] for part in parts)
                    terms[len(parts) - 1] += _plain(weight * ways) * math.prod(factors)
            result.append(sum(slope * term for slope, term in zip(slopes[1:], terms, strict=True)))
        return _operation([z], result, {slope: function.slope(k, z[0]) for k, slope in enumerate(slopes)})

    def _scaling(self, pace: float) -> Operation:
        """(1 + pace * a) * z"""
        return _operation([self._z, self._number], [(1 + pace * self._number) * z for z in self._z], {})

    @cached_property
    def addition(self) -> Operation:
        """x + y"""
        return _operation([self._x, self._y], [x + y for x, y in zip(self._x, self._y, strict=True)], {})

    @cached_property
    def blend(self) -> Operation:
        """a * x + (1 - a) * y"""
        result = [y + self._number * (x - y) for x, y in zip(self._x, self._y, strict=True)]
        return _operation([self._x, self._y, self._number], result, {})

    @cached_property
    def gate(self) -> Operation:
        """z * x + (1 - z) * y"""
        z, partials = self._z, self._channels.partials
        gaps = [x - y for x, y in zip(self._x, self._y, strict=True)]
        result = [y + z[0] * gap for y, gap in zip(self._y, gaps, strict=True)]
        for row, column, orders, weight in _leibniz(self._channels):
            if column:
                result[row] += sympy.Mul(_plain(weight), z[partials.index(orders)], gaps[column])
        for row in range(1, len(z)):
            result[row] += z[row] * gaps[0]
        return _operation([z, self._x, self._y], result, {})


def _plain(weight: float) -> float:
    """SymPy drops a factor of 1, and keeps one of 1.0."""
    return int(weight) if weight == int(weight) else weight


chain_rule = cache(ChainRule)
