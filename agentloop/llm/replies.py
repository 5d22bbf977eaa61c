"""What a reply must look like, and the check that it does. Values are never repaired."""

import re
from typing import TypeVar

import orjson
from pydantic import ValidationError

from agentloop.events.calls import Reply
from agentloop.events.design import DesignRequest, Proposal, Reflection, Request
from agentloop.spec.explaining import explain
from agentloop.spec.wire import Schema, catalogue_for, wire_schema

_Expected = TypeVar("_Expected", Proposal, Reflection)
_LONGEST_REASON = 400
# Models whose output is not constrained often wrap it in a Markdown block.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class InvalidReplyError(Exception):
    """The reply is not a design or a directive. The reason is short enough to send back."""

    def __init__(self, reason: str) -> None:
        self.reason = reason[:_LONGEST_REASON]
        super().__init__(self.reason)


def reply_schema(request: Request) -> Schema:
    expected = Proposal if isinstance(request, DesignRequest) else Reflection
    return wire_schema(
        expected, catalogue_for(request.facts, request.budget.denied, request.budget.activations)
    )


def parse(request: Request, reply: Reply) -> Proposal | Reflection:
    if reply.stop == "truncated":
        raise InvalidReplyError("the reply was cut off at the output cap (max_output_tokens); be briefer")
    if reply.stop == "refused":
        raise InvalidReplyError(
            "the model declined to answer; only settings for a numerical solver are needed"
        )
    return read_proposal(reply.text) if isinstance(request, DesignRequest) else _read_reflection(reply.text)


def read_proposal(text: str) -> Proposal:
    proposal = _read(Proposal, text)
    if not 0 <= proposal.predicted_improvement <= 1:
        raise InvalidReplyError(
            f"predicted_improvement = {proposal.predicted_improvement:g} is outside [0, 1]"
        )
    return proposal


def _read_reflection(text: str) -> Reflection:
    reflection = _read(Reflection, text)
    if not reflection.directive.strip():
        raise InvalidReplyError("the directive is empty")
    return reflection


def _read(expected: type[_Expected], text: str) -> _Expected:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        # orjson refuses NaN and infinity, which pydantic's own reader lets through.
        return expected.model_validate(orjson.loads(fenced[1] if fenced else text))
    except orjson.JSONDecodeError as error:
        raise InvalidReplyError(f"the reply is not one JSON object: {error}") from None
    except ValidationError as error:
        raise InvalidReplyError(explain(expected, error)) from None
