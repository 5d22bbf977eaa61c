import pytest

from agentloop.events.design import Proposal
from agentloop.spec.algorithm import AlgorithmSpec, Component
from agentloop.spec.catalogue import CATALOGUE, Declaration
from agentloop.spec.wire import _APPLIES, catalogue_for, wire_schema
from tests.llm.samples import HUGE, STEADY, STRING

SCHEMA = wire_schema(Proposal, CATALOGUE)


def nodes(schema, depth=1):
    yield schema, depth
    for child in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        yield from nodes(child, depth + 1)


def instance(schema, choice):
    """Something that a server which enforces the schema could send."""
    if "enum" in schema:
        return schema["enum"][choice % len(schema["enum"])]
    if schema["type"] == "object":
        return {name: instance(held, choice) for name, held in schema["properties"].items()}
    if schema["type"] == "array":
        is_named_numbers = "value" in schema["items"].get("properties", {})
        return [] if is_named_numbers else [instance(schema["items"], choice)]
    return {"string": "text", "number": 1.0, "integer": 1, "boolean": True}[schema["type"]]


def test_the_schema_keeps_to_what_every_provider_takes():
    for node, depth in nodes(SCHEMA):
        assert depth <= 10
        assert node.keys() <= {"type", "properties", "required", "additionalProperties", "items", "enum"}
        assert all(word == word.lower() for word in node.get("enum", ()))
        if node["type"] == "object":
            assert node["required"] == list(node["properties"]) != []
            assert node["additionalProperties"] is False


def test_the_schema_asks_for_every_field_of_a_design_but_its_lineage():
    assert SCHEMA["properties"]["spec"]["properties"].keys() == AlgorithmSpec.model_fields.keys() - {
        "metadata"
    }


def test_every_kind_in_the_catalogue_can_be_sent_and_is_read_back():
    received = set()
    for choice in range(max(map(len, CATALOGUE.values()))):
        spec = Proposal.model_validate(instance(SCHEMA, choice)).spec
        parts = [part for record in (spec, *spec.stages) for _, part in record]
        received |= {(part.slot, part.kind) for part in parts if isinstance(part, Component)}
    assert received == {(slot, kind) for slot, kinds in CATALOGUE.items() for kind in kinds}


def test_a_new_declaration_reaches_the_schema(monkeypatch):
    monkeypatch.setitem(CATALOGUE["activation"], "novel", Declaration("novel", "for this test"))
    activation = wire_schema(AlgorithmSpec, catalogue_for(STRING))["properties"]["activation"]
    assert "novel" in activation["properties"]["kind"]["enum"]


def test_what_cannot_apply_is_left_out():
    inverse = catalogue_for(HUGE)
    assert inverse["physical_parameters"] == CATALOGUE["physical_parameters"]
    assert "gaussian" not in inverse["features"]
    assert CATALOGUE.keys() - catalogue_for(STRING).keys() >= {"physical_parameters", "enrichment"}
    steady = catalogue_for(STEADY)
    assert steady["sampling"]["sobol"].parameter("initial_points") is None
    assert "poles" in steady["enrichment"]
    assert "training" not in wire_schema(AlgorithmSpec, steady)["properties"]


@pytest.mark.parametrize("path", _APPLIES)
def test_each_condition_names_something_in_the_catalogue(path):
    slot, name = path.split(".")
    assert name in CATALOGUE[slot] or any(kind.parameter(name) for kind in CATALOGUE[slot].values())
