import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.explaining import explain
from agentloop.spec.identity import changes, distance, fingerprint, nearest_distance


def spec(**fields):
    return AlgorithmSpec.model_validate(fields)


def component(kind, **params):
    return {"kind": kind, "params": params}


LM = {"optimizer": "levenberg_marquardt"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            {"network": component("mlp", depth=2, width=8)},
            {"network": component("mlp", width=8.0, depth=2.0)},
        ),
        ({}, {"network": component("mlp", depth=4), "precision": "float64", "stretch": {"x": 1}}),
        ({"sampling": component("sobol", focus=0.9)}, {}),
        ({"network": "linear", "activation": "sin"}, {"network": "linear"}),
        ({"stages": [{**LM, "schedule": "cosine", "share": 3}]}, {"stages": [LM]}),
        ({"stages": [{**LM, "share": 2}, {**LM, "share": 6}]}, {"stages": [LM, {**LM, "share": 3}]}),
        ({"metadata": {"name": "other", "parents": ["a"], "rationale": "why"}}, {}),
        ({"stretch": [{"name": "t", "value": 3}, {"name": "x", "value": 2}]}, {"stretch": {"x": 2, "t": 3}}),
        ({"activation": "TANH"}, {}),
    ],
)
def test_what_does_not_affect_training_does_not_change_the_fingerprint(first, second):
    assert fingerprint(spec(**first)) == fingerprint(spec(**second))
    assert changes(spec(**first), spec(**second)) == ()
    assert distance(spec(**first), spec(**second)) == 0


ONE_CHANGE = {
    "network.width": {"network": component("mlp", width=65)},
    "network": {"network": "linear"},
    "features": {"features": component("sine", count=9, scale=2)},
    "activation": {"activation": "sin"},
    "stretch.x": {"stretch": {"x": 1.0000001}},
    "loss_weights.initial": {"loss_weights": {"initial": 10}},
    "constraints.boundary": {"constraints": {"boundary": "exact"}},
    "stages": {"stages": [{"optimizer": "adam"}, LM]},
    "stages.0.optimizer": {"stages": [LM]},
    "stages.0.schedule": {"stages": [{"optimizer": "adam", "schedule": "cosine"}]},
    "precision": {"precision": "float32"},
}


def test_each_effective_field_changes_the_fingerprint_and_counts_as_one_change():
    for field, fields in ONE_CHANGE.items():
        assert [change.field for change in changes(spec(), spec(**fields))] == [field]
    assert len({fingerprint(spec(**fields)) for fields in [{}, *ONE_CHANGE.values()]}) == len(ONE_CHANGE) + 1


def test_distance_is_the_mean_difference_over_the_fields_of_either():
    narrow, wide = (spec(network=component("mlp", width=width)) for width in (16, 32))
    assert distance(narrow, wide) == pytest.approx(math.log10(2) / len(wide.effective))
    stretched = narrow.replace(stretch={"x": 2})
    assert distance(narrow, stretched) == distance(stretched, narrow) == 1 / len(stretched.effective)


def test_the_nearest_distance_skips_no_nearer_design():
    designs = [spec(**first | second) for first, second in itertools.combinations(ONE_CHANGE.values(), 2)]
    rng = random.Random(0)
    for _ in range(200):
        design, *others = rng.sample(designs, 6)
        assert nearest_distance(design, others) == min(distance(design, other) for other in others)


def test_the_fingerprint_of_a_design_never_changes():
    # SHA-256 of {"stages.0.optimizer":"adam"}
    assert fingerprint(spec()) == "6d49a178623ec5a8"


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sampled_from(list(ONE_CHANGE.values())), st.sampled_from(list(ONE_CHANGE.values())))
def test_distance_is_symmetric_and_zero_only_between_equal_designs(first, second):
    a, b = spec(**first), spec(**second)
    assert 0 <= distance(a, b) == distance(b, a) <= 1
    assert (distance(a, b) == 0) == (first == second)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"activation": "tnah"}, "unknown activation 'tnah'. Did you mean 'tanh'?"),
        ({"network": component("mlp", widht=3)}, "Did you mean 'width'?"),
        ({"network": component("mlp", width=3.5)}, "width = 3.5 must be a whole number"),
        ({"network": component("mlp", width=float("nan"))}, "width = nan is outside"),
        ({"network": component("mlp", width=True)}, "network.params.width"),
        ({"stretch": {"x": -1}}, "stretch.x = -1 is outside"),
        ({"stretch": [{"name": "x", "value": 1}, {"name": "x", "value": 2}]}, "two values"),
        ({"stages": []}, "stages"),
        ({"dropout": 0.1}, "dropout"),
    ],
)
def test_an_unsupported_design_fails_by_name(fields, message):
    with pytest.raises(ValidationError) as raised:
        spec(**fields)
    assert message in explain(AlgorithmSpec, raised.value)
