"""A trained model in the user's units."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from agentloop.pinn import storage
from agentloop.pinn.sheet import evaluate
from agentloop.problem.model import Array
from agentloop.problem.source import TaskSource
from agentloop.problem.task import load


class Solution:
    def __init__(self, source: TaskSource, weights: bytes) -> None:
        task = load(source)
        self._model = storage.load(task.problem, task.facts, weights).model
        self._problem = self._model.problem
        self._express = cache(task.problem.express)
        self.coordinates = tuple(coordinate.name for coordinate in task.problem.coordinates)
        self.outputs = (*task.problem.fields, *(function.name for function in task.problem.unknown_functions))

    @torch.inference_mode()
    def evaluate(self, points: Array, expressions: Sequence[str] = ()) -> tuple[Array, NDArray[np.bool_]]:
        """The outputs and then the expressions, as columns, and which points lie in the region."""
        offsets, sizes = np.array([(c.scale.offset, c.scale.size) for c in self._problem.coordinates]).T
        located, inside = self._problem.locate((points - offsets) / sizes)
        wanted = [*(self._problem.outputs[name] for name in self.outputs), *map(self._express, expressions)]
        return np.stack(evaluate(self._model, wanted, located), axis=1), inside
