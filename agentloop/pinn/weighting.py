"""Weights on single rows, which follow the residuals as a training goes on."""

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.system import System
from agentloop.spec.algorithm import Weighting

_LEAST_CAUSAL = 1e-3


def attention(previous: Tensor, residuals: Tensor, memory: float) -> Tensor:
    """A running mean of each residual over the largest (Anagnostopoulos et al. 2024)."""
    sizes = residuals.abs()
    return torch.lerp(sizes / sizes.max().clamp(min=1e-30), previous, memory)


def causal(times: Tensor, squares: Tensor, earlier: Tensor | float, strictness: float) -> Tensor:
    """exp(-strictness * the loss before each time) (Wang, Sankaran, Perdikaris 2024), as a factor on rows."""
    ordered, order = times.sort()
    before = torch.nn.functional.pad(squares[order].cumsum(0), (1, 0))[torch.searchsorted(ordered, times)]
    return torch.exp(-strictness / 2 * (earlier + before)).clamp(min=_LEAST_CAUSAL)


class RowWeights:
    """For one draw of points. Measurements keep the weights of their noise."""

    def __init__(self, system: System, weighting: Weighting) -> None:
        self._system, self._weighting = system, weighting
        self._plain = system.weights.clone()
        self._attention = torch.full_like(self._plain, 0.5)

    def restore(self) -> None:
        self._system.weights.copy_(self._plain)

    def update(self) -> None:
        system, kind = self._system, self._weighting.kind
        if kind not in ("residual", "causal"):
            return
        self.restore()
        residuals = system.residuals()
        if kind == "residual":
            for rows in (block.rows for block in system.blocks if block.term.category != "data"):
                followed = attention(self._attention[rows], residuals[rows], self._weighting["memory"])
                self._attention[rows] = followed
                system.weights[rows] *= followed / followed.square().mean().sqrt().clamp(min=1e-30)
            return
        equations = [block for block in system.blocks if block.term.category == "equation"]
        starts = (block for block in system.blocks if block.term.category == "initial")
        earlier = sum(residuals[block.rows].square().sum() / block.strength**2 for block in starts)
        times = np.concatenate([block.points.coordinates[:, system.model.time_axis] for block in equations])
        squares = torch.cat([(residuals[block.rows] / block.strength) ** 2 for block in equations])
        factors = causal(torch.from_numpy(times).to(squares), squares, earlier, self._weighting["strictness"])
        for block, part in zip(
            equations, factors.split_with_sizes([len(b.points.material) for b in equations]), strict=True
        ):
            system.weights[block.rows] *= part
