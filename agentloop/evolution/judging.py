"""What becomes of a designer's reply (the paper's sections 3.3 and 3.5). Nothing is ever repaired."""

from collections.abc import Callable
from typing import NamedTuple

from agentloop.events.calls import Reply
from agentloop.events.design import DesignRequest, Operator, Proposal, Reflection, Request
from agentloop.events.types import DesignAccepted, DirectiveSet, ReplyRejected
from agentloop.evolution import policy
from agentloop.evolution.memory import lesson_from
from agentloop.evolution.state import Call, State
from agentloop.spec.algorithm import Metadata
from agentloop.spec.cost import RefusedDesignError, plan
from agentloop.spec.identity import changes, fingerprint, nearest_distance


class Unreadable(NamedTuple):
    reason: str


ReplyReader = Callable[[Request, Reply], Proposal | Reflection | Unreadable]
"""Pure. The wire format belongs to the designers, so it is passed in."""


def judge(
    state: State, call: Call, reply: Reply, read: ReplyReader
) -> DesignAccepted | DirectiveSet | ReplyRejected:
    key, request = call.event.key, call.request
    ask_again = len(request.rejections) + 1 < policy.ATTEMPTS
    answer = read(request, reply)
    if isinstance(answer, Unreadable):
        return ReplyRejected(key=key, reason=answer.reason, ask_again=ask_again)
    if isinstance(answer, Reflection):
        return DirectiveSet(key=key, directive=answer.directive)
    assert isinstance(request, DesignRequest)
    return _admit(state, key, request.operator, call.event.slot.parents, answer, ask_again)


def judge_given(state: State, index: int) -> DesignAccepted | ReplyRejected:
    """Admit one of the user's own designs, as a proposal that claims nothing."""
    proposal = Proposal.unclaimed(state.settings.start[index])
    return _admit(state, state.generation.key("given", index), "proposal", (), proposal, ask_again=False)


def _admit(
    state: State, key: str, operator: Operator, parents: tuple[str, ...], proposal: Proposal, ask_again: bool
) -> DesignAccepted | ReplyRejected:
    members, generation = state.history.members, state.generation
    identity = fingerprint(proposal.spec)
    changed = changes(members[parents[0]].spec, proposal.spec) if parents else ()
    if reason := _duplicate(state, identity):
        if state.settings.deduplication:
            return ReplyRejected(key=key, reason=reason, ask_again=ask_again)
        # A copy is a design of its own, so it needs a name of its own.
        identity = f"{identity[:8]}{policy.seed_for(state.settings, 'copy', key):08x}"
    if operator == "mutation" and not 1 <= len(changed) <= policy.MOST_CHANGES:
        reason = (
            f"A mutation changes 1 to {policy.MOST_CHANGES} fields of its parent, and this one changes "
            f"{len(changed)}: {', '.join(change.field for change in changed)}."
        )
        return ReplyRejected(key=key, reason=reason, ask_again=ask_again)

    lineage = Metadata(
        name=proposal.spec.metadata.name,
        generation=generation.number,
        parents=parents,
        rationale=proposal.rationale,
    )
    spec = proposal.spec.model_copy(update={"metadata": lineage})

    kin = sorted(members.values(), key=lambda member: member.fingerprint not in parents)

    def accepted(work: float) -> DesignAccepted:
        return DesignAccepted(
            key=key,
            generation=generation.number,
            operator=operator,
            fingerprint=identity,
            parents=parents,
            changes=changed,
            # Rounded, so that the last bit of another machine's logarithm does not fail a replay.
            novelty=round(nearest_distance(spec, (member.spec for member in kin)), 9),
            work=round(work, 6),
            proposal=proposal.model_copy(update={"spec": spec}),
        )

    try:
        return accepted(plan(spec, state.start.facts, policy.training_budget(state.settings)).work)
    except RefusedDesignError as refusal:
        lesson = lesson_from(state, accepted(0), failure=str(refusal))
        return ReplyRejected(key=key, reason=str(refusal), ask_again=ask_again, lesson=lesson)


def _duplicate(state: State, identity: str) -> str | None:
    if identity in state.history.taken:
        when = f"generation {state.history.taken[identity]} already tried"
    elif identity in state.generation.pool:
        when = "this generation already has"
    else:
        return None
    return f"A duplicate: {when} the design {identity}. Change a field that affects training."
