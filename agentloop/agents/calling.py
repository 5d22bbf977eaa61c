"""The one place from which calls leave: under the limiter, within the caps, and with the only retry loop."""

import random
from typing import NoReturn

from anyio import CapacityLimiter, Condition, sleep

from agentloop.agents.journal import Journal, SuspensionError
from agentloop.events.calls import Prompt, Usage
from agentloop.events.settings import Operations
from agentloop.events.types import CallAnswered, CallFailed, CallSent
from agentloop.evolution.spending import Tally, total
from agentloop.evolution.state import Call
from agentloop.llm.designer import Designer, ProviderError

SENDS = 6
"""Of one call, before the run is suspended."""
FIRST_BACKOFF = 0.5
LONGEST_WAIT = 120.0
"""In seconds. If a provider asks for more, suspending serves the user better than silence."""


class Switchboard:
    def __init__(self, journal: Journal, operations: Operations) -> None:
        self._journal = journal
        self._operations = operations
        self._lines = CapacityLimiter(operations.concurrency)
        self._settled = Condition()
        self._halt: str | None = None

    async def call(self, designer: Designer, call: Call, prompt: Prompt | None) -> None:
        """Commit a reply to the call, or raise `SuspensionError`."""
        key, agent = call.event.key, call.event.slot.agent
        jitter = random.Random(call.event.seed)
        async with self._lines:
            for send in range(1, SENDS + 1):
                worst = designer.worst_case(call.request, prompt)
                await self._reserve(
                    CallSent(key=key, designer=designer.name, prompt=prompt, reserved=worst), agent
                )
                try:
                    reply = await designer.answer(call.request, prompt)
                except ProviderError as error:
                    reason = str(error)
                    wait = error.wait or FIRST_BACKOFF * 2 ** (send - 1) * (1 + jitter.random() / 2)
                    if not error.retry:
                        self._halt = self._halt or reason
                    elif wait > LONGEST_WAIT:
                        self._halt = self._halt or f"{reason} (The provider asks for a wait of {wait:.0f} s.)"
                    elif send == SENDS:
                        self._halt = self._halt or f"{reason} (The call was sent {SENDS} times.)"
                    await self._settle(CallFailed(key=key, reason=reason, usage=error.usage), agent)
                    if not self._halt:
                        await sleep(wait)
                else:
                    await self._settle(CallAnswered(key=key, reply=reply), agent)
                    return
            async with self._settled:
                await self._suspend()

    async def _reserve(self, event: CallSent, agent: str) -> None:
        async with self._settled:
            # A call in flight usually costs far less than its reservation, so its bill may make room.
            while not self._halt and self._over_cap(event.reserved) and self._in_flight:
                await self._settled.wait()
            self._halt = self._halt or self._over_cap(event.reserved)
            if self._halt:
                await self._suspend()
            await self._journal.commit(event, agent)

    async def _settle(self, event: CallAnswered | CallFailed, agent: str) -> None:
        await self._journal.commit(event, agent)
        async with self._settled:
            self._settled.notify_all()

    async def _suspend(self) -> NoReturn:
        """The calls in flight are paid for, so they may finish."""
        while self._in_flight:
            await self._settled.wait()
        raise SuspensionError(self._halt)

    @property
    def _in_flight(self) -> bool:
        return bool(self._journal.state.spending.reserved)

    def _over_cap(self, worst: Usage) -> str | None:
        max_cost, max_tokens = self._operations.max_cost, self._operations.max_tokens
        if worst == Usage() or (max_cost is None and max_tokens is None):
            return None
        spent = self._journal.state.spending.committed
        after = total((spent, Tally.of(worst)))
        if max_cost is not None and after.cost > max_cost:
            return (
                f"The next call could pass --max-cost {max_cost:g}: ${spent.cost:.4f} is spent, "
                f"and it may cost ${worst.cost:.4f}. Raise the cap to go on."
            )
        if max_tokens is not None and after.tokens > max_tokens:
            return (
                f"The next call could pass --max-tokens {max_tokens}: {spent.tokens} are spent, "
                f"and it may use {after.tokens - spent.tokens}. Raise the cap to go on."
            )
        return None
