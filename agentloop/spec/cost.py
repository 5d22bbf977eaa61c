"""What a design costs on a problem, and how many steps a budget buys it.

The model is static, so a budget gives the same step counts on every machine.
"""

import itertools
from collections.abc import Sequence

from agentloop.problem.facts import ProblemFacts
from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec, Stage
from agentloop.spec.applicability import objections
from agentloop.spec.budget import MEMORY_CEILING, Budget
from agentloop.spec.layout import is_linear, rounds, solves_in_blocks
from agentloop.spec.modes import divisible, pieces
from agentloop.spec.size import CALL, ELEMENT, FLOPS, Size, size

LINEARIZED_PARAMETERS = 2000
"""A larger model is linearized in its last layers alone."""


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


def _solve(spec: AlgorithmSpec, facts: ProblemFacts, sizes: Size, rate: float) -> tuple[float, float]:
    """Of one `least_squares` step. If the problem is nonlinear, corrections follow it."""
    passes = 1 if is_linear(spec, facts) else 2
    if solves_in_blocks(spec, facts):
        count = pieces(spec, facts)
        width = sizes.last_layer / count
        front = 0.5 + 0.5 * count ** (1 - 1 / len(divisible(facts)))
        flops = width**2 * (sizes.rows + sizes.last_layer * (0.3 + front + front**2))
        numbers = width * (2 * sizes.rows + sizes.last_layer * (1 + front))
        return 3 * passes * sizes.forward + flops / rate + 7 * passes * numbers * ELEMENT, 1.3 * numbers
    entries = sizes.rows * sizes.last_layer
    work = 2 * passes * sizes.forward + entries * (
        2.1 * sizes.last_layer / rate + (14 + 3 * passes) * ELEMENT
    )
    return work + 100 * CALL, 2.2 * entries + 2 * sizes.last_layer**2


def _step(stage: Stage, spec: AlgorithmSpec, facts: ProblemFacts, sizes: Size) -> tuple[float, float]:
    """The work of one evaluation, and the numbers that it holds."""
    rate = FLOPS * (2 if spec.precision == "float32" else 1)
    kind, gradient = stage.optimizer.kind, 3 * sizes.forward + 15 * CALL
    if kind == "levenberg_marquardt":
        small, large = sorted((sizes.rows, sizes.parameters))
        fresh = sizes.jacobian + large * small * (small / rate + 1.5 * ELEMENT)
        each = 2 * sizes.forward + small**3 / 1.5 / rate + small * (2 * small + large) * ELEMENT + 40 * CALL
        # A rejected step uses its Jacobian again.
        return 0.6 * fresh + each, 2 * small * large + 3 * small**2
    if kind == "least_squares":
        return _solve(spec, facts, sizes, rate)
    if kind == "newton_krylov":
        return 2.2 * sizes.forward, 10 * sizes.parameters
    if kind == "ssbroyden":
        return 0.65 * gradient + 20 * CALL + sizes.parameters**2 * 0.4 * ELEMENT, sizes.parameters**2
    if kind == "soap":
        side = max(spec.network.values.get("width", 0), sizes.last_layer / len(facts.fields))
        layers = sizes.parameters / side**2 + 2
        turning = (8 + 180 / stage.optimizer["refresh"]) * side**3 / (0.7 * rate)
        return gradient + layers * 10 * CALL + max(
            1, layers - 2
        ) * turning, 8 * sizes.parameters + 4 * side**2
    if kind == "lbfgs":
        kept = 4 * stage.optimizer["history"] * sizes.parameters
        return 0.8 * gradient + 30 * CALL + 0.6 * kept * ELEMENT, kept
    return gradient + 2 * sizes.parameters * ELEMENT, 8 * sizes.parameters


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
        choosing += 3 * sizes.rows * columns**2 / FLOPS
    setup = sizes.once + spec.windows * draws * (sizes.setup + choosing)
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
