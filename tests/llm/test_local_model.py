"""Against a real, very small model. `local_model.sh` starts its server and runs these tests."""

import json
import os

import pytest

from agentloop.events.calls import Prompt
from agentloop.events.types import CallAnswered, DesignAccepted, ReplyRejected
from agentloop.llm.designer import ProviderError
from agentloop.spec.algorithm import AlgorithmSpec
from tests.llm.command_line import SMALL_SEARCH, agentloop, events
from tests.llm.samples import request

pytestmark = pytest.mark.local_llm


def test_nonsense_is_rejected_in_the_log_and_the_run_replays(run, tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text("max_output_tokens = 900\n")
    designer = ("--llm", "ollama:smol", "--base-url", os.environ["LOCAL_LLM_URL"], "--settings", settings)
    # The cap ends the search after about four calls if the model never gives a valid design.
    limits = ("--generations", 2, "--effort", 0.05, "--max-tokens", 26_000)

    search = agentloop(*SMALL_SEARCH, *designer, *limits, "--out", run)

    assert "Traceback" not in search.stderr
    result = json.loads(search.stdout)
    assert result["status"] == "finished" or "--max-tokens" in search.stderr, search.stderr
    assert 0 < result["llm"]["input_tokens"] + result["llm"]["output_tokens"] <= 26_000
    replies = {answer.key: answer.reply for answer in events(run, CallAnswered)}
    verdicts = events(run, DesignAccepted, ReplyRejected)
    assert verdicts
    for verdict in verdicts:
        reply = replies[verdict.key]
        print(verdict.key, reply.usage, getattr(verdict, "reason", "accepted"))
        if isinstance(verdict, DesignAccepted):
            as_written = AlgorithmSpec.model_validate(json.loads(reply.text)["spec"])
            assert verdict.proposal.spec.effective == as_written.effective
        elif reply.stop == "complete":
            # The server held the reply to the schema, so its values are at fault and not its form.
            assert json.loads(reply.text)
    replay = agentloop("replay", run)
    assert replay.returncode == 0, replay.stderr


async def test_a_prompt_that_the_server_cuts_is_an_error(connect):
    designer = connect("ollama", "smol-short", base_url=os.environ["LOCAL_LLM_URL"], max_output_tokens=8)
    with pytest.raises(ProviderError, match="OLLAMA_CONTEXT_LENGTH"):
        await designer.answer(request("reflection"), Prompt(system="word " * 560, user="Reply."))
