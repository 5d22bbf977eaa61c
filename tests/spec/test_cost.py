import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import STEPS_WORK_CEILING, Budget
from agentloop.spec.cost import RefusedDesignError, plan, shared_out
from tests.pinn.problems import component, loaded, spectral, stage, untrained


def planned(task, budget, **fields):
    return plan(AlgorithmSpec.model_validate(fields), loaded(task).facts, budget)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.lists(st.floats(1e-4, 1e4), min_size=1, max_size=5))
def test_shares_add_up_and_stay_within_one_of_their_due(total, shares):
    counts = shared_out(total, shares)
    assert sum(counts) == total
    assert all(abs(n - total * share / sum(shares)) <= 1 for n, share in zip(counts, shares, strict=True))


def test_equal_effort_gives_a_small_network_more_steps_and_fills_the_budget():
    small, large = (planned("wave", Budget(work=10), network=component("mlp", width=w)) for w in (16, 128))
    assert small.steps[0] > 5 * large.steps[0]
    assert 9.9 < small.work <= 10
    assert 9.9 < large.work <= 10


def test_the_ceiling_of_exact_steps_admits_the_papers_largest_design():
    design = {
        "network": component("resmlp", depth=5, width=256),
        "sampling": component("uniform", points=512),
    }
    assert planned("wave", Budget(work=STEPS_WORK_CEILING, steps=10_000), **design).steps == (10_000,)


@pytest.mark.parametrize("task", ["wave", "ring", "layers", "rate", "eigenvalue"])
@pytest.mark.parametrize("features", ["none", "sine", "spectral"])
def test_it_counts_the_parameters_that_the_runtime_builds(task, features):
    model = untrained(task, features=features)
    assert plan(model.spec, model.facts, Budget(work=99)).parameters == model.parameters.numel()


@pytest.mark.parametrize(
    ("task", "steps", "fields", "reason"),
    [
        ("wave", 100, spectral(8, 100), "cannot spend exactly 100"),
        ("wave", 3, {"training": component("windows", count=4)}, "without any"),
        (
            "wave",
            None,
            {"stages": [stage("levenberg_marquardt")], "network": component("mlp", width=512)},
            "GB",
        ),
        ("wave", None, spectral(50, 4000, iterations=50), "above the ceiling of 10"),
        ("wave", None, {"loss_weights": {"boundry": 2}}, "Did you mean 'boundary'"),
        ("wave", None, {"stretch": {"y": 2}}, "unknown coordinate 'y'"),
        ("wave", None, {"training": "windows", "constraints": {"initial": "exact"}}, "must be soft"),
        ("wave", None, {"enrichment": "poles"}, "poles need"),
        ("robin", None, {"training": "windows"}, "windows need a time"),
        ("ring", None, {"constraints": {"boundary": "exact"}}, "no boundary condition"),
        ("system", None, spectral(2000, 8, stretch={"t": 2}), "at most 2000"),
        (
            "rate",
            None,
            {"network": component("mlp", depth=2, width=40), "sampling": component("sobol", points=1e5)},
            "GB",
        ),
        ("ring", None, {"zoom": {"x": 5}}, "periodic"),
    ],
)
def test_a_design_that_cannot_run_is_refused_with_the_reason(task, steps, fields, reason):
    with pytest.raises(RefusedDesignError, match=reason):
        planned(task, Budget(work=10, steps=steps), **fields)
