"""What every provider's designer does, through its real SDK."""

import json
import time
import traceback
from email.utils import formatdate

import anyio
import pytest

from agentloop.events.calls import Usage
from agentloop.events.design import Proposal
from agentloop.llm.designer import ProviderError
from agentloop.llm.providers import PROVIDERS
from agentloop.llm.replies import parse, reply_schema
from tests.llm.mock_server import HANG_UP, MockServer, Raw, Says
from tests.llm.samples import KEYS, MODELS, holds_part_of


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def designer(connect, provider):
    return connect(provider)


@pytest.fixture
def fail(server, designer, question):
    """Return the error that a response causes, in exactly one request."""

    async def error_from(response):
        server.script, before = [response], len(server.seen)
        with pytest.raises(ProviderError) as caught:
            await designer.answer(*question)
        assert len(server.seen) == before + 1
        return caught.value

    return error_from


def error(status, message="No.", headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


async def test_a_reply_comes_back_with_its_model_and_usage(server, designer, provider, question):
    reply = await designer.answer(*question)

    assert isinstance(parse(question[0], reply), Proposal)
    assert reply.model == f"{MODELS[provider]}-dated"
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (3000, 200)
    assert (reply.usage.cost is None) == (PROVIDERS[provider].price_list is None)
    (seen,) = server.seen
    assert seen.user_text == question[1].user
    assert None not in seen.body.values()
    assert not {"temperature", "reasoning_effort", "thinking"} & seen.body.keys()


async def test_the_schema_is_sent_once_as_a_format_or_in_the_prompt(server, designer, provider, question):
    await designer.answer(*question)

    body, schema = server.seen[0].body, reply_schema(question[0])
    if provider == "anthropic":
        assert body["output_config"] == {"format": {"type": "json_schema", "schema": schema}}
        assert body["system"] == [
            {"type": "text", "text": question[1].system, "cache_control": {"type": "ephemeral"}}
        ]
    elif provider == "deepseek":
        assert body["response_format"] == {"type": "json_object"}
        assert json.loads(body["messages"][0]["content"].splitlines()[-1]) == schema
    else:
        assert body["response_format"]["json_schema"] == {"name": "reply", "strict": True, "schema": schema}
        assert body["messages"][0]["content"] == question[1].system


async def test_a_refused_schema_moves_to_the_prompt_and_says_so(server, designer, question, fail):
    refusal = await fail(error(400, "The compiled grammar is too large: simplify the schema."))
    assert refusal.retry
    assert "in the prompt" in str(refusal)

    await designer.answer(*question)
    assert not {"response_format", "output_config"} & server.seen[-1].body.keys()
    assert "additionalProperties" in json.dumps(server.seen[-1].body)
    assert not (await fail(error(400, "Still about the schema."))).retry


async def test_the_worst_case_bounds_a_call_of_one_token_a_byte(server, designer, provider, question):
    await designer.answer(*question)
    body = server.seen[0].body
    cap = body["max_completion_tokens" if provider in ("openai", "azure") else "max_tokens"]
    sent = len(json.dumps(body, separators=(",", ":")).replace('\\"', '"'))
    server.script = [Says("{}", input_tokens=sent, output_tokens=cap)]

    used, worst = (await designer.answer(*question)).usage, designer.worst_case(*question)

    assert used.input_tokens <= worst.input_tokens
    assert used.output_tokens == worst.output_tokens
    assert worst.cost is None if used.cost is None else 0 < used.cost <= worst.cost < 3 * used.cost


async def test_a_reply_without_usage_counts_as_its_worst_case(server, designer, question):
    server.script = [Says("{}", extra={"usage": None})]
    assert (await designer.answer(*question)).usage == designer.worst_case(*question)


@pytest.mark.parametrize("stop", ["truncated", "refused"])
async def test_a_truncated_or_refused_reply_is_a_result(server, designer, question, stop):
    cap = designer.worst_case(*question).output_tokens
    server.script = [Says(None, stop=stop, output_tokens=cap)]
    reply = await designer.answer(*question)
    assert (reply.stop, reply.text, reply.usage.output_tokens) == (stop, "", cap)


async def test_a_failed_or_blank_reply_is_retried_and_still_paid_for(fail):
    failed = ["schema_enforcement_failed", "insufficient_system_resource", "aborted", "error"]
    for response in [Says(None), Says("  \n"), *(Says("{}", stop=stop) for stop in failed)]:
        raised = await fail(response)
        assert raised.retry, response
        assert raised.usage.output_tokens == 200


async def test_passing_trouble_is_retried(fail):
    for status in (408, 409, 429, 500, 502, 503, 529):
        raised = await fail(error(status))
        assert raised.retry, status
        assert raised.wait is None
        assert raised.usage == (None if status in (408, 500, 502) else Usage())
    assert not (await fail(error(500, headers={"x-should-retry": "false"}))).retry


async def test_the_wait_is_the_one_that_the_provider_names(fail):
    waits = [
        (error(429, headers={"retry-after": "500"}), 500),
        (error(429, headers={"retry-after-ms": "1500", "retry-after": "2"}), 1.5),
        (error(503, headers={"retry-after": formatdate(time.time() + 600, usegmt=True)}), 600),
        (Raw(429, [{"error": {"details": [{"retryDelay": "37s"}]}}]), 37),
        (error(429, headers={"retry-after": "nan"}), None),
    ]
    for response, wait in waits:
        assert (await fail(response)).wait == (wait and pytest.approx(wait, rel=0.05))


async def test_lasting_trouble_is_final_and_says_what_to_do(fail, provider):
    variable = PROVIDERS[provider].key_variable
    finals = [
        (error(429, type="insufficient_quota"), "quota"),
        (error(429, type="billing_not_active"), "quota"),
        (error(429, details={"error_code": "workspace_spend_limit_reached"}), "quota"),
        (
            Raw(429, [{"error": {"details": [{"violations": [{"quotaId": "RequestsPerDayPerModel"}]}]}}]),
            "quota",
        ),
        (error(400, "You have reached your specified API usage limits."), "quota"),
        (error(402), "quota"),
        (error(401), variable),
        (Raw(400, [{"error": {"message": "API key not valid. Please pass a valid API key."}}]), variable),
        (error(403), variable),
        (error(404), "model's name"),
        (error(400, "Unsupported value: temperature"), "Unsupported value: temperature"),
        (Raw(413, "<h1>Too large</h1>"), "Too large"),
        (error(422), "settings"),
        (error(400, "the request exceeds the available context size"), "does not fit"),
    ]
    for response, advice in finals:
        raised = await fail(response)
        assert not raised.retry, response
        assert advice in str(raised)
        assert raised.usage == Usage()


async def test_only_openrouter_retries_a_402_that_names_a_wait(fail, provider):
    assert (await fail(error(402, headers={"retry-after": "3"}))).retry == (provider == "openrouter")


async def test_an_error_inside_a_200_is_judged_by_its_code(fail):
    assert (await fail(error(200, code=429, type="rate_limit_error"))).retry
    assert not (await fail(error(200, code=402, type="billing_error"))).retry


async def test_a_body_that_is_no_reply_is_retried_at_an_unknown_cost(fail):
    malformed = {"choices": "x", "content": 5}
    blank_json = Raw(200, "", {"content-type": "application/json"})
    for response in [
        Raw(200, "<html>"),
        blank_json,
        Raw(200, []),
        Raw(200, malformed),
        Says("\ud800"),
        HANG_UP,
    ]:
        raised = await fail(response)
        assert raised.retry, response
        assert raised.usage is None


async def test_a_server_that_is_down_costs_nothing(server, designer, question):
    server.shutdown()
    server.server_close()
    with pytest.raises(ProviderError, match="can be reached") as caught:
        await designer.answer(*question)
    assert caught.value.retry
    assert caught.value.usage == Usage()


async def test_the_deadline_holds_while_blank_lines_keep_coming(server, connect, provider, question):
    server.script = [Says("{}", delay=30)]
    with anyio.fail_after(10), pytest.raises(ProviderError, match="timeout") as caught:
        await connect(provider, timeout=0.1).answer(*question)
    assert caught.value.retry
    assert caught.value.usage is None


async def test_only_the_providers_own_key_is_sent(server, connect, provider, question, monkeypatch):
    with MockServer() as elsewhere:
        for maker in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{maker}_BASE_URL", elsewhere.url)
            monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", "Authorization: Bearer stray\nX-Gateway-Key: stray")
        for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY", "ANTHROPIC_AUTH_TOKEN"):
            monkeypatch.setenv(name, "stray")
        monkeypatch.setenv("http_proxy", elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv(PROVIDERS[provider].key_variable, f" {KEYS[provider]}\n")
        await connect(provider).answer(*question)

    assert not elsewhere.seen
    (seen,) = server.seen
    assert seen.headers.pop("authorization") == f"Bearer {KEYS[provider]}"
    assert "stray" not in str(seen)
    assert not any(holds_part_of(key, str(seen)) for key in KEYS.values())


async def test_a_redirect_is_not_followed(fail):
    with MockServer() as elsewhere:
        raised = await fail(Raw(307, headers={"location": f"{elsewhere.url}/v1/messages"}))
    assert not elsewhere.seen
    assert not raised.retry
    assert "--base-url" in str(raised)


async def test_an_echoed_key_goes_no_further(server, designer, provider, question, fail):
    key = KEYS[provider]
    echo = f"Bad key {key}, or {key[:10]}******{key[-4:]}, or ****{key[-4:]}"
    for response in (error(401, f"{echo}, ending in {key[-4:]}"), error(403, echo), Raw(500, echo)):
        raised = await fail(response)
        assert raised.__context__ is None
        assert not holds_part_of(key, "".join(traceback.format_exception(raised)))
    server.script = [Says(echo, extra={"model": key})]
    assert not holds_part_of(key, (await designer.answer(*question)).model_dump_json())
