"""The agent that commits the search's decisions, and the block that all agents live in."""

from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

import anyio

from agentloop.agents.journal import Journal, SuspensionError
from agentloop.events.calls import Reply
from agentloop.events.design import Proposal, Reflection, Request
from agentloop.events.folder import StorageError
from agentloop.events.types import CallAnswered, JobFinished, RunSuspended
from agentloop.evolution.decisions import decide
from agentloop.evolution.judging import Unreadable
from agentloop.llm.replies import InvalidReplyError, parse

NAME = "coordinator"
Service = Callable[..., Coroutine[Any, Any, None]]
"""Runs until it is cancelled, and calls `task_status.started()` once it has subscribed."""


def read_reply(request: Request, reply: Reply) -> Proposal | Reflection | Unreadable:
    try:
        return parse(request, reply)
    except InvalidReplyError as error:
        return Unreadable(str(error))


async def _coordinate(journal: Journal) -> None:
    with journal.bus.subscribe(CallAnswered, JobFinished) as results:
        for request in journal.state.unanswered():
            journal.bus.publish(request)
        while not journal.state.ending:
            if decision := decide(journal.state, read_reply):
                await journal.commit(decision, NAME)
            else:
                await results.receive()


async def conduct(journal: Journal, services: Iterable[Service]) -> str | None:
    """Run until the search ends, or return the cause for which it is suspended. Cancelling suspends too."""
    try:
        cause = await _work(journal, services)
    except anyio.get_cancelled_exc_class():
        await _suspend(journal, "Interrupted.")
        raise
    if cause:
        await _suspend(journal, cause)
    return cause


async def _work(journal: Journal, services: Iterable[Service]) -> str | None:
    cause = None
    try:
        async with anyio.create_task_group() as agents:
            for service in services:
                await agents.start(service)
            await _coordinate(journal)
            agents.cancel_scope.cancel()
    except* (SuspensionError, StorageError) as causes:
        cause = str(first_leaf(causes))
    return cause


async def _suspend(journal: Journal, cause: str) -> None:
    # A log without a writer reads as suspended anyway, and the caller has the cause.
    with suppress(StorageError):
        if not journal.state.ending:
            await journal.commit(RunSuspended(reason=cause), NAME)


def first_leaf(error: BaseException) -> BaseException:
    return first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
