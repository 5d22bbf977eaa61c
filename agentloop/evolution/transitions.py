"""`apply`: the state after one more event.

It decides nothing. Every judgement is read from the event, so a log opens under any later policy.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from agentloop.events import types as events
from agentloop.events.design import Lesson, Member, Memory, Rejection
from agentloop.events.jobs import JobFailed, Trained
from agentloop.evolution.memory import remember
from agentloop.evolution.ranking import most_trusted, score
from agentloop.evolution.requests import request_for
from agentloop.evolution.state import Ask, Assignment, Call, Generation, History, State, Training

V = TypeVar("V")


def initial_state(start: events.RunStarted) -> State:
    return State(start, start.settings, start.settings)


def apply(state: State, event: events.Event) -> State:
    """Raises LookupError if the event cannot follow this state."""
    return _TRANSITIONS[type(event)](state, event)


def _without(mapping: Mapping[str, V], key: str) -> dict[str, V]:
    return {other: value for other, value in mapping.items() if other != key}


def _settings_changed(state: State, event: events.SettingsChanged) -> State:
    # A search that had ended goes on: without its old polishes and verdict, and with its refills back.
    ending = state.generation.key("polish"), state.generation.key("verdict")
    return state._replace(
        settings=event.settings,
        revision=state.revision + 1,
        generation=state.generation._replace(refills=0),
        jobs={key: job for key, job in state.jobs.items() if not key.startswith(ending)},
        stopped=None,
        ending=None,
    )


def _generation_started(state: State, event: events.GenerationStarted) -> State:
    generation = Generation(event.generation, closed=False, slots=event.slots)
    return state._replace(generation=generation, due=tuple(map(Ask, event.slots)), jobs={})


def _pool_refilled(state: State, event: events.PoolRefilled) -> State:
    old = state.generation
    generation = old._replace(slots=old.slots + event.slots, refills=old.refills + 1)
    return state._replace(generation=generation, due=tuple(map(Ask, event.slots)))


def _call_requested(state: State, event: events.CallRequested) -> State:
    ask = state.due[0] if state.due else Ask(event.slot)
    if event.slot.agent == "reflection":
        state = state._replace(generation=state.generation._replace(reflected=True))
    call = Call(event, request_for(state, ask, event.seed))
    return state._replace(due=state.due[1:], calls={**state.calls, event.key: call})


def _call_sent(state: State, event: events.CallSent) -> State:
    if event.prompt is None:
        return state
    return state._replace(spending=state.spending.reserve(event.key, event.reserved))


def _call_failed(state: State, event: events.CallFailed) -> State:
    agent = state.calls[event.key].event.slot.agent
    return state._replace(spending=state.spending.settle(event.key, agent, event.usage))


def _call_answered(state: State, event: events.CallAnswered) -> State:
    call = state.calls[event.key]
    return state._replace(
        calls={**state.calls, event.key: Call(call.event, call.request, event.reply)},
        spending=state.spending.settle(event.key, call.event.slot.agent, event.reply.usage),
    )


def _design_accepted(state: State, event: events.DesignAccepted) -> State:
    old = state.generation
    generation = old._replace(pool={**old.pool, event.fingerprint: event}, judged=old.judged + 1)
    return state._replace(generation=generation, calls=_without(state.calls, event.key))


def _reply_rejected(state: State, event: events.ReplyRejected) -> State:
    old, due = state.generation, state.due
    lessons = old.lessons
    if event.lesson and all(lesson.fingerprint != event.lesson.fingerprint for lesson in lessons):
        lessons += (event.lesson,)
    if event.ask_again:
        call = state.calls[event.key]
        rejection = Rejection(reply=call.reply.text if call.reply else "", reason=event.reason)
        due += (Ask(call.event.slot, (*call.request.rejections, rejection)),)
    generation = old._replace(lessons=lessons, rejection=event.reason, judged=old.judged + 1)
    return state._replace(generation=generation, due=due, calls=_without(state.calls, event.key))


def _directive_set(state: State, event: events.DirectiveSet) -> State:
    memory = state.history.memory.model_copy(update={"directive": event.directive})
    return state._replace(
        history=state.history._replace(memory=memory), calls=_without(state.calls, event.key)
    )


def _designs_selected(state: State, event: events.DesignsSelected) -> State:
    picks = state.generation.picks + tuple(pick.fingerprint for pick in event.picks)
    return state._replace(generation=state.generation._replace(picks=picks))


def _job_requested(state: State, event: events.JobRequested) -> State:
    return state._replace(jobs={**state.jobs, event.key: Assignment(event)})


def _job_finished(state: State, event: events.JobFinished) -> State:
    return state._replace(
        jobs={**state.jobs, event.key: Assignment(state.jobs[event.key].event, event.result)}
    )


def _with_survivors(
    state: State, history: History, kept: tuple[str, ...], fresh: list[Training], lessons: tuple[Lesson, ...]
) -> State:
    known = {**history.survivors, **{training.fingerprint: training for training in fresh}}
    survivors = {fingerprint: known[fingerprint] for fingerprint in kept}
    members = {
        fingerprint: history.members.get(fingerprint)
        or Member(
            fingerprint=fingerprint,
            generation=training.design.generation,
            spec=training.design.proposal.spec,
            score=score(training.result.metrics, state.objective),
            metrics=training.result.metrics,
            diagnostics=training.result.diagnostics,
        )
        for fingerprint, training in survivors.items()
    }
    best = survivors[kept[0]]
    history = history._replace(
        survivors=survivors,
        members=members,
        bests=(*history.bests, best),
        memory=remember(history.memory, lessons, best, members[best.fingerprint].score),
    )
    return state._replace(history=history, ranked_under=state.settings)


def _generation_closed(state: State, event: events.GenerationClosed) -> State:
    old, children = state.history, state.children()
    tried = dict.fromkeys((lesson.fingerprint for lesson in event.lessons), event.generation)
    history = old._replace(
        trainings=old.trainings + tuple(children),
        trusted=most_trusted((*old.trusted, *children)),
        setbacks=old.setbacks + tuple(lesson for lesson in event.lessons if lesson.failure is not None),
        failed=old.failed + tuple(design for _, design, got in state.picked() if isinstance(got, JobFailed)),
        taken={**old.taken, **tried},
        forbidden=old.forbidden + tuple(tried),
    )
    state = _with_survivors(state, history, event.survivors, children, event.lessons)
    return state._replace(generation=state.generation._replace(closed=True, lessons=event.lessons))


def _survivors_ranked(state: State, event: events.SurvivorsRanked) -> State:
    retrained = [
        Training(key, survivor.design, result)
        for survivor in state.history.survivors.values()
        if isinstance(result := state.result(key := state.retraining_key(survivor)), Trained)
    ]
    renewed = {training.fingerprint: training for training in retrained}
    trainings = tuple(renewed.get(training.fingerprint, training) for training in state.history.trainings)
    # The old lessons and records are in scores that have lost their meaning.
    history = state.history._replace(
        trainings=trainings, trusted=most_trusted(trainings), members={}, bests=(), memory=Memory()
    )
    state = _with_survivors(state, history, event.survivors, list(trainings), ())
    return state._replace(generation=state.generation._replace(lessons=(), reflected=True))


def _run_opened(state: State, event: events.RunOpened) -> State:
    return state._replace(opened=event, suspension=None, spending=state.spending.abandon())


_TRANSITIONS: dict[type, Callable[[State, Any], State]] = {
    events.SettingsChanged: _settings_changed,
    events.GenerationStarted: _generation_started,
    events.PoolRefilled: _pool_refilled,
    events.CallRequested: _call_requested,
    events.CallSent: _call_sent,
    events.CallFailed: _call_failed,
    events.CallAnswered: _call_answered,
    events.DesignAccepted: _design_accepted,
    events.ReplyRejected: _reply_rejected,
    events.DirectiveSet: _directive_set,
    events.DesignsSelected: _designs_selected,
    events.JobRequested: _job_requested,
    events.JobStarted: lambda state, _: state,
    events.WorkerLost: lambda state, _: state,
    events.JobFinished: _job_finished,
    events.GenerationClosed: _generation_closed,
    events.SurvivorsRanked: _survivors_ranked,
    events.SearchStopped: lambda state, event: state._replace(stopped=event.reason),
    events.RunFinished: lambda state, event: state._replace(ending=event),
    events.RunFailed: lambda state, event: state._replace(ending=event),
    events.RunOpened: _run_opened,
    events.RunSuspended: lambda state, event: state._replace(suspension=event),
}
