"""Keys come from the environment, and never leave in text."""

import os
import re

from agentloop.errors import InputError
from agentloop.llm.providers import PROVIDERS

_MARK = "[redacted]"
_SHORT_RUN = 8
"""So many characters of a key in a row are a part of it. Shorter keys are placeholders, such as "none"."""
LONG_RUN = 16
"""For text that is used and not only shown: a gateway's key may hold a word such as "training"."""
_KEY_SHAPED = re.compile(
    r"(?<![\w*-])(?:"
    r"[\w-]*\*{4,}[\w*-]*"  # Providers echo a key's two ends around asterisks.
    r"|(?:sk-|AIza)[\w*-]+(?:\.{2,}[\w-]+)?"
    r"|Bearer\s+[\w.~+/=*-]+"
    r")"
)


def read_key(variable: str) -> str | None:
    key = os.environ.get(variable, "").strip()
    # The HTTP library would refuse such a header with an error that quotes it.
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(f"{variable} holds a space, a line break or a non-ASCII character. Set it again.")
    return key or None


def without_keys(text: str, run: int) -> str:
    """Blank every key in the environment, and wherever `run` of its characters stand in a row."""
    hidden: set[int] = set()
    keys = (os.environ.get(provider.key_variable, "").strip() for provider in PROVIDERS.values())
    for key in (key for key in keys if len(key) >= _SHORT_RUN):
        length = min(run, len(key))
        for start in range(len(key) - length + 1):
            fragment = key[start : start + length]
            found = text.find(fragment)
            while found >= 0:
                hidden.update(range(found, found + length))
                found = text.find(fragment, found + 1)
    if not hidden:
        return text
    return "".join(
        character if at not in hidden else "" if at - 1 in hidden else _MARK
        for at, character in enumerate(text)
    )


def redact(text: str, run: int = _SHORT_RUN) -> str:
    """Blank the keys in the environment, their parts, and anything that looks like a key or a masked one."""
    return without_keys(_KEY_SHAPED.sub(_MARK, text), run)
