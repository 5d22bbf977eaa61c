"""Where each provider is, where its key is, and how its dialect differs."""

from dataclasses import dataclass
from typing import Literal

OutputMode = Literal["schema", "json", "prompt"]
"""The server enforces the schema; it enforces JSON only; or the prompt alone asks for it."""
CapField = Literal["max_tokens", "max_completion_tokens"]


@dataclass(frozen=True)
class Provider:
    address: str | None
    """None if the user must give one."""
    key_variable: str
    needs_key: bool = True
    price_list: str | None = None
    """Its id in genai-prices."""
    output_mode: OutputMode = "schema"
    cap_field: CapField = "max_tokens"
    output_cap: int = 8192
    """Far above a reply's length, because thinking counts against it."""
    more_context: str | None = None
    """How the user enlarges the context of a server of their own."""


def _local(port: int, key_variable: str, more_context: str) -> Provider:
    address = f"http://127.0.0.1:{port}/v1"
    return Provider(address, key_variable, needs_key=False, output_cap=4096, more_context=more_context)


PROVIDERS = {
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", price_list="anthropic"),
    "openai": Provider(
        "https://api.openai.com/v1", "OPENAI_API_KEY", price_list="openai", cap_field="max_completion_tokens"
    ),
    "azure": Provider(None, "AZURE_OPENAI_API_KEY", price_list="azure", cap_field="max_completion_tokens"),
    "deepseek": Provider(
        "https://api.deepseek.com", "DEEPSEEK_API_KEY", price_list="deepseek", output_mode="json"
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", price_list="openrouter"),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai/", "GEMINI_API_KEY", price_list="google"
    ),
    "ollama": _local(11434, "OLLAMA_API_KEY", "Restart Ollama with OLLAMA_CONTEXT_LENGTH=8192 or more."),
    "vllm": _local(8000, "VLLM_API_KEY", "Restart vLLM with --max-model-len 12288 or more."),
    "llamacpp": _local(8080, "LLAMA_API_KEY", "Restart llama-server with --ctx-size 8192 or more per slot."),
    "compatible": Provider(None, "COMPATIBLE_API_KEY", needs_key=False, output_cap=4096),
}
