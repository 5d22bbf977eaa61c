"""Separable and tensor networks, against autograd, dense algebra and closed forms."""

import numpy as np
import pytest
import torch

from agentloop.events.jobs import PolishJob
from agentloop.pinn.grid import from_grid, onto_grid
from agentloop.pinn.jets import Channels
from agentloop.pinn.jobs import run_job
from agentloop.pinn.points import Sampler
from agentloop.pinn.probe import Probe
from agentloop.pinn.trainer import draw_system
from agentloop.spec.budget import Budget
from tests.pinn.problems import component, source, stage, train, untrained

SOLITON = """
    fields = ["u"]
    equations = ["u_t + 6*u*u_x + u_xxx = 0"]
    periodic = ["x"]
    domain = { x = [-15, 15], t = [0, 0.5] }
    conditions = { "t = 0" = "u = 2/cosh(x)^2" }
    reference = { u = "2/cosh(x - 4*t)^2" }
"""
CUBE = """
    fields = ["u"]
    equations = ["(2 + x)*u_xx + u_yy + u_zz = x*g"]
    domain = { x = [0, 1], y = [0, 1], z = [0, 1] }
    functions = { g = "exp(x)*sin(y + z)" }
    conditions = { "z = 0" = "u_z = exp(x)*cos(y)", boundary = "u = g" }
    reference = { u = "g" }
"""
BEAM = """
    fields = ["u"]
    equations = ["u_tt + u_xxxx = 0"]
    domain = { x = [0, "pi"], t = [0, 3] }
    reference = { u = "sin(x)*cos(t)" }
    [conditions]
    "x = 0" = ["u = 0", "u_xx = 0"]
    "x = pi" = ["u = 0", "u_xx = 0"]
    "t = 0" = ["u = sin(x)", "u_t = 0"]
"""
PINNED = """
    fields = ["u"]
    equations = ["u_xx + u_yy = -2*pi^2*cos(pi*x)*cos(pi*y)"]
    domain = { x = [0, 1], y = [0, 1] }
    conditions = { "x = 0, y = 0" = "u = 1", boundary = "u_n = 0" }
    reference = { u = "cos(pi*x)*cos(pi*y)" }
"""
SOUND = """
    fields = ["p", "v"]
    equations = ["p_t + v_x = 0", "v_t + p_x = 0"]
    domain = { x = [0, "pi"], t = [0, 4] }
    conditions = { "x = 0" = "v = 0", "x = pi" = "v = 0", "t = 0" = ["p = cos(x)", "v = 0"] }
    reference = { p = "cos(x)*cos(t)", v = "sin(x)*sin(t)" }
"""


def tensor(degree, windows=1, **fields):
    return {
        "features": component("spectral", degree=degree),
        "network": "tensor",
        "sampling": component("graded", points=8),
        "stages": [stage("newton_krylov")],
        "training": component("windows", count=windows) if windows > 1 else "whole",
        **fields,
    }


def separable(degree, rank, **fields):
    series = component("spectral", degree=degree)
    return {"features": series, "network": component("separable", rank=rank), **fields}


def test_sums_along_each_coordinate_are_the_kronecker_product_and_its_transpose():
    torch.manual_seed(0)
    tables = [{k: torch.randn(n, m).double() for k in (0, 1)} for n, m in ((40, 3), (2, 4), (5, 2))]
    coefficients, wanted = torch.randn(24).double(), [(0, 0, 0), (1, 0, 1), (1, 1, 0)]
    dense = {o: torch.kron(torch.kron(tables[0][o[0]], tables[1][o[1]]), tables[2][o[2]]) for o in wanted}
    values = onto_grid(coefficients, tables, wanted)
    for orders in wanted:
        torch.testing.assert_close(values[orders].flatten(), dense[orders] @ coefficients)
    expected = sum(values[orders].flatten() @ dense[orders] for orders in wanted)
    torch.testing.assert_close(from_grid(values, tables), expected)


@pytest.mark.parametrize("design", [tensor(5), separable(5, 3)])
@pytest.mark.parametrize(
    ("task", "fields"), [("wave", {"zoom": {"x": 4}}), ("ring", {"training": component("windows", count=3)})]
)
def test_derivatives_match_finite_differences(design, task, fields):
    model = untrained(task, **{**design, **fields}, stretch={"t": 1.5})
    points, channels = np.random.default_rng(0).uniform(-0.9, 0.9, (20, 2)), Channels.covering(2, [(3, 1)])

    def jet(at):
        return Probe(model, channels, at, np.zeros(20, dtype=int), None).evaluate(False).numpy()

    for index, orders in enumerate(channels.partials[1:], 1):
        step = np.eye(2, dtype=int)[np.flatnonzero(orders)[0]]
        lower = channels.partials.index(tuple(orders - step))
        slope = (jet(points + 1e-6 * step) - jet(points - 1e-6 * step))[lower] / 2e-6
        np.testing.assert_allclose(jet(points)[index], slope, atol=1e-6 * np.abs(slope).max())


@pytest.mark.parametrize("task", ["wave", "ring", "system", "rate", CUBE])
def test_the_jacobian_of_a_separable_network_matches_finite_differences(task):
    model = untrained(task, **separable(3, 2), sampling=component("sobol", points=16))
    system = draw_system(model, 0, Sampler(model, 0, np.random.default_rng(0)))
    residuals, jacobian = system.residuals(record=True), system.jacobian()
    torch.testing.assert_close(system.pull_back(residuals), residuals @ jacobian)
    torch.testing.assert_close(system.jacobian(last_layer=True), jacobian[:, model.last_layer_index()])
    direction = torch.from_numpy(np.random.default_rng(1).normal(size=jacobian.shape[1]))
    system.parameters += 1e-6 * direction
    ahead = system.residuals()
    system.parameters -= 2e-6 * direction
    torch.testing.assert_close(
        jacobian @ direction, (ahead - system.residuals()) / 2e-6, atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("task", "design", "most_steps"),
    [
        ("wave", tensor(20), 60),
        ("wave", tensor(16, 4, output_transform=component("linear", gain=3)), 200),
        ("ring", tensor(12, 5, zoom={"t": 3}), 50),
        ("robin", tensor(16), 150),
        (CUBE, tensor(12), 200),
        (BEAM, tensor(16, 3), 200),
        (SOUND, tensor(16, 4), 700),
        (SOLITON, tensor(300, 16, stretch={"t": 0.03}), 900),
    ],
)
def test_a_tensor_reaches_the_closed_form_in_few_steps(task, design, most_steps):
    result, _ = train(task, work=20, **design)
    assert result.metrics.relative_l2 < 1e-8
    assert result.metrics.steps < most_steps


@pytest.mark.parametrize("steps", [4, 9, 200])
def test_a_tensor_spends_an_exact_count(steps):
    result, _ = train("wave", steps=steps, **tensor(8, 4))
    assert result.metrics.steps == steps


def test_a_condition_at_a_point_does_not_stop_a_tensor():
    assert train(PINNED, **tensor(16))[0].metrics.relative_l2 < 1e-8


def test_one_product_solves_a_problem_that_separates():
    design = separable(14, 1, sampling=component("sobol", points=200), stages=[stage("levenberg_marquardt")])
    assert train("wave", **design)[0].metrics.relative_l2 < 1e-9


@pytest.mark.parametrize(
    "design",
    [
        tensor(7),
        tensor(7, 2),
        separable(6, 1, sampling=component("sobol", points=100), stages=[stage("levenberg_marquardt")]),
    ],
)
def test_the_polish_gains_digits(design):
    coarse, weights = train("wave", **design)
    job = PolishJob(model=coarse.model, variant=1, budget=Budget(work=3), seed=0)
    fine, _ = run_job(source("wave"), job, {coarse.model: weights})
    assert fine.metrics.relative_l2 < coarse.metrics.relative_l2 / 100


@pytest.mark.parametrize(
    ("task", "design", "reason"),
    [
        ("layers", tensor(5), "box of one material"),
        ("wave", tensor(5, stages=[stage("adam")]), "one newton_krylov stage"),
        ("wave", tensor(5, constraints={"boundary": "exact"}), "soft"),
        ("wave", {"stages": [stage("newton_krylov")]}, "needs a tensor"),
        ("wave", separable(5, 2, features="sine"), "spectral features"),
    ],
)
def test_an_unsupported_design_fails_with_its_reason(task, design, reason):
    assert reason in train(task, **design)[0].reason
