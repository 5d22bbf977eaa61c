"""Stored models against a reference, after their runs. The task is read once, however many there are."""

from functools import lru_cache

from agentloop.pinn import storage
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.threads import computing
from agentloop.problem.model import Array
from agentloop.problem.task import Task


class Examiner:
    def __init__(self, task: Task, coordinates: Array, outputs: list[str]) -> None:
        self._task, self._outputs = task, outputs
        # A model may divide the region in its own way, and its points must know their part.
        self._located = lru_cache(maxsize=2)(lambda problem: problem.locate(coordinates)[0])

    @computing()
    def values(self, weights: bytes, *, untrained: bool = False) -> dict[str, Array]:
        """As `predict` gives them. Untrained, every parameter is zero, and only exact conditions remain."""
        model = storage.load(self._task.problem, self._task.facts, weights).model
        if untrained:
            model.parameters.zero_()
        wanted = [model.problem.outputs[name] for name in self._outputs]
        return dict(zip(self._outputs, evaluate(model, wanted, self._located(model.problem)), strict=True))
