"""From flags and a settings file to a run's settings. Later layers override earlier ones."""

import json
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from agentloop.api.starting import winner
from agentloop.errors import InputError
from agentloop.events.settings import ABLATIONS, AGENTS, Agent, Operations, SearchSettings
from agentloop.evolution.policy import PRESETS
from agentloop.evolution.restrictions import denied_components
from agentloop.llm.settings import SAMPLERS, DesignerSettings, is_loopback
from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec, unknown_name
from agentloop.spec.catalogue import OWN_ACTIVATION
from agentloop.spec.explaining import explain
from agentloop.spec.identity import fingerprint

Layer = Mapping[str, Any]
T = TypeVar("T")
R = TypeVar("R", bound=Record)

SEARCH_OPTIONS = (
    "preset",
    "allow",
    "deny",
    *(name for name in SearchSettings.model_fields if name != "denied"),
)
DESIGNER_OPTIONS = tuple(DesignerSettings.model_fields)
# A search has no threads to set: their number changes the last bits of a training, and so the digest.
OPERATION_OPTIONS = tuple(name for name in Operations.model_fields if name not in ("designers", "threads"))


def read_file(path: Path, parse: Callable[[str], T]) -> T:
    try:
        return parse(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not JSON. {error}") from error
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise InputError(f"{name!r} is given twice. Keep one.")
        fields[name] = value
    return fields


def read_spec(path: Path) -> AlgorithmSpec:
    return read_file(
        path, lambda text: validated(AlgorithmSpec, json.loads(text, object_pairs_hook=_each_once))
    )


def read_layers(settings_file: Path | None, options: Layer) -> list[Layer]:
    files = [settings_file] if settings_file else []
    return [*(checked(read_file(file, tomllib.loads), Path(file).parent) for file in files), checked(options)]


def checked(layer: Layer, folder: Path = Path()) -> Layer:
    """The layer with its `start` read. Paths in it are relative to the folder."""
    _check_names("setting", layer, (*SEARCH_OPTIONS, *OPERATION_OPTIONS, *DESIGNER_OPTIONS, "agents"))
    _check_names("agent", layer.get("agents", {}), AGENTS)
    for agent, own in layer.get("agents", {}).items():
        _check_names(f"setting of the {agent} agent", own, DESIGNER_OPTIONS)
    if layer.get("steps") is not None and "effort" in layer:
        raise InputError("Give either steps or effort, not both.")
    if "start" not in layer:
        return layer
    designs = [_design(given, folder) for given in _listed(layer["start"])]
    # Two runs may well have the same winner.
    return {**layer, "start": tuple({fingerprint(design): design for design in designs}.values())}


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _design(given: object, folder: Path) -> AlgorithmSpec:
    if not isinstance(given, str | Path):
        return validated(AlgorithmSpec, given)
    return winner(path) if (path := folder / given).is_dir() else read_spec(path)


def _check_names(what: str, table: object, known: Sequence[str]) -> None:
    if not isinstance(table, Mapping):
        raise InputError(f"Each {what} belongs in a table, such as [agents.mutation].")
    for name in table:
        if name not in known:
            raise InputError(unknown_name(what, name, known))


def validated(kind: type[R], fields: object) -> R:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        # Not chained, because pydantic's own text quotes the input, and a key may have been put there.
        raise InputError(explain(kind, error)) from None


def _only(names: Sequence[str], layer: Layer) -> dict[str, Any]:
    return {name: layer[name] for name in names if name in layer}


def search_settings(base: SearchSettings, layers: Sequence[Layer], *, has_reference: bool) -> SearchSettings:
    fields = dict(base)
    presets = [str(layer["preset"]) for layer in layers if "preset" in layer]
    _check_names("preset", dict.fromkeys(presets), tuple(PRESETS))
    for layer in (*(PRESETS[name] for name in presets), *layers):
        fields |= {"steps": None} if "effort" in layer else {}
        fields |= _only(SEARCH_OPTIONS[1:], layer)
    if (given := (fields["activations"], fields["start"])) != (base.activations, base.start):
        fields["activations"] = _activations(*given, base.activations)
    if "allow" in fields or "deny" in fields:
        allow, deny = (list(map(str, _listed(fields.pop(name, ())))) for name in ("allow", "deny"))
        fields["denied"] = denied_components(allow, deny, fields["activations"])
    settings = validated(SearchSettings, fields)
    if len(settings.start) > settings.trainings and settings.start != base.start:
        raise InputError(
            f"--start gives {len(settings.start)} designs, and a generation trains {settings.trainings}. "
            "Raise --trainings."
        )
    if settings.baseline and (off := [name for name in ABLATIONS if not getattr(settings, name)]):
        raise InputError(f"--no-{off[0]} is an ablation of evolution, so it cannot go with --baseline.")
    if settings.objective in ("mse", "pareto") and not has_reference:
        raise InputError(
            f"The objective {settings.objective} needs a [reference] for a field, and this task has none. "
            "Use --objective physics, which needs none."
        )
    return settings


def _activations(given: object, start: Sequence[AlgorithmSpec], earlier: Sequence[str]) -> tuple[str, ...]:
    """Those of a run stay when it is forked, and a given design brings its own."""
    brought = [design.activation.kind for design in start if "=" in design.activation.kind]
    kinds = tuple(dict.fromkeys((*earlier, *(str(kind).lower() for kind in _listed(given)), *brought)))
    for kind in kinds:
        if not OWN_ACTIVATION.fullmatch(kind):
            raise InputError(
                f"{kind!r} is not an activation. Write a short name and a formula of at most 150 plain "
                'characters, as in "mish = z*tanh(log(1 + exp(z)))".'
            )
        # Only now, because this loads sympy.
        from agentloop.problem.activation import read_activation

        read_activation(kind)
    return kinds


def operations(base: Operations, layers: Sequence[Layer]) -> Operations:
    fields = dict(base)
    for layer in layers:
        fields |= _only(OPERATION_OPTIONS, layer)
    fields["designers"] = {
        agent: (_sampler(base, agent, layers) or _designer(base, agent, layers)).model_dump(mode="json")
        for agent in AGENTS
    }
    return validated(Operations, fields)


def _sampler(base: Operations, agent: Agent, layers: Sequence[Layer]) -> DesignerSettings | None:
    """The designer of a baseline that has its own. It overrides the designers of earlier layers."""
    last = max((place for place, layer in enumerate(layers) if "baseline" in layer), default=None)
    name = base.designers.get(agent, {}).get("llm") if last is None else layers[last]["baseline"]
    if name not in SAMPLERS:
        return None
    if names_a_designer(layers[last:]):
        raise InputError(f"--baseline {name} is a designer itself, and takes no --llm or its settings.")
    return DesignerSettings(llm=str(name))


def names_a_designer(layers: Sequence[Layer]) -> bool:
    return any(layer.get("agents") or _only(DESIGNER_OPTIONS, layer) for layer in layers)


def _provider(fields: Layer) -> str:
    return str(fields.get("llm", "builtin")).partition(":")[0]


def _designer(base: Operations, agent: Agent, layers: Sequence[Layer]) -> DesignerSettings:
    changes = [_only(DESIGNER_OPTIONS, layer) for layer in layers]
    changes += [layer.get("agents", {}).get(agent, {}) for layer in layers]
    fields: dict[str, Any] = dict(base.designers.get(agent, {}))
    if fields.get("llm") in SAMPLERS:
        fields = {}
    address_is_the_users = False
    for change in changes:
        # An address that was given for one provider must never receive another's key.
        if "llm" in change and "llm" in fields and _provider(change) != _provider(fields):
            fields = {}
        fields |= change
        address_is_the_users |= "base_url" in change
    settings = validated(DesignerSettings, fields)
    if settings.llm in SAMPLERS:
        raise InputError(f"{settings.llm} is not an LLM. Use --baseline {settings.llm}.")
    if settings.base_url and not address_is_the_users and not is_loopback(settings.base_url):
        raise InputError(
            f"This run's {agent} agent called {settings.base_url}. A log may be someone else's, so your key "
            "goes there only if you give the address again, with --base-url or --settings."
        )
    return settings
