"""Which designer answers, and how. These settings are logged, so they can hold no secret."""

import ipaddress
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from agentloop.errors import InputError
from agentloop.llm.providers import CapField, OutputMode
from agentloop.record import Record

SAMPLERS = ("random", "tpe")
"""The baselines that are designers of their own."""


class DesignerSettings(Record):
    """Whatever is None takes the provider's default, or is not sent."""

    llm: str = "builtin"
    """`builtin`, `provider:model`, or one of `SAMPLERS`, which only `baseline` chooses."""
    base_url: str | None = None
    max_output_tokens: int | None = Field(default=None, gt=0)
    """For one reply, with its thinking."""
    reasoning_effort: str | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    timeout: float = Field(default=600, gt=0, allow_inf_nan=False)
    """Seconds for one call, from its first byte to its last."""
    output_mode: OutputMode | None = None
    cap_field: CapField | None = None
    """The name under which an OpenAI-compatible server takes `max_output_tokens`."""

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        # Not a ValueError, because pydantic would quote the address, and with it any password.
        if url is not None and not _is_plain_address(url):
            raise InputError(
                "The base URL must have the form http(s)://host[:port][/path], with no user, password or "
                "query. It is written to the run's log; a key belongs in the provider's environment variable."
            )
        return url


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_plain_address(url: str) -> bool:
    if not (url.isascii() and url.isprintable()) or set(url) & set("@?# "):
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
