"""Typed, lossless delivery of committed events to the agents of one process."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from agentloop.events.types import Event

E = TypeVar("E", bound=Event)


class Bus:
    def __init__(self) -> None:
        self._subscribers: dict[MemoryObjectSendStream[Any], tuple[type, ...]] = {}

    @contextmanager
    def subscribe(self, *kinds: type[E]) -> Iterator[MemoryObjectReceiveStream[E]]:
        """Receive, in order, every event of these kinds that is published inside the block."""
        # Unbounded, so that a publisher never waits. A generation's size bounds what can queue up.
        send, receive = anyio.create_memory_object_stream[E](math.inf)
        self._subscribers[send] = kinds
        with send, receive:
            try:
                yield receive
            finally:
                del self._subscribers[send]

    def publish(self, event: Event) -> None:
        for send, kinds in self._subscribers.items():
            if isinstance(event, kinds):
                send.send_nowait(event)
