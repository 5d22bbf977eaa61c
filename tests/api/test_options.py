import pytest

from agentloop.api.options import operations, read_layers, read_spec, search_settings
from agentloop.errors import InputError
from agentloop.events.settings import Operations, SearchSettings

LOOPBACK = "http://127.0.0.1:9/v1"


def resolved(file=None, base=None, has_reference=True, **flags):
    layers = read_layers(file, flags)
    settings = search_settings(SearchSettings(), layers, has_reference=has_reference)
    return settings, operations(base or Operations(), layers)


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text(
        'preset = "paper"\ngenerations = 5\nseed = 1\nmax_cost = 2\n'
        f'llm = "openai:a"\nbase_url = "{LOOPBACK}"\n'
        '[agents.mutation]\nllm = "openai:b"\ntemperature = 0.5\n'
    )
    settings, chosen = resolved(file, seed=2, effort=3)
    assert (settings.trainings, settings.generations, settings.seed, settings.steps) == (3, 5, 2, None)
    assert chosen.max_cost == 2
    models = {
        agent: (own["llm"], own["base_url"], own["temperature"]) for agent, own in chosen.designers.items()
    }
    assert models["proposal"] == ("openai:a", LOOPBACK, None)
    assert models["mutation"] == ("openai:b", LOOPBACK, 0.5)


def test_an_address_never_passes_to_another_provider():
    _, first = resolved(llm="ollama:a", base_url=LOOPBACK, agents={"reflection": {"llm": "anthropic:b"}})
    assert first.designers["reflection"]["base_url"] is None
    assert resolved(base=first, llm="openai:c")[1].designers["mutation"]["base_url"] is None
    assert resolved(base=first, llm="ollama:c")[1].designers["mutation"]["base_url"] == LOOPBACK


def test_a_remote_address_in_a_log_gets_a_key_only_if_the_user_gives_it_again():
    address = "https://elsewhere.invalid/v1"
    _, logged = resolved(llm="openai:a", base_url=address)
    with pytest.raises(InputError, match="give the address again"):
        resolved(base=logged)
    assert resolved(base=logged, base_url=address)[1] == logged


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"generation": 3}, "Did you mean 'generations'"),
        ({"api_key": "secret"}, "unknown setting 'api_key'"),
        ({"agents": {"mutate": {}}}, "Did you mean 'mutation'"),
        ({"agents": {"mutation": "openai:a"}}, "belongs in a table"),
        ({"preset": "papr"}, "Did you mean 'paper'"),
        ({"steps": 5, "effort": 1}, "not both"),
        ({"trainings": 0}, "trainings"),
        ({"effort": float("nan")}, "effort"),
        ({"max_cost": float("nan")}, "max_cost"),
        ({"threads": 2}, "unknown setting 'threads'"),
        ({"workers": -1}, "workers"),
        ({"objective": "pareto", "has_reference": False}, r"needs a \[reference\]"),
        ({"preset": "paper", "has_reference": False}, "--objective physics"),
    ],
)
def test_a_bad_setting_is_named(flags, message):
    with pytest.raises(InputError, match=message):
        resolved(**flags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, r"spec.json: No such file or directory\.$"),
        ('{"network": "mlp",}', "is not JSON.*line 1"),
        ('{"network": "mlp", "network": "linear"}', "'network' is given twice"),
        ('{"netwrok": "mlp"}', "unknown field 'netwrok'. Did you mean 'network'"),
        ('{"network": {"kind": "mlp", "width": 8}}', 'network: unknown field .width.*go in "params"'),
        ('{"stages": [{"optimizer": "adam", "shedule": "cosine"}]}', "stages.0: .*mean 'schedule'[^;]*$"),
        ('{"stages": ["adam"]}', "stages.0: must be an object, with fields among: optimizer[^;]*$"),
        ('{"stages": []}', "stages: must not be empty"),
        ('{"stretch": {"x": NaN}}', "stretch.x = nan is outside"),
    ],
)
def test_a_faulty_spec_file_is_told_its_one_fault(tmp_path, text, message):
    if text:
        (tmp_path / "spec.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_spec(tmp_path / "spec.json")
