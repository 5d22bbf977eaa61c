"""Changing a design by the dotted paths of its effective fields, and sizing it to a budget."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.catalogue import CATALOGUE, NAMED_NUMBERS, SHARE, Parameter, catalogue_with
from agentloop.spec.cost import RefusedDesignError, plan
from agentloop.spec.modes import GRID_DIMENSIONS, degrees, feature_count

Edits = Mapping[str, Any]
MOST_DIGITS = 14


def parameter_at(spec: AlgorithmSpec, path: str) -> Parameter | None:
    """The declaration of the number at a path."""
    head, _, rest = path.partition(".")
    if head in NAMED_NUMBERS and rest:
        return NAMED_NUMBERS[head]
    owner, _, name = path.rpartition(".")
    if name == "share":
        return SHARE
    kind = spec.effective.get(owner)
    return CATALOGUE[owner.rpartition(".")[2]][kind].parameter(name) if isinstance(kind, str) else None


def nearest(parameter: Parameter, value: float) -> float:
    """The closest value that the parameter allows, to three digits."""
    tidy = round(value) if parameter.integer else float(f"{value:.3g}")
    return min(max(tidy, parameter.low), parameter.high)


def component(slot: str, kind: str, **numbers: float) -> dict[str, Any]:
    declared = {parameter.name: parameter for parameter in CATALOGUE[slot][kind].parameters}
    return {"kind": kind, "params": {name: nearest(declared[name], value) for name, value in numbers.items()}}


def stage(optimizer: str, share: float = 1.0, **numbers: float) -> dict[str, Any]:
    return {"optimizer": component("optimizer", optimizer, **numbers), "share": share}


def edited(spec: AlgorithmSpec, edits: Edits) -> AlgorithmSpec:
    """Apply the edits. A number moves to the nearest value that its parameter allows."""
    tree = spec.model_dump(mode="json", exclude={"metadata"})
    for path, value in edits.items():
        head, _, rest = path.partition(".")
        *steps, last = [head, rest] if head in NAMED_NUMBERS and rest else path.split(".")
        node = tree
        for step in steps:
            node = node[int(step) if isinstance(node, list) else step]
        if parameter := parameter_at(spec, path):
            node.get("params", node)[last] = nearest(parameter, value)
        else:
            node[last] = value
    return AlgorithmSpec.model_validate(tree)


def swapped(spec: AlgorithmSpec, path: str, kind: str) -> AlgorithmSpec:
    """With another kind of component at a path, and those parameters that the two share."""
    slot, fields = path.rpartition(".")[2], spec.effective
    names = (p.name for p in CATALOGUE[slot][kind].parameters if f"{path}.{p.name}" in fields)
    return edited(spec, {path: component(slot, kind, **{n: float(fields[f"{path}.{n}"]) for n in names})})


def permitted(
    spec: AlgorithmSpec, denied: Collection[str], activations: Collection[str] = ()
) -> AlgorithmSpec:
    """With the nearest allowed kind, in the catalogue's order, in place of each that is denied."""
    for path, kind in spec.effective.items() if denied else ():
        slot = path.rpartition(".")[2]
        if f"{slot}.{kind}" in denied and path in spec.effective:
            kinds = list(catalogue_with(activations)[slot])
            at = kinds.index(str(kind))
            allowed = (other for other in (*kinds[at::-1], *kinds[at:]) if f"{slot}.{other}" not in denied)
            spec = swapped(spec, path, next(allowed, str(kind)))
    return spec


def fits(spec: AlgorithmSpec, facts: ProblemFacts, budget: Budget, least_steps: int = 0) -> bool:
    """Whether it can run, with at least so many evaluations for each window."""
    try:
        return sum(plan(spec, facts, budget).steps) >= least_steps * spec.windows
    except RefusedDesignError:
        return False


def largest(
    make: Callable[[float], AlgorithmSpec], allowed: Callable[[AlgorithmSpec], bool], low: float, high: float
) -> AlgorithmSpec:
    """The design of about the largest allowed size up to `high`, or else that of size `low`."""
    if allowed(spec := make(high)):
        return spec
    while high / low > 1.04:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if allowed(make(middle)) else (low, middle)
    return make(low)


def with_enough_points(spec: AlgorithmSpec, facts: ProblemFacts, surplus: float = 1.0) -> AlgorithmSpec:
    """Give fixed features somewhat more points than unknowns, so that they cannot fit the points alone."""
    if spec.network.is_product:
        return spec
    if spec.features.kind == "spectral" and len(facts.coordinates) <= GRID_DIMENSIONS:
        points = math.prod(1.15 * degree + 2 for degree in degrees(spec, facts))
        points *= 0.8 if spec.is_divided else 1 if facts.is_box else 2
    else:
        points = 2.5 * feature_count(spec, facts)
    return edited(spec, {"sampling.points": points * surplus})


def digits_of(tail: float) -> float:
    """How many digits a series resolves, given the relative size of its last coefficients."""
    return min(max(-math.log10(tail + 1e-17), 0.7), MOST_DIGITS)


def balanced_degrees(
    spec: AlgorithmSpec, facts: ProblemFacts, unresolved: Mapping[str, float]
) -> list[float]:
    """Degrees of the same product that would leave every coordinate about equally well resolved.

    Coefficients fall about geometrically, so the digits gained are in proportion to the degree.
    """
    digits = [digits_of(unresolved[c.name]) for c in facts.coordinates]
    mean = math.prod(digits) ** (1 / len(digits))
    return [n * (mean / gained) ** 0.8 for n, gained in zip(degrees(spec, facts), digits, strict=True)]
