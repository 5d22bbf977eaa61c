"""Networks that multiply series in one coordinate each, so that no product of modes is ever tabulated."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.body import Tape
from agentloop.pinn.chart import Axis
from agentloop.pinn.features import chebyshev_modes
from agentloop.pinn.jets import ChainRule, Channels, Orders

Tables = Sequence[Mapping[int, Tensor]]
"""By coordinate and order of derivative: the modes at some positions, with shape (positions, modes)."""


def mode_tables(
    axis: Axis, periodic: bool, modes: int, x: Tensor, orders: Iterable[int]
) -> dict[int, Tensor]:
    """By order of derivative. Periodic modes come in pairs of sine and cosine, so the first one is zero."""
    local = torch.from_numpy(axis.to_local(x.numpy()))
    if not periodic:
        plain = cache(partial(chebyshev_modes, local, modes - 1))
        return {
            order: reduce(torch.add, (plain(lower) * factor for lower, factor in axis.rule(x, order)))
            for order in orders
        }
    frequencies = math.pi * torch.arange(modes // 2).to(x)
    angles = local[:, None] * frequencies
    pairs = torch.complex(angles.sin(), angles.cos())
    return {
        order: torch.view_as_real(pairs * ((-1j) ** order * frequencies**order)).flatten(1)
        for order in orders
    }


@dataclass(frozen=True)
class AxisInputs:
    channels: Channels
    tables: Tables

    @property
    def derivatives(self) -> Iterator[tuple[int, Orders, float]]:
        """Each with its channel, and its weight there."""
        for channel, weighted in enumerate(self.channels.sums):
            for orders, weight in weighted:
                yield channel, orders, weight

    def empty_jet(self, width: int) -> Tensor:
        table = self.tables[0][0]
        return table.new_zeros(len(self.channels), len(table), width)


def _tail(sizes: Tensor, periodic: bool) -> float:
    """The last coefficients over the largest: of a long series at least two, as symmetry can cancel one."""
    last = max((1 + periodic) * (1 + (len(sizes) > 5)), len(sizes) // 10)
    return float(sizes[-last:].max() / sizes.max().clamp(min=1e-30))


class Separable:
    """fields = V (f_1(x_1) * f_2(x_2) * ...) + b, where each f is a vector of `rank` series.

    This is the canonical polyadic form, whose size grows with the sum of the degrees and not their product.
    """

    def __init__(self, modes: Sequence[int], periodic: Sequence[bool], rank: int, fields: int, gain: float):
        self.modes, self._periodic, self._rank, self._fields, self.gain = modes, periodic, rank, fields, gain
        self.last_layer = rank * sum(modes)
        self.size = self.last_layer + (rank + 1) * fields
        self.biases = slice(self.size - fields, self.size)
        self.breadth = sum(modes) + rank * len(modes)

    def _parts(self, flat: Tensor) -> tuple[list[Tensor], Tensor]:
        """Views of the series, with shapes (modes, rank), and of V."""
        series = flat[: self.last_layer].view(-1, self._rank).split_with_sizes(list(self.modes))
        return list(series), flat[self.last_layer : self.biases.start].view(self._fields, self._rank)

    def initial_parameters(self, rng: np.random.Generator) -> Tensor:
        parameters = torch.zeros(self.size, dtype=torch.float64)
        series, mixing = self._parts(parameters)
        for part, periodic in zip(series, self._periodic, strict=True):
            # Smooth and near one, so that a product of many factors neither vanishes nor oscillates.
            decay = (1.0 + np.arange(len(part))[:, None] // (1 + periodic)) ** -3
            part.copy_(torch.from_numpy(rng.normal(size=part.shape) * decay * 4 / len(series)))
            part[int(periodic)] = 1
        mixing.copy_(torch.from_numpy(rng.normal(size=mixing.shape) * 0.3 / math.sqrt(self._rank)))
        return parameters

    def embed(self, smaller: "Separable", source: Tensor, target: Tensor) -> None:
        (old_series, old_mixing), (series, mixing) = smaller._parts(source), self._parts(target)
        for old, new in zip([*old_series, old_mixing], [*series, mixing.zero_()], strict=True):
            new[:, : smaller._rank] = 0
            new[: len(old), : smaller._rank] = old
        target[self.biases] = source[smaller.biases]

    def tails(self, parameters: Tensor) -> list[float]:
        series, mixing = self._parts(parameters)
        peaks = [part.abs().amax(0).clamp(min=1e-30) for part in series]
        sizes = reduce(torch.mul, peaks, mixing.abs().amax(0))
        return [
            _tail((part.abs() * (sizes / peak)).amax(1), periodic)
            for part, peak, periodic in zip(series, peaks, self._periodic, strict=True)
        ]

    def forward(
        self, parameters: Tensor, inputs: AxisInputs, rule: ChainRule, tape: Tape | None = None
    ) -> Tensor:
        series, mixing = self._parts(parameters)
        factors = [
            {order: table @ part for order, table in tables.items()}
            for tables, part in zip(inputs.tables, series, strict=True)
        ]
        products = inputs.empty_jet(self._rank)
        for channel, orders, weight in inputs.derivatives:
            chosen = (factor[order] for factor, order in zip(factors, orders, strict=True))
            products[channel].add_(reduce(torch.mul, chosen), alpha=weight)
        if tape is not None:
            tape += [inputs, factors, products]
        jet = products @ mixing.T
        jet[0] += parameters[self.biases]
        return jet * self.gain

    def _adjoints(self, parameters: Tensor, tape: Tape, seed: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each coordinate, its tables and the adjoints of its factors, stacked by order."""
        inputs, factors, _ = tape
        pulled = seed @ self._parts(parameters)[1]
        adjoints = [{order: torch.zeros_like(pulled[0]) for order in factor} for factor in factors]
        for channel, orders, weight in inputs.derivatives:
            chosen = [factor[order] for factor, order in zip(factors, orders, strict=True)]
            after = [pulled[channel] * weight]
            for factor in chosen[:0:-1]:
                after.append(after[-1] * factor)
            before = torch.ones_like(after[0])
            for adjoint, order, factor in zip(adjoints, orders, chosen, strict=True):
                adjoint[order].addcmul_(before, after.pop())
                before = before * factor
        for tables, adjoint in zip(inputs.tables, adjoints, strict=True):
            yield torch.stack(list(tables.values()), 2), torch.stack(list(adjoint.values()), 1)

    def add_gradient(
        self, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, out: Tensor
    ) -> None:
        seed, (series, mixing) = seed * self.gain, self._parts(out)
        for part, (tables, adjoints) in zip(series, self._adjoints(parameters, tape, seed), strict=True):
            part += torch.einsum("pmo,por->mr", tables, adjoints)
        mixing += torch.einsum("cpf,cpr->fr", seed, tape[2])
        out[self.biases] += seed[0].sum(0)

    def write_jacobian(
        self, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, out: Tensor
    ) -> None:
        seed = seed * self.gain
        parts = self._adjoints(parameters, tape, seed) if out.shape[1] == self.size else ()
        rows = [
            *(tables @ adjoints for tables, adjoints in parts),
            torch.einsum("cpf,cpr->pfr", seed, tape[2]),
        ]
        out.copy_(torch.cat([*(part.flatten(1) for part in rows), seed[0]], 1))


class FullTensor:
    """A coefficient for each field and each product of modes. `krylov.NewtonKrylov` trains it."""

    last_layer = 0

    def __init__(self, modes: Sequence[int], periodic: Sequence[bool], fields: int, gain: float) -> None:
        self.modes, self._periodic, self.gain = modes, periodic, gain
        self.size = fields * math.prod(modes)
        constant = int(np.ravel_multi_index(tuple(map(int, periodic)), modes))
        self.biases = slice(constant, self.size, math.prod(modes))
        self.breadth = max(sum(modes), self.size // max(modes))

    def coefficients(self, parameters: Tensor) -> Tensor:
        return parameters.view(-1, *self.modes)

    def initial_parameters(self, rng: np.random.Generator) -> Tensor:
        return torch.zeros(self.size, dtype=torch.float64)

    def embed(self, smaller: "FullTensor", source: Tensor, target: Tensor) -> None:
        shared = (slice(None), *map(slice, map(min, self.modes, smaller.modes)))
        self.coefficients(target)[shared] = smaller.coefficients(source)[shared]

    def tails(self, parameters: Tensor) -> list[float]:
        sizes = self.coefficients(parameters).abs()
        return [
            _tail(sizes.movedim(axis + 1, 0).flatten(1).amax(1), periodic)
            for axis, periodic in enumerate(self._periodic)
        ]

    def forward(
        self, parameters: Tensor, inputs: AxisInputs, rule: ChainRule, tape: Tape | None = None
    ) -> Tensor:
        # The longest series goes first, since that sum is one large product and leaves the least.
        axes = sorted(range(len(self.modes)), key=lambda axis: -self.modes[axis])
        coefficients = self.coefficients(parameters).permute(*(axis + 1 for axis in axes), 0)
        wanted = [tuple(orders[axis] for axis in axes) for _, orders, _ in inputs.derivatives]
        matrix, tables = coefficients.flatten(1), [inputs.tables[axis] for axis in axes]
        sums: dict[Orders, Tensor] = {(order,): table @ matrix for order, table in tables[0].items()}
        for depth, by_order in enumerate(tables[1:], 2):
            sums = {
                head: torch.bmm(table[:, None], sums[head[:-1]].view(*table.shape, -1))[:, 0]
                for head in dict.fromkeys(orders[:depth] for orders in wanted)
                for table in [by_order[head[-1]]]
            }
        jet = inputs.empty_jet(coefficients.shape[-1])
        for (channel, _, weight), orders in zip(inputs.derivatives, wanted, strict=True):
            jet[channel].add_(sums[orders], alpha=weight * self.gain)
        return jet

    def add_gradient(self, *_: object) -> None:
        raise NotImplementedError("a tensor is trained on its grid alone")

    write_jacobian = add_gradient
