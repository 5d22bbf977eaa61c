import pytest

from agentloop.events.design import DesignRequest, Member, Memory
from agentloop.events.jobs import Layer
from agentloop.llm.builtin.designer import design
from agentloop.spec.budget import STEPS_WORK_CEILING, Budget
from agentloop.spec.cost import plan
from agentloop.spec.identity import changes, fingerprint
from tests.pinn.problems import TASKS, component, loaded, spectral, train

EFFORT = Budget(work=10)


def request(task, operator="proposal", slot=0, parents=(), population=(), budget=EFFORT):
    population = population or parents
    return DesignRequest(
        operator=operator,
        generation=int(bool(population)),
        slot=slot,
        seed=slot,
        facts=loaded(task).facts,
        budget=budget,
        objective="physics",
        memory=Memory(),
        population=population,
        parents=parents,
        forbidden=[member.fingerprint for member in population],
    )


def member(task, **fields):
    result, _ = train(task, work=0.2, **fields)
    return Member(
        fingerprint=fingerprint(result.spec),
        generation=0,
        spec=result.spec,
        score=result.metrics.physics,
        metrics=result.metrics,
        diagnostics=result.diagnostics,
    )


@pytest.mark.parametrize("budget", [EFFORT, Budget(work=STEPS_WORK_CEILING, steps=100)])
@pytest.mark.parametrize("task", TASKS)
def test_first_proposals_differ_and_can_run(task, budget):
    specs = [design(request(task, slot=slot, budget=budget)).spec for slot in range(6)]
    assert len({fingerprint(spec) for spec in specs}) == 6
    assert {spec.network.kind == "linear" for spec in specs} == {True, False}
    assert all(plan(spec, loaded(task).facts, budget).work <= budget.work for spec in specs)


@pytest.mark.parametrize("task", ["wave", "robin", "rate"])
def test_children_are_new_and_mutations_change_one_to_three_fields(task):
    parents = member(task, **spectral(6, 80)), member(task, network=component("mlp", depth=1, width=4))
    for slot in range(8):
        ordered = parents[:: (-1) ** slot]
        mutant = design(request(task, "mutation", slot, ordered[:1], parents)).spec
        assert 1 <= len(changes(ordered[0].spec, mutant)) <= 3
        child = design(request(task, "crossover", slot, ordered)).spec
        assert fingerprint(child) not in [parent.fingerprint for parent in parents]


def test_resolution_goes_where_the_parent_lacks_it():
    parent = member("wave", **spectral(20, 200, stretch={"x": 0.2}))
    children = [design(request("wave", "mutation", slot, (parent,))).spec for slot in range(12)]
    shifted = [child.stretch for child in children if child.stretch.get("x") != 0.2]
    assert shifted
    assert all(stretch["x"] / stretch.get("t", 1) > 0.2 for stretch in shifted)


def test_a_layer_that_a_network_found_is_zoomed_on():
    leader = member("wave", network=component("mlp", depth=1, width=4))
    seen = leader.diagnostics.model_copy(update={"layers": {"x": Layer(at=0.25, width=0.01)}})
    spec = design(request("wave", population=(leader.model_copy(update={"diagnostics": seen}),))).spec
    assert (spec.zoom_at, 50 < spec.zoom["x"] < 300) == ({"x": 0.25}, True)


def test_a_search_that_is_stuck_starts_its_constants_elsewhere():
    leader = member("eigenvalue", **spectral(1, 8))
    assert design(request("eigenvalue", population=(leader,))).spec.physical_parameters["start"] < -1
