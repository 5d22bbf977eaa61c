"""How this package starts one of its own modules in another process."""

import os
import sys


def command(module: str, *arguments: str) -> list[str]:
    """With `environment`, the child finds its modules where this process does, not in the current folder."""
    return [sys.executable, "-P", "-m", module, *arguments]


def environment() -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
