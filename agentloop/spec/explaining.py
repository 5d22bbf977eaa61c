"""Say what is wrong with a design or a setting, and where, to whoever wrote it: a person or an LLM."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

from pydantic import BaseModel, ValidationError

from agentloop.spec.algorithm import Component, unknown_name

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_MOST_FAULTS = 4


def explain(kind: type[BaseModel], error: ValidationError) -> str:
    """Briefly enough for a terminal or a prompt. No value is quoted, since one may be a key."""
    faults = error.errors()
    # A list whose only item is faulty is also reported as empty, which it is not.
    holders = {fault["loc"][:-cut] for fault in faults for cut in range(1, len(fault["loc"]))}
    causes = [fault for fault in faults if not (fault["type"] == "too_short" and fault["loc"] in holders)]
    return "; ".join(_sentence(kind, fault) for fault in causes[:_MOST_FAULTS])


def _sentence(kind: type[BaseModel], fault: "ErrorDetails") -> str:
    path, message = fault["loc"], fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden" and (holder := _record_at(kind, path[:-1])):
        path, message = path[:-1], unknown_name("field", str(path[-1]), holder.model_fields)
        message += ' Parameters go in "params".' * issubclass(holder, Component)
    elif fault["type"] == "model_type" and (wanted := _record_at(kind, path)):
        message = f"must be an object, with fields among: {', '.join(wanted.model_fields)}"
    elif fault["type"] == "too_short":
        message = "must not be empty"
    return f"{'.'.join(map(str, path))}: {message}" if path else message


def _record_at(kind: type[BaseModel], path: Sequence[int | str]) -> type[BaseModel] | None:
    """None if the path leads elsewhere, or through a choice of records."""
    names = [step for step in path if isinstance(step, str)]
    if not names:
        return kind
    if names[0] not in kind.model_fields:
        return None
    held: Any = kind.model_fields[names[0]].annotation
    records = [
        each for each in get_args(held) or (held,) if isinstance(each, type) and issubclass(each, BaseModel)
    ]
    return _record_at(records[0], names[1:]) if len(records) == 1 else None
