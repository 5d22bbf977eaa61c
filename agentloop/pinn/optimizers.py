"""The optimizers by name, and L-BFGS."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from agentloop.pinn.first_order import Adam, Soap
from agentloop.pinn.gauss_newton import LastLayer, LevenbergMarquardt
from agentloop.pinn.stepping import Optimizer, Step, loss_of
from agentloop.pinn.system import System
from agentloop.spec.algorithm import Stage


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


OPTIMIZERS: dict[str, Callable[[Stage, int, Tensor], Optimizer]] = {
    "adam": Adam,
    "soap": Soap,
    "lbfgs": Lbfgs,
    "levenberg_marquardt": LevenbergMarquardt,
    "least_squares": LastLayer,
}
