"""What a design costs on a problem, and whether it can run at all.

The model is static, so a budget gives the same step counts on every machine. Its rates are those of one
core of a server processor; `benchmarks/cost_model.py` compares them with the machine at hand.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentloop.problem.facts import Category, ProblemFacts, TermFacts
from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec, Stage
from agentloop.spec.applicability import objections
from agentloop.spec.budget import MEMORY_CEILING, Budget
from agentloop.spec.modes import (
    GRID_DIMENSIONS,
    feature_count,
    grid_counts,
    modes,
    modes_by_axis,
    pieces,
    subdomains,
)

if TYPE_CHECKING:
    from agentloop.problem.model import Term

LINEARIZED_PARAMETERS = 2000
"""A larger model is linearized in its last layers alone."""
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
        spec.enrichment.kind != "none" or spec.features.kind == "gaussian"
    )


def loss_weight(spec: AlgorithmSpec, term: "Term") -> float:
    return math.prod(spec.loss_weights.get(name, 1) for name in {term.name, term.category})


def _is_exact(spec: AlgorithmSpec, term: TermFacts) -> bool:
    return term.can_be_exact and getattr(spec.constraints, term.category, "soft") == "exact"


def solves_in_blocks(spec: AlgorithmSpec, facts: ProblemFacts) -> bool:
    """An unknown would touch every subdomain."""
    return spec.is_divided and not (facts.unknown_constants or facts.unknown_functions)


def _points(spec: AlgorithmSpec, facts: ProblemFacts, term: TermFacts) -> float:
    dimension = len(facts.coordinates)
    boxes = pieces(spec, facts) if spec.is_divided else 1
    if term.fixed_points or spec.sampling.kind != "graded" or dimension > GRID_DIMENSIONS:
        return term.fixed_points or point_count(spec, term.category) * (
            boxes if term.dimension == dimension else 1
        )
    counts = grid_counts(spec, facts)
    near = (
        _NEAR_CORNER * crowds_corners(spec) * (facts.singular_points + 2 * (spec.enrichment.kind == "poles"))
    )
    if term.dimension == dimension:
        plain = facts.is_box and facts.materials == 1
        return boxes * math.prod(counts) * (1 if plain else facts.materials + 0.4) + near
    if term.spans is None:
        return point_count(spec, term.category) + near / 2
    return (
        math.prod(counts[axis] for axis in term.spans) * math.pow(boxes, len(term.spans) / dimension)
        + near / 4
    )


def _joints(spec: AlgorithmSpec, facts: ProblemFacts) -> Iterator[tuple[float, int, int]]:
    """The points, channels and terms of the joints across each coordinate."""
    counts = grid_counts(spec, facts)
    for count, parts, coordinate in zip(counts, subdomains(spec, facts), facts.coordinates, strict=True):
        if parts > 1 or (spec.layers and coordinate.role != "time"):
            each = (
                math.prod(counts) / count
                if spec.sampling.kind == "graded"
                else point_count(spec, "interface")
            )
            yield pieces(spec, facts) * each, 2 * coordinate.order, len(facts.fields) * coordinate.order


def _pole_features(spec: AlgorithmSpec, facts: ProblemFacts) -> int:
    if spec.enrichment.kind != "poles":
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


def _tensor_size(spec: AlgorithmSpec, facts: ProblemFacts) -> Size:
    """Its `forward` is one pass from the coefficients to the rows, or back."""
    lengths, counts, fields = modes_by_axis(spec, facts), grid_counts(spec, facts), len(facts.fields)
    nodes, parameters = math.prod(counts), fields * math.prod(lengths)
    equations = sum(term.category == "equation" for term in facts.terms)
    sums = tables = 0.0
    for axis, coordinate in enumerate(facts.coordinates):
        entries = counts[axis] * lengths[axis]
        rest = math.prod(counts[:axis]) * math.prod(lengths[axis + 1 :])
        sums += fields * (axis + 2) * entries * (2 * rest / _FLOPS + 0.3 * _ELEMENT)
        tables += entries * (coordinate.order + 1)
    slopes = fields * equations * (len(lengths) + 1)
    calls = 4 * fields * len(lengths) ** 2 + 3 * (slopes + len(facts.terms))
    forward = sums + nodes * slopes * 1.2 * _ELEMENT + calls * _CALL
    block = fields * math.prod(
        n if c.role == "time" else 1 + c.periodic for n, c in zip(lengths, facts.coordinates, strict=True)
    )
    blocks = parameters * block
    setup = 8 * forward + blocks * (40 + block) * _ELEMENT + 60 * (len(facts.terms) + slopes) * _CALL
    walled = [
        n for n, c in zip(lengths, facts.coordinates, strict=True) if c.role != "time" and not c.periodic
    ]
    bases = fields * sum(n**3 for n in walled) * 1.5 * _ELEMENT + 25 * tables * _ELEMENT
    numbers = 4 * nodes * slopes + 5 * blocks + (1 + fields) * tables
    return Size(parameters, parameters, nodes * equations, setup, forward + blocks * _ELEMENT, bases, numbers)


def _layers(spec: AlgorithmSpec, inputs: int, fields: int) -> tuple[list[int], list[int]]:
    """The widths of the hidden layers, and the parameters of all layers."""
    network = spec.network
    if network.kind == "separable":
        rank = network.whole("rank")
        return [rank], [inputs * rank, (rank + 1) * fields]
    if not network.has_layers:
        return [], [(inputs + 1) * fields]
    width, depth = network.whole("width"), network.whole("depth")
    first, later = {"modified_mlp": (3, depth - 1), "piratenet": (3, 3 * depth)}.get(
        network.kind, (1, depth - 1)
    )
    layers = [(inputs + 1) * width] * first + [(width + 1) * width] * later
    return [width] * len(layers), [*layers, (width + 1) * fields]


def size(spec: AlgorithmSpec, facts: ProblemFacts) -> Size:
    if spec.network.kind == "tensor":
        return _tensor_size(spec, facts)
    inputs = feature_count(spec, facts) + _pole_features(spec, facts)
    hidden, layers = _layers(spec, inputs, len(facts.fields))
    degree = spec.physical_parameters.whole("degree")
    unknowns = len(facts.unknown_constants) + sum(
        len(modes((degree,) * arguments, 2.0)) for arguments in facts.unknown_functions.values()
    )
    networks = pieces(spec, facts)
    parameters = networks * sum(layers) + unknowns
    places: dict[int, tuple[float, int, int]] = {}
    for term in facts.terms:
        if not _is_exact(spec, term):
            _, channels, count = places.get(term.place, (0, 0, 0))
            places[term.place] = _points(spec, facts, term), max(channels, term.channels), count + 1
    narrow = 0.5 if spec.precision == "float32" else 1
    rows = setup = forward = jacobian = numbers = 0.0
    for points, channels, count in (*places.values(), *_joints(spec, facts)):
        calls = networks * (15 + len(hidden) * (6 + 2 * channels))
        one = (
            narrow
            * points
            * channels
            * (2 * sum(layers) / _FLOPS + (inputs / 2 + 6 * sum(hidden)) * _ELEMENT)
        )
        rows += points * count
        setup += 250 * _CALL * networks + 12 * points * channels * inputs * _ELEMENT
        forward += one + calls * _CALL
        jacobian += count * (1.5 * (one + calls * _CALL) + narrow * points * parameters * 4 * _ELEMENT)
        numbers += points * channels * (inputs + 4 * sum(hidden))
    return Size(parameters, networks * layers[-1] + unknowns, rows, setup, forward, jacobian, numbers)


def _step(stage: Stage, spec: AlgorithmSpec, facts: ProblemFacts, sizes: Size) -> tuple[float, float]:
    """The work of one evaluation, and the numbers that it holds."""
    rate = _FLOPS * (2 if spec.precision == "float32" else 1)
    kind = stage.optimizer.kind
    if kind == "levenberg_marquardt":
        small, large = sorted((sizes.rows, sizes.parameters))
        fresh = sizes.jacobian + large * small**2 / rate
        each = 2 * sizes.forward + small**3 / 3 / rate + 3 * small * (small + large) * _ELEMENT / 2
        # A rejected step uses its Jacobian again.
        return 0.6 * fresh + each, 2 * small * large + 3 * small**2
    if kind == "least_squares" and solves_in_blocks(spec, facts):
        count = pieces(spec, facts)
        width = sizes.last_layer / count
        cut = sum(c.role != "time" and not c.periodic for c in facts.coordinates)
        front = 0.5 + 0.6 * count ** (1 - 1 / cut)
        flops = width**2 * (sizes.rows + sizes.last_layer * (0.3 + front + front**2))
        numbers = width * (2 * sizes.rows + 2 * sizes.last_layer * (1 + front))
        return 8 * sizes.forward + flops / rate + 8 * numbers * _ELEMENT, numbers
    if kind == "least_squares":
        entries = sizes.rows * sizes.last_layer
        work = 2 * sizes.forward + entries * (2.4 * sizes.last_layer / rate + 10 * _ELEMENT) + 100 * _CALL
        return work, 2.2 * entries + 2 * sizes.last_layer**2
    if kind == "newton_krylov":
        return 2.5 * sizes.forward, 10 * sizes.parameters
    if kind == "ssbroyden":
        return 2 * sizes.forward + 50 * _CALL + sizes.parameters**2 * _ELEMENT, sizes.parameters**2
    kept = 4 * stage.optimizer["history"] if kind == "lbfgs" else 8
    return 2 * sizes.forward + (30 * _CALL + kept * sizes.parameters * _ELEMENT), kept * sizes.parameters


def plan(spec: AlgorithmSpec, facts: ProblemFacts, budget: Budget) -> Plan:
    """Share the budget among the stages, or raise `RefusedDesignError`."""
    for objection in objections(spec, facts, budget.denied):
        raise RefusedDesignError(objection)
    if "=" in spec.activation.kind and spec.activation.kind not in budget.activations:
        raise RefusedDesignError(f"the activation {spec.activation.kind} is not offered in this run")
    sizes = size(spec, facts)
    step_work, held = zip(*(_step(stage, spec, facts, sizes) for stage in spec.stages), strict=True)
    columns = sizes.parameters if sizes.parameters <= LINEARIZED_PARAMETERS else sizes.last_layer
    # Measurements are judged, and unknown functions smoothed, through a dense Jacobian.
    infers = bool(facts.unknown_functions) or any(term.category == "data" for term in facts.terms)
    # A result is held as it is stored and sent, and an estimate opens several.
    stored = 6 * spec.windows * sizes.parameters
    memory = (sizes.numbers + stored + max(*held, 4 * infers * sizes.rows * columns)) * (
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
    if spec.network.kind == "tensor":
        setup += sizes.jacobian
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
