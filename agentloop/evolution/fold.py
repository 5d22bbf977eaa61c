"""From stored entries to the state, checking the chain on the way. Every reader of a log uses this."""

from collections.abc import Iterable
from typing import Self

from agentloop.errors import InputError
from agentloop.events.digest import Digest
from agentloop.events.entry import DamagedLogError, Entry
from agentloop.events.types import Event, RunStarted
from agentloop.evolution.transitions import apply, initial_state


def check_link(entry: Entry, previous: Entry | None) -> None:
    expected = previous.seq + 1 if previous else 1
    if entry.seq != expected:
        raise DamagedLogError(entry, f"follows a gap: event {expected} is missing")
    if entry.hash != entry.chained_hash(previous.hash if previous else ""):
        raise DamagedLogError(entry, "was altered: its hash does not match")


class Fold:
    def __init__(self, first: Entry | None) -> None:
        if first is None:
            raise InputError("The log is empty: its run was stopped before it began. Start it again.")
        check_link(first, None)
        start = first.event()
        if not isinstance(start, RunStarted):
            raise DamagedLogError(first, "is not the start of a run")
        self.state = initial_state(start)
        self.digest = Digest()
        self.digest.add(first)
        self.last = first

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Self:
        remaining = iter(entries)
        fold = cls(next(remaining, None))
        for entry in remaining:
            fold.add(entry)
        return fold

    def add(self, entry: Entry, event: Event | None = None) -> Event:
        """A caller that already holds the entry's event passes it, and saves the decoding."""
        check_link(entry, self.last)
        event = event or entry.event()
        try:
            self.state = apply(self.state, event)
        except LookupError as error:
            raise DamagedLogError(entry, f"cannot follow the events before it: {error!r}") from error
        self.digest.add(entry)
        self.last = entry
        return event
