"""Count and cut text in tokens, without a tokenizer, so that a prompt is the same on every machine."""

import re
from collections.abc import Iterable

import orjson

# Over UTF-8 bytes. Each digit and each byte outside ASCII counts as a token, as in the least thrifty
# tokenizers. On whole prompts this comes out a little above SmolLM2's count.
_TOKEN = re.compile(rb' ?[A-Za-z][a-z]{0,7}|"[:,][\[{]?"| ?[!-/:-~]|.', re.DOTALL)
_CUT = "..."


def count_tokens(text: str) -> int:
    return len(_TOKEN.findall(text.encode()))


def clip(text: str, tokens: int) -> str:
    """The start of the text, within so many tokens, with a mark where it was cut."""
    # No token is longer than nine characters, which bounds the work on a huge text.
    pieces = _TOKEN.findall(text[: 9 * (tokens + 1)].encode())
    if len(pieces) <= tokens:
        return text
    return b"".join(pieces[: max(0, tokens - len(_CUT))]).decode(errors="ignore") + _CUT


def quote(text: str, tokens: int) -> str:
    """Someone else's text as a JSON string on one line, so that it cannot pass for part of the prompt."""
    escaped = orjson.dumps(" ".join(text.split())).decode()[1:-1]
    return f'"{clip(escaped, tokens)}"'


def fit(lines: Iterable[str], tokens: int) -> str:
    """The first lines that fit in so many tokens. The first is cut if it must be; the rest are kept whole."""
    kept: list[str] = []
    tokens -= len(_CUT) + 1
    for line in lines:
        needed = count_tokens(line) + 1
        if needed > tokens:
            return "\n".join([*kept, _CUT]) if kept else clip(line, tokens)
        kept.append(line)
        tokens -= needed
    return "\n".join(kept) or "none"
