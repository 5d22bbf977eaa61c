"""Work out the words for a frozen record once, however many prompts show it."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

R = TypeVar("R")
T = TypeVar("T")
KEPT = 1024


def once_each(function: Callable[[R], T]) -> Callable[[R], T]:
    """Cache by identity: records that hold dicts have no hash, and are slow to compare."""
    known: dict[int, tuple[R, T]] = {}

    @wraps(function)
    def cached(record: R) -> T:
        if (found := known.get(id(record))) is None:
            if len(known) >= KEPT:
                known.clear()
            # The entry keeps its record alive, so that no other can take its id.
            found = known[id(record)] = record, function(record)
        return found[1]

    return cached
