import pytest

from agentloop.llm.providers import PROVIDERS


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    """No test may see, let alone spend, a key of whoever runs it."""
    for provider in PROVIDERS.values():
        monkeypatch.delenv(provider.key_variable, raising=False)


@pytest.fixture
def run(tmp_path):
    """The folder for a run. It does not exist yet."""
    return tmp_path / "run"
