"""Calling async work from plain code, in a script or in a notebook."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

from agentloop.agents.coordinator import first_leaf

P = ParamSpec("P")
T = TypeVar("T")


def run_blocking(work: Callable[[], Awaitable[T]]) -> T:
    """Run an event loop. Ctrl-C cancels the work, waits for it to clean up, and is then raised."""

    async def unwrapped() -> T:
        with first_failure():
            return await work()

    if not _loop_is_running():
        return anyio.run(unwrapped)
    with start_blocking_portal() as portal:
        return portal.call(unwrapped)


def blocking(twin: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    @wraps(twin)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        return run_blocking(partial(twin, *arguments, **named))

    call.__name__ = call.__qualname__ = twin.__name__.removesuffix("_async")
    return call


def _loop_is_running() -> bool:
    """As in a notebook. Another loop then needs a thread of its own."""
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


@contextmanager
def first_failure() -> Iterator[None]:
    """Of failures that left a task group together, the first tells the story."""
    try:
        yield
    except ExceptionGroup as group:
        raise first_leaf(group) from group
