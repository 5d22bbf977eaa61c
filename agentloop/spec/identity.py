"""When two designs are the same, how they differ, and how far apart they are."""

import hashlib
import math
from collections.abc import Mapping

import orjson

from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.catalogue import CATALOGUE, NAMED_NUMBERS

Value = str | float
_DEFAULT_KINDS = {path: value for path, value in AlgorithmSpec().effective.items() if isinstance(value, str)}
_DEFAULT_NUMBERS = {
    (slot, kind, parameter.name): parameter.default
    for slot, kinds in CATALOGUE.items()
    for kind, declaration in kinds.items()
    for parameter in declaration.parameters
}


class Change(Record):
    field: str
    old: str
    new: str


def _owner(path: str) -> str:
    return path.rpartition(".")[0]


def _is_default(path: str, fields: Mapping[str, Value]) -> bool:
    owner, _, name = path.rpartition(".")
    if owner in fields:
        return fields[path] == _DEFAULT_NUMBERS[owner.rpartition(".")[2], str(fields[owner]), name]
    if name == "schedule":
        return fields[path] == "constant"
    return name != "optimizer" and fields[path] == _DEFAULT_KINDS.get(path)


def essentials(spec: AlgorithmSpec) -> dict[str, Value]:
    """The effective fields that are not at their defaults."""
    return {path: value for path, value in spec.effective.items() if not _is_default(path, spec.effective)}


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
    shown = {
        path: value
        for path, value in spec.effective.items()
        if path in changed or path.startswith("network") or any(_owner(key) == path for key in changed)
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
        covered = any(path.startswith(f"{change.field}.") for change in found)
        named_number = path.partition(".")[0] in NAMED_NUMBERS
        in_both = named_number or (path in before and path in after)
        if in_both and not covered and before.get(path) != after.get(path):
            found.append(Change(field=path, old=_text(before, path), new=_text(after, path)))
    return tuple(found)


def distance(first: AlgorithmSpec, second: AlgorithmSpec) -> float:
    """The mean difference over the effective fields of either design, from 0 to 1.

    Words differ by 0 or 1, numbers by |log10| of their ratio up to 1, and a field that one lacks by 1.
    """
    a, b = first.effective, second.effective
    paths = a.keys() | b.keys()
    return math.fsum(_difference(a.get(path), b.get(path)) for path in paths) / len(paths)


def _difference(a: Value | None, b: Value | None) -> float:
    if a == b:
        return 0.0
    if isinstance(a, float) and isinstance(b, float) and a > 0 and b > 0:
        return min(1.0, abs(math.log10(a) - math.log10(b)))
    return 1.0
