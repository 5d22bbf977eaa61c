"""The only part of the runtime that holds the reference. It watches a model and cannot change it."""

from collections.abc import Mapping

import numpy as np

from agentloop.pinn.form import form
from agentloop.pinn.model import Model
from agentloop.pinn.sheet import Sheet, evaluate_form
from agentloop.problem.model import Array
from agentloop.problem.places import selected

_WATCHED_POINTS = 1024


class Scorer:
    def __init__(self, model: Model, coordinates: Array, values: Mapping[str, Array]) -> None:
        self._model, self._points = model, model.problem.locate(coordinates)[0]
        self._form = form(model.problem, tuple(model.problem.outputs[name] for name in values), ())
        self._truth = np.array(list(values.values()))
        self._watched = slice(0, None, -(-len(coordinates) // _WATCHED_POINTS))
        self._sheet = Sheet(model, self._form, selected(self._points, self._watched))

    def running_mse(self) -> float:
        """On a part of the points, so that watching costs little."""
        values = np.array([column.cpu().numpy() for column in self._sheet.evaluate()])
        return float(np.nanmean((values - self._truth[:, self._watched]) ** 2))

    def errors(self) -> tuple[float, float | None]:
        """The mean squared error, and the relative L2 error of the worst field that is not all zero."""
        known = ~np.isnan(self._truth)
        truth = np.where(known, self._truth, 0)
        errors: Array = np.where(
            known, np.array(evaluate_form(self._model, self._form, self._points)) - truth, 0
        )
        norms = np.linalg.norm(truth, axis=1)
        relative = np.linalg.norm(errors, axis=1)[norms > 0] / norms[norms > 0]
        return float(np.mean(errors[known] ** 2)), float(relative.max()) if len(relative) else None
