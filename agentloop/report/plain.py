"""Text from a task, a provider or someone else's log stays text in a terminal."""

import re


def plain(text: str) -> str:
    """Spell out every character that a terminal might obey, except the line break."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def one_line(text: str, width: int = 200) -> str:
    words = " ".join(text.split())
    return plain(words if len(words) <= width else f"{words[: width - 3]}...")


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
