"""Anthropic's Messages API."""

from typing import Any

import anthropic
import httpx2
from pydantic import BaseModel, NonNegativeInt

from agentloop.events.calls import Prompt
from agentloop.llm.endpoint import Endpoint
from agentloop.llm.faults import Fault
from agentloop.llm.prices import Tokens
from agentloop.llm.providers import OutputMode
from agentloop.llm.remote import Completion, RemoteDesigner, Stop
from agentloop.spec.wire import Schema

_STOPS: dict[str | None, Stop] = {
    "end_turn": "complete",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
}
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


# The SDK builds its reply objects without checking them, so the parts that are used are checked here.
class _Usage(BaseModel):
    input_tokens: NonNegativeInt
    output_tokens: NonNegativeInt
    cache_read_input_tokens: NonNegativeInt | None = None
    cache_creation_input_tokens: NonNegativeInt | None = None

    def tokens(self) -> Tokens:
        read, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        return Tokens(self.input_tokens + read + written, self.output_tokens, read, written)


class _Block(BaseModel):
    type: str
    text: str = ""


class _Error(BaseModel):
    type: str = ""


class _Message(BaseModel):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    model: str | None = None
    usage: _Usage | None = None
    error: _Error | None = None


class AnthropicDesigner(RemoteDesigner):
    sdk_error = anthropic.APIError

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.client = anthropic.AsyncAnthropic(**self._client_options())

    async def _send(self, prompt: Prompt, mode: OutputMode, schema: Schema) -> httpx2.Response:
        config: Any = {}
        if mode == "schema":
            config["format"] = {"type": "json_schema", "schema": schema}
        if effort := self.endpoint.settings.reasoning_effort:
            config["effort"] = effort
        raw = await self.client.messages.with_raw_response.create(
            model=self.endpoint.model,
            max_tokens=self.endpoint.output_cap,
            system=[{"type": "text", "text": prompt.system, "cache_control": {"type": "ephemeral"}}],
            messages=[{"role": "user", "content": prompt.user}],
            output_config=config or anthropic.omit,
        )
        return raw.http_response

    async def _read(self, response: httpx2.Response, prompt: Prompt) -> Completion | Fault:
        message = _Message.model_validate_json(await response.aread())
        if message.error:
            return Fault(_STATUS_OF_ERROR.get(message.error.type, 500), response.headers, response.text)
        return Completion(
            text="".join(block.text for block in message.content or () if block.type == "text"),
            stop=_STOPS.get(message.stop_reason, "failed"),
            stop_reason=message.stop_reason,
            model=message.model,
            tokens=message.usage.tokens() if message.usage else None,
        )
