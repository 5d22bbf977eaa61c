"""How a winner grows for its polish: more steps do nothing for a model that has converged."""

from collections.abc import Mapping

from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.cost import is_linear, rounds, size
from agentloop.spec.editing import (
    balanced_degrees,
    component,
    edited,
    fits,
    largest,
    stage,
    with_enough_points,
)
from agentloop.spec.modes import GRID_DIMENSIONS, degrees


def grown(
    spec: AlgorithmSpec, facts: ProblemFacts, budget: Budget, variant: int, unresolved: Mapping[str, float]
) -> AlgorithmSpec:
    """Even variants grow it a little and odd ones much, as far as the budget allows."""
    bold = bool(variant % 2)
    spec = spec.replace(precision="float64")
    if spec.network.kind == "linear":
        return _more_features(spec, facts, budget, bold, unresolved)
    return _wider(spec, facts, budget, bold)


def witness(spec: AlgorithmSpec, facts: ProblemFacts) -> AlgorithmSpec:
    """A spectral basis in full precision, on ample points, in which to linearize about such a model."""
    dimension = len(facts.coordinates)
    if spec.features.kind != "spectral" or spec.network.kind != "linear":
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
    spec = edited(spec, {"stages": [solves]})

    def make(factor: float) -> AlgorithmSpec:
        """With `factor` times the resolution along each coordinate."""
        edits = _more_conditions(spec, max(1, factor) ** max(1, dimension - 1))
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
        return edited(denser, {"stages": [stage("lbfgs")]})
    if not bold:
        return second_order

    def make(factor: float) -> AlgorithmSpec:
        paths = ("network.width", "sampling.points")
        return edited(second_order, {path: float(second_order.effective[path]) * factor for path in paths})

    return largest(make, lambda design: fits(design, facts, budget, least_steps=300), 1, 1.8)
