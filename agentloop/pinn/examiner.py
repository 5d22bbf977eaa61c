"""Stored models against a reference, after their runs. The task is read once, however many there are."""

import numpy as np
import torch

from agentloop.pinn import storage
from agentloop.pinn.sheet import evaluate
from agentloop.problem.model import Array
from agentloop.problem.task import Task


class Examiner:
    def __init__(self, task: Task, coordinates: Array, outputs: list[str]) -> None:
        self._task, self._outputs = task, outputs
        self._points = task.problem.locate(coordinates)[0]

    @torch.inference_mode()
    def values(self, weights: bytes, *, untrained: bool = False) -> dict[str, Array]:
        """As `predict` gives them. Untrained, every parameter is zero, and only exact conditions remain."""
        problem = self._task.problem
        model = storage.load(problem, self._task.facts, weights).model
        if untrained:
            model.parameters.zero_()
        with np.errstate(all="ignore"):
            columns = evaluate(model, [problem.outputs[name] for name in self._outputs], self._points)
        return dict(zip(self._outputs, columns, strict=True))
