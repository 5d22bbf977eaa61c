"""Optimizers that take one gradient a step, at a scheduled rate."""

import math
from collections.abc import Iterator
from functools import cache

import sympy
import torch
from torch import Tensor

from agentloop.pinn.body import Body
from agentloop.pinn.engine import EAGER
from agentloop.pinn.formula import Formula
from agentloop.pinn.graphs import repeated
from agentloop.pinn.model import Model
from agentloop.pinn.network import Network
from agentloop.pinn.passes import compiles
from agentloop.pinn.products import Separable
from agentloop.pinn.recording import Recording
from agentloop.pinn.stepping import Step
from agentloop.pinn.system import System
from agentloop.spec.algorithm import Schedule, Stage

_EPSILON = 1e-8


def rate_factor(schedule: Schedule, progress: float) -> float:
    if schedule.kind == "cosine":
        return schedule["final"] + (1 - schedule["final"]) * (1 + math.cos(math.pi * progress)) / 2
    if schedule.kind == "exponential":
        return float(schedule["final"] ** progress)
    if schedule.kind == "step":
        return float(schedule["factor"] ** int(progress * (schedule["drops"] + 1)))
    return 1.0


@cache
def _adam() -> Formula:
    x, mean, square, gradient, size, floor, gain1, gain2 = sympy.symbols("x m v g size floor gain1 gain2")
    new_mean, new_square = mean + gain1 * (gradient - mean), square + gain2 * (gradient**2 - square)
    return Formula(
        [(x,), (mean,), (square,), (gradient,), size, floor, gain1, gain2],
        [[x - size * new_mean / (sympy.sqrt(new_square) + floor)], [new_mean], [new_square]],
        {},
    )


class Adam:
    """Kingma and Ba (2015), algorithm 1. All that changes between steps is in tensors, for a CUDA graph."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        self._stage, self._steps, self._taken = stage, steps, 0
        self._mean, self._square = torch.zeros_like(parameters), torch.zeros_like(parameters)
        self._rate, *self._betas = (stage.optimizer[name] for name in ("learning_rate", "beta1", "beta2"))
        self._numbers = parameters.new_tensor([0, 0, *(1 - beta for beta in self._betas)]).unbind()
        self._update: Recording | None = None

    def run(self, system: System) -> Iterator[Step]:
        def step() -> Tensor:
            residuals = system.residuals(record=True)
            self._descend(system.parameters, system.pull_back(2 * residuals))
            return residuals @ residuals

        take_step = repeated(step, system.parameters.device) if system.stays_on_device else step
        while True:
            self._prepare(system)
            yield Step(take_step())

    def _prepare(self, system: System) -> None:
        """The part of a step that depends on its number."""
        rate = self._rate * rate_factor(self._stage.schedule, self._taken / self._steps)
        self._taken += 1
        first, second = (1 - beta**self._taken for beta in self._betas)
        self._numbers[0].fill_(rate * math.sqrt(second) / first)
        self._numbers[1].fill_(_EPSILON * math.sqrt(second))

    def _descend(self, position: Tensor, gradient: Tensor) -> None:
        state = [position[None], self._mean[None], self._square[None]]
        if not compiles(position):
            EAGER.update(_adam(), state, gradient[None], *self._numbers)
            return
        if self._update is None:
            self._update = Recording(position, gradient)
            self._update.update(_adam(), state, gradient[None], *self._numbers)
        self._update.play(position, gradient)


def _matrices(body: Body) -> Iterator[tuple[int, int, int]]:
    """The start, the rows and the columns of each matrix among a body's parameters."""
    if isinstance(body, Network):
        yield from ((layer.start, layer.outputs, layer.inputs) for layer in body.layers)
    elif isinstance(body, Separable):
        rank = body.last_layer // sum(body.modes)
        yield from ((rank * sum(body.modes[:axis]), rows, rank) for axis, rows in enumerate(body.modes))
        yield body.last_layer, body.size - body.biases.start, rank


class _Eigenbasis:
    """Of the mean of G G^T, for the gradients G of one matrix or for their transposes."""

    def __init__(self, start: int, rows: int, columns: int, transposed: bool, like: Tensor) -> None:
        self._span, self._shape = slice(start, start + rows * columns), (rows, columns)
        self._transposed, size = transposed, self._shape[transposed]
        self._moment = like.new_zeros(size, size)
        self._vectors = torch.eye(size, dtype=like.dtype, device=like.device)

    def _matrix(self, flat: Tensor) -> Tensor:
        matrix = flat[self._span].view(self._shape)
        return matrix.T if self._transposed else matrix

    def observe(self, gradient: Tensor, decay: float) -> None:
        matrix = self._matrix(gradient)
        self._moment.addmm_(matrix, matrix.T, beta=decay, alpha=1 - decay)

    def rotate(self, flat: Tensor, back: bool = False) -> None:
        matrix, turn = flat[self._span].view(self._shape), self._vectors.T if back else self._vectors
        matrix.copy_(matrix @ turn if self._transposed else turn.T @ matrix)

    def solve(self) -> None:
        self._vectors.copy_(torch.linalg.eigh(self._moment.double()).eigenvectors.flip(1))

    def refresh(self, mean: Tensor, square: Tensor) -> None:
        """One round of the QR iteration. Adam's moments follow the vectors."""
        self.rotate(mean, back=True)
        images = self._moment @ self._vectors
        order = (self._vectors * images).sum(0).argsort(descending=True, stable=True)
        self._matrix(square).copy_(self._matrix(square)[order])
        self._vectors.copy_(torch.linalg.qr(images[:, order]).Q)
        self.rotate(mean)


_LARGEST_BASIS = 1024


def _eigenbases(model: Model) -> list[_Eigenbasis]:
    return [
        _Eigenbasis(place.start + start, rows, columns, transposed, model.parameters)
        for body, place in zip(model.networks, model.network_columns(), strict=True)
        for start, rows, columns in _matrices(body)
        for transposed, side in ((False, rows), (True, columns))
        if 1 < side <= _LARGEST_BASIS
    ]


class Soap(Adam):
    """Vyas and others (2024), algorithm 3. Biases, unknowns and very long sides keep their own axes."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        super().__init__(stage, steps, parameters)
        self._move = torch.zeros_like(parameters)
        self._bases: list[_Eigenbasis] = []

    def _prepare(self, system: System) -> None:
        if not self._taken:
            self._bases = _eigenbases(system.model)
            gradient = system.pull_back(2 * system.residuals(record=True))
            for basis in self._bases:
                basis.observe(gradient, self._betas[1])
                basis.solve()
        elif self._taken % self._stage.optimizer.whole("refresh") == 0:
            for basis in self._bases:
                basis.refresh(self._mean, self._square)
        super()._prepare(system)

    def _descend(self, position: Tensor, gradient: Tensor) -> None:
        for basis in self._bases:
            basis.observe(gradient, self._betas[1])
        for basis in self._bases:
            basis.rotate(gradient)
        super()._descend(self._move.zero_(), gradient)
        for basis in self._bases:
            basis.rotate(self._move, back=True)
        position += self._move
