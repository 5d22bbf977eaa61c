"""Requests of every kind, from a usual run and from one that is as large as can be."""

import hashlib
import json
import random

from agentloop.events.design import DesignRequest, Lesson, Member, Memory, ReflectionRequest, Rejection
from agentloop.events.jobs import Diagnostics, Metrics, StageOutcome
from agentloop.problem.facts import CoordinateFacts, ProblemFacts, TermFacts
from agentloop.spec.algorithm import AlgorithmSpec, Component
from agentloop.spec.budget import Budget
from agentloop.spec.catalogue import CATALOGUE, MOST_STAGES
from agentloop.spec.identity import changes, describe, fingerprint

AGENTS = ("proposal", "mutation", "crossover", "reflection")
MODELS = {
    "anthropic": "claude-opus-5-6",
    "openai": "gpt-6.2-sol",
    "azure": "gpt-6.2-sol",
    "deepseek": "deepseek-flash",
    "openrouter": "anthropic/claude-opus-5.6",
    "gemini": "gemini-3.8-flash",
    "ollama": "smol:360m",
    "vllm": "smol",
    "llamacpp": "smol",
    "compatible": "smol",
}
# With no telltale prefix, so that only knowing the key can hide it.
KEYS = {
    provider: "Q" + hashlib.sha256(provider.encode()).hexdigest()[:40].upper() + "wXyZ" for provider in MODELS
}


def holds_part_of(key, text):
    return key[-4:] in text or any(key[start : start + 8] in text for start in range(len(key) - 7))


def term(name, category, text):
    return TermFacts(
        name=name,
        category=category,
        text=text,
        place=0,
        dimension=1,
        spans=(0,),
        fixed_points=None,
        channels=3,
        can_be_exact=category != "equation",
    )


def coordinate(name, role="space"):
    return CoordinateFacts(name=name, role=role, periodic=False, order=2, frequency=6.283)


STRING = ProblemFacts(
    description="A string with fixed ends, released from rest.",
    definitions=("x in [0, 1]", "t in [0, 1]", "c = 2"),
    coordinates=(coordinate("x"), coordinate("t", "time")),
    fields=("u",),
    unknown_constants=(),
    unknown_functions={},
    terms=(
        term("equation", "equation", "u_tt = c^2 * u_xx"),
        term("left", "boundary", "x = 0: u = 0"),
        term("right", "boundary", "x = 1: u = 0"),
        term("shape", "initial", "t = 0: u = sin(pi*x) + 0.5*sin(4*pi*x)"),
        term("speed", "initial", "t = 0: u_t = 0"),
    ),
    linear=True,
    is_box=True,
    materials=1,
    singular_points=0,
    can_march=True,
)
STEADY = STRING.model_copy(update={"coordinates": (coordinate("x"), coordinate("y")), "can_march": False})
LONG_FORMULA = " + ".join(f"0.{n}731*sin({n}*pi*x)*u_xx" for n in range(1, 200))
HUGE = ProblemFacts(
    description="Температура 温度 \x00 " * 3000,
    definitions=tuple(f"f{n} = {LONG_FORMULA}" for n in range(100)),
    coordinates=(*(coordinate(f"x{n}") for n in range(30)), coordinate("t", "time")),
    fields=tuple(f"concentration_{n}" for n in range(50)),
    unknown_constants=tuple(f"rate_{n}" for n in range(50)),
    unknown_functions={"source": 2},
    terms=tuple(term(f"term_{n}", "equation" if n < 50 else "boundary", LONG_FORMULA) for n in range(300)),
    linear=False,
    is_box=False,
    materials=3,
    singular_points=7,
    can_march=True,
)


def usual_design(rng):
    return AlgorithmSpec(
        features={"kind": "sine", "params": {"count": rng.randint(100, 900), "scale": rng.randint(2, 30)}},
        stretch={"t": 2},
        network={"kind": "mlp", "params": {"depth": 2, "width": 16}},
        constraints={"boundary": "exact"},
        sampling={"kind": "adaptive", "params": {"points": 2000}},
        stages=[
            {"optimizer": {"kind": "adam", "params": {"learning_rate": 0.003}}, "share": 0.25},
            {"optimizer": "levenberg_marquardt"},
        ],
    )


def wordy_design(rng):
    """Every slot at its kind with the most parameters, each with seventeen digits, and many weights."""

    def component(slot):
        declared = max(CATALOGUE[slot].values(), key=lambda kind: len(kind.parameters))
        draws = {
            p.name: (rng.randint if p.integer else rng.uniform)(p.low, p.high) for p in declared.parameters
        }
        return {"kind": declared.kind, "params": draws}

    slots = {name: component(held.slot) for name, held in AlgorithmSpec() if isinstance(held, Component)}
    stages = [
        {"optimizer": component("optimizer"), "schedule": component("schedule"), "share": 1 + rng.random()}
        for _ in range(MOST_STAGES)
    ]
    return AlgorithmSpec(**slots, stages=stages, loss_weights={f"term_{n}": rng.random() for n in range(60)})


def member(spec, facts, rng):
    along = {coordinate.name: rng.random() for coordinate in facts.coordinates}
    metrics = Metrics(
        mse=1e-7,
        relative_l2=3e-4,
        residual=1e-5,
        physics=4e-3,
        terms={term.name: rng.random() / 1000 for term in facts.terms},
        steps=900,
        exact_budget=False,
        work=9.8,
        parameters=1234,
    )
    diagnostics = Diagnostics(
        stages=[StageOutcome(optimizer=s.optimizer.kind, steps=450, ended="falling") for s in spec.stages],
        dominant_term=facts.terms[0].name,
        generalization=1.7,
        peak=23,
        peak_at=along,
        roughness=along,
        unresolved=along,
    )
    score = rng.random() / 1000
    return Member(
        fingerprint=fingerprint(spec),
        generation=1,
        spec=spec,
        score=score,
        metrics=metrics,
        diagnostics=diagnostics,
    )


def lesson(child, parent, failure=None):
    return Lesson(
        generation=child.generation,
        operator="mutation",
        fingerprint=child.fingerprint,
        changes=changes(parent.spec, child.spec),
        summary=describe(child.spec),
        score=None if failure else child.score,
        parent_score=parent.score,
        failure=failure,
    )


def request(agent, facts=STRING, *, design=usual_design, size=8, chatter="Raise the scale.", **fields):
    rng = random.Random(0)
    members = sorted((member(design(rng), facts, rng) for _ in range(size)), key=lambda one: one.score)
    lessons = [lesson(child, members[0]) for child in members[1:]]
    failures = [*lessons[1:], lesson(members[1], members[0], chatter)]
    best = members[0].score
    shared = {
        "generation": 2,
        "seed": 0,
        "facts": facts,
        "budget": Budget(work=10),
        "objective": "auto",
        "memory": Memory(
            best=best,
            generation_best=best,
            previous_best=2 * best,
            successes=lessons,
            failures=failures,
            directive=chatter,
        ),
        "population": members,
    }
    if agent == "reflection":
        return ReflectionRequest(**shared | {"lessons": lessons} | fields)
    own = {
        "operator": agent,
        "slot": 0,
        "parents": members[: AGENTS.index(agent)],
        "forbidden": [f"{rng.getrandbits(64):016x}" for _ in range(10 * size)],
    }
    return DesignRequest(**shared | own | fields)


def largest_request(agent):
    chatter = 'Ünï "0123456789" \x01 ' * 2000
    return request(
        agent,
        HUGE,
        design=wordy_design,
        size=40,
        chatter=chatter,
        budget=Budget(work=1500, steps=10_000),
        rejections=[Rejection(reply=chatter, reason=chatter)] * 10,
    )


def proposal_text(spec=None, **fields):
    """A valid reply, unless `spec` or `fields` spoil it."""
    claims = {
        "parents": [],
        "changed_fields": [],
        "preserved_strengths": [],
        "avoided_failures": [],
        "predicted_improvement": 0.5,
        "novelty_claim": "New.",
        "rationale": "It should work.",
    }
    return json.dumps({"spec": spec or {}} | claims | fields)
