"""A runtime and a designer that take no time, for everything between them to be tested at full depth."""

import hashlib
import math
import random
import shutil
from collections import Counter
from contextlib import contextmanager

import anyio
import orjson

from agentloop import api
from agentloop.agents.coordinator import read_reply
from agentloop.api.hosting import Backends
from agentloop.events.calls import Reply, Usage
from agentloop.events.design import DesignRequest, Proposal
from agentloop.events.entry import entry_after
from agentloop.events.folder import RunFolder
from agentloop.events.jobs import (
    Curves,
    Diagnostics,
    Estimated,
    EstimateJob,
    Metrics,
    PolishJob,
    StageOutcome,
    Trained,
)
from agentloop.events.log import open_writer, read_entries
from agentloop.events.settings import SearchSettings
from agentloop.events.types import CallAnswered, CallRequested, JobFinished, RunStarted
from agentloop.evolution.decisions import decide
from agentloop.evolution.transitions import apply, initial_state
from agentloop.problem.facts import CoordinateFacts, ProblemFacts, TermFacts
from agentloop.problem.source import TaskSource
from agentloop.spec.algorithm import AlgorithmSpec

USAGE = Usage(input_tokens=1000, output_tokens=100, cost=0.01)
WORST = Usage(input_tokens=2000, output_tokens=1000, cost=0.05)
FACTS = ProblemFacts(
    description="A rod.",
    definitions=("x in [0, 1]",),
    coordinates=(CoordinateFacts(name="x", role="space", periodic=False, order=2, frequency=2),),
    fields=("u",),
    unknown_constants=(),
    unknown_functions={},
    terms=tuple(
        TermFacts(
            name=category,
            category=category,
            text=text,
            place=place,
            dimension=1 - place,
            spans=() if place else (0,),
            fixed_points=2 * place or None,
            channels=3 - 2 * place,
            can_be_exact=bool(place),
        )
        for place, (category, text) in enumerate([("equation", "u_xx = -1"), ("boundary", "u = 0")])
    ),
    linear=True,
    is_box=True,
    materials=1,
    singular_points=0,
    can_march=False,
)


def design(width=16, rate=1e-3, **fields):
    return AlgorithmSpec.model_validate(
        {
            "network": {"kind": "mlp", "params": {"depth": 2, "width": width}},
            "stages": [{"optimizer": {"kind": "adam", "params": {"learning_rate": rate}}}],
            **fields,
        }
    )


def rate_of(spec):
    return spec.stages[0].optimizer["learning_rate"]


def trained(spec, error, *, residual=None, physics=None, steps=None):
    """A result, and weights that remember it."""
    weights = orjson.dumps({"spec": spec.model_dump(mode="json"), "error": error, "steps": steps})
    metrics = Metrics(
        mse=error**2,
        relative_l2=error,
        residual=error**2 if residual is None else residual,
        physics=error if physics is None else physics,
        terms={"equation": error, "boundary": error / 2},
        steps=steps or 500,
        exact_budget=steps is not None,
        work=1,
        parameters=spec.network.whole("width") ** 2,
    )
    diagnostics = Diagnostics(
        stages=(StageOutcome(optimizer="adam", steps=metrics.steps, ended="falling"),),
        dominant_term="equation",
        generalization=1.1,
        peak=4,
        peak_at={"x": 0.5},
        roughness={"x": 2},
    )
    steps = tuple(range(0, 500, 20))
    losses = tuple(error * (1 + 1 / (1 + step)) for step in steps)
    result = Trained(
        model=hashlib.sha256(weights).hexdigest(),
        spec=spec,
        metrics=metrics,
        diagnostics=diagnostics,
        curves=Curves(step=steps, loss=losses, mse=losses),
    )
    return result, weights


def run_job(source, job, models, **_):
    """The error falls as the learning rate nears 0.01 and as the work grows. A polish divides it."""
    if isinstance(job, EstimateJob):
        error = orjson.loads(models[job.model])["error"]
        verdict = "converged" if error <= 1e-3 else "uncertain"
        return Estimated(error_estimate=error, verdict=verdict, explanation="As it is."), None
    if isinstance(job, PolishJob):
        winner = orjson.loads(models[job.model])
        return trained(AlgorithmSpec.model_validate(winner["spec"]), winner["error"] / (2 + job.variant))
    error = (1e-4 + math.log10(rate_of(job.spec) / 0.01) ** 2) / (job.budget.steps or job.budget.work)
    return trained(job.spec, error, steps=job.budget.steps)


def proposal_text(spec, **fields):
    claims = {
        "parents": (),
        "changed_fields": (),
        "preserved_strengths": ("its network",),
        "avoided_failures": ("a rate that is too low",),
        "predicted_improvement": 0.3,
        "novelty_claim": "This rate has not been tried.",
        "rationale": "The loss was still falling.",
    }
    return Proposal(spec=spec, **(claims | fields)).model_dump_json(exclude_defaults=True)


def sensible(request):
    """A valid reply that follows from the request alone."""
    if not isinstance(request, DesignRequest):
        return '{"directive": "Tune the rate."}'
    rng = random.Random(request.seed)
    if not request.parents:
        return proposal_text(design(rng.randint(8, 32), 10 ** rng.uniform(-6, -3.5)))
    rate = min(1, max(1e-7, rate_of(request.parents[0].spec) * 10 ** rng.uniform(-0.2, 0.6)))
    width = request.parents[-1].spec.network.whole("width")
    return proposal_text(design(width, rate), predicted_improvement=round(rng.random(), 2))


def erratic(request):
    """Sensible, with nonsense and with duplicates of its neighbours among its replies."""
    draw = random.Random(request.seed + 1).random()
    if draw < 0.15:
        return "I would rather not."
    if draw < 0.4 and isinstance(request, DesignRequest):
        return proposal_text(design(8, 1e-5 * (1 + request.generation)))
    return sensible(request)


class Gauge:
    """Counts what is under way, and remembers the most."""

    def __init__(self):
        self.now = self.most = 0

    @contextmanager
    def held(self):
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            yield
        finally:
            self.now -= 1


class Stage:
    """Scripted designers and workers in this process. A script may raise, to stand for a fault."""

    def __init__(self, reply=sensible, run=run_job, call_delay=lambda: 0, job_delay=lambda: 0, llm=True):
        self.reply, self.run, self.llm = reply, run, llm
        self.call_delay, self.job_delay = call_delay, job_delay
        self.requests, self.jobs, self.asked = [], [], Counter()
        self.calling, self.training = Gauge(), Gauge()
        self.backends = Backends(
            designer=lambda settings: _Designer(self, settings.llm),
            worker=lambda _: _Worker(self),
            device=str,
        )

    def resume(self, run, **options):
        return api.resume(run, backends=self.backends, **options).summary

    def search(self, run, **options):
        """Search a problem that exists only as facts, which spares the test the parsing of a task."""
        settings = {name: options.pop(name) for name in SearchSettings.model_fields if name in options}
        write_log(run, [entry_after(None, start_event(**settings), "user")])
        return self.resume(run, **options)


class _Designer:
    def __init__(self, stage, name):
        self.stage, self.name, self.reads_prompts = stage, name, stage.llm

    def worst_case(self, request, prompt):
        return WORST if self.reads_prompts else Usage()

    async def answer(self, request, prompt):
        self.stage.requests.append(request)
        self.stage.asked[self.name, getattr(request, "operator", "reflection")] += 1
        with self.stage.calling.held():
            await anyio.sleep(self.stage.call_delay())
            usage = USAGE if self.reads_prompts else Usage()
            return Reply(text=self.stage.reply(request), model=self.name, usage=usage)

    async def aclose(self):
        pass


class _Worker:
    def __init__(self, stage):
        self.stage = stage

    async def start(self):
        pass

    async def run(self, source, job, models, progress):
        self.stage.jobs.append(job)
        progress(0.5)
        with self.stage.training.held():
            await anyio.sleep(self.stage.job_delay())
            return self.stage.run(source, job, models)

    async def aclose(self):
        pass


def start_event(has_reference=True, **settings):
    return RunStarted(
        name="rod",
        source=TaskSource(file_name="rod.toml", text=""),
        facts=FACTS,
        has_reference=has_reference,
        settings=SearchSettings(**settings),
    )


class Simulation:
    """A search with no log and no event loop. `arrival` chooses which open request is answered next."""

    def __init__(self, reply=sensible, run=run_job, arrival=None, **settings):
        self.reply, self.run, self.arrival = reply, run, arrival
        self.events = [start_event(**settings)]
        self.state = initial_state(self.events[0])
        self.requests, self.models = [], {}
        self.finish()

    def add(self, event):
        self.events.append(event)
        self.state = apply(self.state, event)

    def finish(self):
        while not self.state.ending:
            waiting = self.state.unanswered()
            early = waiting and self.arrival and self.arrival.random() < 0.5
            decision = None if early else decide(self.state, read_reply)
            self.add(decision or self._result(self.arrival.choice(waiting) if self.arrival else waiting[0]))

    def _result(self, event):
        if isinstance(event, CallRequested):
            self.requests.append(self.state.calls[event.key].request)
            return CallAnswered(
                key=event.key, reply=Reply(text=self.reply(self.requests[-1]), model="scripted")
            )
        result, weights = self.run(None, event.job, self.models)
        if weights:
            self.models[result.model] = weights
        return JobFinished(key=event.key, result=result)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


def entries_of(run):
    return list(read_entries(RunFolder(run)))


def events_of(run, kind=object):
    return [event for entry in entries_of(run) if isinstance(event := entry.event(), kind)]


def write_log(run, entries, models_from=None):
    async def write():
        async with open_writer(RunFolder(run)) as log:
            await log.extend(entries)

    anyio.run(write)
    if models_from:
        shutil.copytree(models_from / "models", run / "models")
    return run


def rechained(entries):
    """What a careful forger would do after altering an entry."""
    chain = []
    for seq, entry in enumerate(entries, 1):
        entry = entry._replace(seq=seq)
        chain.append(entry._replace(hash=entry.chained_hash(chain[-1].hash if chain else "")))
    return chain
