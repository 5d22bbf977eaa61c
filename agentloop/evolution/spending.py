"""Tokens and money, as a fold over the calls."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from agentloop.events.calls import Usage
from agentloop.events.settings import Agent


class Tally(NamedTuple):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0
    """Calls whose price is not in `cost`."""

    @classmethod
    def of(cls, usage: Usage) -> Self:
        return cls(1, usage.input_tokens, usage.output_tokens, usage.cost or 0.0, usage.cost is None)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def total(tallies: Iterable[Tally]) -> Tally:
    return Tally._make(map(sum, zip(Tally(), *tallies, strict=True)))


class Spending(NamedTuple):
    measured: Mapping[Agent, Tally] = {}
    reserved: Mapping[str, Tally] = {}
    """The worst case of each call in flight."""
    unsettled: Tally = Tally()
    """The worst case of the calls that ended without a bill."""

    @property
    def committed(self) -> Tally:
        """The most that the run can have used. Caps are held against this."""
        return total((*self.measured.values(), *self.reserved.values(), self.unsettled))

    def reserve(self, key: str, worst: Usage) -> "Spending":
        return Spending(self.measured, {**self.reserved, key: Tally.of(worst)}, self.unsettled)

    def settle(self, key: str, agent: Agent, usage: Usage | None) -> "Spending":
        if key not in self.reserved:
            return self
        others = {other: worst for other, worst in self.reserved.items() if other != key}
        if usage is None:
            return Spending(self.measured, others, total((self.unsettled, self.reserved[key])))
        tally = total((self.measured.get(agent, Tally()), Tally.of(usage)))
        return Spending({**self.measured, agent: tally}, others, self.unsettled)

    def abandon(self) -> "Spending":
        """The process that sent the calls in flight is gone."""
        return Spending(self.measured, {}, total((self.unsettled, *self.reserved.values())))
