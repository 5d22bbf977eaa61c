"""Optimizers are generators that yield once for each evaluation.

At every yield the parameters are the best that were accepted, so the trainer can stop after any count. An
optimizer that has converged says so, and can still be driven on. Its state outlives a change of points.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from torch import Tensor

from agentloop.pinn.system import System


class Step(NamedTuple):
    loss: Tensor | float
    converged: bool = False


class Optimizer(Protocol):
    def run(self, system: System) -> Iterator[Step]: ...


def loss_of(residuals: Tensor) -> float:
    """Infinite for NaN, so that such a trial is simply worse."""
    loss = float(residuals @ residuals)
    return loss if math.isfinite(loss) else math.inf
