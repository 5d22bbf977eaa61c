"""An event as it is stored: one row, hashed together with the row before it."""

import hashlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import orjson
from pydantic import ValidationError

from agentloop.events.types import Decision, Event
from agentloop.spec.explaining import explain

FORMAT_VERSION = 1
UPCASTS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}
"""By the version that each reads; it returns the next. A new field with a default needs none."""

EVENT_TYPES: dict[str, type[Event]] = {kind.model_fields["type"].default: kind for kind in get_args(Event)}
DECISION_TYPES = frozenset(name for name, kind in EVENT_TYPES.items() if kind in get_args(Decision))


class DamagedLogError(Exception):
    def __init__(self, entry: "Entry", fault: str) -> None:
        key = f" {entry.key}" if entry.key else ""
        super().__init__(f"event {entry.seq} ({entry.type}{key}) {fault}")


class Entry(NamedTuple):
    seq: int
    time: float
    version: int
    type: str
    agent: str
    key: str
    payload: str
    hash: str

    def chained_hash(self, previous: str) -> str:
        head = (previous, self.seq, self.time, self.version, self.type, self.agent, self.key)
        return hashlib.sha256(orjson.dumps(head) + self.payload.encode()).hexdigest()

    def event(self) -> Event:
        if self.version > FORMAT_VERSION:
            raise DamagedLogError(self, f"has log format {self.version}: it needs a later release")
        try:
            fields = orjson.loads(self.payload)
            for version in range(self.version, FORMAT_VERSION):
                fields = UPCASTS[version](fields)
            return EVENT_TYPES[self.type].model_validate(fields)
        except ValidationError as error:
            raise DamagedLogError(
                self, f"cannot be read: {explain(EVENT_TYPES[self.type], error)}"
            ) from error
        except (KeyError, orjson.JSONDecodeError) as error:
            raise DamagedLogError(self, f"cannot be read: {error!r}") from error


def encode(event: Event) -> str:
    # orjson would write NaN and infinity as null.
    return event.model_dump_json()


def entry_after(previous: Entry | None, event: Event, agent: str) -> Entry:
    seq, link = (previous.seq + 1, previous.hash) if previous else (1, "")
    key = getattr(event, "key", "")
    entry = Entry(seq, time.time(), FORMAT_VERSION, event.type, agent, key, encode(event), hash="")
    return entry._replace(hash=entry.chained_hash(link))
