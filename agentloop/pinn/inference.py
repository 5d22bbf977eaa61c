"""How a model responds to its residuals and its measurements, from its linearization.

The linearization is of the first window. Of a large network it takes the last layers and the unknowns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from agentloop.pinn.form import form
from agentloop.pinn.handover import field_values
from agentloop.pinn.linalg import LeastSquares
from agentloop.pinn.model import Model
from agentloop.pinn.points import Sampler, sobol
from agentloop.pinn.sheet import Sheet
from agentloop.pinn.system import Block
from agentloop.pinn.trainer import draw_system
from agentloop.problem.model import Array

_RESPONSE_POINTS = 384


@dataclass(frozen=True)
class Noise:
    fields: Array
    """The root mean square error that noise leaves in each scaled field."""
    constants: dict[str, float]
    """Standard deviations, in the user's units."""
    inseparable: tuple[tuple[str, ...], ...]
    explains_misfit: bool


class Linearization:
    def __init__(self, model: Model) -> None:
        self._model, self._rng = model, np.random.default_rng(0)
        self._system = draw_system(model, 0, Sampler(model, 0, self._rng))
        if model.spec.weighting.kind == "gradient":
            self._system.balance(self._rng)
        self._system.choose_smoothness()
        self._residuals = self._system.residuals(record=True).double()
        self._jacobian = self._system.linearized().double()
        self._whitened = LeastSquares(self._jacobian, self._residuals, model.resolution).whitened
        self._data = [block for block in self._system.blocks if block.term.category == "data"]

    def _responses(self, expressions: Sequence[sympy.Expr], count: int) -> Tensor:
        """The whitened Jacobians of the expressions, with shape (expressions, points, parameters)."""
        model = self._model
        points = model.problem.interior.sample(count, sobol(self._rng), model.window(0))
        sheet = Sheet(model, form(model.problem, tuple(expressions), ()), points, 0)
        sheet.evaluate(record=True)
        rows = model.parameters.new_empty(len(expressions), len(points.material), self._jacobian.shape[1])
        for index, out in enumerate(rows):
            sheet.write_jacobian(index, torch.ones_like(out[:, 0]), out, model.is_large)
        return self._whitened(rows.flatten(0, 1).double()).view(rows.shape)

    def amplification(self) -> float:
        """The largest change in the fields that a unit change in the residuals can hide."""
        responses = self._responses(field_values(self._model), _RESPONSE_POINTS)
        return float(torch.linalg.matrix_norm(responses, 2).max()) / float(np.sqrt(responses.shape[1]))

    def _left_out(self, block: Block) -> tuple[Tensor, Tensor]:
        """A block's rows of Q, and its weighted misfits, each against the fit to all other measurements."""
        rows = self._whitened(self._jacobian[block.rows])
        return rows, self._residuals[block.rows] / (1 - rows.square().sum(1)).clamp(min=1e-3)

    def held_out_misfits(self) -> dict[str, Array]:
        misfits = {block.term.name: self._left_out(block)[1] / block.strength for block in self._data}
        # An unknown function that is far rougher than its prior has more freedom than the leverages show.
        rows = len(self._system.weights)
        roughness, rest = self._residuals[rows:].norm(), self._residuals[:rows].norm()
        doubt = max(1.0, float(roughness / rest.clamp(min=1e-300)))
        return {name: misfit.cpu().numpy() * np.sqrt(len(misfit)) * doubt for name, misfit in misfits.items()}

    def noise(self) -> Noise:
        """Each measurement's noise is its stated deviation, or else is read from its own misfit."""
        problem = self._model.problem
        influences, explained = [], True
        for block in self._data:
            rows, misfits = self._left_out(block)
            deviations = misfits
            if block.term.noise is None:
                explained &= _looks_random(
                    block.term.place.sample(1, sobol(self._rng)).coordinates, misfits.cpu().numpy()
                )
            else:
                deviations = torch.tensor(block.term.noise).to(rows) * self._system.weights[block.rows]
                explained &= float((misfits / deviations).square().mean()) < 2 + 6 / np.sqrt(len(rows))
            influences.append(rows * deviations[:, None])
        influence = torch.cat(influences).T
        fields = (
            (self._responses(field_values(self._model), _RESPONSE_POINTS) @ influence).square().sum(2).mean(1)
        )
        names = [constant.name for constant in problem.unknown_constants]
        if not names:
            return Noise(fields.sqrt().cpu().numpy(), {}, (), explained)
        constants = self._responses([problem.outputs[name] for name in names], 1)[:, 0]
        directions = torch.nn.functional.normalize(constants, eps=1e-300)
        _, labels = connected_components(((directions @ directions.T).abs() > 0.9999).cpu().numpy())
        groups = [tuple(np.array(names)[labels == label].tolist()) for label in np.unique(labels)]
        return Noise(
            fields=fields.sqrt().cpu().numpy(),
            constants=dict(zip(names, (constants @ influence).norm(dim=1).tolist(), strict=True)),
            inseparable=tuple(group for group in groups if len(group) > 1),
            explains_misfit=explained,
        )


def _looks_random(coordinates: Array, misfits: Array) -> bool:
    """Noise at one measurement says nothing of its nearest neighbour's; a wrong model's misfit does."""
    if len(misfits) < 4:
        return True
    nearest = KDTree(coordinates).query(coordinates, k=2)[1]
    other = np.where(nearest[:, 0] == np.arange(len(misfits)), nearest[:, 1], nearest[:, 0])
    return bool(misfits @ misfits[other] <= min(0.7, 0.15 + 3 / np.sqrt(len(misfits))) * (misfits @ misfits))


def has_measurements(model: Model) -> bool:
    return any(term.category == "data" for term in model.problem.terms)
