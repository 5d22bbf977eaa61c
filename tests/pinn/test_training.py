import hashlib
import math

import numpy as np
import pytest
import torch

from agentloop.errors import InputError
from agentloop.events.jobs import PolishJob
from agentloop.pinn import storage
from agentloop.pinn.first_order import rate_factor
from agentloop.pinn.handover import field_values
from agentloop.pinn.jobs import run_job
from agentloop.pinn.linalg import LeastSquares
from agentloop.pinn.optimizers import OPTIMIZERS
from agentloop.pinn.points import Sampler
from agentloop.pinn.polish import grown_model
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.solution import Solution
from agentloop.pinn.trainer import draw_system
from agentloop.pinn.validation import even_points
from agentloop.spec.algorithm import Schedule, Stage
from agentloop.spec.budget import Budget
from agentloop.spec.catalogue import CATALOGUE
from tests.pinn.problems import TASKS, component, loaded, source, spectral, stage, train, untrained

SMALL = {"network": component("mlp", depth=2, width=8), "sampling": component("sobol", points=128)}
EXACT = {"initial": "exact", "boundary": "exact"}
L_SHAPE = """
    fields = ["u"]
    equations = ["u_xx + u_yy = 0"]
    region = "box - notch - hole"
    domain = { x = [-1, 1], y = [-1, 1] }
    conditions = { boundary = "u = g" }
    reference = { u = "g" }
    [functions]
    g = "(x^2 + y^2)^(1/3)*cos(2/3*atan2(x + y, y - x)) + 0.1*log((x + 0.5)^2 + (y - 0.5)^2)"
    [shapes]
    notch = { polygon = [[0, 0], [0, -1], [1, -1], [1, 0]] }
    hole = { center = [-0.5, 0.5], radius = 0.2 }
"""
LAYER = """
    fields = ["u"]
    equations = ["1e-4*u_xx + u_x = 0"]
    domain = { x = [0, 1] }
    conditions = { "x = 0" = "u = 1", "x = 1" = "u = 0" }
    reference = { u = "exp(-1e4*x)" }
"""


@pytest.mark.parametrize(
    ("task", "design"),
    [
        ("wave", spectral(20, 600)),
        ("wave", spectral(18, 500, constraints=EXACT)),
        (
            "wave",
            spectral(18, 500, training=component("windows", count=3), constraints={"boundary": "exact"}),
        ),
        ("wave", {**spectral(1, 900), "features": component("sine", count=300, scale=5)}),
        ("wave", {**spectral(1, 900), "features": component("fourier", count=300, scale=2)}),
        ("ring", spectral(14, 300, training=component("windows", count=4), zoom={"t": 2})),
        ("robin", spectral(16, 400, weighting="gradient")),
        ("system", spectral(24, 40, iterations=20)),
        ("layers", spectral(3, 8)),
        ("eigenvalue", spectral(20, 40, iterations=30)),
    ],
)
def test_a_direct_solve_reaches_the_closed_form(task, design):
    result, _ = train(task, **design)
    assert result.metrics.relative_l2 < 1e-9
    assert result.metrics.physics < 1e-7
    assert result.unknowns == ({"E": pytest.approx(1, abs=1e-9)} if task == "eigenvalue" else {})


def test_poles_resolve_a_corner_and_a_hole_that_polynomials_cannot():
    design = {**spectral(14, 800), "sampling": component("graded", points=800, boundary_points=300)}
    plain, enriched = (train(L_SHAPE, **design, enrichment=kind)[0] for kind in ("none", "poles"))
    assert enriched.metrics.relative_l2 < 1e-4 < 30 * 1e-4 < plain.metrics.relative_l2


def test_a_zoom_resolves_a_thin_layer():
    plain, zoomed = (train(LAYER, **spectral(60, 100, zoom={"x": z}, zoom_at={"x": -1})) for z in (1, 5e3))
    x = np.geomspace(1e-6, 1, 50)[:, None]
    errors = [
        np.abs(Solution(source(LAYER), w).evaluate(x)[0] - np.exp(-1e4 * x)).max() for _, w in (plain, zoomed)
    ]
    assert errors[1] < 1e-5 < 1e-1 < errors[0]


def test_a_front_is_located():
    front = """
        fields = ["u"]
        equations = ["u_x = 50/cosh(50*(x - 0.3))^2"]
        domain = { x = [-1, 1] }
        conditions = { "x = -1" = "u = -1" }
    """
    layer = train(front, **spectral(400, 600))[0].diagnostics.layers["x"]
    # Half of the integral of sech^4 lies within 0.3625 of its middle.
    assert (layer.at, layer.width) == (pytest.approx(0.3, abs=2e-3), pytest.approx(2 * 0.3625 / 50, rel=0.1))
    assert train("wave", **spectral(12, 300))[0].diagnostics.layers == {}


@pytest.mark.parametrize(
    ("optimizer", "steps", "error"),
    [
        (stage("adam", learning_rate=0.02), 400, 2e-2),
        (stage("lbfgs"), 300, 2e-3),
        (stage("ssbroyden"), 300, 3e-4),
        (stage("levenberg_marquardt"), 60, 1e-4),
    ],
)
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_each_optimizer_trains_a_network(optimizer, steps, error, precision):
    result, _ = train(
        "wave", steps=steps, work=99, stages=[optimizer], constraints=EXACT, precision=precision, **SMALL
    )
    assert result.metrics.relative_l2 < error * (10 if precision == "float32" else 1)
    assert result.curves.mse[-1] == pytest.approx(result.metrics.mse, rel=0.5)
    assert result.curves.step[-1] == steps


def test_adam_takes_the_steps_of_torch():
    ours, theirs = (
        draw_system(model, 0, Sampler(model, 0, np.random.default_rng(0)))
        for model in (untrained("wave"), untrained("wave"))
    )
    steps = OPTIMIZERS["adam"](Stage(optimizer="adam"), 5, ours.parameters).run(ours)
    oracle = torch.optim.Adam([theirs.parameters])
    for _ in range(5):
        next(steps)
        theirs.parameters.grad = theirs.pull_back(2 * theirs.residuals(record=True))
        oracle.step()
    torch.testing.assert_close(ours.parameters, theirs.parameters, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "halfway"), [("constant", 1), ("cosine", 0.505), ("exponential", 0.1), ("step", 0.09)]
)
def test_schedules(kind, halfway):
    assert [rate_factor(Schedule(kind=kind), at) for at in (0, 0.5)] == pytest.approx([1, halfway])


def test_least_squares_keeps_the_digits_that_normal_equations_lose():
    matrix = torch.vander(torch.linspace(0, 1, 60, dtype=torch.float64), 12)
    solution = LeastSquares(matrix, matrix.sum(1), 1e-16).solution
    torch.testing.assert_close(solution, torch.ones_like(solution), rtol=0, atol=1e-6)


@pytest.mark.parametrize("steps", [17, 40])
@pytest.mark.parametrize(
    "fields",
    [
        {
            "stages": [
                stage("adam", 2),
                stage("lbfgs"),
                stage("levenberg_marquardt"),
                stage("least_squares", iterations=2),
            ]
        },
        {
            "stages": [stage("lbfgs")],
            "training": component("windows", count=3),
            "sampling": component("adaptive", points=64),
        },
        # It converges at once, and must go on all the same.
        {**spectral(8, 100), "stages": [stage("least_squares", iterations=5), stage("levenberg_marquardt")]},
    ],
)
def test_an_exact_budget_takes_exactly_that_many_evaluations(monkeypatch, steps, fields):
    taken = []

    def counted(optimizer):
        class Counted(optimizer):
            def run(self, system):
                for step in super().run(system):
                    taken.append(step)
                    yield step

        return Counted

    for kind, optimizer in list(OPTIMIZERS.items()):
        monkeypatch.setitem(OPTIMIZERS, kind, counted(optimizer))
    result, _ = train("wave", steps=steps, work=99, **{**SMALL, **fields})
    assert len(taken) == result.metrics.steps == steps
    assert result.metrics.exact_budget


def test_under_effort_a_converged_stage_stops_and_says_so():
    result, _ = train("wave", **spectral(12, 300, iterations=9))
    assert (result.metrics.steps, result.metrics.exact_budget) == (1, False)
    assert result.diagnostics.stages[0].ended == "converged"


def test_every_optimizer_is_implemented():
    assert {*OPTIMIZERS, "newton_krylov"} == set(CATALOGUE["optimizer"])


def test_exact_conditions_hold_before_any_training():
    result, _ = train("wave", steps=1, constraints=EXACT, **SMALL)
    assert result.metrics.terms.pop("equation") > 1e-2
    assert max(result.metrics.terms.values()) < 1e-14


def test_a_seed_fixes_the_weights_and_the_reference_has_no_part_in_them():
    design = {**SMALL, "sampling": component("adaptive", points=64), "steps": 20}
    blind = TASKS["wave"].partition("reference")[0]
    (first, weights), (again, _), (other, _) = (
        train(task, seed=seed, **design) for task, seed in (("wave", 0), (blind, 0), ("wave", 1))
    )
    assert hashlib.sha256(weights).hexdigest() == first.model == again.model != other.model
    assert again.metrics.mse is None


def test_a_diverging_training_is_a_result():
    result, weights = train(TASKS["system"].replace("p*(1 - p)", "log(p - 9)"), steps=5, **SMALL)
    assert (weights, result.kind) == (None, "failed")
    assert "not finite" in result.reason


def test_a_solution_speaks_the_users_units_and_knows_its_region():
    _, weights = train("ring", **spectral(20, 600))
    points = np.array([[1.0, 2.0], [5.0, 0.5], [1.0, 3.5]])
    values, inside = Solution(source("ring"), weights).evaluate(points, ["u_xt"])
    (x, t), decay = points[:2].T, np.exp(-0.1 * points[:2, 1])
    expected = [np.sin(x - t) * decay, (np.sin(x - t) - 0.1 * np.cos(x - t)) * decay]
    np.testing.assert_allclose(values[:2].T, expected, atol=1e-9)
    assert inside.tolist() == [True, True, False]


def test_weights_do_not_open_against_other_scales():
    _, weights = train("wave", **spectral(8, 100))
    with pytest.raises(InputError, match="do not give the values"):
        Solution(source(TASKS["wave"].replace("u = sin", "u = 5*sin")), weights)


@pytest.mark.parametrize("variant", [0, 1])
@pytest.mark.parametrize(
    ("task", "design"),
    [
        ("system", spectral(6, 12, iterations=9)),
        ("robin", spectral(4, 40, iterations=9, output_transform=component("bounded", limit=20))),
        ("system", {**SMALL, "network": component("resmlp", depth=2, width=4)}),
    ],
)
def test_a_polish_starts_from_the_winner_and_improves_on_it(task, design, variant):
    trained, weights = train(task, work=0.1, **design)
    old = storage.load(loaded(task).problem, loaded(task).facts, weights)
    new = grown_model(old, variant, Budget(work=1.5), np.random.default_rng(0), "cpu")
    points = even_points(new.problem)
    np.testing.assert_allclose(*(evaluate(m, field_values(m), points) for m in (old.model, new)), atol=1e-7)
    job = PolishJob(model=trained.model, variant=variant, budget=Budget(work=1.5), seed=0)
    polished, _ = run_job(source(task), job, {trained.model: weights})
    assert polished.metrics.relative_l2 < trained.metrics.relative_l2 / 30
    assert polished.metrics.parameters >= trained.metrics.parameters + variant


@pytest.mark.parametrize("network", ["mlp", "piratenet"])
def test_a_float32_network_is_polished_in_float64(network):
    design = {**SMALL, "network": component(network, depth=1, width=4), "precision": "float32"}
    trained, weights = train("system", steps=5, **design)
    job = PolishJob(model=trained.model, variant=0, budget=Budget(work=0.3), seed=0)
    polished, _ = run_job(source("system"), job, {trained.model: weights})
    assert polished.spec.precision == "float64"
    assert polished.metrics.relative_l2 < trained.metrics.relative_l2


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("optimizer", CATALOGUE["optimizer"])
def test_a_gpu_agrees_with_the_cpu(optimizer):
    design = {**SMALL, "constraints": EXACT, "stages": [stage(optimizer, iterations=5, ridge=1e-8)]}
    on_cpu, on_gpu = (train("wave", steps=5, device=device, **design)[0] for device in ("cpu", "cuda"))
    assert math.isclose(on_cpu.metrics.physics, on_gpu.metrics.physics, rel_tol=1e-4)


def test_an_integral_condition_holds_at_all_times_and_not_only_at_those_that_were_sampled():
    task = """
        fields = ["p"]
        equations = ["p_x = cos(x)*cos(5*t)"]
        periodic = ["x"]
        domain = { x = [0, "2*pi"], t = [0, 2] }
        conditions = { domain = "integral(p) = 2*pi*sin(4*t)" }
        reference = { p = "sin(x)*cos(5*t) + sin(4*t)" }
    """
    assert train(task, **spectral(22, 150, stretch={"x": 0.2}))[0].metrics.relative_l2 < 1e-8


def test_a_jump_inside_a_zoom_does_not_hide_from_the_score():
    task = """
        fields = ["u"]
        equations = ["u_t = cos(t)"]
        domain = { t = [0, 3] }
        conditions = { "t = 0" = "u = 1" }
        reference = { u = "1 + sin(t)" }
    """
    design = {**spectral(150, 1), "sampling": component("sobol", points=3000)}
    metrics = train(task, **design, zoom={"t": 1e8}, zoom_at={"t": 0.3})[0].metrics
    assert metrics.physics > metrics.relative_l2 > 1e-4


def test_an_orbit_closes_after_six_revolutions():
    task = """
        fields = ["X", "Y"]
        equations = ["X_tt = -X/r^3", "Y_tt = -Y/r^3"]
        domain = { t = [0, "12*pi"] }
        functions = { r = "sqrt(X^2 + Y^2)" }
        conditions = { "t = 0" = ["X = 0.65", "Y = 0", "X_t = 0", "Y_t = sqrt(1.35/0.65)"] }
    """
    _, weights = train(task, **spectral(22, 30, iterations=12, training=component("windows", count=50)))
    end, _ = Solution(source(task), weights).evaluate(np.array([[12 * np.pi]]))
    np.testing.assert_allclose(end[0], [0.65, 0], atol=1e-8)


def test_a_start_away_from_the_guess_finds_another_eigenvalue():
    task = TASKS["eigenvalue"].replace(', "u >= 0"', "")
    moved = component("trainable", start=1.5)
    result, _ = train(task, **spectral(30, 60, iterations=40), physical_parameters=moved)
    assert result.unknowns["E"] == pytest.approx(9)
