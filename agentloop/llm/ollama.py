"""Ollama drops part of a prompt that outgrows its context, and says so only in its own log."""

import httpx2
from pydantic import BaseModel, ValidationError

from agentloop.events.calls import Prompt
from agentloop.llm.endpoint import Endpoint
from agentloop.llm.prices import Tokens
from agentloop.llm.tokens import count_tokens


class _Loaded(BaseModel):
    name: str
    context_length: int


class _Running(BaseModel):
    models: list[_Loaded]


async def lost_prompt(
    connection: httpx2.AsyncClient, endpoint: Endpoint, prompt: Prompt, used: Tokens
) -> bool:
    """Whether the call filled the context, so that the prompt was cut before or during the reply."""
    # No tokenizer is twice as thrifty as the estimate.
    if 2 * used.input < count_tokens(prompt.system) + count_tokens(prompt.user):
        return True
    response = await connection.get(endpoint.address.rstrip("/").removesuffix("/v1") + "/api/ps")
    try:
        loaded = _Running.model_validate_json(response.content).models
    except ValidationError:
        # A gateway may pass on nothing but /v1. Then the count above is all the evidence there is.
        return False
    names = (endpoint.model, f"{endpoint.model}:latest")
    return any(used.input + used.output >= model.context_length for model in loaded if model.name in names)
