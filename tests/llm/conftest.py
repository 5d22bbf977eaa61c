import os

import pytest

from agentloop.llm.designers import DesignerSettings, open_designer
from agentloop.llm.prompts import load_kit, render
from agentloop.llm.providers import PROVIDERS
from tests.llm.mock_server import MockServer
from tests.llm.samples import KEYS, MODELS, STRING, request


@pytest.fixture(autouse=True)
def made_up_keys(monkeypatch):
    """No real credential is ever in reach of these tests."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    for name, provider in PROVIDERS.items():
        monkeypatch.setenv(provider.key_variable, KEYS[name])


@pytest.fixture
def server():
    with MockServer() as running:
        yield running


@pytest.fixture(scope="session")
def question():
    asked = request("mutation")
    return asked, render(load_kit(STRING), asked)


@pytest.fixture
async def connect(server):
    """Open designers that call the mock server."""
    opened = []

    def designer(provider, model=None, **settings):
        llm = f"{provider}:{model or MODELS[provider]}"
        opened.append(open_designer(DesignerSettings(**{"llm": llm, "base_url": server.url} | settings)))
        return opened[-1]

    yield designer
    for each in opened:
        await each.aclose()
