"""Instant replies and results of the size and variety that a search of `wave` with an LLM has.

What a log costs to replay depends on these: how much of a design is written out, how many designs differ, and
how much a prompt has to tell.
"""

import hashlib
import random
from functools import cache
from pathlib import Path
from typing import Any

import orjson

from agentloop.api.tasks import open_task
from agentloop.events.design import DesignRequest, Proposal, Request
from agentloop.events.entry import entry_after
from agentloop.events.jobs import Curves, Job, JobResult, StageOutcome, TrainJob
from agentloop.events.settings import SearchSettings
from agentloop.events.types import RunStarted
from agentloop.llm.builtin.families import Families
from agentloop.problem.facts import ProblemFacts
from agentloop.problem.source import TaskSource
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.editing import edited
from agentloop.spec.wire import Schema, catalogue_for, wire_schema
from tests import stand_ins

INVALID = 0.05
"""The share of replies that name an unknown component. Duplicates and refusals come on top of it."""
CURVE_POINTS = 40


@cache
def _wave() -> tuple[TaskSource, ProblemFacts]:
    source, task, _ = open_task("wave")
    return source, task.facts


def begin(run: Path, **settings: Any) -> Path:
    source, facts = _wave()
    start = RunStarted(
        name="wave", source=source, facts=facts, has_reference=True, settings=SearchSettings(**settings)
    )
    return stand_ins.write_log(run, [entry_after(None, start, "user")])


@cache
def _first_designs(budget: Budget) -> list[AlgorithmSpec]:
    return [family().spec for family in Families(_wave()[1], budget, random.Random(0), {}).applicable()]


@cache
def _schema() -> Schema:
    return wire_schema(Proposal, catalogue_for(_wave()[1]))


def _in_full(value: Any, schema: Schema) -> Any:
    """As structured output has it: with every field, and with lists of names and values."""
    if schema["type"] == "object":
        return {name: _in_full(value[name], inner) for name, inner in schema["properties"].items()}
    if isinstance(value, dict):
        return [{"name": name, "value": number} for name, number in value.items()]
    return [_in_full(item, schema["items"]) for item in value] if schema["type"] == "array" else value


def reply(request: Request) -> str:
    rng = random.Random(request.seed)
    words = (
        f"The residual is {rng.random():.3f} of its peak near the ends, so more resolution there should help."
    )
    if not isinstance(request, DesignRequest):
        return orjson.dumps({"directive": f"{words} {words}"}).decode()
    base = request.parents[0].spec if request.parents else rng.choice(_first_designs(request.budget))
    numbers = [(path, value) for path, value in base.effective.items() if isinstance(value, float) and value]
    edits = {
        path: value * 2 ** rng.uniform(-0.6, 0.4) for path, value in rng.sample(numbers, rng.randint(2, 3))
    }
    spec = edited(base, edits).model_dump(mode="json")
    if rng.random() < INVALID:
        spec["sampling"]["kind"] = "chebyshev"
    proposal = {
        "spec": spec,
        "parents": [parent.fingerprint for parent in request.parents],
        "changed_fields": list(edits),
        "preserved_strengths": ["its features", "its second-order stage"],
        "avoided_failures": ["too few points for its size"],
        "predicted_improvement": round(rng.random(), 2),
        "novelty_claim": "No design so far has these settings.",
        "rationale": f"{words} {words}",
    }
    return orjson.dumps(_in_full(proposal, _schema())).decode()


def run_job(source: TaskSource, job: Job, models: dict[str, bytes]) -> tuple[JobResult, bytes | None]:
    """Errors keep falling, so that the population keeps changing however long the run."""
    if job.kind == "estimate":
        return stand_ins.run_job(source, job, models)
    rng, facts = random.Random(job.seed), _wave()[1]
    spec = job.spec if isinstance(job, TrainJob) else _first_designs(job.budget)[0]
    error = 10 ** (rng.uniform(-2, 0) - 0.05 * (spec.metadata.generation or 0))
    weights = orjson.dumps({"error": error})
    result, _ = stand_ins.trained(stand_ins.design(), error)
    along = {coordinate.name: rng.random() for coordinate in facts.coordinates}
    curve = tuple(error * (1 + rng.random()) for _ in range(CURVE_POINTS))
    stages = tuple(StageOutcome(optimizer=s.optimizer.kind, steps=40, ended="falling") for s in spec.stages)
    terms = {term.name: error * rng.random() for term in facts.terms}
    seen = {"stages": stages, "peak_at": along, "roughness": along, "unresolved": along}
    fields = {
        "model": hashlib.sha256(weights).hexdigest(),
        "spec": spec,
        "metrics": result.metrics.model_copy(update={"terms": terms}),
        "diagnostics": result.diagnostics.model_copy(update=seen),
        "curves": Curves(step=tuple(range(CURVE_POINTS)), loss=curve, mse=curve),
    }
    return result.model_copy(update=fields), weights
