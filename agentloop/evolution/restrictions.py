"""From the words of `--allow` and `--deny` to the components that a run may not use."""

from collections.abc import Iterable, Sequence

from agentloop.errors import InputError
from agentloop.events.settings import SearchSettings
from agentloop.evolution.state import Training
from agentloop.spec.algorithm import Network, unknown_name
from agentloop.spec.catalogue import CATALOGUE, catalogue_with

TRAINED_NETWORKS = "trained-networks"
Components = Sequence[tuple[str, str]]


def denied_components(
    allow: Iterable[str], deny: Iterable[str], activations: Iterable[str] = ()
) -> tuple[str, ...]:
    """Each as `slot.kind`. To allow some kinds of a slot denies its others, and `deny` has the last word."""
    catalogue = catalogue_with(activations)
    components = [(slot, kind) for slot, kinds in catalogue.items() for kind in kinds]
    allowed, denied = _named(allow, components), _named(deny, components)
    narrowed = {slot for slot, _ in allowed}
    denied |= {(slot, kind) for slot, kind in components if slot in narrowed} - allowed
    for slot, kinds in catalogue.items():
        if all((slot, kind) in denied for kind in kinds):
            raise InputError(f"--allow and --deny leave no {slot}. Keep one of: {', '.join(kinds)}.")
    return tuple(f"{slot}.{kind}" for slot, kind in components if (slot, kind) in denied)


def is_allowed(training: Training, settings: SearchSettings) -> bool:
    """A fork may deny what the run before it trained."""
    fields = training.design.proposal.spec.effective
    return not any(f"{path.rpartition('.')[2]}.{kind}" in settings.denied for path, kind in fields.items())


def _named(lists: Iterable[str], components: Components) -> set[tuple[str, str]]:
    words = [word.strip().lower() for listed in lists for word in listed.split(",")]
    return {component for word in words if word for component in _meaning(word, components)}


def _meaning(word: str, components: Components) -> list[tuple[str, str]]:
    if word == TRAINED_NETWORKS:
        return [("network", kind) for kind in CATALOGUE["network"] if Network(kind=kind).has_layers]
    names = {(slot, kind): kind.partition("=")[0].strip() for slot, kind in components}
    found = [(slot, kind) for (slot, kind), name in names.items() if word in (name, f"{slot}.{name}")]
    if len(found) > 1:
        raise InputError(f"{word!r} is a kind of several slots. Write {' or '.join(map('.'.join, found))}.")
    if not found:
        slot, dot, kind = word.partition(".")
        if slot in CATALOGUE:
            raise InputError(unknown_name(f"kind of {slot}", kind or word, CATALOGUE[slot]))
        if dot:
            raise InputError(unknown_name("slot", slot, CATALOGUE))
        kinds = dict.fromkeys(names.values())
        raise InputError(unknown_name("component", word, (*kinds, TRAINED_NETWORKS)))
    return found
