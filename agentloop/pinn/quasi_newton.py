"""Optimizers that learn the curvature from their gradients. An evaluation is one trial of a line search."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from agentloop.pinn.stepping import Step, loss_of
from agentloop.pinn.system import System
from agentloop.spec.algorithm import Stage

_TRIALS = 20


class _QuasiNewton(ABC):
    @abstractmethod
    def _direction(self, gradient: Tensor) -> Tensor | None:
        """None before anything is known."""

    @abstractmethod
    def _remember(self, move: Tensor, length: float, before: Tensor, after: Tensor) -> None:
        """`move` is `length` times the last direction, and took the gradient from `before` to `after`."""

    @abstractmethod
    def _forget(self) -> None: ...

    def run(self, system: System) -> Iterator[Step]:
        residuals = system.residuals(record=True)
        loss, gradient = loss_of(residuals), system.pull_back(2 * residuals)
        yield Step(loss)
        while True:
            start, learnt, length = system.parameters.clone(), self._direction(gradient), 1.0
            direction = -gradient / max(1.0, float(gradient.abs().sum())) if learnt is None else learnt
            slope = min(0.0, float(gradient @ direction))
            for _ in range(_TRIALS):
                system.parameters.add_(direction, alpha=length)
                residuals = system.residuals(record=True)
                if (trial := loss_of(residuals)) < loss + 1e-4 * length * slope:
                    before, loss, gradient = gradient, trial, system.pull_back(2 * residuals)
                    move, change = length * direction, gradient - before
                    if move @ change > 1e-10 * move.norm() * change.norm():
                        self._remember(move, length, before, gradient)
                    yield Step(loss)
                    break
                system.parameters.copy_(start)
                # To the least of the parabola through what is known, within bounds.
                length *= min(0.5, max(0.1, -length * slope / (2 * (trial - loss - length * slope) + 1e-300)))
                yield Step(loss)
            else:
                self._forget()
                if learnt is None:
                    system.residuals()
                    yield Step(loss, converged=True)


class Lbfgs(_QuasiNewton):
    """The compact form of Byrd, Nocedal and Schnabel (1994)."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        self._history = stage.optimizer.whole("history")
        self._moves = self._changes = parameters.new_zeros(0, len(parameters))
        self._products = parameters.new_zeros(0, 0)

    def _forget(self) -> None:
        self._moves = self._changes = self._moves[:0]
        self._products = self._products[:0, :0]

    def _remember(self, move: Tensor, length: float, before: Tensor, after: Tensor) -> None:
        drop, change = int(len(self._moves) == self._history), after - before
        self._moves = torch.cat([self._moves[drop:], move[None]])
        self._changes = torch.cat([self._changes[drop:], change[None]])
        self._products = torch.nn.functional.pad(self._products[drop:, drop:], (0, 1, 0, 1))
        self._products[:, -1] = self._moves @ change

    def _direction(self, gradient: Tensor) -> Tensor | None:
        if not len(self._moves):
            return None
        moves, changes, products = self._moves, self._changes, self._products
        first = torch.linalg.solve_triangular(products, (moves @ gradient)[:, None], upper=True)[:, 0]
        rest = (gradient - first @ changes) * (products[-1, -1] / changes[-1].square().sum())
        right = products.diagonal() * first - changes @ rest
        second: Tensor = torch.linalg.solve_triangular(products.T, right[:, None], upper=False)[:, 0]
        return torch.neg(rest + second @ moves)


class SelfScaledBroyden(_QuasiNewton):
    """The Broyden family, scaled and mixed anew at each step as by Al-Baali (1998)."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        self.inverse: Tensor | None = None
        """Of the Hessian."""

    def _forget(self) -> None:
        self.inverse = None

    def _direction(self, gradient: Tensor) -> Tensor | None:
        return None if self.inverse is None else -(self.inverse @ gradient)

    def _remember(self, move: Tensor, length: float, before: Tensor, after: Tensor) -> None:
        change = after - before
        curvature = float(move @ change)
        if self.inverse is None:
            self.inverse = torch.eye(len(move), dtype=move.dtype, device=move.device)
            b = float(move @ move) / curvature
        else:
            b = -length * float(move @ before) / curvature
        expected = self.inverse @ change
        h = float(change @ expected) / curvature
        if not (b > 0 and h > 0):
            self._forget()
            return
        scale, mix = _scale_and_mix(b, h, len(move))
        vectors = torch.stack([expected, move - expected / h, move])
        weights = vectors.new_tensor([-1 / (h * scale), mix * h / scale, 1]) / curvature
        self.inverse.addmm_(vectors.T * weights, vectors, beta=1 / scale)


def _scale_and_mix(b: float, h: float, size: int) -> tuple[float, float]:
    """From b = s'Bs / s'y and h = y'Hy / s'y. A mix of one is BFGS, and of zero DFP."""
    a = max(b * h - 1, 1e-12)
    least = min(1.0, h * (1 - (a / (1 + a)) ** 0.5)) + 1e-12
    theta = max((least - 1) / a, min(1 / least, (1 - b) / b))
    sigma, most = 1 + a * theta, min(1.0, 1 / b)
    root = sigma ** (1 / min(-1, 1 - size))
    return min(most * root, sigma) if theta <= 0 else most * min(root, 1 / theta), (1 - theta) / sigma
