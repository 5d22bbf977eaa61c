"""The one interface behind which every designer stands."""

from typing import Protocol

from agentloop.events.calls import Prompt, Reply, Usage
from agentloop.events.design import Request


class ProviderError(Exception):
    """A call gave no reply to judge. The message holds no secret.

    Such a failure is never a result of the search: the call is sent again, or the run is suspended.
    """

    def __init__(
        self, message: str, *, retry: bool, wait: float | None = None, usage: Usage | None = None
    ) -> None:
        super().__init__(message)
        self.retry = retry
        self.wait = wait
        """Seconds, if the provider named them."""
        self.usage = usage
        """What the call cost; None if that is unknown, so that its worst case counts as spent."""


class Designer(Protocol):
    @property
    def name(self) -> str:
        """As the `llm` setting gives it."""

    @property
    def reads_prompts(self) -> bool:
        """If not, nothing is rendered for it and `prompt` is None."""

    def worst_case(self, request: Request, prompt: Prompt | None) -> Usage:
        """The most that one `answer` can use."""

    async def answer(self, request: Request, prompt: Prompt | None) -> Reply:
        """Make exactly one attempt, or raise `ProviderError`."""

    async def aclose(self) -> None: ...


class FreeDesigner:
    """The rest of a designer that reads the request itself, and calls no provider."""

    reads_prompts = False

    def worst_case(self, request: Request, prompt: Prompt | None) -> Usage:
        return Usage()

    async def aclose(self) -> None:
        """It holds nothing."""
