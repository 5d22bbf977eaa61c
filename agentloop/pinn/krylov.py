"""Gauss-Newton on a product grid. Preconditioned conjugate gradients find each step, with no matrix."""

import math
from collections.abc import Generator, Iterator

import torch
from torch import Tensor

from agentloop.pinn.eigenbasis import Eigenbasis, Slopes
from agentloop.pinn.grid import Grid, from_grid, onto_grid
from agentloop.pinn.grid_system import GridSystem, places
from agentloop.pinn.model import Model
from agentloop.pinn.stepping import Step, loss_of
from agentloop.spec.algorithm import Stage

_MOST_ITERATIONS = 300
_LOOSEST = 1e-2
"""The part of its possible gain that a step may leave, far from the solution."""


class _Jacobian:
    """With respect to the amounts of an eigenbasis. The rows of walls come last."""

    def __init__(self, system: GridSystem, basis: Eigenbasis, slopes: Slopes) -> None:
        self._system, self._tables = system, basis.tables(system)
        self._rows: dict[int, slice] = {}
        self._size = self.inner = 0
        for index, patch in sorted(enumerate(system.patches), key=lambda pair: pair[1].is_wall):
            self._rows[index] = slice(self._size, self._size + patch.shares.numel())
            self._size = self._rows[index].stop
            self.inner = self.inner if patch.is_wall else self._size
        self._strengths = list(map(basis.strength, system.patches))
        self._slopes = [
            [slope._replace(values=slope.values * strength * patch.shares) for slope in own]
            for patch, strength, own in zip(system.patches, self._strengths, slopes, strict=True)
        ]
        self._shape = [len(line.nodes) for line in system.lines]

    def weighted(self, residuals: list[Tensor]) -> Tensor:
        return torch.cat([residuals[index].flatten() * self._strengths[index] for index in self._rows])

    def times(self, amounts: Tensor) -> Tensor:
        system = self._system
        jets = list(map(onto_grid, amounts.view(len(self._tables), -1), self._tables, system.wanted))
        image = amounts.new_zeros(self._size)
        for index, rows in self._rows.items():
            patch = system.patches[index]
            out = image[rows].view_as(patch.shares)
            for field, orders, values in self._slopes[index]:
                out.addcmul_(values, jets[field][orders][patch.nodes])
        return image

    def transposed(self, vector: Tensor) -> Tensor:
        system = self._system
        seeds = [{orders: vector.new_zeros(self._shape) for orders in wanted} for wanted in system.wanted]
        for index, rows in self._rows.items():
            patch = system.patches[index]
            given = vector[rows].view_as(patch.shares)
            for field, orders, values in self._slopes[index]:
                seeds[field][orders][patch.nodes].addcmul_(values, given)
        return torch.cat(list(map(from_grid, seeds, self._tables)))


class NewtonKrylov:
    """One for all windows. An evaluation is one conjugate-gradient iteration, or one trial of a step."""

    def __init__(self, model: Model, stage: Stage) -> None:
        self._model, self._tolerance = model, stage.optimizer["tolerance"]
        self._places = places(model)
        self._grid = Grid(model, (box for _, box in self._places))
        self._basis: Eigenbasis | None = None
        self._left = 0

    def system(self, window: int) -> GridSystem:
        return GridSystem(self._model, window, self._grid, self._places)

    def _solve(
        self, jacobian: _Jacobian, inverse: Tensor, residuals: Tensor, looseness: float
    ) -> Generator[Step, None, tuple[Tensor | None, Tensor]]:
        """The step, or None if it would gain too little, and the residuals that it promises."""
        assert self._basis is not None
        rest, step, loss = residuals.clone(), None, loss_of(residuals)
        direction, gain, enough = torch.zeros_like(self._model.parameters[0]), math.inf, 0.0
        for _ in range(max(1, min(_MOST_ITERATIONS, self._left - 1))):
            gradient = jacobian.transposed(rest)
            descent = self._basis.precondition(inverse, gradient)
            previous, gain = gain, float(gradient @ descent)
            enough = enough or looseness * gain
            # What the walls cannot meet is weighted far above all else, and would hide it.
            if not gain > max(enough, self._tolerance * loss_of(rest[: jacobian.inner])):
                break
            direction = descent.add_(direction, alpha=gain / previous)
            image = jacobian.times(direction)
            length = gain / max(loss_of(image), 1e-300)
            step = -length * direction if step is None else step.sub_(direction, alpha=length)
            rest.sub_(image, alpha=length)
            if self._left > 1:
                self._left -= 1
                yield Step(loss)
        return None if step is None else self._basis.coefficients(step), rest

    def run(self, system: GridSystem, steps: int, is_first: bool) -> Iterator[Step]:
        parameters, values, inverse = system.parameters, system.residuals(), None
        self._left, looseness = steps, 1e-30 if self._model.facts.linear else _LOOSEST / 10
        while True:
            slopes = system.slopes()
            self._basis = self._basis or Eigenbasis(system, slopes)
            # A later window starts near its solution, so its first averages stay good.
            if inverse is None or is_first:
                inverse = self._basis.inverse_blocks(system, slopes)
            jacobian = _Jacobian(system, self._basis, slopes)
            residuals = jacobian.weighted(values)
            loss, start = loss_of(residuals), parameters.clone()
            step, promised = yield from self._solve(jacobian, inverse, residuals, looseness)
            for length in () if step is None else (1, 0.3, 0.1, 0.02):
                torch.add(start, step, alpha=length, out=parameters)  # type: ignore[arg-type]
                trial = jacobian.weighted(values := system.residuals())
                self._left -= 1
                if loss_of(trial) < loss:
                    break
                parameters.copy_(start)
                yield Step(loss)
            else:
                values = system.residuals()
                yield Step(loss, converged=True)
                continue
            inner, surprise = loss_of(trial[: jacobian.inner]), loss_of(trial - promised)
            # Newton's error falls as a square, so a step need be no better than the next one will be.
            looseness = min(_LOOSEST, surprise / loss * loss_of(trial) / loss) + 1e-30
            is_spent = loss - loss_of(trial) < self._tolerance * inner or bool(
                (parameters - start).norm() < 500 * torch.finfo(start.dtype).eps * start.norm()
            )
            yield Step(loss_of(trial), converged=is_spent)
