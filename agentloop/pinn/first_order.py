"""Optimizers that take one gradient a step, at a scheduled rate."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from agentloop.pinn.stepping import Step
from agentloop.pinn.system import System
from agentloop.spec.algorithm import Schedule, Stage


def rate_factor(schedule: Schedule, progress: float) -> float:
    if schedule.kind == "cosine":
        return schedule["final"] + (1 - schedule["final"]) * (1 + math.cos(math.pi * progress)) / 2
    if schedule.kind == "exponential":
        return float(schedule["final"] ** progress)
    if schedule.kind == "step":
        return float(schedule["factor"] ** int(progress * (schedule["drops"] + 1)))
    return 1.0


class Adam:
    """Kingma and Ba (2015), algorithm 1."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        self._stage, self._steps, self._taken = stage, steps, 0
        self._mean, self._square = torch.zeros_like(parameters), torch.zeros_like(parameters)

    def run(self, system: System) -> Iterator[Step]:
        settings = self._stage.optimizer
        rate, beta1, beta2 = settings["learning_rate"], settings["beta1"], settings["beta2"]
        while True:
            residuals = system.residuals(record=True)
            gradient = system.pull_back(2 * residuals)
            size = rate * rate_factor(self._stage.schedule, self._taken / self._steps)
            self._taken += 1
            self._mean.lerp_(gradient, 1 - beta1)
            self._square.lerp_(gradient.square_(), 1 - beta2)
            spread = (self._square / (1 - beta2**self._taken)).sqrt_().add_(1e-8)
            system.parameters.addcdiv_(self._mean, spread, value=-size / (1 - beta1**self._taken))
            yield Step(residuals @ residuals)
