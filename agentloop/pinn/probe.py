"""A model's fields and their derivatives at fixed points, and the way back to its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.inputs import input_source
from agentloop.pinn.jets import Channels, chain_rule, product_rule
from agentloop.pinn.model import Model
from agentloop.pinn.passes import Passes, passes
from agentloop.problem.model import Array, Indices


@dataclass
class _Piece:
    window: int
    material: int
    rows: Tensor | slice
    passes: Passes


class Probe:
    def __init__(
        self, model: Model, channels: Channels, coordinates: Array, material: Indices, window: int | None
    ) -> None:
        """Without a `window`, each point belongs to the one that holds its time."""
        self._model, rule = model, chain_rule(channels)
        self._shape = len(channels), len(coordinates), len(model.problem.fields)
        self._columns = model.network_columns()
        like = model.parameters
        points = torch.tensor(coordinates)
        windows = np.full(len(coordinates), window or 0)
        if window is None and model.spec.windows > 1:
            windows = np.searchsorted(model.edges[1:-1], coordinates[:, model.time_axis])
        pieces = windows * len(model.networks) + material
        self._pieces, inputs = [], input_source(model, channels, points)
        for piece in (present := np.unique(pieces)):
            rows = slice(None) if len(present) == 1 else torch.from_numpy(np.flatnonzero(pieces == piece))
            place = divmod(int(piece), len(model.networks))
            body = model.networks[place[1]]
            on_device = rows if isinstance(rows, slice) else rows.to(like.device)
            self._pieces.append(_Piece(*place, on_device, passes(body, inputs(*place, rows), rule)))
        self._exact: tuple[Tensor, Tensor] | None = None
        if model.constraint:
            lift, factor = model.constraint.derivatives(points)
            self._exact = channels.stack(lift).to(like), product_rule(channels, factor).to(like)

    def _parameters(self, piece: _Piece) -> Tensor:
        return self._model.parameters[piece.window, self._columns[piece.material]]

    def evaluate(self, record: bool) -> Tensor:
        """Shape (channels, points, fields). `record` keeps what the way back needs."""
        parts = [piece.passes.forward(self._parameters(piece), record) for piece in self._pieces]
        if len(parts) == 1:
            jet = parts[0]
        else:
            jet = self._model.parameters.new_empty(self._shape)
            for piece, part in zip(self._pieces, parts, strict=True):
                jet[:, piece.rows] = part
        return jet if self._exact is None else (self._exact[1] * jet).sum(1).add_(self._exact[0])

    def _network_seed(self, seed: Tensor) -> Tensor:
        return seed if self._exact is None else (self._exact[1] * seed[:, None]).sum(0)

    def add_gradient(self, seed: Tensor, out: Tensor) -> None:
        """Add the gradient of sum(seed * jet) to `out`."""
        seed = self._network_seed(seed)
        for piece in self._pieces:
            piece.passes.backward(
                self._parameters(piece), seed[:, piece.rows], out[self._columns[piece.material]]
            )

    def write_jacobian(self, seed: Tensor, out: Tensor, last_layer: bool) -> None:
        """Write that gradient point by point. The columns of other materials are left as they are."""
        columns = self._model.network_columns(last_layer)
        if len(self._pieces) > 1:
            for material, rows, block in self.jacobian_blocks(seed, last_layer):
                out[rows, columns[material]] = block
            return
        for piece in self._pieces:
            piece.passes.backward(
                self._parameters(piece), self._network_seed(seed), out[:, columns[piece.material]]
            )

    def jacobian_blocks(self, seed: Tensor, last_layer: bool) -> Iterator[tuple[int, Tensor, Tensor]]:
        """The same by piece: its material, its rows, and their entries in its own columns."""
        seed, every = self._network_seed(seed), torch.arange(self._shape[1], device=seed.device)
        for piece in self._pieces:
            body, rows = self._model.networks[piece.material], every[piece.rows]
            block = seed.new_empty(len(rows), body.size - last_layer * body.last_layer)
            piece.passes.backward(self._parameters(piece), seed[:, piece.rows], block)
            yield piece.material, rows, block
