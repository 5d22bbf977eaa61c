"""Opening a designer. These tests look at its configuration and send nothing."""

import subprocess
import sys

import pytest

from agentloop.errors import InputError
from agentloop.llm.designers import DesignerSettings, has_price, open_designer
from agentloop.llm.providers import PROVIDERS
from agentloop.llm.secrets import redact
from tests.llm.samples import KEYS, MODELS, holds_part_of


@pytest.mark.parametrize(
    ("provider", "address"),
    [
        ("anthropic", "https://api.anthropic.com"),
        ("openai", "https://api.openai.com/v1"),
        ("deepseek", "https://api.deepseek.com"),
        ("openrouter", "https://openrouter.ai/api/v1"),
        ("gemini", "https://generativelanguage.googleapis.com/v1beta/openai"),
        ("ollama", "http://127.0.0.1:11434/v1"),
        ("vllm", "http://127.0.0.1:8000/v1"),
        ("llamacpp", "http://127.0.0.1:8080/v1"),
    ],
)
async def test_the_environment_cannot_move_a_providers_address(provider, address, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    designer = open_designer(DesignerSettings(llm=f"{provider}:{MODELS[provider]}"))
    assert str(designer.client.base_url).rstrip("/") == address
    assert designer.endpoint.key == KEYS[provider]
    assert not holds_part_of(KEYS[provider], repr(designer.endpoint))
    await designer.aclose()


@pytest.mark.parametrize("provider", [name for name, provider in PROVIDERS.items() if provider.needs_key])
@pytest.mark.parametrize("key", ["", " \n", "first-half second-half", "first-half-é"])
def test_a_missing_or_broken_key_is_bad_input(provider, key, server, monkeypatch):
    monkeypatch.setenv(PROVIDERS[provider].key_variable, key)
    with pytest.raises(InputError, match=PROVIDERS[provider].key_variable) as caught:
        open_designer(DesignerSettings(llm=f"{provider}:{MODELS[provider]}", base_url=server.url))
    assert "first-half" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"llm": "antropic:claude"}, "Did you mean 'anthropic'"),
        ({"llm": "openai"}, "openai:MODEL"),
        ({"llm": "azure:gpt"}, "--base-url"),
        ({"llm": "anthropic:claude", "temperature": 1}, "temperature"),
        ({"base_url": "http://127.0.0.1"}, "builtin calls no server"),
        ({"llm": KEYS["openai"]}, "unknown provider"),
        ({"llm": f"openai:{KEYS['openai']}"}, "part of an API key"),
        ({"llm": "openai:gpt", "base_url": f"http://127.0.0.1/{KEYS['openai']}"}, "part of an API key"),
        ({"llm": "openai:gpt", "base_url": f"http://me:{KEYS['openai']}@127.0.0.1"}, "no user, password"),
        ({"llm": "openai:gpt", "base_url": f"http://127.0.0.1?key={KEYS['openai']}"}, "no user, password"),
        ({"llm": "openai:gpt", "base_url": "127.0.0.1:8000"}, "must have the form"),
        ({"llm": "openai:gpt", "base_url": "http://127.0.0.1:port"}, "must have the form"),
    ],
)
def test_bad_settings_are_refused_with_advice(settings, advice):
    with pytest.raises(InputError, match=advice) as caught:
        open_designer(DesignerSettings(**settings))
    assert not holds_part_of(KEYS["openai"], str(caught.value))


@pytest.mark.parametrize(
    ("llm", "known"),
    [
        ("builtin", True),
        ("gemini:gemini-3.8-flash", True),
        ("openai:smol", False),
        ("vllm:gpt-6.2-sol", False),
    ],
)
def test_a_price_is_known_only_for_a_listed_model_of_its_provider(llm, known):
    assert has_price(DesignerSettings(llm=llm)) == known


def test_builtin_loads_no_sdk():
    code = """
import sys
from agentloop.llm import designers, prompts, replies, secrets
assert not designers.open_designer(designers.DesignerSettings()).reads_prompts
assert not {"anthropic", "openai", "httpx2", "genai_prices"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "secret",
    [
        "sk-proj-abc123",
        "sk-ab...wxyz",
        "AIzaSyA-1_b",
        "Bearer a.b/c=",
        "ab12*****wxyz",
        "****wxyz",
        KEYS["vllm"][5:13],
    ],
)
def test_keys_and_their_parts_are_redacted(secret):
    assert redact(f"Bad key ({secret}), sorry") == "Bad key ([redacted]), sorry"


def test_ordinary_text_is_not_redacted(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    text = 'A task-specific, **bold** u**2 with {"kind": "none"}'
    assert redact(text) == text
