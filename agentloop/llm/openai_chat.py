"""OpenAI's chat completions, which every provider but Anthropic speaks, each with its own accent."""

import re
from typing import Any

import httpx2
import openai
from pydantic import BaseModel, Field, NonNegativeInt

from agentloop.events.calls import Prompt
from agentloop.llm.endpoint import Endpoint
from agentloop.llm.faults import Fault
from agentloop.llm.ollama import lost_prompt
from agentloop.llm.prices import Tokens
from agentloop.llm.providers import PROVIDERS, OutputMode
from agentloop.llm.remote import Completion, RemoteDesigner, Stop
from agentloop.spec.wire import Schema

_STOPS: dict[str | None, Stop] = {
    "stop": "complete",
    "length": "truncated",
    "content_filter": "refused",
}


# The SDK builds its reply objects without checking them, so the parts that are used are checked here.
class _CacheUse(BaseModel):
    cached_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt
    completion_tokens: NonNegativeInt = 0
    total_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _CacheUse | None = None
    prompt_cache_hit_tokens: NonNegativeInt | None = None
    cost: Any = None

    def tokens(self) -> Tokens:
        cache = self.prompt_tokens_details or _CacheUse()
        read = min(cache.cached_tokens or self.prompt_cache_hit_tokens or 0, self.prompt_tokens)
        written = min(cache.cache_write_tokens or 0, self.prompt_tokens - read)
        # Gemini counts thinking in the total alone.
        output = max(self.completion_tokens, (self.total_tokens or 0) - self.prompt_tokens)
        return Tokens(self.prompt_tokens, output, read, written)


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message = Field(default_factory=_Message)
    finish_reason: str | None = None


class _Error(BaseModel):
    code: int | str | None = None


class _Chat(BaseModel):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: _Usage | None = None
    system_fingerprint: str | None = None
    error: _Error | None = None


class OpenAIDesigner(RemoteDesigner):
    sdk_error = openai.APIError

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.client = openai.AsyncOpenAI(**self._client_options())

    async def _send(self, prompt: Prompt, mode: OutputMode, schema: Schema) -> httpx2.Response:
        raw = await self.client.chat.completions.with_raw_response.create(
            model=self.endpoint.model,
            messages=[{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}],
            extra_body=self._options(mode, schema),
        )
        return raw.http_response

    def _options(self, mode: OutputMode, schema: Schema) -> dict[str, Any]:
        """Only what is set: some servers refuse a null, and Gemini refuses any field it does not know."""
        endpoint, settings = self.endpoint, self.endpoint.settings
        options: dict[str, Any] = {settings.cap_field or endpoint.provider.cap_field: endpoint.output_cap}
        if mode == "schema":
            strict = {"name": "reply", "strict": True, "schema": schema}
            options["response_format"] = {"type": "json_schema", "json_schema": strict}
        elif mode == "json":
            options["response_format"] = {"type": "json_object"}
        if settings.temperature is not None:
            options["temperature"] = settings.temperature
        if endpoint.provider_name == "deepseek" and settings.reasoning_effort == "none":
            options["thinking"] = {"type": "disabled"}
        elif settings.reasoning_effort is not None:
            options["reasoning_effort"] = settings.reasoning_effort
        if endpoint.provider_name == "openrouter":
            options["provider"] = {"require_parameters": True}
        return options

    async def _read(self, response: httpx2.Response, prompt: Prompt) -> Completion | Fault:
        chat = _Chat.model_validate_json(await response.aread())
        if chat.error:
            code = str(chat.error.code)
            return Fault(
                int(code) if re.fullmatch(r"[45]\d\d", code) else 500, response.headers, response.text
            )
        choice = chat.choices[0] if chat.choices else _Choice()
        cost = chat.usage.cost if chat.usage and self.endpoint.provider_name == "openrouter" else None
        return Completion(
            text=choice.message.refusal or choice.message.content or "",
            stop="refused" if choice.message.refusal else _STOPS.get(choice.finish_reason, "failed"),
            stop_reason=choice.finish_reason,
            model=chat.model,
            tokens=chat.usage.tokens() if chat.usage else None,
            charged=cost if isinstance(cost, int | float) else None,
            overflow=await self._overflow(chat, choice, prompt),
        )

    async def _overflow(self, chat: _Chat, choice: _Choice, prompt: Prompt) -> str | None:
        """Return the advice if a server of the user's own ran out of context and still answered."""
        endpoint = self.endpoint
        if chat.usage is None:
            return None
        tokens = chat.usage.tokens()
        is_ollama = endpoint.provider_name == "ollama" or chat.system_fingerprint == "fp_ollama"
        if is_ollama and await lost_prompt(self.connection, endpoint, prompt, tokens):
            return PROVIDERS["ollama"].more_context
        stopped_early = choice.finish_reason == "length" and tokens.output < endpoint.output_cap
        return endpoint.provider.more_context if stopped_early else None
