"""The settings of a run: those that shape its result, and those that only shape its wall time and cost."""

from typing import Annotated, Literal, get_args

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec

Agent = Literal["proposal", "mutation", "crossover", "reflection"]
AGENTS: tuple[Agent, ...] = get_args(Agent)
Objective = Literal["auto", "physics", "mse", "pareto"]
Baseline = Literal["random", "tpe", "independent"]
ABLATIONS = ("memory", "deduplication", "crossover", "elitism", "diversity")
"""The settings that each switch off one mechanism of the search."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Slots(Record):
    """How many designs a generation asks for."""

    first_proposals: PositiveInt
    """In generation zero. The others are for each later generation."""
    proposals: NonNegativeInt
    mutations: NonNegativeInt
    crossovers: NonNegativeInt


class SearchSettings(Record):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    generations: PositiveInt = 8
    trainings: PositiveInt = 4
    """Successful ones, in each generation."""
    population: PositiveInt = 8
    slots: Slots | None = None
    """By default they grow with `trainings`."""
    effort: Positive = 1.0
    steps: PositiveInt | None = None
    """Exactly this many optimizer evaluations for each design, in place of equal effort."""
    grid: Annotated[int, Field(ge=2)] | None = None
    objective: Objective = "auto"
    max_residual: Positive | None = None
    tolerance: NonNegative | None = 1e-11
    early_stop: bool = True
    """On a plateau, and at the noise in the data."""
    polish: bool = True
    start: tuple[AlgorithmSpec, ...] = ()
    """Designs that generation zero trains first. If they fill it, no designer is asked."""
    denied: tuple[str, ...] = ()
    """The components that no design may use, each as `slot.kind`."""
    activations: tuple[str, ...] = ()
    """The user's own, each as `name = formula`."""
    baseline: Baseline | None = None
    """In place of evolution: proposals alone, each trained as it comes."""
    memory: bool = True
    """Designers are told the lessons and the directive."""
    deduplication: bool = True
    crossover: bool = True
    elitism: bool = True
    """The best designs always survive."""
    diversity: bool = True
    """Distance from other designs counts, in selection and in survival."""


class Operations(Record):
    """These may change whenever a run is resumed, and stay out of its digest."""

    workers: PositiveInt | None = None
    """By default, one for each core that a generation can use."""
    threads: PositiveInt = 1
    device: str = "cpu"
    concurrency: PositiveInt = 20
    max_cost: NonNegative | None = None
    max_tokens: NonNegativeInt | None = None
    designers: dict[Agent, dict[str, JsonValue]] = {}
    """Each agent's provider settings, which hold no secret."""
