"""A product grid for a `tensor` network: sums over it are taken one coordinate at a time."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from scipy.special import roots_legendre
from torch import Tensor

from agentloop.pinn.chart import Axis
from agentloop.pinn.jets import Orders
from agentloop.pinn.model import Model
from agentloop.pinn.products import Tables, mode_tables
from agentloop.problem.model import Box
from agentloop.problem.symbolic import jets_in
from agentloop.spec.modes import grid_counts, modes_by_axis


def _product(left: Tensor, right: Tensor) -> Tensor:
    """These factors are often very thin, and NumPy's product is then up to five times as fast as torch's."""
    return torch.from_numpy(left.numpy() @ right.numpy()) if left.is_cpu else left @ right


def onto_grid(coefficients: Tensor, tables: Tables, wanted: Iterable[Orders]) -> dict[Orders, Tensor]:
    """Derivatives of a series at all nodes. Each product sums the first axis and appends its nodes."""
    sums: dict[Orders, Tensor] = {(): coefficients}
    for depth, by_order in enumerate(tables, 1):
        sums = {
            head: _product(sums[head[:-1]].view(table.shape[1], -1).T, table.T)
            for head in dict.fromkeys(orders[:depth] for orders in wanted)
            for table in [by_order[head[-1]]]
        }
    shape = [len(by_order[0]) for by_order in tables]
    return {orders: values.view(shape) for orders, values in sums.items()}


def from_grid(seeds: Mapping[Orders, Tensor], tables: Tables) -> Tensor:
    """The transpose of `onto_grid`."""
    for by_order in reversed(tables):
        merged: dict[Orders, Tensor] = {}
        for orders, seed in seeds.items():
            table, head = by_order[orders[-1]], orders[:-1]
            part = _product(table.T, seed.view(-1, len(table)).T)
            merged[head] = merged[head].add_(part) if head in merged else part
        seeds = merged
    return seeds[()].view(-1)


def outer(factors: Sequence[Tensor]) -> Tensor:
    return reduce(lambda product, factor: product[..., None] * factor, factors)


class Line:
    """The nodes along one coordinate: first the positions of conditions, then those of a Gauss rule."""

    def __init__(self, model: Model, index: int, axis: Axis, marks: Sequence[float], count: int) -> None:
        periodic, like = model.periodic[index], model.parameters
        even = (2 * np.arange(count) + 1) / count - 1, np.ones(count)
        local, weights = even if periodic else roots_legendre(count)
        self._marks, self._inner = list(marks), axis.from_local(local)
        self.nodes = torch.from_numpy(np.append(marks, self._inner))
        self._weights = torch.from_numpy(np.append(np.ones(len(marks)), weights)).to(like)
        modes = modes_by_axis(model.spec, model.facts)[index]
        residuals = (term.residual for term in model.problem.terms)
        highest = model.facts.coordinates[index].order if index == model.time_axis else 0
        orders = {*range(highest + 1), *(jet.orders[index] for jet in jets_in(*residuals))}
        found = mode_tables(axis, periodic, modes, self.nodes, orders)
        self.tables = {order: table.to(like) for order, table in found.items()}
        self.inside = slice(len(marks), len(self.nodes))

    def between(self, low: float, high: float) -> slice:
        if low == high:
            at = self._marks.index(low) if low in self._marks else None
            return slice(0, 0) if at is None else slice(at, at + 1)
        start, stop = len(self._marks) + np.searchsorted(self._inner, [low, high])
        return slice(int(start), int(stop))

    def shares(self, nodes: slice) -> Tensor:
        """The roots of the weights of a mean over these nodes."""
        return (self._weights[nodes] / self._weights[nodes].sum()).sqrt()


class Grid:
    def __init__(self, model: Model, boxes: Iterable[Box]) -> None:
        """`boxes` are the places of the problem's terms."""
        self._model, self._counts = model, grid_counts(model.spec, model.facts)
        lows, highs = np.array(list(boxes)).transpose(1, 2, 0)
        self._marks = [np.unique(low[low == high]).tolist() for low, high in zip(lows, highs, strict=True)]
        self._lines = [
            Line(model, index, axis, self._marks[index], self._counts[index])
            for index, axis in enumerate(model.chart(0, 0))
        ]

    def lines(self, window: int) -> list[Line]:
        """In a later window, the first node in time is its start."""
        time = self._model.time_axis
        if not window or time is None:
            return self._lines
        axis = self._model.chart(window, 0)[time]
        later = Line(self._model, time, axis, [axis.low], self._counts[time])
        return [later if index == time else line for index, line in enumerate(self._lines)]
