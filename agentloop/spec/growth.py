"""How a winner grows for its polish: more steps do nothing for a model that has converged."""

from collections.abc import Mapping

from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.applicability import HIGHEST_DEGREE
from agentloop.spec.budget import Budget
from agentloop.spec.editing import (
    MOST_DIGITS,
    balanced_degrees,
    component,
    digits_of,
    edited,
    fits,
    largest,
    permitted,
    stage,
    with_enough_points,
)
from agentloop.spec.layout import is_linear, rounds
from agentloop.spec.modes import GRID_DIMENSIONS, degrees
from agentloop.spec.size import size


def grown(
    spec: AlgorithmSpec,
    facts: ProblemFacts,
    budget: Budget,
    variant: int,
    unresolved: Mapping[str, float],
    steps: int,
) -> AlgorithmSpec:
    """Even variants grow it a little and odd ones much, as far as the budget allows."""
    bold = bool(variant % 2)
    spec = spec.replace(precision="float64")
    if spec.network.kind == "tensor":
        return finer_tensor(spec, facts, budget, unresolved, steps, 5 if bold else 2, evenly=not bold)
    if spec.network.kind == "linear":
        return _more_features(spec, facts, budget, bold, unresolved)
    return _wider(spec, facts, budget, bold)


def finer_tensor(
    spec: AlgorithmSpec,
    facts: ProblemFacts,
    budget: Budget,
    unresolved: Mapping[str, float],
    steps: int,
    most: float,
    evenly: bool = False,
) -> AlgorithmSpec:
    """Gain up to `most` digits along the least resolved coordinates, or `evenly` along all.

    Digits grow in proportion to a degree, and by the order in time for each tenfold of the windows.
    `steps` are those that the design took.
    """
    digits = {name: digits_of(tail) for name, tail in unresolved.items()}
    if facts.time and spec.windows > 1:
        # Of a short series the last coefficient is not yet the error: the next one is.
        digits[facts.time.name] *= 1 + 1 / degrees(spec, facts)[facts.coordinates.index(facts.time)]
    least = min(digits.values())

    def make(gain: float) -> AlgorithmSpec:
        edits = {}
        for coordinate, degree in zip(facts.coordinates, degrees(spec, facts), strict=True):
            had = digits[coordinate.name]
            wanted = min(MOST_DIGITS, (had if evenly else least) + gain)
            if wanted > had and coordinate.role == "time" and spec.windows > 1:
                edits["training.count"] = spec.windows * 10 ** ((wanted - had) / (degree + 1))
            elif wanted > had:
                higher = min(degree * min(wanted / had, 4), 0.995 * HIGHEST_DEGREE)
                edits[f"stretch.{coordinate.name}"] = higher / spec.features["degree"]
        return edited(spec, edits)

    def allowed(design: AlgorithmSpec) -> bool:
        # A shorter window takes fewer steps.
        each = min(steps / spec.windows, 60) * (spec.windows / design.windows) ** 0.5
        return fits(design, facts, budget, least_steps=round(1.2 * each) + 4)

    return largest(make, allowed, 0.01, most)


def witness(spec: AlgorithmSpec, facts: ProblemFacts) -> AlgorithmSpec:
    """A spectral basis in full precision, on ample points, in which to linearize about such a model."""
    dimension = len(facts.coordinates)
    if spec.features.kind != "spectral" or spec.network.kind != "linear" or spec.is_divided:
        basis = component("features", "spectral", degree=100, norm=2 if dimension <= GRID_DIMENSIONS else 1)
        spec = edited(spec, {"features": basis, "stretch": {}})
    kept = {
        name: getattr(spec, name)
        for name in ("features", "stretch", "zoom", "zoom_at", "training", "physical_parameters")
    }
    plain = AlgorithmSpec.model_validate({**kept, "network": "linear", "sampling": "graded"})

    def make(degree: float) -> AlgorithmSpec:
        design = with_enough_points(edited(plain, {"features.degree": degree}), facts, 1.5)
        on_face = 8 * design.sampling["points"] ** (1 - 1 / dimension)
        return edited(design, dict.fromkeys(("sampling.boundary_points", "sampling.initial_points"), on_face))

    return largest(make, lambda design: size(design, facts).parameters <= 1200, 1, spec.features["degree"])


def _more_conditions(spec: AlgorithmSpec, factor: float) -> dict[str, float]:
    return {
        f"sampling.{name}": spec.sampling[name] * factor for name in ("boundary_points", "initial_points")
    }


def _more_features(
    spec: AlgorithmSpec, facts: ProblemFacts, budget: Budget, bold: bool, unresolved: Mapping[str, float]
) -> AlgorithmSpec:
    dimension = len(facts.coordinates)
    iterations = 1 if is_linear(spec, facts) else 12 if dimension == 1 else 6 if spec.windows > 1 else 3
    solves = stage("least_squares", iterations=iterations * rounds(spec, facts))
    spec = permitted(edited(spec, {"stages": [solves]}), budget.denied)

    def make(factor: float) -> AlgorithmSpec:
        """With `factor` times the resolution along each coordinate."""
        edits = _more_conditions(spec, max(1, factor) ** max(1, dimension - 1))
        if spec.layers:
            edits["enrichment.count"] = spec.layers + (0 if bold else 2) + (factor > 1.3)
        else:
            edits |= {f"enrichment.{name}": value * factor for name, value in spec.enrichment.values.items()}
        if spec.features.kind == "spectral":
            shape = balanced_degrees(spec, facts, unresolved) if bold and unresolved else degrees(spec, facts)
            for coordinate, degree in zip(facts.coordinates, shape, strict=True):
                edits[f"stretch.{coordinate.name}"] = degree * factor / spec.features["degree"]
        elif "count" in spec.features.values:
            edits["features.count"] = spec.features["count"] * factor**dimension
            if "scale" in spec.features.values and bold:
                edits["features.scale"] = spec.features["scale"] * factor**0.7
        return with_enough_points(edited(spec, edits), facts, 1.15)

    return largest(
        make,
        lambda design: fits(design, facts, budget),
        0.5,
        (2.2 if bold else 1.45) ** (2 if dimension == 1 else 1),
    )


def _wider(spec: AlgorithmSpec, facts: ProblemFacts, budget: Budget, bold: bool) -> AlgorithmSpec:
    denser = edited(spec, {"sampling.points": spec.sampling["points"] * 1.5, **_more_conditions(spec, 2)})
    if "rounds" in spec.sampling.values:
        denser = edited(denser, {"sampling.rounds": max(2 * spec.sampling["rounds"], 8)})
    second_order = edited(denser, {"stages": [stage("levenberg_marquardt", damping=1e-6)]})
    if not fits(second_order, facts, budget, least_steps=100):
        cheaper = [edited(denser, {"stages": [stage(kind)]}) for kind in ("ssbroyden", "lbfgs")]
        return next((design for design in cheaper if fits(design, facts, budget, least_steps=3000)), denser)
    if not bold:
        return second_order

    def make(factor: float) -> AlgorithmSpec:
        sizes = ("network.width",) if spec.network.has_layers else ("network.rank", "features.degree")
        paths = (*sizes, "sampling.points")
        return edited(second_order, {path: float(second_order.effective[path]) * factor for path in paths})

    return largest(make, lambda design: fits(design, facts, budget, least_steps=300), 1, 1.8)
