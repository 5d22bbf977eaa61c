"""The public functions, one for each command. Their modules load on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentloop.api.comparing import compare
    from agentloop.api.exporting import export
    from agentloop.api.predicting import predict
    from agentloop.api.reading import show, tail
    from agentloop.api.replaying import replay
    from agentloop.api.reporting import report
    from agentloop.api.searching import fork, resume, search, train
    from agentloop.api.studying import study
    from agentloop.api.tasks import check

__all__ = [
    "check",
    "compare",
    "export",
    "fork",
    "predict",
    "replay",
    "report",
    "resume",
    "search",
    "show",
    "study",
    "tail",
    "train",
]
_MODULES = {
    "comparing": ("compare",),
    "exporting": ("export",),
    "predicting": ("predict",),
    "reading": ("show", "tail"),
    "replaying": ("replay",),
    "reporting": ("report",),
    "searching": ("fork", "resume", "search", "train"),
    "studying": ("study",),
    "tasks": ("check",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
