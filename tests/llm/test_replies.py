import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentloop.events.calls import Reply
from agentloop.events.design import Reflection
from agentloop.llm.replies import InvalidReplyError, parse
from tests.llm.samples import proposal_text, request, wordy_design

DESIGN, REFLECTION = request("proposal"), request("reflection")


def read(text, asked=DESIGN, **fields):
    return parse(asked, Reply(text=text, model="test", **fields))


def network(**params):
    pairs = [{"name": name, "value": value} for name, value in params.items()]
    return proposal_text({"network": {"kind": "MLP", "params": pairs}})


def test_a_design_is_read_from_the_wire_bare_or_fenced():
    assert read(network(depth=3)).spec.network.values == {"depth": 3, "width": 64}
    assert read(f"```json\n{network(depth=3)}\n```\n") == read(network(depth=3))


def test_the_rule_based_designers_form_reads_back_unchanged():
    proposal = read(proposal_text()).model_copy(update={"spec": wordy_design(random.Random(0))})
    assert read(proposal.model_dump_json(exclude_defaults=True)).spec.effective == proposal.spec.effective


def test_a_reflection_needs_a_directive():
    assert read('{"directive": "Go on."}', REFLECTION) == Reflection(directive="Go on.")
    with pytest.raises(InvalidReplyError, match="empty"):
        read('{"directive": " "}', REFLECTION)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (network(width=1478574068), r"width = 1.47857e\+09 is outside"),
        (network(depth=2.5), "whole number"),
        (network(depth="3"), "valid number"),
        (network(depth=float("nan")), "not one JSON object"),
        (network(dropout=0.1), "unknown mlp parameter 'dropout'"),
        (network(**{"x" * 9000: 1}), "unknown mlp parameter"),
        (proposal_text({"activation": "than"}), "Did you mean 'tanh'"),
        (proposal_text({"stages": []}), "stages"),
        (proposal_text(predicted_improvement=40), "predicted_improvement = 40"),
        (proposal_text(code="import os"), "code"),
        ("Sure! " + proposal_text(), "not one JSON object"),
        ("[" * 100_000, "not one JSON object"),
        ('{"directive": "Go on."}', "spec: Field required"),
    ],
    ids=range(13),
)
def test_a_bad_reply_is_rejected_briefly_and_never_repaired(text, reason):
    with pytest.raises(InvalidReplyError, match=reason) as caught:
        read(text)
    assert len(caught.value.reason) <= 400


@pytest.mark.parametrize(("stop", "reason"), [("truncated", "cut off"), ("refused", "declined")])
def test_a_reply_that_did_not_finish_is_rejected_even_if_it_parses(stop, reason):
    with pytest.raises(InvalidReplyError, match=reason):
        read(proposal_text(), stop=stop)


KEYS = st.sampled_from(
    ["kind", "params", "name", "value", "network", "stages", "optimizer", "stretch", "share"]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["mlp", "adam", "depth", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, JUNK, max_size=2))
def test_any_json_is_a_design_or_a_rejection(spec):
    try:
        proposal = read(proposal_text(spec))
    except InvalidReplyError:
        return
    assert proposal.spec.effective


def test_a_faulty_stage_is_not_also_called_missing():
    with pytest.raises(InvalidReplyError, match="unknown optimizer 'adm'") as raised:
        read(proposal_text({"stages": [{"optimizer": "adm"}]}))
    assert ";" not in raised.value.reason
