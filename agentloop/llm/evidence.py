"""What the search has measured so far, as lines of a prompt, with the weightiest first."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel

from agentloop.events.design import Lesson, Member, Memory, Rejection
from agentloop.llm.briefing import number
from agentloop.llm.memo import once_each
from agentloop.llm.replies import InvalidReplyError, read_proposal
from agentloop.llm.tokens import clip, quote
from agentloop.spec.algorithm import AlgorithmSpec, Component
from agentloop.spec.budget import Budget
from agentloop.spec.identity import describe_changes

_SUMMARY_TOKENS = 100


def rounded(value: float | None) -> str:
    return "none" if value is None else number(float(f"{value:.2g}"))


def budget(allowed: Budget) -> str:
    if allowed.steps is None:
        return f"{allowed.work:g} units of work"
    return (
        f"exactly {allowed.steps} optimizer evaluations over all stages and windows, within {allowed.work:g} "
        "units of work. least_squares spends iterations*windows of them, and other stages must take the rest"
    )


def write_design(spec: AlgorithmSpec) -> str:
    """Every digit and every kind, since a value that is not copied exactly counts as a change."""
    return "; ".join(_fields(spec, defaults=True))


def _summary(spec: AlgorithmSpec) -> str:
    return clip("; ".join(_fields(spec, defaults=False)) or "all defaults", _SUMMARY_TOKENS)


@cache
def _defaults(kind: type[BaseModel]) -> dict[str, Any]:
    return {name: field.default for name, field in kind.model_fields.items() if name != "metadata"}


def _fields(record: BaseModel, defaults: bool) -> Iterator[str]:
    for name, default in _defaults(type(record)).items():
        value = getattr(record, name)
        if (value or not isinstance(value, dict)) and (defaults or not _same(value, default)):
            yield f"{name} {_value(value, defaults)}"


def _same(value: Any, default: Any) -> bool:
    # Pydantic's own comparison would take a third of a prompt's time.
    if isinstance(value, BaseModel) and isinstance(default, BaseModel):
        return vars(value) == vars(default)
    return bool(value == default)


def _value(value: Any, defaults: bool) -> str:
    match value:
        case Component():
            declared, held = value.declaration.parameters, value.params
            given = {p.name: held[p.name] for p in declared if held.get(p.name, p.default) != p.default}
            return value.kind + (_value(given, defaults) if given else "")
        case BaseModel():
            return f"({', '.join(_fields(value, defaults))})"
        case dict():
            return f"({', '.join(f'{_name(name)}={number(held)}' for name, held in value.items())})"
        case tuple():
            return " then ".join(_value(item, defaults) for item in value)
        case float() | int():
            return number(value)
    return str(value)


def _name(name: str) -> str:
    return name if name.isidentifier() else quote(name, 20)


def _named(numbers: Mapping[str, float]) -> str:
    return clip(", ".join(f"{_name(name)}={rounded(value)}" for name, value in numbers.items()), 45)


@once_each
def parent(member: Member) -> tuple[str, ...]:
    return tuple(_parent(member))


def _parent(member: Member) -> Iterator[str]:
    metrics, seen = member.metrics, member.diagnostics
    yield f"{member.fingerprint}, score {rounded(member.score)}: {write_design(member.spec)}"
    stages = ", ".join(f"{stage.optimizer} {stage.ended} after {stage.steps}" for stage in seen.stages)
    yield f"{metrics.parameters} parameters, work {metrics.work:.3g}; {stages}"
    error = "" if metrics.relative_l2 is None else f"relative L2 {rounded(metrics.relative_l2)}, "
    yield (
        f"{error}physics {rounded(metrics.physics)}, generalization {rounded(seen.generalization)}, "
        f"peak {rounded(seen.peak)} at {_named(seen.peak_at)}"
    )
    largest = dict(sorted(metrics.terms.items(), key=lambda term: -term[1])[:4])
    yield f"dominant term {_name(seen.dominant_term)}; residuals {_named(largest)}"
    unresolved = f"; unresolved {_named(seen.unresolved)}" if seen.unresolved else ""
    layers = "".join(
        f"; layer at scaled {_name(name)}={layer.at:.3f}, width {rounded(layer.width)}"
        for name, layer in seen.layers.items()
    )
    crowded = f"; residual mostly near scaled {_named(seen.crowded)}" if seen.crowded else ""
    yield f"roughness {_named(seen.roughness)}{unresolved}{layers}{crowded}"


def population(members: Iterable[Member], parents: Iterable[Member]) -> Iterator[str]:
    shown = {member.fingerprint for member in parents}
    for member in members:
        yield f"{_standing(member)}parent" if member.fingerprint in shown else _member(member)


@once_each
def _standing(member: Member) -> str:
    return f"- score {rounded(member.score)}, work {member.metrics.work:.2g}: "


@once_each
def _member(member: Member) -> str:
    return _standing(member) + _summary(member.spec)


def lessons(learnt: Iterable[Lesson]) -> Iterator[str]:
    return map(_lesson, learnt)


@once_each
def _lesson(lesson: Lesson) -> str:
    what = quote(describe_changes(lesson.changes) or lesson.summary, 70)
    if lesson.failure is not None:
        return f"- {what} failed: {quote(lesson.failure, 45)}"
    against = "" if lesson.parent_score is None else f", parent {rounded(lesson.parent_score)}"
    return f"- {what} scored {rounded(lesson.score)}{against}"


def newest_first(learnt: Iterable[Lesson]) -> list[Lesson]:
    return sorted(learnt, key=lambda lesson: -lesson.generation)


def best_first(learnt: Iterable[Lesson]) -> list[Lesson]:
    return sorted(learnt, key=lambda lesson: math.inf if lesson.score is None else lesson.score)


@once_each
def scores(memory: Memory) -> str:
    if memory.best is None:
        return "none"
    return (
        f"{rounded(memory.best)} (last generation {rounded(memory.generation_best)}, "
        f"before it {rounded(memory.previous_best)})"
    )


def forbidden(fingerprints: tuple[str, ...]) -> str:
    """Only the newest: the search checks them all, and a model learns more from the designs themselves."""
    newest = ", ".join(fingerprints[-3:]) or "none"
    return newest + (f" and {len(fingerprints) - 3} more" if len(fingerprints) > 3 else "")


def rejections(rejected: tuple[Rejection, ...]) -> Iterator[str]:
    for rejection in reversed(rejected):
        yield f"- {quote(rejection.reason, 110)}"
        try:
            design = read_proposal(rejection.reply).spec
        except InvalidReplyError:
            # The reason names the faulty field, and the whole reply would take too much room.
            continue
        yield f"  for {_summary(design)}"
