"""Drives a design's stages over its windows, and counts every evaluation. It never sees a reference."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from agentloop.events.jobs import StageOutcome
from agentloop.pinn.handover import field_values, matching, state
from agentloop.pinn.krylov import NewtonKrylov
from agentloop.pinn.model import Model
from agentloop.pinn.optimizers import OPTIMIZERS
from agentloop.pinn.points import Sampler, by_place
from agentloop.pinn.products import FullTensor
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.stepping import Step
from agentloop.pinn.system import Batch, System
from agentloop.pinn.weighting import RowWeights
from agentloop.spec.cost import Plan, shared_out
from agentloop.spec.layout import rounds

CURVE_POINTS = 24
_LEAST_STEPS = 4
_GREED = 5
"""How many times its even share of the steps a window may take. A failure spoils all that follows."""
Watcher = Callable[[int, float], None]
"""Is told the evaluations so far and the loss, a few times during a training and at its end."""


class DivergedError(Exception):
    """The loss is not finite."""


@dataclass
class _StageLog:
    steps: int = 0
    converged: bool = True
    losses: list[Tensor | float] = field(default_factory=list)
    """Of the latest window."""

    def outcome(self, optimizer: str) -> StageOutcome:
        last_third = self.losses[len(self.losses) * 2 // 3 - 1 :] if len(self.losses) > 2 else self.losses
        falling = len(last_third) < 2 or float(last_third[-1]) < 0.7 * float(last_third[0])
        ended = "converged" if self.converged else "falling" if falling else "stalled"
        return StageOutcome(optimizer=optimizer, steps=self.steps, ended=ended)


def draw_system(model: Model, window: int, sampler: Sampler) -> System:
    satisfied = model.constraint.satisfied if model.constraint else frozenset()
    groups = by_place([term for term in model.problem.terms if term.name not in satisfied])
    if window:
        groups = [terms for terms in groups if terms[0].category != "initial"]
    batches: list[Batch] = [(terms, sampler.points(terms)) for terms in groups]
    if window:
        # A jump at the start of a window does the harm of a residual spread over all of it.
        weighted = [part * float(2 / np.ptp(model.window(window))) for part in state(model)]
        batches.append(matching(model, window - 1, weighted, sampler.start_of_window()))
    return System(model, window, batches)


def _start_window(model: Model, window: int) -> None:
    """Where the last one ended. An orbit's last arc points another way, so it starts from the last point."""
    if isinstance(tensor := model.networks[0], FullTensor):
        time = 1 + (model.time_axis or 0)
        # Every Chebyshev polynomial ends at one.
        last = tensor.coefficients(model.parameters[window - 1]).sum(time)
        tensor.coefficients(model.parameters[window]).select(time, 0).copy_(last)
    elif len(model.periodic) == 1 and model.spec.network.kind == "linear":
        joint = model.problem.locate(model.edges[window].reshape(1, 1))[0]
        model.set_level(window, np.concatenate(evaluate(model, field_values(model), joint, window - 1)))
    else:
        model.parameters[window] = model.parameters[window - 1]


class Trainer:
    def __init__(
        self,
        model: Model,
        plan: Plan,
        exact: bool,
        rng: np.random.Generator,
        watch: Watcher,
        progress: Callable[[float], None],
    ) -> None:
        """With `exact`, a stage that has converged still takes all of its evaluations."""
        self._model, self._plan, self._exact, self._rng = model, plan, exact, rng
        self._watch, self._progress = watch, progress
        self._logs = [_StageLog() for _ in model.spec.stages]
        self._interval = math.ceil(sum(plan.steps) / CURVE_POINTS)
        self._equation_losses: list[float] = []

    @property
    def steps(self) -> int:
        return sum(log.steps for log in self._logs)

    @property
    def outcomes(self) -> tuple[StageOutcome, ...]:
        stages = self._model.spec.stages
        return tuple(log.outcome(stage.optimizer.kind) for log, stage in zip(self._logs, stages, strict=True))

    @property
    def equation_loss(self) -> float:
        """The mean square of the equations on the last training points, without the design's weights."""
        return float(np.mean(self._equation_losses))

    def run(self) -> None:
        spec = self._model.spec
        on_grid = NewtonKrylov(self._model, spec.stages[0]) if spec.network.kind == "tensor" else None
        for window in range(spec.windows):
            if window:
                _start_window(self._model, window)
            loss, of_equations = (
                self._train_on_grid(window, on_grid) if on_grid else self._train_window(window)
            )
            self._checked(loss)
            self._equation_losses.append(of_equations)
        self._watch(self.steps, loss)

    def _checked(self, loss: Tensor | float) -> float:
        if not math.isfinite(loss):
            raise DivergedError(f"the loss was not finite after {self.steps} evaluations")
        return float(loss)

    def _drive(self, steps: Iterator[Step], count: int, log: _StageLog) -> bool:
        """Whether the optimizer has converged."""
        for step in itertools.islice(steps, count):
            self._count(log, step.loss)
            if step.converged and not self._exact:
                break
        return step.converged

    def _train_on_grid(self, window: int, solver: NewtonKrylov) -> tuple[float, float]:
        (log,), (total,), later = self._logs, self._plan.steps, self._model.spec.windows - window - 1
        left = total - log.steps
        spare = left - later * min(_LEAST_STEPS, left // (later + 1))
        steps = max(1, min(spare, round(left * _GREED / (_GREED + later))))
        system, log.losses = solver.system(window), []
        log.converged &= self._drive(solver.run(system, steps, is_first=not window), steps, log)
        return system.losses()

    def _train_window(self, window: int) -> tuple[float, float]:
        """The loss, and the mean square of the equations."""
        spec = self._model.spec
        sampler = Sampler(self._model, window, self._rng)
        system, weights, draws = None, None, rounds(spec, self._model.facts)
        updates = math.ceil(spec.weighting.values.get("updates", 1) / draws)
        for stage, total, log in zip(spec.stages, self._plan.steps, self._logs, strict=True):
            steps = shared_out(total, [1] * spec.windows)[window]
            optimizer = OPTIMIZERS[stage.optimizer.kind](stage, steps, self._model.parameters[window])
            log.losses = []
            for count in shared_out(steps, [1] * min(draws, steps)):
                if system is None or draws > 1:
                    # The old draw is let go first, or both would hold their buffers at once.
                    has_trained, system, weights = system is not None, None, None
                    system = draw_system(self._model, window, sampler)
                    if spec.weighting.kind == "gradient":
                        system.balance(self._rng)
                    if has_trained:
                        system.choose_smoothness()
                    weights = RowWeights(system, spec.weighting)
                assert weights is not None
                for part in shared_out(count, [1] * min(updates, count)):
                    weights.update()
                    converged = self._drive(optimizer.run(system), part, log)
            log.converged &= converged
        assert system is not None
        assert weights is not None
        weights.restore()
        residuals = system.residuals()
        equations = [block for block in system.blocks if block.term.category == "equation"]
        squares = (float(residuals[block.rows].square().sum()) / block.strength**2 for block in equations)
        return float(residuals @ residuals), sum(squares)

    def _count(self, log: _StageLog, loss: Tensor | float) -> None:
        log.steps += 1
        log.losses.append(loss)
        self._progress(self.steps / sum(self._plan.steps))
        if self.steps % self._interval == 0:
            self._watch(self.steps, self._checked(loss))
