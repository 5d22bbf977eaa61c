"""Text from a task, a provider or someone else's log stays text in a terminal."""

import re
import shutil
import textwrap
from typing import TextIO

_LEAST_COLUMN = 40


def plain(text: str) -> str:
    """Spell out every character that a terminal might obey, except the line break."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def one_line(text: str, width: int = 200) -> str:
    words = " ".join(text.split())
    return plain(words if len(words) <= width else f"{words[: width - 3]}...")


def hanging(head: str, rest: str, width: int) -> str:
    """Wrap the rest of a line under its own beginning, or below the head if that leaves too little room."""
    if len(head + rest) <= width:
        return head + rest
    if head.strip() and width - len(head) < _LEAST_COLUMN:
        return f"{head}\n{hanging('    ', rest, width)}"
    return textwrap.fill(
        rest, width, initial_indent=head, subsequent_indent=" " * len(head), break_on_hyphens=False
    )


def fitted(text: str, stream: TextIO) -> str:
    """For a terminal, break long lines between words, each within its last column."""
    if not stream.isatty():
        return text
    width = shutil.get_terminal_size().columns

    def fit(line: str) -> str:
        before, gap, last = line.rpartition("  ")
        return hanging(before + gap, last, width)

    return "\n".join(map(fit, text.split("\n")))


def plain_json(text: str) -> str:
    """JSON escapes the 7-bit controls itself, but not the 8-bit ones."""
    return re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2e}"


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 99.5:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
