"""An exported program against the runtime, for every kind of component and of geometry."""

import io
import os
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from agentloop.events.jobs import Diagnostics
from agentloop.pinn import storage
from agentloop.pinn.exporting import _Exported, exported
from agentloop.pinn.features import lattice
from agentloop.pinn.model import Model
from agentloop.pinn.solution import Solution
from agentloop.problem.task import load
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.catalogue import CATALOGUE
from tests.pinn.problems import component, source

PLATE = """
    fields = ["u"]
    equations = ["u_xx + u_yy = 0"]
    region = "ell - hole"
    domain = { x = [10, 14], y = [0, 2] }
    conditions = { boundary = "u = 300 + x*y" }
    [shapes]
    ell = { polygon = [[10, 0], [14, 0], [14, 1], [12, 1], [12, 2], [10, 2]] }
    hole = { center = [11, 1], radius = 0.5 }
"""
MIXED = (
    PLATE.replace('"u_xx + u_yy = 0"', '"diff(k*u_x, x) + diff(k*u_y, y) = 0"')
    + """
    pad = { polygon = [[12, 0], [13, 0], [13.5, 1], [12, 1]] }
    coat = { center = [11, 1], radius = 0.75 }
    [functions]
    k = "where(pad, 2, where(coat, 3, where(x + y^2 < 10.25, 4, where(x > 13.75, 5, 1))))"
"""
)
TABLES = """
    fields = ["u"]
    equations = ["u_t = u_xx"]
    domain = { x = [0, 1], t = [0, 2] }
    functions = { g = { table = "g.csv", of = ["t"] }, h = { table = "h.csv", of = ["x", "t"] } }
    conditions = { "x = 0" = "u = g", "x = 1" = "u_x = g_t + h", "t = 0" = "u = 0" }
"""
FILES = {"g.csv": "t,g\n0,0\n0.3,1\n1,1.5\n1.6,4\n", "h.csv": "x,t,h\n0,0,-1\n0,2,2\n2,0,-3\n2,2,7\n"}
SMALL = {"depth": 2, "width": 3}
SPECTRAL = {"features": component("spectral", degree=7)}
EXACT = {"constraints": {"initial": "exact", "boundary": "exact"}}


def windows(count):
    return {"training": component("windows", count=count)}


def of_kind(slot, kind):
    """With as much beside it as the kind needs."""
    declared = CATALOGUE[slot][kind]
    sizes = {
        name: n for name, n in (SMALL | {"count": 100, "adaptive": 1}).items() if declared.parameter(name)
    }
    if slot == "enrichment":
        return PLATE, {slot: component(kind, **dict.fromkeys(sizes, 2))}
    return "ring", {
        **SPECTRAL,
        **(windows(2) if slot in ("features", "network") else {}),
        slot: component(kind, **sizes),
    }


SLOTS = ("features", "enrichment", "network", "activation", "output_transform")
PIECEWISE = {
    "materials": (MIXED, SPECTRAL),
    "many windows": ("ring", {"network": "tensor", **SPECTRAL, **windows(2000)}),
    "tables": (TABLES, EXACT),
}
CASES = {
    **{f"{slot}.{kind}": of_kind(slot, kind) for slot in SLOTS for kind in CATALOGUE[slot]},
    **PIECEWISE,
    "exact": ("robin", EXACT | {"precision": "float32"}),
    "zoom": ("wave", {"zoom": {"x": 30, "t": 5}, "zoom_at": {"t": -1}, **windows(4), **EXACT}),
    "subdomains": ("robin", {"subdomains": {"x": 3, "y": 2}, "network": "linear", **SPECTRAL}),
    "materials with their own features": ("layers", {"features": component("sine", count=5)}),
    "unknown function": ("rate", {"physical_parameters": component("trainable", rate=3)}),
}


@cache
def solution_of(case):
    """With random weights, so that no two pieces agree even where they meet."""
    given, fields = source(CASES[case][0], **FILES), CASES[case][1]
    task, rng = load(given), np.random.default_rng(0)
    spec = AlgorithmSpec.model_validate({"network": component("mlp", **SMALL), **fields})
    model = Model.draw(task.problem, task.facts, spec, rng, "cpu")
    model.parameters += 0.2 * torch.from_numpy(rng.normal(size=model.parameters.shape))
    unseen = Diagnostics(stages=(), dominant_term="", generalization=1, peak=1, peak_at={}, roughness={})
    return Solution(given, storage.save(storage.Stored(model, {}, unseen)))


def points_in(solution):
    """The grid has points on outlines, on interfaces and at the ends of windows."""
    bounds, rng = np.array(list(solution.bounds.values())), np.random.default_rng(1)
    scattered = rng.uniform(*bounds.T, (200, len(bounds)))
    points = np.vstack([scattered, lattice([np.linspace(*ends, 17) for ends in bounds])])
    return points[solution.evaluate(points)[1]]


def assert_agrees(found, expected, solution):
    tolerance = 1e-5 if solution.model.spec.precision == "float32" else 1e-11
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("case", CASES)
def test_what_is_traced_gives_the_values_and_the_derivatives_of_the_runtime(case):
    solution = solution_of(case)
    points, name, axis = points_in(solution), solution.outputs[0], solution.coordinates[0]
    given = torch.tensor(points, requires_grad=True)
    values = _Exported(solution)(given)
    assert_agrees(values.detach(), solution.evaluate(points)[0], solution)
    for order in (1, 2):
        (values,) = torch.autograd.grad(values[:, 0].sum(), given, create_graph=True)
        expected = solution.masked(points, [f"diff({name}, {axis}, {order})"])
        assert_agrees(values.detach()[:200, :1], expected[:200], solution)


# Saving takes seconds for each case, so all of them are opt-in.
@pytest.mark.parametrize("case", CASES if os.environ.get("EXPORT_EVERYTHING") else PIECEWISE)
def test_the_saved_program_takes_any_number_of_points(case):
    solution = solution_of(case)
    program = torch.export.load(io.BytesIO(exported(solution))).module()
    points = points_in(solution)
    expected = solution.evaluate(points)[0]
    for count in (len(points), 1, 2):
        assert_agrees(program(torch.tensor(points[:count])), expected[:count], solution)
    assert program(torch.tensor(points[:0])).shape == expected[:0].shape
