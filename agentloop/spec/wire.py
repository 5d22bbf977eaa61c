"""A design as LLMs write it: what applies to a problem, and a JSON schema that every provider takes.

The schema keeps to closed objects with every field required, scalars, string enums and arrays. It has no
references, unions, defaults or bounds, since each of these is refused or ignored somewhere.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import Component, Metadata
from agentloop.spec.applicability import has_plain_boxes
from agentloop.spec.catalogue import Declaration, catalogue_with
from agentloop.spec.modes import GRID_DIMENSIONS, divisible

Schema = dict[str, Any]
Catalogue = Mapping[str, Mapping[str, Declaration]]

# By "slot.kind" or "slot.parameter". Whatever is not listed applies to every problem.
_APPLIES: dict[str, Callable[[ProblemFacts], bool]] = {
    "features.gaussian": lambda facts: len(facts.coordinates) <= GRID_DIMENSIONS,
    "enrichment.poles": lambda facts: facts.is_plane,
    "enrichment.layers": lambda facts: (
        bool(facts.singular_points and divisible(facts)) and facts.materials == 1
    ),
    "sampling.initial_points": lambda facts: facts.time is not None,
    "network.tensor": has_plain_boxes,
    "optimizer.newton_krylov": has_plain_boxes,
    "weighting.causal": lambda facts: facts.time is not None,
    "training.windows": lambda facts: facts.can_march,
    "physical_parameters.rate": lambda facts: bool(facts.unknown_constants or facts.unknown_functions),
    "physical_parameters.start": lambda facts: bool(facts.unknown_constants),
    "physical_parameters.degree": lambda facts: bool(facts.unknown_functions),
    "physical_parameters.smoothing": lambda facts: bool(facts.unknown_functions),
}
_SCALARS = {str: "string", float: "number", int: "integer", bool: "boolean"}


def catalogue_for(
    facts: ProblemFacts, denied: Collection[str] = (), activations: Collection[str] = ()
) -> Catalogue:
    """The part of the catalogue that applies to a problem, without the slots that leave nothing to choose."""

    def applies(slot: str, name: str) -> bool:
        condition = _APPLIES.get(f"{slot}.{name}")
        return condition is None or condition(facts)

    offered = {}
    for slot, declarations in catalogue_with(activations).items():
        kinds = {
            kind: replace(declared, parameters=tuple(p for p in declared.parameters if applies(slot, p.name)))
            for kind, declared in declarations.items()
            if applies(slot, kind) and f"{slot}.{kind}" not in denied
        }
        restricted = any(f"{slot}.{kind}" in denied for kind in declarations)
        if len(kinds) > 1 or restricted or any(declared.parameters for declared in kinds.values()):
            offered[slot] = kinds
    return offered


def wire_schema(record: type[BaseModel], catalogue: Catalogue) -> Schema:
    """The schema of a record that may hold designs. Lineage is left out: the search fills it in."""
    fields = {name: field.annotation for name, field in record.model_fields.items()}
    return _object(
        {name: _schema(held, catalogue) for name, held in fields.items() if _asked(held, catalogue)}
    )


def _is_subclass(annotation: Any, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def _asked(annotation: Any, catalogue: Catalogue) -> bool:
    return annotation.slot in catalogue if _is_subclass(annotation, Component) else annotation is not Metadata


def _schema(annotation: Any, catalogue: Catalogue) -> Schema:
    origin = get_origin(annotation)
    if origin is Literal:
        return {"type": "string", "enum": list(get_args(annotation))}
    if origin is tuple:
        return {"type": "array", "items": _schema(get_args(annotation)[0], catalogue)}
    if origin is dict:
        return _named_numbers()
    if _is_subclass(annotation, Component):
        kind = {"type": "string", "enum": list(catalogue[annotation.slot])}
        return _object({"kind": kind, "params": _named_numbers()})
    if _is_subclass(annotation, BaseModel):
        return wire_schema(annotation, catalogue)
    return {"type": _SCALARS[annotation]}


def _named_numbers() -> Schema:
    return {"type": "array", "items": _object({"name": {"type": "string"}, "value": {"type": "number"}})}


def _object(properties: dict[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
