"""The optimizers that solve with a Jacobian."""

import math
from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from agentloop.pinn.linalg import cholesky, column_norms, gram, solve_factored
from agentloop.pinn.stepping import Step, loss_of
from agentloop.pinn.system import Fit, System
from agentloop.spec import layout
from agentloop.spec.algorithm import Stage

_CORRECTIONS = 3


def damped_solver(jacobian: Tensor) -> Callable[[float], Callable[[Tensor], Tensor] | None]:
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


class LevenbergMarquardt:
    """With the geodesic acceleration of Transtrum and Sethna (2012), which follows curved valleys."""

    def __init__(self, stage: Stage, steps: int, parameters: Tensor) -> None:
        self._damping = stage.optimizer["damping"]
        self._floor = torch.finfo(parameters.dtype).eps / 100

    def run(self, system: System) -> Iterator[Step]:
        parameters = system.parameters
        residuals = system.residuals(record=True)
        loss = loss_of(residuals)
        recent = deque([math.inf], maxlen=12)
        while True:
            jacobian = system.jacobian()
            # The columns of a basis differ in size by design; those of a network do so for a reason.
            units = column_norms(jacobian) if system.model.spec.network.kind == "linear" else None
            damped = damped_solver(jacobian if units is None else jacobian.div_(units))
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
    def _straightened(system: System, index: Tensor, fit: Fit, expected: Tensor) -> Tensor:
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
        is_linear = layout.is_linear(model.spec, model.facts)
        residuals = system.residuals(record=True)
        while True:
            loss, (fit, change) = loss_of(residuals), system.newton_step(residuals, self._ridge)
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
            del fit
            yield Step(
                loss_of(trial),
                converged=is_linear or left < 1e-4 * loss_of(trial) or loss_of(trial) < rounding,
            )
