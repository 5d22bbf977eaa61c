"""What the executor is asked to do, and what comes back. Results hold no times, so they can be digested."""

from typing import Annotated, Literal

from pydantic import Field

from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget

Verdict = Literal["converged", "uncertain", "not_solved"]


class TrainJob(Record):
    kind: Literal["train"] = "train"
    spec: AlgorithmSpec
    budget: Budget
    seed: int
    grid: int | None = None
    """Score a reference formula on a grid of this many points a side, and not on scattered points."""


class PolishJob(Record):
    """Train a model further. The variant says how: each grows it in another way."""

    kind: Literal["polish"] = "polish"
    model: str
    variant: int
    budget: Budget
    seed: int
    grid: int | None = None


class EstimateJob(Record):
    """Judge a model without the reference, with the help of other models of the same problem."""

    kind: Literal["estimate"] = "estimate"
    model: str
    peers: tuple[str, ...]


class Metrics(Record):
    mse: float | None
    relative_l2: float | None
    """Of the worst field."""
    residual: float
    """The mean square of the scaled equations, on points that no design trains on."""
    physics: float
    """The size of all scaled residuals, over the spread of the fields: the score that needs no reference."""
    terms: dict[str, float]
    """The root mean square of each equation and condition."""
    steps: int
    exact_budget: bool
    work: float
    parameters: int


class StageOutcome(Record):
    optimizer: str
    steps: int
    ended: Literal["converged", "stalled", "falling"]


class Layer(Record):
    """Where the fields change fastest along a coordinate, in scaled units."""

    at: float
    width: float


class Diagnostics(Record):
    stages: tuple[StageOutcome, ...]
    dominant_term: str
    generalization: float
    """The residual on fresh points over that on the training points. Far above 1, points are too few."""
    peak: float
    """The largest equation residual over its root mean square. Far above 10, the trouble is local."""
    peak_at: dict[str, float]
    """In the user's coordinates."""
    roughness: dict[str, float]
    """How fast the trained fields vary along each coordinate, in radians per scaled unit."""
    crowded: dict[str, float] = {}
    """The end, -1 or 1, of each coordinate whose last quarter there holds most of the residual."""
    layers: dict[str, Layer] = {}
    """For each coordinate along which most of the change is in one thin layer."""
    unresolved: dict[str, float] = {}
    """For spectral features, the relative size of the last coefficients along each coordinate."""


class Curves(Record):
    step: tuple[int, ...]
    loss: tuple[float, ...]
    mse: tuple[float, ...] | None


class Trained(Record):
    kind: Literal["trained"] = "trained"
    model: str
    """The SHA-256 of the safetensors file."""
    spec: AlgorithmSpec
    """As trained: a polish may have grown it."""
    metrics: Metrics
    diagnostics: Diagnostics
    curves: Curves
    unknowns: dict[str, float] = {}


class Estimated(Record):
    kind: Literal["estimated"] = "estimated"
    error_estimate: float
    verdict: Verdict
    at_noise: bool = False
    """The fit is as good as the measurements allow."""
    explanation: str
    """In plain words: how accurate, where it is worst, and what to try."""
    uncertainties: dict[str, float] = {}
    """One standard deviation of each unknown constant."""
    inseparable: tuple[tuple[str, ...], ...] = ()
    """Groups of constants that the data cannot tell apart."""


class JobFailed(Record):
    kind: Literal["failed"] = "failed"
    reason: str


Job = Annotated[TrainJob | PolishJob | EstimateJob, Field(discriminator="kind")]
JobResult = Annotated[Trained | Estimated | JobFailed, Field(discriminator="kind")]
