"""What the networks of a model take at given points: a jet of features, or the modes of each coordinate."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from agentloop.pinn.chart import Axis
from agentloop.pinn.jets import Channels
from agentloop.pinn.model import Model
from agentloop.pinn.network import Network
from agentloop.pinn.products import AxisInputs, mode_tables
from agentloop.pinn.recording import empty
from agentloop.spec.modes import modes_by_axis

_NUMBERS_PER_CHUNK = 500_000
Rows = Tensor | slice


def input_source(
    model: Model, channels: Channels, points: Tensor
) -> Callable[[int, int, Rows], Tensor | AxisInputs]:
    """Gives the inputs of a window and a material at some of the points."""
    if model.spec.network.is_product:
        return _modes(model, channels, points)
    return lambda window, material, rows: _features(model, channels, window, material, points[rows])


def _features(model: Model, channels: Channels, window: int, material: int, points: Tensor) -> Tensor:
    """In chunks, since a family keeps several tables of the size of its result."""
    network = model.networks[material]
    assert isinstance(network, Network)
    jet = empty(model.parameters, len(channels), len(points), network.inputs)
    chunk = max(64, _NUMBERS_PER_CHUNK // network.inputs)
    for part, out in zip(torch.split(points, chunk), torch.split(jet, chunk, 1), strict=True):
        for index, plane in enumerate(channels.planes(model.inputs(window, material, part))):
            out[index] = plane
    return jet


def _modes(model: Model, channels: Channels, points: Tensor) -> Callable[[int, int, Rows], AxisInputs]:
    lengths = modes_by_axis(model.spec, model.facts)
    wanted = [orders for weighted in channels.sums for orders, _ in weighted]

    def tables(index: int, axis: Axis, rows: Rows = slice(None)) -> dict[int, Tensor]:
        along = sorted({orders[index] for orders in wanted})
        found = mode_tables(axis, model.periodic[index], lengths[index], points[rows, index], along)
        return {order: table.to(model.parameters) for order, table in found.items()}

    # Hundreds of windows share their tables along all coordinates but time.
    shared = cache(tables)

    def piece(window: int, material: int, rows: Rows) -> AxisInputs:
        return AxisInputs(
            channels,
            [
                tables(index, axis, rows)
                if index == model.time_axis
                else {order: table[rows] for order, table in shared(index, axis).items()}
                for index, axis in enumerate(model.chart(window, material))
            ],
        )

    return piece
