"""LLM agents evolve physics-informed neural networks for a differential equation.

Each name loads its module on first use, so importing the package takes no time.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentloop.api.building import Task
    from agentloop.api.designers import register_designer
    from agentloop.api.exporting import export
    from agentloop.api.replaying import replay
    from agentloop.api.reporting import report
    from agentloop.api.runs import Run, open_run
    from agentloop.api.searching import fork, resume, resume_async, search, search_async, train
    from agentloop.errors import InputError
    from agentloop.events.design import DesignRequest
    from agentloop.events.types import Event
    from agentloop.pinn.solution import Solution
    from agentloop.spec.algorithm import AlgorithmSpec

__all__ = [
    "AlgorithmSpec",
    "DesignRequest",
    "Event",
    "InputError",
    "Run",
    "Solution",
    "Task",
    "export",
    "fork",
    "open_run",
    "register_designer",
    "replay",
    "report",
    "resume",
    "resume_async",
    "search",
    "search_async",
    "train",
]
_MODULES = {
    "api.building": ("Task",),
    "api.designers": ("register_designer",),
    "api.exporting": ("export",),
    "api.replaying": ("replay",),
    "api.reporting": ("report",),
    "api.runs": ("Run", "open_run"),
    "api.searching": ("fork", "resume", "resume_async", "search", "search_async", "train"),
    "errors": ("InputError",),
    "events.design": ("DesignRequest",),
    "events.types": ("Event",),
    "pinn.solution": ("Solution",),
    "spec.algorithm": ("AlgorithmSpec",),
}

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
