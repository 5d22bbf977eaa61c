"""Count and cut text in tokens, without a tokenizer, so that a prompt is the same on every machine."""

import re
from collections.abc import Iterable
from functools import lru_cache

import orjson

# Over UTF-8 bytes. Each digit and each byte outside ASCII counts as a token, as in the least thrifty
# tokenizers. On whole prompts this comes out a little above SmolLM2's count.
_TOKEN = re.compile(rb' ?[A-Za-z][a-z]{0,7}|"[:,][\[{]?"| ?[!-/:-~]|.', re.DOTALL)
_CUT = "..."


def count_tokens(text: str) -> int:
    # A line break is a token of its own, and most lines of a prompt stood in the one before.
    lines = text.split("\n")
    return sum(map(_count, lines)) + len(lines) - 1


@lru_cache(maxsize=2048)
def _count(text: str) -> int:
    return len(_TOKEN.findall(text.encode()))


def clip(text: str, tokens: int) -> str:
    """The start of the text, within so many tokens, with a mark where it was cut."""
    if len(text) <= tokens and text.isascii():
        return text
    # No token is longer than nine characters, which bounds the work on a huge text.
    pieces = _TOKEN.findall(text[: 9 * (tokens + 1)].encode())
    if len(pieces) <= tokens:
        return text
    return b"".join(pieces[: max(0, tokens - len(_CUT))]).decode(errors="ignore") + _CUT


@lru_cache(maxsize=256)
def quote(text: str, tokens: int) -> str:
    """Someone else's text as a JSON string on one line, so that it cannot pass for part of the prompt."""
    escaped = orjson.dumps(" ".join(text.split())).decode()[1:-1]
    return f'"{clip(escaped, tokens)}"'


def fitted(lines: Iterable[str], tokens: int) -> tuple[str, int]:
    """The first lines that fit in so many tokens, and how many they take.

    The first is cut if it must be; the rest are kept whole.
    """
    kept: list[str] = []
    used, room = 0, tokens - len(_CUT) - 1
    for line in lines:
        needed = _count(line) + 1
        if used + needed > room:
            if kept:
                return "\n".join([*kept, _CUT]), used + len(_CUT)
            start = clip(line, room)
            return start, _count(start)
        kept.append(line)
        used += needed
    return ("\n".join(kept), used - 1) if used > 1 else ("none", 1)
