"""The training problem of one window, as a vector of weighted residuals whose squared norm is the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.blocks import BlockLeastSquares, BlockMatrix
from agentloop.pinn.form import form_of
from agentloop.pinn.linalg import LeastSquares
from agentloop.pinn.model import Model
from agentloop.pinn.points import emphasis
from agentloop.pinn.prior import likeliest_penalty, roughness_penalty
from agentloop.pinn.recording import empty
from agentloop.pinn.sheet import Sheet
from agentloop.problem.model import Points, Term
from agentloop.spec.layout import crowds_corners, is_linear, loss_weight, solves_in_blocks

_FIRST_PENALTY = 1e-3
Fit = LeastSquares | BlockLeastSquares
Batch = tuple[Sequence[Term], Points]


@dataclass
class Block:
    """The rows of one term."""

    term: Term
    points: Points
    sheet: Sheet
    index: int
    rows: slice
    strength: float
    """The square root of its loss weight."""


class System:
    def __init__(self, model: Model, window: int, batches: Sequence[Batch]) -> None:
        self.model = model
        self.parameters = model.parameters[window]
        """A view: changing it changes the model."""
        self.blocks: list[Block] = []
        self._sheets: list[Sheet] = []
        weights = []
        start = 0
        for terms, points in batches:
            if not len(points.coordinates):
                continue
            self._sheets.append(Sheet(model, form_of(model.problem, terms), points, window))
            for index, term in enumerate(terms):
                rows = emphasis(model.problem, term, points, crowds_corners(model.spec))
                strength = np.sqrt(loss_weight(model.spec, term))
                self.blocks.append(
                    Block(term, points, self._sheets[-1], index, slice(start, start + len(rows)), strength)
                )
                weights.append(rows * strength / np.sqrt(len(rows)))
                start += len(rows)
        self.weights = torch.from_numpy(np.concatenate(weights)).to(self.parameters)
        self._penalty = self.parameters.new_zeros(model.unknown_count)
        """A weight on each unknown: zero on constants, and growing with the frequency on functions."""
        if model.function_modes:
            modes = model.function_modes.values()
            self._frequencies = torch.cat([chosen.double().norm(dim=1) for chosen in modes]).to(
                self.parameters
            )
            self._set_penalty(_FIRST_PENALTY * roughness_penalty(self._frequencies, 0.5, 1.5))

    @property
    def stays_on_device(self) -> bool:
        """Whether `residuals` and `pull_back` do without the host, so that a CUDA graph can hold them."""
        return all(sheet.stays_on_device for sheet in self._sheets)

    def _set_penalty(self, penalty: Tensor) -> None:
        self._penalty[-len(penalty) :] = penalty * self.model.spec.physical_parameters["smoothing"]

    def choose_smoothness(self) -> None:
        """Penalize the unknown functions as much as the measurements ask, near the present fit."""
        if not self.model.function_modes:
            return
        rows, count = len(self.weights), len(self._frequencies)
        residuals = self.residuals(record=True)[:rows]
        fit = LeastSquares(self.linearized()[:rows], -residuals, self.model.resolution)
        triangle, projected = fit.last_columns(count)
        measured = sum(b.rows.stop - b.rows.start for b in self.blocks if b.term.category == "data")
        target = projected + triangle @ self.parameters[-count:]
        self._set_penalty(likeliest_penalty(triangle, target, fit.rest, self._frequencies, measured or count))

    def linearized(self) -> Tensor:
        """The Jacobian, of all the parameters if that is affordable."""
        return self.jacobian(last_layer=self.model.is_large)

    @property
    def _unknowns(self) -> slice:
        return slice(len(self.parameters) - len(self._penalty), None)

    def residuals(self, record: bool = False) -> Tensor:
        """`record` prepares for `pull_back` and `jacobian`."""
        values = (
            torch.cat([value for sheet in self._sheets for value in sheet.evaluate(record)]) * self.weights
        )
        return torch.cat([values, self._penalty * self.parameters[self._unknowns]])

    def pull_back(self, vector: Tensor) -> Tensor:
        """jacobian.T @ vector, without the Jacobian."""
        gradient = torch.zeros_like(self.parameters)
        weighted = vector[: len(self.weights)] * self.weights
        for sheet in self._sheets:
            sheet.add_gradient({b.index: weighted[b.rows] for b in self.blocks if b.sheet is sheet}, gradient)
        gradient[self._unknowns] += self._penalty * vector[len(self.weights) :]
        return gradient

    def jacobian(self, last_layer: bool = False) -> Tensor:
        """With `last_layer`, only the columns of `Model.last_layer_index`."""
        width = len(self.model.last_layer_index() if last_layer else self.parameters)
        matrix = empty(self.parameters, len(self.weights) + len(self._penalty), width)
        for block in self.blocks:
            block.sheet.write_jacobian(block.index, self.weights[block.rows], matrix[block.rows], last_layer)
        matrix[len(self.weights) :] = 0
        matrix[len(self.weights) :, width - len(self._penalty) :] = torch.diag(self._penalty)
        return matrix

    def newton_step(self, residuals: Tensor, ridge: float) -> tuple[Fit, Tensor]:
        """The best change of the last layers and the unknowns, and what it should do to the residuals."""
        spec, facts = self.model.spec, self.model.facts
        if solves_in_blocks(spec, facts):
            parts = (
                (piece, block.rows.start + rows, entries)
                for block in self.blocks
                for piece, rows, entries in block.sheet.jacobian_blocks(block.index, self.weights[block.rows])
            )
            sparse = BlockMatrix(parts, len(self.model.networks), len(residuals))
            by_blocks = BlockLeastSquares(sparse, -residuals, ridge)
            return by_blocks, sparse @ by_blocks.solution
        jacobian = self.jacobian(last_layer=True)
        target = residuals if is_linear(spec, facts) else self._hold_back_unknowns(jacobian, residuals)
        fit = LeastSquares(jacobian, -target, ridge)
        return fit, jacobian @ fit.solution

    def _hold_back_unknowns(self, jacobian: Tensor, residuals: Tensor) -> Tensor:
        """Damp the unknowns in proportion to the residual: where the fields are far off, they say little.

        It changes `jacobian`, and returns the residuals that go with it.
        """
        rows, count = len(self.weights), len(self._penalty)
        damped = torch.hypot(self._penalty, 0.1 * residuals.norm()).clamp_(min=1e-30)
        jacobian[rows:, jacobian.shape[1] - count :] = torch.diag(damped)
        return torch.cat([residuals[:rows], residuals[rows:] * self._penalty / damped])

    def balance(self, rng: np.random.Generator) -> None:
        """Make each term as sensitive to the parameters as the first, before the design's own weights.

        A term's sensitivity is the Frobenius norm of its Jacobian, estimated with random signs.
        """
        signs = torch.from_numpy(rng.choice([-1.0, 1.0], len(self.residuals(record=True)))).to(
            self.parameters
        )
        sizes = []
        for block in self.blocks:
            probe = torch.zeros_like(signs)
            probe[block.rows] = signs[block.rows]
            sizes.append(float(self.pull_back(probe).norm()) / block.strength)
        for block, size in zip(self.blocks, sizes, strict=True):
            if size > 0 and sizes[0] > 0:
                factor = min(max(sizes[0] / size, 1e-3), 1e3)
                self.weights[block.rows] *= factor
                block.strength *= factor
