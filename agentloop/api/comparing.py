from typing import Any

from agentloop.errors import InputError


def compare(**arguments: Any) -> None:
    raise InputError("compare is not written yet.")
