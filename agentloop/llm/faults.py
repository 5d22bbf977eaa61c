"""What a provider's error means: whether to try again, when, and what to tell the user."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

from agentloop.llm.endpoint import Endpoint
from agentloop.llm.secrets import redact

# Providers nest these marks at different depths, and Gemini inside a list, so the body is searched as text.
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_not_active|spend_limit_reached|PerDay|specified API usage limits"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|valid API key")
_TOO_LONG = re.compile(r"context[ _](size|length|window)|max_model_len|prompt is too long")
_FORMAT = re.compile(r"schema|grammar|response_format|output_config\.format", re.IGNORECASE)
_MESSAGE = re.compile(r'"(?:message|error)"\s*:\s*"((?:[^"\\]|\\.)*)"')
_RETRY_DELAY = re.compile(r'"retryDelay"\s*:\s*"(\d{1,9}(?:\.\d+)?)s"')
_NUMBER = re.compile(r"\d{1,9}(\.\d+)?")


@dataclass(frozen=True)
class Fault:
    """An error status, or an error in the body of a reply."""

    status: int
    headers: Mapping[str, str]
    body: str

    @property
    def wait(self) -> float | None:
        """The seconds that the provider asks for."""
        if _NUMBER.fullmatch(milliseconds := self.headers.get("retry-after-ms", "")):
            return float(milliseconds) / 1000
        if _NUMBER.fullmatch(after := self.headers.get("retry-after", "")):
            return float(after)
        if date := parsedate_tz(after):
            return max(0.0, mktime_tz(date) - time.time())
        return float(delay[1]) if (delay := _RETRY_DELAY.search(self.body)) else None

    @property
    def unbilled(self) -> bool:
        """The request was turned away before a model saw it."""
        return self.status in (503, 529) or (self.status < 500 and self.status != 408)

    @property
    def refuses_format(self) -> bool:
        return self.status in (400, 422) and bool(_FORMAT.search(self.body))

    @property
    def summary(self) -> str:
        # The text of a 401 tends to quote the key, in forms that no pattern is sure to catch.
        if self.status == 401:
            return "HTTP 401"
        said = found[1] if (found := _MESSAGE.search(self.body)) else self.body
        return f"HTTP {self.status}: {redact(' '.join(said.split()))[:300]!r}"


def judge(fault: Fault, endpoint: Endpoint) -> tuple[bool, str]:
    """Return whether the same call may succeed later, and what the user can do."""
    status, body, provider = fault.status, fault.body, endpoint.provider
    if status == 401 or _BAD_KEY.search(body):
        return False, f"The key was not accepted. Set {provider.key_variable} to a valid key."
    if status == 402 and endpoint.provider_name == "openrouter" and fault.wait is not None:
        return True, "Too many paid calls are in flight. If this lasts, lower --concurrency."
    if status == 402 or (status in (400, 429) and _NO_CREDIT.search(body)):
        return (
            False,
            "The account's quota or credit is spent. Raise it, or choose another provider with --llm.",
        )
    if status in (408, 409, 429) or status >= 500:
        retry = fault.headers.get("x-should-retry") != "false"
        return retry, "The provider is busy or down. If this lasts, lower --concurrency or try later."
    if status == 403:
        return False, f"Check that the key in {provider.key_variable} may use this model."
    if status == 404:
        return False, f"Check the model's name and the address, {endpoint.address}."
    if status < 400:
        return False, "Redirects are not followed. Give the final address with --base-url."
    if _TOO_LONG.search(body):
        advice = provider.more_context or "Enlarge it, or lower max_output_tokens."
        return False, f"The call does not fit the model's context. {advice}"
    return False, "The request was refused as it stands. Check the LLM settings against this model."
