"""The one way in which anything happens: commit the event, apply it, and only then publish it."""

import anyio

from agentloop.events.bus import Bus
from agentloop.events.log import LogWriter
from agentloop.events.types import Event
from agentloop.evolution.state import State
from agentloop.evolution.transitions import apply


class SuspensionError(Exception):
    """The run cannot go on now, for a cause that is no result of the search."""


class Journal:
    def __init__(self, log: LogWriter, state: State) -> None:
        self.state = state
        self.bus = Bus()
        self._log = log
        self._turn = anyio.Lock()

    @property
    def position(self) -> int:
        return self._log.last.seq if self._log.last else 0

    async def commit(self, event: Event, agent: str) -> None:
        # A reply that has been paid for is recorded even while the run is being cancelled.
        with anyio.CancelScope(shield=True):
            async with self._turn:
                # Applied first, so that an event which cannot be applied never enters the log.
                state = apply(self.state, event)
                await self._log.append(event, agent)
                self.state = state
                self.bus.publish(event)
