"""A trained model in the user's units."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentloop.arrays import real_array
from agentloop.errors import InputError
from agentloop.pinn import storage
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.threads import computing, on_threads
from agentloop.problem.model import Array
from agentloop.problem.places import selected
from agentloop.problem.source import TaskSource
from agentloop.problem.task import load


class Solution:
    def __init__(self, source: TaskSource, weights: bytes) -> None:
        self.task = load(source)
        with on_threads(1):
            self.model = storage.load(self.task.problem, self.task.facts, weights).model
        problem = self.model.problem
        self._express = cache(problem.express)
        frame = self.task.statement.frame
        self._offsets, self._sizes = frame.offsets, frame.sizes
        self.coordinates = tuple(coordinate.name for coordinate in problem.coordinates)
        self.outputs = (*problem.fields, *(function.name for function in problem.unknown_functions))
        self.bounds = {
            name: (float(middle - abs(size)), float(middle + abs(size)))
            for name, middle, size in zip(self.coordinates, self._offsets, self._sizes, strict=True)
        }
        """The ends of each coordinate."""

    def __call__(self, expression: str | None = None, /, **coordinates: ArrayLike) -> Array:
        """A field, or any expression such as "u_x" or "k*T_x", at coordinates that broadcast together.

        The only field needs no name. Outside the region the value is NaN.
        """
        fields = list(self.model.problem.fields)
        example = ", ".join((f'"{fields[0]}"', *(f"{name}=..." for name in self.coordinates)))
        if set(coordinates) != set(self.coordinates) or not isinstance(expression, str | None):
            raise InputError(f"Give each coordinate by its name, as in solution({example}).")
        if expression is None and len(fields) > 1:
            raise InputError(f"Say which of {', '.join(fields)} you want, as in solution({example}).")
        arrays = {name: real_array(coordinates[name], name) for name in self.coordinates}
        try:
            points = np.stack(np.broadcast_arrays(*arrays.values()), axis=-1)
        except ValueError:
            shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
            raise InputError(f"The coordinates do not broadcast together: {shapes}.") from None
        return self.masked(points, [fields[0] if expression is None else expression])[..., 0]

    def masked(self, points: Array, expressions: Sequence[str]) -> Array:
        """From shape (..., coordinates) to (..., expressions), with NaN outside the region."""
        wanted = list(map(self._express, expressions))
        values = np.full((*points.shape[:-1], len(wanted)), np.nan)
        chosen = np.asarray(np.isfinite(points).all(axis=-1))
        with computing():
            located, inside = self.model.problem.locate((points[chosen] - self._offsets) / self._sizes)
            chosen[chosen] = inside
            if inside.any():
                values[chosen] = np.stack(evaluate(self.model, wanted, selected(located, inside)), axis=1)
        return values

    def evaluate(self, points: Array, expressions: Sequence[str] = ()) -> tuple[Array, NDArray[np.bool_]]:
        """The outputs and then the expressions, as columns, and which points lie in the region."""
        problem = self.model.problem
        wanted = [*(problem.outputs[name] for name in self.outputs), *map(self._express, expressions)]
        with computing():
            located, inside = problem.locate((points - self._offsets) / self._sizes)
            return np.stack(evaluate(self.model, wanted, located), axis=1), inside

    def contains(self, points: Array) -> NDArray[np.bool_]:
        with computing():
            return self.model.problem.locate((points - self._offsets) / self._sizes)[1]

    def __repr__(self) -> str:
        ranges = ", ".join(f"{name} in [{low:g}, {high:g}]" for name, (low, high) in self.bounds.items())
        return f"<Solution: {', '.join(self.outputs)} for {ranges}>"
