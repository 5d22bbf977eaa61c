"""How large a design is on a problem, and the work of one pass through it.

The rates are those of one core of a server processor. `benchmarks/cost_model.py` compares the whole model
with the machine at hand.
"""

import math
from dataclasses import dataclass

from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.layout import batches
from agentloop.spec.modes import feature_count, grid_counts, modes, modes_by_axis, pieces

FLOPS = 100e9
"""Of a large product in float64."""
ELEMENT = 1e-9
"""One pass over one number."""
CALL = 4e-6
"""One tensor operation, however small."""


@dataclass(frozen=True)
class Size:
    """Of one window."""

    parameters: int
    last_layer: int
    rows: float
    setup: float
    """The work of one draw of points."""
    forward: float
    """The work of one evaluation of all residuals."""
    jacobian: float
    """The work of their Jacobian, without writing it out."""
    numbers: float
    """Held by one evaluation."""
    once: float = 0.0
    """Work that all windows share."""


def _pole_features(spec: AlgorithmSpec, facts: ProblemFacts) -> int:
    if spec.enrichment.kind != "poles":
        return 0
    outlines = {term.place for term in facts.terms if term.spans is None and term.dimension == 1}
    poles = spec.enrichment.whole("count") * (facts.singular_points + 2)
    return 4 * (poles + spec.enrichment.whole("order") * len(outlines))


def _tensor_size(spec: AlgorithmSpec, facts: ProblemFacts) -> Size:
    """Its `forward` is one pass from the coefficients to the rows, or back."""
    lengths, counts, fields = modes_by_axis(spec, facts), grid_counts(spec, facts), len(facts.fields)
    nodes, parameters = math.prod(counts), fields * math.prod(lengths)
    equations = sum(term.category == "equation" for term in facts.terms)
    sums = tables = bases = 0.0
    block = fields
    for axis, coordinate in enumerate(facts.coordinates):
        entries = counts[axis] * lengths[axis]
        rest = math.prod(counts[:axis]) * math.prod(lengths[axis + 1 :])
        sums += fields * (axis + 2) * entries * (4 * rest / FLOPS + 0.4 * ELEMENT)
        tables += entries * (coordinate.order + 1)
        if coordinate.role == "time" or coordinate.periodic:
            block *= 2 if coordinate.periodic else lengths[axis]
        else:
            bases += fields * lengths[axis] ** 3 * ELEMENT
    slopes = fields * equations * (len(lengths) + 1)
    calls = 3 * fields * len(lengths) ** 2 + 2 * (slopes + len(facts.terms))
    blocks = parameters * block
    forward = sums + (nodes * slopes + blocks) * 0.6 * ELEMENT + calls * CALL
    setup = 6 * forward + blocks * (20 + block) * ELEMENT + 50 * (len(facts.terms) + slopes) * CALL
    numbers = 4 * nodes * slopes + 5 * blocks + (1 + fields) * tables
    once = bases + 15 * tables * ELEMENT
    return Size(parameters, parameters, nodes * equations, setup, forward, 0, numbers, once)


def _network(spec: AlgorithmSpec, inputs: int, fields: int) -> tuple[int, int, int]:
    """The parameters of one network and of its last layer, and its pointwise work on each channel."""
    network = spec.network
    if network.kind == "separable":
        rank = network.whole("rank")
        return inputs * rank + (rank + 1) * fields, (rank + 1) * fields, 2 * inputs + 30 * rank
    if not network.has_layers:
        return (inputs + 1) * fields, (inputs + 1) * fields, inputs
    width, depth = network.whole("width"), network.whole("depth")
    first, later, joins, blends = {
        "resmlp": (1, depth - 1, depth - 1, 0),
        "modified_mlp": (3, depth - 1, depth, 0),
        "piratenet": (3, 3 * depth, 3 * depth, depth),
    }.get(network.kind, (1, depth - 1, 0, 0))
    slopes, last = (first + later) * (spec.activation["adaptive"] > 0), (width + 1) * fields
    parameters = (first * (inputs + 1) + later * (width + 1)) * width + blends + slopes + last
    return (
        parameters,
        last,
        width * ((first + later) * (1 + 2 * (spec.activation.kind == "gelu")) + joins + slopes),
    )


def size(spec: AlgorithmSpec, facts: ProblemFacts) -> Size:
    if spec.network.kind == "tensor":
        return _tensor_size(spec, facts)
    poles, inputs = _pole_features(spec, facts), feature_count(spec, facts)
    each, last, pointwise = _network(spec, inputs + poles, len(facts.fields))
    degree = spec.physical_parameters.whole("degree")
    unknowns = len(facts.unknown_constants) + sum(
        len(modes((degree,) * arguments, 2.0)) for arguments in facts.unknown_functions.values()
    )
    narrow = 0.5 if spec.precision == "float32" else 1
    calls = 20 * len(facts.coordinates) if spec.network.is_product else 5
    rows = setup = forward = jacobian = numbers = 0.0
    for points, channels, terms, met in batches(spec, facts):
        carried = points * channels
        one = (
            narrow * carried * (2 * each / FLOPS + 0.5 * pointwise * ELEMENT)
            + (met * calls + 5 * terms) * CALL
        )
        rows += points * terms
        setup += 250 * CALL * met + carried * (12 * inputs + 40 * poles) * ELEMENT
        forward += one
        jacobian += 1.3 * terms * one
        numbers += carried * (inputs + poles + (3 * pointwise if spec.network.has_layers else 0))
    networks = pieces(spec, facts)
    return Size(
        networks * each + unknowns, networks * last + unknowns, rows, setup, forward, jacobian, numbers
    )
