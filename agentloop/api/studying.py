from typing import Any

from agentloop.errors import InputError


def study(**arguments: Any) -> None:
    raise InputError("study is not written yet.")
