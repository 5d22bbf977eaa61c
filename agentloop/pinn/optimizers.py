"""The optimizers by name, and those that solve with a Jacobian."""

import math
from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from agentloop.pinn.first_order import Adam
from agentloop.pinn.linalg import LeastSquares, cholesky, column_norms, gram, solve_factored
from agentloop.pinn.stepping import Optimizer, Step, loss_of
from agentloop.pinn.system import System
from agentloop.spec import cost
from agentloop.spec.algorithm import Stage

_CORRECTIONS = 3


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
        loss, gradient = loss_of(residuals), system.pull_back(2 * residuals)
        yield Step(loss)
        while True:
            start, move = system.parameters.clone(), self._direction(gradient)
            for _ in range(20):
                system.parameters.add_(move)
                residuals = system.residuals(record=True)
                if loss_of(residuals) < loss + 1e-4 * min(0.0, float(gradient @ move)):
                    previous, loss, gradient = gradient, loss_of(residuals), system.pull_back(2 * residuals)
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
        loss = loss_of(residuals)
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
                    accepted = loss_of(trial) < loss
                if accepted:
                    residuals, loss = trial, loss_of(trial)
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
            if not loss_of(corrected) < 0.9 * loss_of(residuals):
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
            loss, jacobian = loss_of(residuals), system.jacobian(last_layer=True)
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
                if loss_of(trial) < loss:
                    break
                parameters[index] = start
                length /= 3
                yield Step(
                    loss, converged=is_linear or length < 1e-3 or fit.gain < 0.01 * loss or loss < rounding
                )
            residuals = trial
            # What another solve could gain, judged with these factors, which held the unknowns back.
            left = loss_of(fit.whitened(system.pull_back(trial)[None, index])[0])
            left = max(left, fit.gain / 10 if model.unknown_count else 0)
            del jacobian, fit
            yield Step(
                loss_of(trial),
                converged=is_linear or left < 1e-4 * loss_of(trial) or loss_of(trial) < rounding,
            )


OPTIMIZERS: dict[str, Callable[[Stage, int, Tensor], Optimizer]] = {
    "adam": Adam,
    "lbfgs": Lbfgs,
    "levenberg_marquardt": LevenbergMarquardt,
    "least_squares": LastLayer,
}
