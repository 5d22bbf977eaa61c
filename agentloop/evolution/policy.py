"""The numbers of the search, and what follows directly from them."""

import hashlib
import math
import random
from functools import cache
from typing import Any

from agentloop.events.design import Operator
from agentloop.events.settings import SearchSettings, Slots
from agentloop.spec import budget
from agentloop.spec.catalogue import CATALOGUE

REVISION = 2
"""Raise it when a change of code alters a decision or a prompt: in this package, the cost model, the parsing
of replies or the rendering. Replay then knows that old logs were decided otherwise."""

SLOTS_PER_TRAINING = {"first_proposals": 1.5, "proposals": 0.25, "mutations": 1.5, "crossovers": 0.5}
CYCLE: tuple[Operator, ...] = ("mutation", "crossover", "mutation", "proposal")
PARENT_ODDS = 0.5
"""Of each survivor against the one above it, as the parent of a mutation that is not of the best."""
ATTEMPTS = 3
REFILLS = 2
MOST_CHANGES = 3
Q_WEIGHTS = {"improvement": 0.40, "novelty": 0.30, "targeted": 0.15, "evidence": 0.10, "rationale": 0.05}
ELITES = 3
DIVERSITY = 0.5
"""The weight of distance against rank, for the survivors that are not elites."""
COMPETITIVE_PHYSICS = 10.0
LESSONS = 8
"""Of each kind, in the memory."""
PEERS = 6
PLATEAU_GENERATIONS = 3
PLATEAU_GAIN = 0.2

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "generations": 10,
        "trainings": 3,
        "population": 10,
        "slots": {"first_proposals": 20, "proposals": 0, "mutations": 10, "crossovers": 10},
        "steps": 10_000,
        "grid": 32,
        "objective": "mse",
        "tolerance": None,
        "early_stop": False,
        "polish": False,
    }
}


@cache
def policy_version() -> str:
    """The revision, and a hash of the numbers above, the budgets and the catalogue: tuning changes it too."""
    numbers = [item for scope in (globals(), vars(budget)) for item in scope.items() if item[0].isupper()]
    return f"{REVISION}-{hashlib.sha256(repr((numbers, CATALOGUE)).encode()).hexdigest()[:8]}"


def seed_for(settings: SearchSettings, purpose: str, key: object) -> int:
    return int.from_bytes(hashlib.sha256(f"{settings.seed}/{purpose}/{key}".encode()).digest()[:4]) >> 1


def uniform(settings: SearchSettings, purpose: str, key: object) -> float:
    # Of the generator's methods, only `random` is promised to stay the same in every Python.
    return random.Random(seed_for(settings, purpose, key)).random()


def slot_counts(settings: SearchSettings) -> Slots:
    return settings.slots or Slots(
        **{name: math.ceil(share * settings.trainings) for name, share in SLOTS_PER_TRAINING.items()}
    )


def reflects(settings: SearchSettings) -> bool:
    return settings.memory and not settings.baseline


def training_budget(settings: SearchSettings) -> budget.Budget:
    if settings.steps:
        return budget.Budget(
            work=budget.STEPS_WORK_CEILING,
            steps=settings.steps,
            denied=settings.denied,
            activations=settings.activations,
        )
    return budget.Budget(
        work=budget.TRAINING_WORK * settings.effort, denied=settings.denied, activations=settings.activations
    )


def polish_budgets(settings: SearchSettings) -> tuple[budget.Budget, ...]:
    """One for each variant."""
    if settings.steps or not settings.polish:
        return ()
    each = budget.Budget(
        work=budget.POLISH_WORK * settings.effort, denied=settings.denied, activations=settings.activations
    )
    return (each,) * budget.POLISH_VARIANTS
