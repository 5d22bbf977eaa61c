"""One call to an LLM, whatever its dialect: the deadline, the accounting and the errors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import anyio
import httpx2
import orjson
from pydantic import ValidationError

from agentloop.events.calls import Prompt, Reply, Usage
from agentloop.events.design import Request
from agentloop.llm.connection import PLACEHOLDER_KEY, open_connection
from agentloop.llm.designer import ProviderError
from agentloop.llm.endpoint import Endpoint
from agentloop.llm.faults import Fault, judge
from agentloop.llm.prices import Tokens
from agentloop.llm.providers import OutputMode
from agentloop.llm.replies import reply_schema
from agentloop.llm.secrets import LONG_RUN, redact, without_keys
from agentloop.spec.wire import Schema

Stop = Literal["complete", "truncated", "refused", "failed"]
_SCHEMA_LEAD = "\n\nThe JSON schema of your reply:\n"
_FRAMING_TOKENS = 1000
"""For what a provider adds to the input: role marks, and its own instructions on structured output."""


@dataclass(frozen=True)
class Completion:
    """What a dialect reads from a reply."""

    text: str
    stop: Stop
    stop_reason: str | None
    """In the provider's words."""
    model: str | None
    tokens: Tokens | None
    charged: float | None = None
    """If the provider states the cost itself."""
    overflow: str | None = None
    """If the server's context was too small: what to do about it."""


class RemoteDesigner(ABC):
    reads_prompts = True
    sdk_error: ClassVar[type[Exception]]

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.name = endpoint.settings.llm
        self.connection = open_connection(endpoint)
        self._mode = endpoint.settings.output_mode or endpoint.provider.output_mode

    def _client_options(self) -> dict[str, Any]:
        """For either SDK. Keys, time limits and retries are kept out of its hands."""
        return {
            "api_key": PLACEHOLDER_KEY,
            "base_url": self.endpoint.address,
            "max_retries": 0,
            "timeout": self.connection.timeout,
            "http_client": self.connection,
        }

    @abstractmethod
    async def _send(self, prompt: Prompt, mode: OutputMode, schema: Schema) -> httpx2.Response:
        """Make the request through the SDK."""

    @abstractmethod
    async def _read(self, response: httpx2.Response, prompt: Prompt) -> Completion | Fault:
        """Raise `ValidationError` if the body is not a reply of this dialect."""

    def worst_case(self, request: Request, prompt: Prompt | None) -> Usage:
        """No tokenizer makes more than one token of a byte, and the server stops at the output cap."""
        assert prompt is not None
        told = _with_schema(prompt, reply_schema(request))
        most_in = len(told.system.encode()) + len(told.user.encode()) + _FRAMING_TOKENS
        most_out, price = self.endpoint.output_cap, self.endpoint.price
        cost = price.ceiling(most_in, most_out) if price else None
        return Usage(input_tokens=most_in, output_tokens=most_out, cost=cost)

    async def answer(self, request: Request, prompt: Prompt | None) -> Reply:
        assert prompt is not None
        # Another call may change the mode while this one is in flight.
        mode = self._mode
        outcome = await self._exchange(prompt, mode, reply_schema(request))
        if isinstance(outcome, Fault):
            raise self._from_fault(outcome, mode)
        usage = self._usage(outcome) or self.worst_case(request, prompt)
        if outcome.overflow:
            raise self._error(f"The server's context is too small. {outcome.overflow}", False, usage)
        if outcome.stop == "failed" or (outcome.stop == "complete" and not outcome.text.strip()):
            raise self._error(f"The model gave no usable reply ({outcome.stop_reason!r}).", True, usage)
        model = without_keys(outcome.model or self.endpoint.model, LONG_RUN)
        return Reply(text=redact(outcome.text, LONG_RUN), stop=outcome.stop, model=model, usage=usage)

    async def aclose(self) -> None:
        await self.connection.aclose()

    async def _exchange(self, prompt: Prompt, mode: OutputMode, schema: Schema) -> Completion | Fault:
        address, timeout = self.endpoint.address, self.endpoint.settings.timeout
        sent = prompt if mode == "schema" else _with_schema(prompt, schema)
        usage = None
        try:
            with anyio.fail_after(timeout):
                return await self._read(await self._send(sent, mode, schema), sent)
        except TimeoutError:
            trouble = f"No reply within {timeout:g} s. If the model is slow, raise the timeout setting."
        except ValidationError:
            trouble = f"What came back is not an LLM's reply. Check the address, {address}."
        except (self.sdk_error, httpx2.HTTPError) as error:
            if (response := getattr(error, "response", None)) is not None:
                return Fault(response.status_code, response.headers, response.text)
            cause = error.__cause__ or error
            trouble = f"The connection to {address} failed ({cause!r}). Check that the server can be reached."
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
                usage = Usage()
        # Raised out here so that it has no link to the SDK's exception, which holds the request's headers.
        raise self._error(trouble, True, usage)

    def _from_fault(self, fault: Fault, mode: OutputMode) -> ProviderError:
        if fault.refuses_format and mode != "prompt" and self.endpoint.settings.output_mode is None:
            self._mode = "prompt"
            retry, advice = True, "Structured output was refused, so the schema now goes in the prompt."
        else:
            retry, advice = judge(fault, self.endpoint)
        usage = Usage() if fault.unbilled else None
        return self._error(f"{fault.summary}. {advice}", retry, usage, fault.wait)

    def _usage(self, completion: Completion) -> Usage | None:
        tokens, cost, price = completion.tokens, completion.charged, self.endpoint.price
        if tokens is None:
            return None
        if cost is None and price:
            cost = price.cost(tokens)
        return Usage(input_tokens=tokens.input, output_tokens=tokens.output, cost=cost)

    def _error(
        self, message: str, retry: bool, usage: Usage | None, wait: float | None = None
    ) -> ProviderError:
        return ProviderError(f"{self.name}: {redact(message)}", retry=retry, wait=wait, usage=usage)


def _with_schema(prompt: Prompt, schema: Schema) -> Prompt:
    return Prompt(system=prompt.system + _SCHEMA_LEAD + orjson.dumps(schema).decode(), user=prompt.user)
