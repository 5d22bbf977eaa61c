"""Where in a task file a text stands, so that every message can name the file, the key and the text."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from agentloop.errors import InputError


@dataclass(frozen=True)
class Origin:
    file: str
    key: str
    text: str = ""

    def message(self, problem: str, suggestion: str = "") -> str:
        quoted = f' in "{shortened(self.text)}"' if self.text else ""
        return f"{self.file}, {self.key}: {problem}{quoted}.\n{suggestion}".rstrip()

    def error(self, problem: str, suggestion: str = "") -> InputError:
        return InputError(self.message(problem, suggestion))


def shortened(text: str, length: int = 120) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else text[: length - 3] + "..."


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that was most likely meant."""
    lowered = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), lowered, n=1)
    return lowered[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    known = list(known)
    if match := closest(name, known):
        return f'Did you mean "{match}"?'
    return f"Choose from: {', '.join(known)}." if known else ""
