"""The runtime's one entry: a job in, its result and weights out. The same job gives the same bytes."""

import gc
import hashlib
import math
import time
from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np
import torch
from torch.linalg import LinAlgError  # type: ignore[attr-defined]

from agentloop.errors import InputError
from agentloop.events.jobs import (
    Curves,
    Diagnostics,
    EstimateJob,
    Job,
    JobFailed,
    JobResult,
    Metrics,
    PolishJob,
    Trained,
    TrainJob,
)
from agentloop.pinn import storage
from agentloop.pinn.estimate import estimate
from agentloop.pinn.model import Model
from agentloop.pinn.polish import grown_model
from agentloop.pinn.scorer import Scorer
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.threads import computing
from agentloop.pinn.trainer import DivergedError, Trainer
from agentloop.pinn.validation import even_points, unresolved, validate, variation
from agentloop.problem.places import selected
from agentloop.problem.source import TaskSource
from agentloop.problem.task import Task, load
from agentloop.spec.cost import RefusedDesignError, plan

_REPORT_SECONDS = 0.1


@lru_cache(maxsize=4)
def _parsed(source_json: str) -> Task:
    return load(TaskSource.model_validate_json(source_json))


def resolve_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if name == "cuda" else name) not in present:
        raise InputError(f"There is no device {name!r} here. Choose from: auto, {', '.join(present)}.")
    return name


def _throttled(progress: Callable[[float], None]) -> Callable[[float], None]:
    """A report can cost as much as a small step."""
    due = -math.inf

    def report(fraction: float) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due or fraction == 1:
            due = now + _REPORT_SECONDS
            progress(fraction)

    return report


def run_job(
    source: TaskSource,
    job: Job,
    models: Mapping[str, bytes],
    *,
    device: str = "cpu",
    threads: int = 1,
    progress: Callable[[float], None] | None = None,
) -> tuple[JobResult, bytes | None]:
    """`models` holds the weights that the job names. A numerical failure is a result, not an exception."""
    task = _parsed(source.model_dump_json())

    def stored(name: str) -> storage.Stored:
        return storage.load(task.problem, task.facts, models[name], device)

    try:
        with computing(threads):
            if isinstance(job, EstimateJob):
                return estimate(stored(job.model), map(stored, job.peers)), None
            rng = np.random.default_rng(job.seed)
            if isinstance(job, PolishJob):
                model = grown_model(stored(job.model), job.variant, job.budget, rng, device)
            else:
                plan(job.spec, task.facts, job.budget)
                model = Model.draw(task.problem, task.facts, job.spec, rng, device)
            return _train(task, model, job, rng, _throttled(progress or (lambda _: None)))
    except (RefusedDesignError, DivergedError, LinAlgError) as error:
        return JobFailed(reason=str(error)), None
    except (MemoryError, torch.OutOfMemoryError):
        pass
    # Only here has the traceback let go of the training's tensors.
    gc.collect()
    torch.cuda.empty_cache()
    return JobFailed(reason="it ran out of memory"), None


def _train(
    task: Task,
    model: Model,
    job: TrainJob | PolishJob,
    rng: np.random.Generator,
    progress: Callable[[float], None],
) -> tuple[Trained, bytes]:
    table = task.reference.table(job.grid) if task.reference else None
    scorer = Scorer(model, *table) if table and table[1] else None
    curve: dict[int, tuple[float, float]] = {}

    def watch(steps: int, loss: float) -> None:
        curve[steps] = loss, scorer.running_mse() if scorer else math.nan

    planned = plan(model.spec, task.facts, job.budget)
    trainer = Trainer(model, planned, job.budget.steps is not None, rng, watch, progress)
    trainer.run()

    validation = validate(model)
    mse, relative_l2 = scorer.errors() if scorer else (None, None)
    if not math.isfinite(validation.physics):
        raise DivergedError("the residual is not finite away from the training points")
    roughness, layers = variation(model)
    diagnostics = Diagnostics(
        stages=trainer.outcomes,
        dominant_term=max(validation.terms, key=validation.terms.__getitem__),
        generalization=math.sqrt((validation.residual + 1e-30) / (trainer.equation_loss + 1e-30)),
        peak=validation.peak,
        peak_at=validation.peak_at,
        crowded=validation.crowded,
        roughness=roughness,
        layers=layers,
        unresolved=unresolved(model),
    )
    weights = storage.save(storage.Stored(model, validation.terms, diagnostics))
    losses, errors = zip(*curve.values(), strict=True)
    result = Trained(
        model=hashlib.sha256(weights).hexdigest(),
        spec=model.spec,
        metrics=Metrics(
            mse=mse,
            relative_l2=relative_l2,
            residual=validation.residual,
            physics=validation.physics,
            terms=validation.terms,
            steps=trainer.steps,
            exact_budget=trainer.steps == job.budget.steps,
            work=planned.work_of([outcome.steps for outcome in trainer.outcomes]),
            parameters=model.parameters.numel(),
        ),
        diagnostics=diagnostics,
        curves=Curves(step=tuple(curve), loss=losses, mse=errors if scorer else None),
        unknowns=_constants(model),
    )
    return result, weights


def _constants(model: Model) -> dict[str, float]:
    problem = model.problem
    anywhere = selected(even_points(problem), slice(1))
    return {
        c.name: float(evaluate(model, [problem.outputs[c.name]], anywhere)[0][0])
        for c in problem.unknown_constants
    }
