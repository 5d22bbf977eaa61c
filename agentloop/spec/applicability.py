"""Which designs make sense on a problem, whatever they cost."""

from collections.abc import Collection, Iterator

from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec, unknown_name
from agentloop.spec.catalogue import NAMED_NUMBERS
from agentloop.spec.modes import GRID_DIMENSIONS, MOST_MODES, MOST_PIECES, degrees, divisible, modes, pieces

HIGHEST_DEGREE = 2000


def has_plain_boxes(facts: ProblemFacts) -> bool:
    """One material fills a box, nothing is inferred, and every term holds on a box, such as a face."""
    kinds = ("equation", "initial", "boundary")
    return (
        facts.is_box
        and facts.materials == 1
        and not (facts.unknown_constants or facts.unknown_functions)
        and all(term.category in kinds and term.spans is not None for term in facts.terms)
    )


def objections(spec: AlgorithmSpec, facts: ProblemFacts, denied: Collection[str]) -> Iterator[str]:
    """Only the first is sure to be sound: each may take for granted that there is none before it."""
    for path, kind in spec.effective.items() if denied else ():
        if (name := f"{path.rpartition('.')[2]}.{kind}") in denied:
            yield f"{name} is not allowed in this run"
    yield from _coordinates_and_terms(spec, facts)
    yield from _products(spec, facts)
    yield from _features(spec, facts)


def _coordinates_and_terms(spec: AlgorithmSpec, facts: ProblemFacts) -> Iterator[str]:
    terms = [*dict.fromkeys([*(t.category for t in facts.terms), *(t.name for t in facts.terms)])]
    terms += ["interface"] * spec.is_divided
    coordinates = [coordinate.name for coordinate in facts.coordinates]
    for field in NAMED_NUMBERS:
        what, known = ("loss term", terms) if field == "loss_weights" else ("coordinate", coordinates)
        for name in getattr(spec, field):
            if name not in known:
                yield f"{field}: {unknown_name(what, name, known)}"
    for coordinate in facts.coordinates:
        if coordinate.periodic and f"zoom.{coordinate.name}" in spec.effective:
            yield "a periodic coordinate cannot be zoomed"
        if f"subdomains.{coordinate.name}" in spec.effective and (
            coordinate.periodic or coordinate.role == "time"
        ):
            yield "subdomains cannot divide a periodic coordinate, nor time, which has windows"
    for category in ("initial", "boundary"):
        possible = any(term.can_be_exact and term.category == category for term in facts.terms)
        if getattr(spec.constraints, category) == "exact" and not possible:
            yield f"no {category} condition of this problem can be exact; make it soft"
    if spec.windows > 1 and not facts.can_march:
        yield "windows need a time with all its conditions at the start, and no unknowns"
    if spec.windows > 1 and spec.constraints.initial == "exact":
        yield "with windows, constraints.initial must be soft"
    if spec.weighting.kind == "causal" and not facts.time:
        yield "causal weighting needs a time"


def _products(spec: AlgorithmSpec, facts: ProblemFacts) -> Iterator[str]:
    kind, optimizers = spec.network.kind, [stage.optimizer.kind for stage in spec.stages]
    plain = spec.features.kind, spec.enrichment.kind, spec.output_transform.kind, spec.is_divided
    if spec.network.is_product and plain != ("spectral", "none", "linear", False):
        yield f"a {kind} network needs spectral features, a linear output, no enrichment and no subdomains"
    if kind != "tensor":
        if "newton_krylov" in optimizers:
            yield "newton_krylov needs a tensor network"
        return
    if not has_plain_boxes(facts):
        yield "a tensor needs a box of one material, conditions on boxes such as faces, and no unknowns"
    if (optimizers, spec.sampling.kind, spec.weighting.kind) != (["newton_krylov"], "graded", "fixed"):
        yield "a tensor needs one newton_krylov stage, graded points and fixed weighting"
    if "exact" in (spec.constraints.initial, spec.constraints.boundary):
        yield "a tensor holds its conditions by itself; make the constraints soft"


def _features(spec: AlgorithmSpec, facts: ProblemFacts) -> Iterator[str]:
    if spec.features.kind == "spectral":
        highest = degrees(spec, facts)
        if not spec.network.is_product and not 1 < len(modes(highest, spec.features["norm"])) < MOST_MODES:
            yield f"a spectral basis needs from 2 to {MOST_MODES} modes; change degree or norm"
        if max(highest) > HIGHEST_DEGREE:
            yield f"degree times stretch is at most {HIGHEST_DEGREE}"
    if spec.enrichment.kind == "poles" and not (facts.is_plane and spec.sampling.kind == "graded"):
        yield "poles need graded sampling, and two space coordinates that are not periodic"
    if spec.features.kind == "gaussian" and len(facts.coordinates) > GRID_DIMENSIONS:
        yield f"gaussian features cover at most {GRID_DIMENSIONS} coordinates"
    if spec.layers and not facts.singular_points:
        yield "layers need a singular point"
    if spec.layers and not divisible(facts):
        yield "layers need a coordinate that is neither time nor periodic"
    if spec.is_divided and (count := pieces(spec, facts)) > MOST_PIECES:
        yield f"subdomains and layers make about {count} boxes, above {MOST_PIECES}"
    if spec.is_divided and (facts.materials > 1 or any(term.category == "integral" for term in facts.terms)):
        yield "subdomains and layers need one material, and no integrals"
    if spec.is_divided and (spec.features.kind == "gaussian" or spec.enrichment.kind == "poles"):
        yield "subdomains and layers take neither gaussian features nor poles"
