"""What a design costs on a problem, and whether it can run at all.

The model is static, so a budget gives the same step counts on every machine. Its rates are those of one
core of a server processor; `benchmarks/cost_model.py` compares them with the machine at hand.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from agentloop.problem.facts import Category, ProblemFacts, TermFacts
from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec, Stage, unknown_name
from agentloop.spec.budget import MEMORY_CEILING, Budget
from agentloop.spec.catalogue import NAMED_NUMBERS
from agentloop.spec.modes import MOST_MODES, degrees, modes, stretches

GRID_DIMENSIONS = 3
"""With more coordinates than this, graded points are scattered and not a grid."""
LINEARIZED_PARAMETERS = 2000
"""A larger model is linearized in its last layers alone."""
_HIGHEST_DEGREE = 2000
_NEAR_CORNER = 300
_FLOPS = 50e9
_ELEMENT = 1e-9
"""One pass over one number."""
_CALL = 4e-6
"""One tensor operation, however small."""


class RefusedDesignError(Exception):
    """The design cannot be trained on this problem within this budget. The message says why."""


class Plan(Record):
    parameters: int
    """Per window."""
    residuals: int
    steps: tuple[int, ...]
    """The most evaluations that each stage gets, summed over windows."""
    step_work: tuple[float, ...]
    setup_work: float

    def work_of(self, steps: Sequence[int]) -> float:
        return self.setup_work + sum(count * work for count, work in zip(steps, self.step_work, strict=True))

    @property
    def work(self) -> float:
        return self.work_of(self.steps)


def shared_out(total: int, shares: Sequence[float]) -> list[int]:
    """Whole numbers in proportion to the shares, which add up to exactly `total`."""
    sums = list(itertools.accumulate(shares))
    marks = [0, *(round(total * part / sums[-1]) for part in sums)]
    return [after - before for before, after in itertools.pairwise(marks)]


def rounds(spec: AlgorithmSpec, facts: ProblemFacts) -> int:
    """The smoothness of unknown functions is chosen anew in each round, so they need a few."""
    return max(int(spec.sampling.values.get("rounds", 1)), 3 if facts.unknown_functions else 1)


def is_linear(spec: AlgorithmSpec, facts: ProblemFacts) -> bool:
    """In the last layer, so that one solve is enough."""
    return facts.linear and spec.output_transform.kind == "linear"


def point_count(spec: AlgorithmSpec, category: Category) -> int:
    names = {"initial": "initial_points", "boundary": "boundary_points", "interface": "boundary_points"}
    return spec.sampling.whole(names.get(category, "points"))


def crowds_corners(spec: AlgorithmSpec) -> bool:
    """Graded points crowd towards singular points only for features that can follow them there."""
    return spec.sampling.kind == "graded" and (
        spec.enrichment.kind == "poles" or spec.features.kind == "gaussian"
    )


def grid_counts(spec: AlgorithmSpec, facts: ProblemFacts) -> list[int]:
    """The sides of a graded grid: in proportion to the modes of a spectral basis, or else to the stretch."""
    sides = (
        [n + 1.0 for n in degrees(spec, facts)]
        if spec.features.kind == "spectral"
        else stretches(spec, facts)
    )
    factor = (spec.sampling["points"] / math.prod(sides)) ** (1 / len(sides))
    return [max(2, round(side * factor)) for side in sides]


def feature_count(spec: AlgorithmSpec, facts: ProblemFacts) -> int:
    if spec.features.kind == "none":
        return sum(1 + coordinate.periodic for coordinate in facts.coordinates)
    if spec.features.kind == "spectral":
        return len(modes(degrees(spec, facts), spec.features["norm"])) - 1
    return spec.features.whole("count")


def _is_exact(spec: AlgorithmSpec, term: TermFacts) -> bool:
    return term.can_be_exact and getattr(spec.constraints, term.category, "soft") == "exact"


def _points(spec: AlgorithmSpec, facts: ProblemFacts, term: TermFacts) -> float:
    dimension = len(facts.coordinates)
    if term.fixed_points or spec.sampling.kind != "graded" or dimension > GRID_DIMENSIONS:
        return term.fixed_points or point_count(spec, term.category)
    counts = grid_counts(spec, facts)
    near = (
        _NEAR_CORNER * crowds_corners(spec) * (facts.singular_points + 2 * (spec.enrichment.kind == "poles"))
    )
    if term.dimension == dimension:
        plain = facts.is_box and facts.materials == 1
        return math.prod(counts) * (1 if plain else facts.materials + 0.4) + near
    if term.spans is None:
        return point_count(spec, term.category) + near / 2
    return math.prod(counts[axis] for axis in term.spans) + near / 4


def _pole_features(spec: AlgorithmSpec, facts: ProblemFacts) -> int:
    if spec.enrichment.kind == "none":
        return 0
    outlines = {term.place for term in facts.terms if term.spans is None and term.dimension == 1}
    poles = spec.enrichment.whole("count") * (facts.singular_points + 2)
    return 4 * (poles + spec.enrichment.whole("order") * len(outlines))


@dataclass(frozen=True)
class Size:
    """Of one window."""

    parameters: int
    last_layer: int
    rows: float
    setup: float
    forward: float
    """The work of one evaluation of all residuals."""
    jacobian: float
    """The work of their Jacobian."""
    numbers: float
    """Held by one evaluation."""


def size(spec: AlgorithmSpec, facts: ProblemFacts) -> Size:
    inputs = feature_count(spec, facts) + _pole_features(spec, facts)
    hidden = (
        [] if spec.network.kind == "linear" else [spec.network.whole("width")] * spec.network.whole("depth")
    )
    widths = [inputs, *hidden, len(facts.fields)]
    layers = [(fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(widths)]
    degree = spec.physical_parameters.whole("degree")
    unknowns = len(facts.unknown_constants) + sum(
        len(modes((degree,) * arguments, 2.0)) for arguments in facts.unknown_functions.values()
    )
    parameters = facts.materials * sum(layers) + unknowns
    places: dict[int, tuple[float, int, int]] = {}
    for term in facts.terms:
        if not _is_exact(spec, term):
            _, channels, count = places.get(term.place, (0, 0, 0))
            places[term.place] = _points(spec, facts, term), max(channels, term.channels), count + 1
    narrow = 0.5 if spec.precision == "float32" else 1
    rows = setup = forward = jacobian = numbers = 0.0
    for points, channels, count in places.values():
        calls = facts.materials * (15 + len(hidden) * (6 + 2 * channels))
        one = (
            narrow
            * points
            * channels
            * (2 * sum(layers) / _FLOPS + (inputs / 2 + 6 * sum(hidden)) * _ELEMENT)
        )
        rows += points * count
        setup += 250 * _CALL * facts.materials + 12 * points * channels * inputs * _ELEMENT
        forward += one + calls * _CALL
        jacobian += count * (1.5 * (one + calls * _CALL) + narrow * points * parameters * 4 * _ELEMENT)
        numbers += points * channels * (inputs + 4 * sum(hidden))
    return Size(parameters, facts.materials * layers[-1] + unknowns, rows, setup, forward, jacobian, numbers)


def _step(stage: Stage, spec: AlgorithmSpec, sizes: Size) -> tuple[float, float]:
    """The work of one evaluation, and the numbers that it holds."""
    rate = _FLOPS * (2 if spec.precision == "float32" else 1)
    kind = stage.optimizer.kind
    if kind == "levenberg_marquardt":
        small, large = sorted((sizes.rows, sizes.parameters))
        fresh = sizes.jacobian + large * small**2 / rate
        each = 2 * sizes.forward + small**3 / 3 / rate + 3 * small * (small + large) * _ELEMENT / 2
        # A rejected step uses its Jacobian again.
        return 0.6 * fresh + each, 2 * small * large + 3 * small**2
    if kind == "least_squares":
        entries = sizes.rows * sizes.last_layer
        work = 2 * sizes.forward + entries * (2.4 * sizes.last_layer / rate + 10 * _ELEMENT) + 100 * _CALL
        return work, 2.2 * entries + 2 * sizes.last_layer**2
    kept = 4 * stage.optimizer["history"] if kind == "lbfgs" else 8
    return 2 * sizes.forward + (30 * _CALL + kept * sizes.parameters * _ELEMENT), kept * sizes.parameters


def _require_applicable(spec: AlgorithmSpec, facts: ProblemFacts) -> None:
    terms = [*dict.fromkeys([*(t.category for t in facts.terms), *(t.name for t in facts.terms)])]
    coordinates = [coordinate.name for coordinate in facts.coordinates]
    for field in NAMED_NUMBERS:
        what, known = ("loss term", terms) if field == "loss_weights" else ("coordinate", coordinates)
        for name in getattr(spec, field):
            if name not in known:
                raise RefusedDesignError(f"{field}: {unknown_name(what, name, known)}")
    if any(c.periodic and f"zoom.{c.name}" in spec.effective for c in facts.coordinates):
        raise RefusedDesignError("a periodic coordinate cannot be zoomed")
    for category in ("initial", "boundary"):
        possible = any(term.can_be_exact and term.category == category for term in facts.terms)
        if getattr(spec.constraints, category) == "exact" and not possible:
            raise RefusedDesignError(f"no {category} condition of this problem can be exact; make it soft")
    if spec.windows > 1 and not facts.can_march:
        raise RefusedDesignError("windows need a time with all its conditions at the start, and no unknowns")
    if spec.windows > 1 and spec.constraints.initial == "exact":
        raise RefusedDesignError("with windows, constraints.initial must be soft")
    if spec.features.kind == "spectral" and not 0 < feature_count(spec, facts) < MOST_MODES - 1:
        raise RefusedDesignError(
            f"a spectral basis needs from 2 to {MOST_MODES} modes; change degree or norm"
        )
    if spec.features.kind == "spectral" and max(degrees(spec, facts)) > _HIGHEST_DEGREE:
        raise RefusedDesignError(f"degree times stretch is at most {_HIGHEST_DEGREE}")
    if spec.enrichment.kind == "poles" and not (facts.is_plane and spec.sampling.kind == "graded"):
        raise RefusedDesignError(
            "poles need graded sampling, and two space coordinates that are not periodic"
        )
    if spec.features.kind == "gaussian" and len(coordinates) > GRID_DIMENSIONS:
        raise RefusedDesignError(f"gaussian features cover at most {GRID_DIMENSIONS} coordinates")


def plan(spec: AlgorithmSpec, facts: ProblemFacts, budget: Budget) -> Plan:
    """Share the budget among the stages, or raise `RefusedDesignError`."""
    for path, kind in spec.effective.items():
        if (name := f"{path.rpartition('.')[2]}.{kind}") in budget.denied:
            raise RefusedDesignError(f"{name} is not allowed in this run")
    _require_applicable(spec, facts)
    sizes = size(spec, facts)
    step_work, held = zip(*(_step(stage, spec, sizes) for stage in spec.stages), strict=True)
    columns = sizes.parameters if sizes.parameters <= LINEARIZED_PARAMETERS else sizes.last_layer
    # Measurements are judged, and unknown functions smoothed, through a dense Jacobian.
    infers = bool(facts.unknown_functions) or any(term.category == "data" for term in facts.terms)
    memory = (sizes.numbers + max(*held, 4 * infers * sizes.rows * columns)) * (
        4 if spec.precision == "float32" else 8
    )
    about = f"{sizes.parameters} parameters on {sizes.rows:.0f} residuals"
    if memory > MEMORY_CEILING:
        raise RefusedDesignError(f"{about} need {memory / 1e9:.1f} GB, above {MEMORY_CEILING / 1e9:g} GB")

    steps = [
        0 if stage.has_share else stage.optimizer.whole("iterations") * spec.windows for stage in spec.stages
    ]
    draws = (
        1
        if rounds(spec, facts) == 1
        else sum(min(rounds(spec, facts), n // spec.windows or rounds(spec, facts)) for n in steps)
    )
    choosing = 5 * (sizes.forward + sizes.setup) if spec.sampling.kind == "adaptive" else 0
    if facts.unknown_functions:
        choosing += 2.4 * sizes.rows * columns**2 / _FLOPS
    setup = spec.windows * draws * (sizes.setup + choosing)
    sharing = [index for index, stage in enumerate(spec.stages) if stage.has_share]
    shares = [spec.stages[index].share for index in sharing]
    if budget.steps is None:
        spare = budget.work - setup - sum(count * work for count, work in zip(steps, step_work, strict=True))
        counts = [
            int(spare * share / sum(shares) / step_work[i]) for i, share in zip(sharing, shares, strict=True)
        ]
    elif sum(steps) > budget.steps or (not sharing and sum(steps) != budget.steps):
        raise RefusedDesignError(
            f"it cannot spend exactly {budget.steps} evaluations: its least_squares stages take {sum(steps)}"
        )
    else:
        counts = shared_out(budget.steps - sum(steps), shares)
        if min(counts, default=spec.windows) < spec.windows:
            raise RefusedDesignError(f"{budget.steps} evaluations leave a stage or a window without any")
    for index, count in zip(sharing, counts, strict=True):
        steps[index] = max(count, spec.windows)
    planned = Plan(
        parameters=sizes.parameters,
        residuals=round(sizes.rows),
        steps=tuple(steps),
        step_work=step_work,
        setup_work=setup,
    )
    if planned.work > budget.work * (1 + 1e-9):
        raise RefusedDesignError(
            f"{about} need {planned.work:.3g} units of work, above the ceiling of {budget.work:.3g}"
        )
    return planned
