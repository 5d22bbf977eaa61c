"""The HTTP client under both SDKs, which keeps each credential to its own address."""

import httpx2

from agentloop.llm.endpoint import Endpoint
from agentloop.llm.settings import is_loopback

PLACEHOLDER_KEY = "unused"
"""An SDK that is given no key sends its own maker's from the environment, to whatever address."""
_PLAIN_HEADERS = (
    "host",
    "accept",
    "connection",
    "content-",
    "user-agent",
    "anthropic-version",
    "x-stainless-",
)


def open_connection(endpoint: Endpoint) -> httpx2.AsyncClient:
    at_sdk_maker = endpoint.provider_name in ("anthropic", "openai") and endpoint.settings.base_url is None

    async def confine(request: httpx2.Request) -> None:
        # The SDKs add account ids and *_CUSTOM_HEADERS from the environment, which may hold credentials.
        if not at_sdk_maker:
            for name in [name for name in request.headers if not name.startswith(_PLAIN_HEADERS)]:
                del request.headers[name]
        if endpoint.key is not None:
            request.headers["authorization"] = f"Bearer {endpoint.key}"

    return httpx2.AsyncClient(
        follow_redirects=False,
        # A proxy cannot reach this machine's loopback, and would see the key.
        trust_env=not is_loopback(endpoint.address),
        # The deadline around the call is the one limit: a timeout here restarts with every byte.
        timeout=httpx2.Timeout(None, connect=10),
        event_hooks={"request": [confine]},
    )
