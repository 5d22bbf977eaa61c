"""One exchange with a designer, as it is logged."""

from typing import Literal

from agentloop.record import Record


class Prompt(Record):
    system: str
    """The same for a whole run, so that providers can cache it."""
    user: str


class Usage(Record):
    input_tokens: int = 0
    """With cached tokens."""
    output_tokens: int = 0
    """With thinking."""
    cost: float | None = 0.0
    """In US dollars; None if the model has no known price."""


class Reply(Record):
    text: str
    stop: Literal["complete", "truncated", "refused"] = "complete"
    model: str
    """As the provider names it in its reply."""
    usage: Usage = Usage()
