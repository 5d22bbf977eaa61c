"""Searches from the command line, through the real SDKs, against the mock server."""

import json

import pytest

from agentloop.events.types import CallAnswered, CallSent, ReplyRejected
from tests.llm.command_line import SMALL_SEARCH, agentloop, events
from tests.llm.mock_server import Raw, Says, small_designs
from tests.llm.samples import KEYS, MODELS, holds_part_of, proposal_text


def assert_no_key_in(run, *commands):
    files = [path.read_bytes().decode("latin-1") for path in run.rglob("*") if path.is_file()]
    assert files
    for text in (*files, *(command.stdout + command.stderr for command in commands)):
        assert not any(holds_part_of(key, text) for key in KEYS.values())


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_search_outlives_a_refused_key_and_never_shows_it(provider, server, run, monkeypatch):
    # The SDKs' own logging must not show it either.
    monkeypatch.setenv(f"{provider.upper()}_LOG", "debug")
    key = KEYS[provider]
    echo = f"Incorrect API key {key}, or {key[:8]}********{key[-4:]}."
    designer = ("--llm", f"{provider}:{MODELS[provider]}", "--base-url", server.url)

    server.respond = lambda _: Raw(401, {"error": {"message": echo}})
    refused = agentloop(
        *SMALL_SEARCH, *designer, "--generations", 2, "--steps", 3, "--max-cost", 5, "--out", run
    )

    assert refused.returncode == 1, refused.stderr
    assert json.loads(refused.stdout)["status"] == "suspended"
    assert f"{provider.upper()}_API_KEY" in refused.stderr
    assert_no_key_in(run, refused)

    server.respond = small_designs
    server.script = [
        Raw(429, echo, {"retry-after-ms": "1"}),
        Says(proposal_text({"activation": "magic"})),
        Says(echo),
    ]
    resumed = agentloop("resume", run, "--json")

    assert resumed.returncode == 0, resumed.stderr
    result = json.loads(resumed.stdout)
    assert (result["status"], result["trainings"]) == ("finished", 2)
    assert result["llm"]["input_tokens"] == 3000 * len(events(run, CallAnswered)) > 0
    assert any("unknown activation 'magic'" in rejected.reason for rejected in events(run, ReplyRejected))
    assert any("unknown activation 'magic'" in seen.user_text for seen in server.seen)
    assert {seen.headers["authorization"] for seen in server.seen} == {f"Bearer {key}"}
    prompts = [sent.prompt for sent in events(run, CallSent)]
    assert sorted(prompt.user for prompt in prompts) == sorted(seen.user_text for seen in server.seen)
    # This factor is in the task's reference and nowhere else.
    assert not any("cos(8*pi*t)" in prompt.system + prompt.user for prompt in prompts)
    replayed = agentloop("replay", run)
    assert replayed.returncode == 0, replayed.stderr
    assert_no_key_in(run, resumed, replayed)
