"""The rule-based designer. It reads a request as data, and answers as an LLM would."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentloop.events.calls import Prompt, Reply, Usage
from agentloop.events.design import DesignRequest, Lesson, Proposal, Reflection, ReflectionRequest, Request
from agentloop.llm.builtin.families import Families, Idea
from agentloop.llm.builtin.moves import Moves
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.editing import fits
from agentloop.spec.identity import Change, changes, fingerprint

_INHERITED_TOGETHER = (
    ("features", "enrichment", "network", "stretch", "stages", "precision", "training"),
    ("activation", "initialization"),
    ("output_transform",),
    ("constraints",),
    ("loss_weights", "weighting"),
    ("sampling",),
    ("physical_parameters",),
)


class BuiltinDesigner:
    name = "builtin"
    reads_prompts = False

    def worst_case(self, request: Request, prompt: Prompt | None) -> Usage:
        return Usage()

    async def answer(self, request: Request, prompt: Prompt | None) -> Reply:
        answer = design(request) if isinstance(request, DesignRequest) else reflect(request)
        return Reply(text=answer.model_dump_json(exclude_defaults=True), model=self.name)

    async def aclose(self) -> None:
        """It holds nothing."""


def design(request: DesignRequest) -> Proposal:
    """The first idea that is new and can run. If there is none, the search rejects the last with its reason."""
    rng = random.Random(f"{request.seed}:{len(request.rejections)}")
    ideas = {"proposal": _proposals, "mutation": _mutations, "crossover": _crossovers}[request.operator]
    for idea in ideas(request, rng):
        changed = changes(request.parents[0].spec, idea.spec) if request.parents else ()
        targeted = request.operator != "mutation" or 1 <= len(changed) <= 3
        is_new = fingerprint(idea.spec) not in request.forbidden
        if targeted and is_new and fits(idea.spec, request.facts, request.budget):
            break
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


def _proposals(request: DesignRequest, rng: random.Random) -> Iterator[Idea]:
    families = Families(request.facts, request.budget, rng).applicable()
    first = (
        request.slot + len(request.rejections) if request.generation == 0 else rng.randrange(len(families))
    )
    for index in range(first, first + 2 * len(families)):
        yield families[index % len(families)]()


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


def _mutations(request: DesignRequest, rng: random.Random) -> Iterator[Idea]:
    parent, memory = request.parents[0], request.memory
    for _ in range(4):
        ideas = []
        for idea in Moves(parent, request.facts, request.budget, rng).all():
            changed = changes(parent.spec, idea.spec)
            record = min(2, _overlap(changed, memory.successes)) / 4 - _overlap(changed, memory.failures)
            ideas.append(replace(idea, promise=idea.promise * 1.4**record))
        yield from sorted(ideas, key=lambda idea: rng.expovariate(1) / idea.promise**3)


def _crossovers(request: DesignRequest, rng: random.Random) -> Iterator[Idea]:
    first, second = (parent.spec for parent in request.parents)
    for _ in range(24):
        taken = [name for names in _INHERITED_TOGETHER if rng.random() < 0.35 for name in names]
        child: AlgorithmSpec = first.replace(**{name: getattr(second, name) for name in taken})
        differing = [name for name in taken if getattr(first, name) != getattr(second, name)]
        yield Idea(child, 0.3, f"The second parent's {', '.join(differing)} in the first.")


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
