"""Designers that are the user's own functions. A log holds only their names and what they answered."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import anyio.to_thread
import orjson

from agentloop.errors import InputError
from agentloop.events.calls import Prompt, Reply
from agentloop.events.design import DesignRequest, Proposal, Request
from agentloop.llm import designers
from agentloop.llm.designer import Designer, FreeDesigner
from agentloop.llm.settings import DesignerSettings
from agentloop.spec.algorithm import AlgorithmSpec

Design = AlgorithmSpec | Mapping[str, Any]
DesignFunction = Callable[[DesignRequest], Design | Proposal | Awaitable[Design | Proposal]]

_PREFIX = "custom:"
_REGISTERED: dict[str, DesignFunction] = {}


def register_designer(name: str, design: DesignFunction) -> None:
    """Let `llm="custom:NAME"` ask this function, plain or async, for designs. It replaces an earlier one."""
    if not re.fullmatch(r"[\w-]{1,60}", name):
        raise InputError(f"{name!r} cannot name a designer. Use letters, digits, - and _.")
    if not callable(design):
        raise InputError("A designer is a function that takes a request and returns a design.")
    _REGISTERED[_PREFIX + name] = design


def open_designer(settings: DesignerSettings) -> Designer:
    if not settings.llm.startswith(_PREFIX):
        return designers.open_designer(settings)
    if settings.llm not in _REGISTERED:
        raise InputError(
            f"The designer {settings.llm} is a Python function that this process does not have. Call "
            "agentloop.register_designer first, or choose another designer, as with --llm builtin."
        )
    return _Custom(settings.llm, _REGISTERED[settings.llm])


def has_price(settings: DesignerSettings) -> bool:
    return settings.llm.startswith(_PREFIX) or designers.has_price(settings)


@dataclass(frozen=True)
class _Custom(FreeDesigner):
    name: str
    design: DesignFunction

    async def answer(self, request: Request, prompt: Prompt | None) -> Reply:
        if not isinstance(request, DesignRequest):
            return await designers.open_designer(DesignerSettings()).answer(request, prompt)
        # A copy, because the dicts in a frozen record can still be changed, and these are the run's state.
        own = DesignRequest.model_validate_json(request.model_dump_json())
        found = await anyio.to_thread.run_sync(self.design, own, abandon_on_cancel=True)
        return Reply(text=self._text(await found if inspect.isawaitable(found) else found), model=self.name)

    def _text(self, found: object) -> str:
        """A design is not checked here: the search judges it like an LLM's, and sends it back if it must."""
        if isinstance(found, Proposal):
            return found.model_dump_json()
        if not isinstance(found, AlgorithmSpec | Mapping):
            raise InputError(
                f"{self.name} must return a dict or an AlgorithmSpec, not {type(found).__name__}."
            )
        proposal = dict(Proposal.unclaimed(AlgorithmSpec())) | {"spec": found}
        return orjson.dumps(proposal, default=dict, option=orjson.OPT_SERIALIZE_NUMPY).decode()
