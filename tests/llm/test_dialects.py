"""Where providers differ: settings, usage, prices and the context of local servers."""

from datetime import UTC, datetime

import anyio
import pytest

from agentloop.llm.designer import ProviderError
from agentloop.llm.prices import Tokens, find_price
from tests.llm.mock_server import Raw, Says


@pytest.mark.parametrize(
    ("provider", "settings", "sent"),
    [
        (
            "anthropic",
            {"reasoning_effort": "low", "output_mode": "prompt"},
            {"output_config": {"effort": "low"}},
        ),
        ("anthropic", {"max_output_tokens": 30_000}, {"max_tokens": 30_000}),
        (
            "openai",
            {"reasoning_effort": "low", "temperature": 0},
            {"reasoning_effort": "low", "temperature": 0},
        ),
        ("openai", {"model": "smol", "max_output_tokens": 9}, {"max_tokens": 9}),
        ("deepseek", {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}),
        ("openrouter", {}, {"provider": {"require_parameters": True}}),
        ("compatible", {"cap_field": "max_completion_tokens"}, {"max_completion_tokens": 4096}),
        ("compatible", {"output_mode": "json"}, {"response_format": {"type": "json_object"}}),
    ],
)
async def test_settings_are_sent_in_the_providers_words(server, connect, question, provider, settings, sent):
    await connect(provider, **settings).answer(*question)
    assert sent.items() <= server.seen[0].body.items()


async def test_an_output_mode_that_the_user_chose_is_never_changed(server, connect, question):
    server.script = [Raw(400, {"error": {"message": "The schema is too complex."}})]
    with pytest.raises(ProviderError) as caught:
        await connect("openai", output_mode="schema").answer(*question)
    assert not caught.value.retry


@pytest.mark.parametrize("provider", ["ollama", "compatible", "openai"])
async def test_a_server_without_a_key_of_its_own_gets_none(server, connect, question, provider, monkeypatch):
    monkeypatch.delenv(f"{provider.upper()}_API_KEY")
    await connect(provider, "smol").answer(*question)
    assert "authorization" not in server.seen[0].headers


async def test_a_word_in_a_key_spoils_neither_settings_nor_replies(server, connect, question, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "team-anthropic-training-7f3a")
    server.script = [Says('{"training": "whole"}')]
    assert (await connect("anthropic").answer(*question)).text == '{"training": "whole"}'


async def test_other_ways_to_stop_short(server, connect, question):
    server.script = [
        Says("{", stop="model_context_window_exceeded"),
        Says(None, extra={"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}),
    ]
    assert (await connect("anthropic").answer(*question)).stop == "truncated"
    assert (await connect("openai").answer(*question)).stop == "refused"


ANTHROPIC_CACHE = {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 600}
OPENAI_CACHE = {"prompt_tokens_details": {"cached_tokens": 2000, "cache_write_tokens": 600}}
CACHED = Tokens(3000, 200, cache_read=2000, cache_write=600)


@pytest.mark.parametrize(
    ("provider", "usage", "tokens"),
    [
        ("anthropic", {"input_tokens": 400, "output_tokens": 200} | ANTHROPIC_CACHE, CACHED),
        ("openai", {"prompt_tokens": 3000, "completion_tokens": 200} | OPENAI_CACHE, CACHED),
        (
            "deepseek",
            {"prompt_tokens": 3000, "prompt_cache_hit_tokens": 2000},
            Tokens(3000, 0, cache_read=2000),
        ),
        (
            "gemini",
            {"prompt_tokens": 3000, "completion_tokens": 200, "total_tokens": 3900},
            Tokens(3000, 900),
        ),
    ],
)
async def test_cached_and_thinking_tokens_are_counted(server, connect, question, provider, usage, tokens):
    server.script = [Says("{}", extra={"usage": usage})]
    designer = connect(provider)
    price = designer.endpoint.price

    before = price.cost(tokens)
    used = (await designer.answer(*question)).usage

    assert (used.input_tokens, used.output_tokens) == (tokens.input, tokens.output)
    assert used.cost in (before, price.cost(tokens))
    assert used.cost != price.cost(Tokens(3000, 200))


async def test_openrouters_own_charge_is_the_cost(server, connect, question):
    server.script = [Says("{}", extra={"usage": {"prompt_tokens": 3000, "cost": 0.125}})]
    assert (await connect("openrouter").answer(*question)).usage.cost == 0.125


def test_the_ceiling_covers_peak_hours_and_cache_writes():
    deepseek = find_price("deepseek", "deepseek-flash")
    hourly = [deepseek.cost(Tokens(3000, 200), datetime(2027, 1, 4, hour, tzinfo=UTC)) for hour in range(24)]
    assert min(hourly) < max(hourly) <= deepseek.ceiling(3000, 200)

    claude = find_price("anthropic", "claude-opus-5-6")
    written = claude.cost(Tokens(3000, 200, cache_write=3000))
    assert claude.cost(Tokens(3000, 200)) < written <= claude.ceiling(3000, 200)


async def test_calls_run_side_by_side(server, connect, question):
    designer = connect("openai")
    server.respond = lambda _: Says("{}", delay=30)
    with anyio.fail_after(10):
        async with anyio.create_task_group() as calls:
            for _ in range(20):
                calls.start_soon(designer.answer, *question)
            while len(server.seen) < 20:  # noqa: ASYNC110 (the server's threads cannot set an async event)
                await anyio.sleep(0.01)
            calls.cancel_scope.cancel()


@pytest.mark.parametrize("provider", ["ollama", "openai"])
@pytest.mark.parametrize(
    ("context", "input_tokens", "lost"),
    [(8192, 4000, False), (None, 4000, False), (4096, 4096, True), (4096, 4000, True), (None, 1024, True)],
)
async def test_a_prompt_that_ollama_cut_is_an_error(
    server, connect, question, provider, context, input_tokens, lost
):
    if context:
        loaded = [
            {"name": "other:latest", "context_length": 512},
            {"name": "smol:latest", "context_length": context},
        ]
        server.pages["/api/ps"] = {"models": loaded}
    server.script = [Says("{}", input_tokens=input_tokens, extra={"system_fingerprint": "fp_ollama"})]
    answering = connect(provider, "smol", base_url=f"{server.url}/v1").answer(*question)
    if not lost:
        assert (await answering).text == "{}"
        return
    with pytest.raises(ProviderError, match="OLLAMA_CONTEXT_LENGTH") as caught:
        await answering
    assert not caught.value.retry
    assert caught.value.usage.input_tokens == input_tokens


@pytest.mark.parametrize(("provider", "flag"), [("llamacpp", "--ctx-size"), ("vllm", "--max-model-len")])
@pytest.mark.parametrize(
    "response",
    [Raw(400, {"error": {"message": "maximum context length is 4096"}}), Says("{", stop="truncated")],
)
async def test_a_full_context_names_the_servers_flag(server, connect, question, provider, flag, response):
    server.script = [response]
    with pytest.raises(ProviderError, match=flag) as caught:
        await connect(provider).answer(*question)
    assert not caught.value.retry
