"""The rule-based designer. It reads a request as data, and answers as an LLM would."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentloop.events.calls import Prompt, Reply
from agentloop.events.design import (
    DesignRequest,
    Lesson,
    Member,
    Proposal,
    Reflection,
    ReflectionRequest,
    Request,
)
from agentloop.events.jobs import Layer
from agentloop.llm.builtin.families import Families, Idea
from agentloop.llm.builtin.moves import STUCK, Moves
from agentloop.llm.designer import FreeDesigner
from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.editing import edited, fits, with_enough_points
from agentloop.spec.identity import Change, changes, fingerprint

_ALWAYS_INHERITED = (("physical_parameters",), ("output_transform",))
_INHERITED_IN_A_FAMILY = (
    ("features", "enrichment", "stretch", "subdomains", "network", "sampling"),
    ("zoom", "zoom_at"),
    ("activation", "initialization"),
    ("constraints",),
    ("loss_weights", "weighting"),
    ("stages", "precision", "training"),
)
"""Parts that suit one family ruin another, such as a grid of points under a trained network."""


class BuiltinDesigner(FreeDesigner):
    name = "builtin"

    async def answer(self, request: Request, prompt: Prompt | None) -> Reply:
        answer = design(request) if isinstance(request, DesignRequest) else reflect(request)
        return Reply(text=answer.model_dump_json(exclude_defaults=True), model=self.name)


def design(request: DesignRequest) -> Proposal:
    """The first idea that is new and can run, or else the last, which the search rejects with its reason."""
    rng = random.Random(f"{request.seed}:{len(request.rejections)}")
    ideas = {"proposal": _proposals, "mutation": _mutations, "crossover": _crossovers}[request.operator]
    for idea in ideas(request, rng):
        if _is_usable(idea, request):
            break
    changed = changes(request.parents[0].spec, idea.spec) if request.parents else ()
    parts = {path.partition(".")[0] for path in idea.spec.effective} - {
        c.field.partition(".")[0] for c in changed
    }
    failed = {c.field for lesson in request.memory.failures for c in lesson.changes} - {
        c.field for c in changed
    }
    return Proposal(
        spec=idea.spec,
        parents=tuple(parent.fingerprint for parent in request.parents),
        changed_fields=tuple(change.field for change in changed),
        preserved_strengths=tuple(sorted(parts & {"features", "network", "stages"})) if changed else (),
        avoided_failures=tuple(sorted(failed)[:3]),
        predicted_improvement=round(min(idea.promise, 1), 3),
        novelty_claim="No earlier design has these settings.",
        rationale=idea.reason,
    )


def _is_usable(idea: Idea, request: DesignRequest) -> bool:
    return fingerprint(idea.spec) not in request.forbidden and fits(idea.spec, request.facts, request.budget)


def _family(spec: AlgorithmSpec) -> tuple[object, ...]:
    network = spec.activation.kind if spec.network.has_layers else spec.network.kind
    return (
        spec.features.kind,
        (spec.enrichment.kind, spec.is_divided),
        network,
        spec.windows > 1,
        tuple(spec.zoom),
    )


def _layers(request: DesignRequest) -> dict[str, Layer]:
    """A basis that is too coarse for a layer smooths it away, so the runners-up are heard too."""
    best = request.population[0].score if request.population else 0
    heard = [member for member in request.population if member.score <= 3 * best]
    found = {name: layer for member in heard[::-1] for name, layer in member.diagnostics.layers.items()}
    # In a plane, a singular point is steep without being a layer.
    corners = {c.name: c.singular_at for c in request.facts.coordinates if request.facts.is_plane}
    return {
        name: layer
        for name, layer in found.items()
        if (corner := corners.get(name)) is None or abs(layer.at - corner) > 0.1
    }


def _proposals(request: DesignRequest, rng: random.Random) -> Iterator[Idea]:
    """At first, each family in turn. Later, a promising one that is untried, or a leap from the leader."""
    layers = _layers(request)
    maker = Families(request.facts, request.budget, rng, layers)
    families = maker.applicable()
    if request.population and not request.rejections and request.slot == 0:
        leader, tried = request.population[0], {_family(member.spec) for member in request.population}
        if request.facts.unknown_constants and leader.metrics.physics > STUCK:
            # Newton's method goes to the solution nearest its start: below, above, and farther out.
            start = (-1) ** request.generation * 1.2 * ((request.generation + 1) // 2)
            elsewhere = edited(maker.spectral().spec, {"physical_parameters.start": start})
            yield Idea(elsewhere, 0.9, "Start the constants elsewhere.")
        yield from _outgrowing(request, rng)
        if request.generation <= 2 or (leader.metrics.physics > 1e-3 and request.generation % 2):
            fresh = [idea for idea in (family() for family in families) if _family(idea.spec) not in tried]
            yield from sorted((idea for idea in fresh if idea.promise > 0.75), key=lambda idea: -idea.promise)
        for first, second in itertools.combinations(_changes_to(leader, request, rng)[:4], 2):
            leap = _with_changes(first, leader.spec, second, request.facts)
            if leap.spec != first.spec:
                yield leap
    start = request.slot + len(request.rejections) + request.generation
    for index in range(start, start + 2 * len(families)):
        yield families[index % len(families)]()


def _outgrowing(request: DesignRequest, rng: random.Random) -> Iterator[Idea]:
    """The best of another family may be behind only because its size does not suit the budget."""
    leader = request.population[0]
    seen = {_family(leader.spec)[:3]}
    for member in request.population:
        if (family := _family(member.spec)[:3]) not in seen:
            seen.add(family)
            starved = (
                member.spec.network.kind == "tensor" and member.diagnostics.stages[-1].ended != "converged"
            )
            if (
                starved or member.metrics.work < request.budget.work / 4
            ) and member.score < 100 * leader.score:
                yield from (replace(idea, promise=1.0) for idea in _changes_to(member, request, rng)[:1])


def _with_changes(idea: Idea, parent: AlgorithmSpec, other: Idea, facts: ProblemFacts) -> Idea:
    """One idea, with the parts that another changed and it did not."""
    parts = {
        name: part for name, part in other.spec if getattr(idea.spec, name) == getattr(parent, name) != part
    }
    spec = idea.spec.replace(**parts)
    if spec.network.kind == "linear":
        spec = max(spec, with_enough_points(spec, facts), key=lambda design: design.sampling["points"])
    return Idea(spec, idea.promise, f"{idea.reason} {other.reason}")


def _direction(change: Change) -> tuple[str, str]:
    try:
        return change.field, "up" if float(change.new) > float(change.old) else "down"
    except ValueError:
        return change.field, change.new.partition("(")[0]


def _overlap(changed: Sequence[Change], lessons: Sequence[Lesson]) -> float:
    """How often these changes were made in those lessons, counting a partial match in part."""
    directions = set(map(_direction, changed))
    return sum(
        len(directions & (past := set(map(_direction, lesson.changes)))) / max(1, len(directions | past))
        for lesson in lessons
    )


def _changes_to(parent: Member, request: DesignRequest, rng: random.Random) -> list[Idea]:
    """The best first: by their promise, by what has worked and failed, and by the parent's standing."""
    memory = request.memory
    standing = ((request.population[0].score + 1e-300) / (parent.score + 1e-300)) ** 0.1
    ideas = []
    for idea in Moves(parent, request.facts, request.budget, rng, _layers(request)).all():
        changed = changes(parent.spec, idea.spec)
        if 1 <= len(changed) <= 3 and _is_usable(idea, request):
            record = min(2, _overlap(changed, memory.successes)) / 4 - _overlap(changed, memory.failures)
            ideas.append(replace(idea, promise=idea.promise * 1.4**record * min(1, max(standing, 0.1))))
    return sorted(ideas, key=lambda idea: -idea.promise)


def _in_turn(parent: Member, request: DesignRequest, rng: random.Random, turn: int) -> Iterator[Idea]:
    """Slots that share a parent cannot see each other, so each starts at another of its ideas."""
    for _ in range(4):
        ideas = _changes_to(parent, request, rng)
        start = (turn + len(request.rejections)) % max(1, len(ideas))
        yield from ideas[start:] + ideas[:start]
    yield Idea(parent.spec, 0, "Every change that the rules know is taken or too costly.")


def _mutations(request: DesignRequest, rng: random.Random) -> Iterator[Idea]:
    parent = request.parents[0]
    is_leader = parent.fingerprint == request.population[0].fingerprint
    return _in_turn(parent, request, rng, request.slot // 2 if is_leader else rng.choice([0, 0, 1]))


def _crossovers(request: DesignRequest, rng: random.Random) -> Iterator[Idea]:
    """The better parent, improved as a mutation would, with parts of the other that can suit it."""
    first, second = request.parents
    related = _family(first.spec)[:4] == _family(second.spec)[:4]
    groups = _ALWAYS_INHERITED + (_INHERITED_IN_A_FAMILY if related else ())
    lag = (first.score + 1e-300) / (second.score + 1e-300)
    for idea in _in_turn(first, request, rng, turn=2):
        taken = [name for names in groups if rng.random() < 0.5 * min(1, lag) ** 0.3 for name in names]
        mixed = first.spec.replace(**{name: getattr(second.spec, name) for name in taken})
        differing = ", ".join(name for name in taken if getattr(first.spec, name) != getattr(mixed, name))
        reason = (
            f"Takes the other parent's {differing}." if differing else "No part of the other parent suits."
        )
        yield _with_changes(idea, first.spec, Idea(mixed, idea.promise, reason), request.facts)


def reflect(request: ReflectionRequest) -> Reflection:
    compared = [(lesson, lesson.score, lesson.parent_score) for lesson in request.lessons]
    helped = {c.field for lesson, new, old in compared if new and old and new < old for c in lesson.changes}
    harmed = {c.field for lesson in request.lessons for c in lesson.changes} - helped
    best = request.population[0].diagnostics
    sentences = [f"The best design's largest residual is in {best.dominant_term}."]
    if helped:
        sentences.append(f"Build on the changes to {', '.join(sorted(helped))}.")
    if harmed:
        sentences.append(f"Changes to {', '.join(sorted(harmed))} did not help.")
    return Reflection(directive=" ".join(sentences))
