"""When two designs are the same, how they differ, and how far apart they are."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

import orjson

from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.catalogue import CATALOGUE, NAMED_NUMBERS

Value = str | float
_DEFAULT_KINDS = {path: value for path, value in AlgorithmSpec().effective.items() if isinstance(value, str)}


class Change(Record):
    field: str
    old: str
    new: str


@lru_cache(maxsize=4096)
def _owner(path: str) -> str:
    return path.rpartition(".")[0]


@lru_cache(maxsize=4096)
def _default(path: str, owners_kind: Value | None) -> Value | None:
    owner, _, name = path.rpartition(".")
    if owners_kind is not None:
        parameters = CATALOGUE[owner.rpartition(".")[2]][str(owners_kind)].parameters
        return next(parameter.default for parameter in parameters if parameter.name == name)
    return {"schedule": "constant", "optimizer": None}.get(name, _DEFAULT_KINDS.get(path))


def essentials(spec: AlgorithmSpec) -> dict[str, Value]:
    """The effective fields that are not at their defaults."""
    fields = spec.effective
    return {
        path: value for path, value in fields.items() if value != _default(path, fields.get(_owner(path)))
    }


def fingerprint(spec: AlgorithmSpec) -> str:
    """The first 16 hexadecimal digits of the SHA-256 of the canonical effective fields."""
    return hashlib.sha256(orjson.dumps(essentials(spec), option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _text(fields: Mapping[str, Value], path: str) -> str:
    """Write a number, or a component as `kind(name=value, ...)`."""
    value = fields[path] if path in fields else NAMED_NUMBERS[path.partition(".")[0]].default
    if not isinstance(value, str):
        return f"{value:.6g}"
    inner = [f"{key.rpartition('.')[2]}={_text(fields, key)}" for key in fields if _owner(key) == path]
    return f"{value}({', '.join(inner)})" if inner else value


def describe(spec: AlgorithmSpec) -> str:
    """One line that determines the design: its network, its optimizers, and whatever is not a default."""
    changed = essentials(spec)
    owners = set(map(_owner, changed))
    shown = {
        path: value
        for path, value in spec.effective.items()
        if path in changed or path in owners or path.startswith("network")
    }
    return "; ".join(f"{path} {_text(shown, path)}" for path in shown if _owner(path) not in shown)


def changes(old: AlgorithmSpec, new: AlgorithmSpec) -> tuple[Change, ...]:
    """The fields that differ.

    A component of another kind counts as one field with all its parameters, and so does a list of stages
    of another length. A field that only one of the two uses, such as the activation, does not count.
    """
    before, after = old.effective, new.effective
    found: list[Change] = []
    if len(old.stages) != len(new.stages):
        first, second = (
            " > ".join(_text(spec.effective, f"stages.{i}.optimizer") for i in range(len(spec.stages)))
            for spec in (old, new)
        )
        found.append(Change(field="stages", old=first, new=second))
    for path in before | after:
        if before.get(path) == after.get(path):
            continue
        covered = any(path.startswith(f"{change.field}.") for change in found)
        named_number = path.partition(".")[0] in NAMED_NUMBERS
        in_both = named_number or (path in before and path in after)
        if in_both and not covered:
            found.append(Change(field=path, old=_text(before, path), new=_text(after, path)))
    return tuple(found)


def describe_changes(changed: Iterable[Change]) -> str:
    return "; ".join(f"{change.field} {change.old} -> {change.new}" for change in changed)


def distance(first: AlgorithmSpec, second: AlgorithmSpec) -> float:
    """The mean difference over the effective fields of either design, from 0 to 1.

    Words differ by 0 or 1, numbers by |log10| of their ratio up to 1, and a field that one lacks by 1.
    """
    return nearest_distance(first, (second,))


def nearest_distance(spec: AlgorithmSpec, others: Iterable[AlgorithmSpec], most: float = 1.0) -> float:
    """The least of `most` and the distances to the others. It is quickest if the nearest come first."""
    fields = spec.effective
    for other in others:
        theirs = other.effective
        # Fields that only the other has can but raise the mean, so beyond this sum it is no nearer.
        room, lacking, gaps = most * len(fields) + 1e-9, 0, []
        for path, x in fields.items():
            if x != (y := theirs.get(path)):
                gap = 1.0
                if y is None:
                    lacking += 1
                elif isinstance(x, float) and isinstance(y, float) and x > 0 and y > 0:
                    gap = min(1.0, abs(math.log10(x) - math.log10(y)))
                gaps.append(gap)
                if (room := room - gap) < 0:
                    break
        else:
            paths = len(theirs) + lacking
            most = min(most, math.fsum((paths - len(fields), *gaps)) / paths)
    return most
