"""Optimizers, as generators that yield once for each evaluation.

At every yield the parameters are the best that were accepted, so the trainer can stop after any count. An
optimizer that has converged says so, and can still be driven on. Its state outlives a change of points.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from agentloop.pinn.linalg import LeastSquares, cholesky, column_norms, gram, solve_factored
from agentloop.pinn.system import System
from agentloop.spec import cost
from agentloop.spec.algorithm import Schedule, Stage

_CORRECTIONS = 3


class Step(NamedTuple):
    loss: Tensor | float
    converged: bool = False


class Optimizer(Protocol):
    def run(self, system: System) -> Iterator[Step]: ...


def _loss(residuals: Tensor) -> float:
    """Infinite for NaN, so that such a trial is simply worse."""
    loss = float(residuals @ residuals)
    return loss if math.isfinite(loss) else math.inf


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


class Lbfgs:
    """The compact form of Byrd, Nocedal and Schnabel (1994), with a backtracking line search."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        self._history = stage.optimizer.whole("history")
        self._moves = self._changes = parameters.new_zeros(0, len(parameters))
        self._products = parameters.new_zeros(0, 0)

    def _remember(self, move: Tensor, change: Tensor) -> None:
        if move @ change <= 1e-10 * move.norm() * change.norm():
            return
        drop = int(len(self._moves) == self._history)
        self._moves = torch.cat([self._moves[drop:], move[None]])
        self._changes = torch.cat([self._changes[drop:], change[None]])
        self._products = torch.nn.functional.pad(self._products[drop:, drop:], (0, 1, 0, 1))
        self._products[:, -1] = self._moves @ change

    def _direction(self, gradient: Tensor) -> Tensor:
        if not len(self._moves):
            return -gradient / max(1.0, float(gradient.abs().sum()))
        moves, changes, products = self._moves, self._changes, self._products
        first = torch.linalg.solve_triangular(products, (moves @ gradient)[:, None], upper=True)[:, 0]
        rest = (gradient - first @ changes) * (products[-1, -1] / changes[-1].square().sum())
        right = products.diagonal() * first - changes @ rest
        second: Tensor = torch.linalg.solve_triangular(products.T, right[:, None], upper=False)[:, 0]
        return torch.neg(rest + second @ moves)

    def run(self, system: System) -> Iterator[Step]:
        residuals = system.residuals(record=True)
        loss, gradient = _loss(residuals), system.pull_back(2 * residuals)
        yield Step(loss)
        while True:
            start, move = system.parameters.clone(), self._direction(gradient)
            for _ in range(20):
                system.parameters.add_(move)
                residuals = system.residuals(record=True)
                if _loss(residuals) < loss + 1e-4 * min(0.0, float(gradient @ move)):
                    previous, loss, gradient = gradient, _loss(residuals), system.pull_back(2 * residuals)
                    self._remember(move, gradient - previous)
                    yield Step(loss)
                    break
                system.parameters.copy_(start)
                move = move * 0.3
                yield Step(loss)
            else:
                had_memory = bool(len(self._moves))
                self._moves = self._changes = self._moves[:0]
                self._products = self._products[:0, :0]
                if not had_memory:
                    system.residuals()
                    yield Step(loss, converged=True)


class LevenbergMarquardt:
    """With the geodesic acceleration of Transtrum and Sethna (2012), which follows curved valleys."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        self._damping = stage.optimizer["damping"]
        self._floor = torch.finfo(parameters.dtype).eps / 100

    @staticmethod
    def _solver(jacobian: Tensor) -> Callable[[float], Callable[[Tensor], Tensor] | None]:
        """For a damping, the map from residuals to a step. It works in the smaller of the two spaces."""
        tall = len(jacobian) >= jacobian.shape[1]
        product = gram(jacobian if tall else jacobian.T)
        size = product.diagonal().sum() / jacobian.shape[1]

        def damped(damping: float) -> Callable[[Tensor], Tensor] | None:
            if (triangle := cholesky(product, damping * size)) is None:
                return None
            if tall:
                return lambda residuals: -solve_factored(triangle, residuals @ jacobian)
            return lambda residuals: -solve_factored(triangle, residuals) @ jacobian

        return damped

    def run(self, system: System) -> Iterator[Step]:
        parameters = system.parameters
        residuals = system.residuals(record=True)
        loss = _loss(residuals)
        recent = deque([math.inf], maxlen=12)
        while True:
            jacobian = system.jacobian()
            # The columns of a basis differ in size by design; those of a network do so for a reason.
            units = column_norms(jacobian) if system.model.spec.network.kind == "linear" else None
            damped = self._solver(jacobian if units is None else jacobian.div_(units))
            start, accepted = parameters.clone(), False
            while not accepted:
                if solve := damped(self._damping):
                    velocity = solve(residuals)
                    parameters.add_(velocity if units is None else velocity / units, alpha=0.1)
                    bend = 20 * (10 * (system.residuals() - residuals) - jacobian @ velocity)
                    move = velocity + solve(bend) / 2
                    torch.add(start, move if units is None else move / units, out=parameters)
                    trial = system.residuals(record=True)
                    accepted = _loss(trial) < loss
                if accepted:
                    residuals, loss = trial, _loss(trial)
                    self._damping = max(self._damping / 3, self._floor)
                else:
                    parameters.copy_(start)
                    self._damping = min(self._damping * 4, 1e8)
                recent.append(loss)
                yield Step(loss, converged=loss >= 0.995 * recent[0] and loss < math.inf)


class LastLayer:
    """Gauss-Newton on the last layers and the unknowns, by QR. A step that does harm is shortened."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        self._ridge = max(stage.optimizer["ridge"], torch.finfo(parameters.dtype).eps / 100)

    @staticmethod
    def _straightened(system: System, index: Tensor, fit: LeastSquares, expected: Tensor) -> Tensor:
        """Bring the residuals back to what the linearization promised, with the factors at hand."""
        residuals = system.residuals(record=True)
        for _ in range(_CORRECTIONS):
            before = system.parameters[index]
            surprise = residuals - expected
            surprise[len(system.weights) :] = 0
            system.parameters[index] = before - fit.solve_again(surprise)
            corrected = system.residuals(record=True)
            if not _loss(corrected) < 0.9 * _loss(residuals):
                system.parameters[index] = before
                return system.residuals(record=True)
            residuals = corrected
        return residuals

    def run(self, system: System) -> Iterator[Step]:
        model, parameters = system.model, system.parameters
        index, rounding = model.last_layer_index(), (30 * torch.finfo(parameters.dtype).eps) ** 2
        is_linear = cost.is_linear(model.spec, model.facts)
        residuals = system.residuals(record=True)
        while True:
            loss, jacobian = _loss(residuals), system.jacobian(last_layer=True)
            target = residuals if is_linear else system.hold_back_unknowns(jacobian, residuals)
            fit = LeastSquares(jacobian, -target, self._ridge)
            change = jacobian @ fit.solution
            start, length = parameters[index], 1.0
            while True:
                parameters[index] = start + length * fit.solution
                if is_linear:
                    trial = system.residuals(record=True)
                else:
                    trial = self._straightened(system, index, fit, residuals + length * change)
                if _loss(trial) < loss:
                    break
                parameters[index] = start
                length /= 3
                yield Step(
                    loss, converged=is_linear or length < 1e-3 or fit.gain < 0.01 * loss or loss < rounding
                )
            residuals = trial
            # What another solve could gain, judged with these factors, which held the unknowns back.
            left = _loss(fit.whitened(system.pull_back(trial)[None, index])[0])
            left = max(left, fit.gain / 10 if model.unknown_count else 0)
            del jacobian, fit
            yield Step(
                _loss(trial), converged=is_linear or left < 1e-4 * _loss(trial) or _loss(trial) < rounding
            )


OPTIMIZERS: dict[str, Callable[[Stage, int, Tensor], Optimizer]] = {
    "adam": Adam,
    "lbfgs": Lbfgs,
    "levenberg_marquardt": LevenbergMarquardt,
    "least_squares": LastLayer,
}
