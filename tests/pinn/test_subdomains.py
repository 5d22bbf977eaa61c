from pathlib import Path

import numpy as np
import pytest
import torch

from agentloop.events.jobs import PolishJob, TrainJob
from agentloop.pinn.blocks import BlockLeastSquares, BlockMatrix
from agentloop.pinn.jobs import run_job
from agentloop.pinn.solution import Solution
from agentloop.problem.partition import partitioned
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.modes import pieces
from tests.pinn.problems import component, loaded, source, spectral, stage, train

CORNER = """
    fields = ["u"]
    equations = ["u_xx + u_yy = 0"]
    region = "box - notch"
    domain = { x = [-1, 2], y = [-1, 1] }
    conditions = { boundary = "u = g" }
    reference = { u = "g" }
    functions = { g = "(x^2 + y^2)^(1/3)*cos(2/3*atan2(x + y, y - x))" }
    shapes = { notch = { polygon = [[0, 0], [0, -1], [2, -1], [2, 0]] } }
"""
RING = """
    fields = ["u"]
    equations = ["u_t = 0.1*u_xx"]
    periodic = ["x"]
    domain = { x = [0, 1], t = [0, 1] }
    conditions = { "t = 0, x < 0.5" = "u = 1", "t = 0, x > 0.5" = "u = 0" }
"""
HEATED_PATCH = """
    fields = ["u"]
    equations = ["u_xx + u_yy + u_zz = 0"]
    domain = { x = [0, 3], y = [0, 3], z = [0, 1] }
    conditions = { "z = 1, x < 1, y < 1" = "u_z = 1", "z = 0" = "u = 0", boundary = "u_n = 0" }
"""
STRIP, DISC = (
    (Path(__file__).parents[1] / f"problem/tasks/{name}.toml").read_text()
    for name in ("slender_strip", "clamped_plate")
)
FEW_POINTS = component("uniform", points=8, boundary_points=2)
LIOUVILLE = """
    fields = ["u"]
    equations = ["u_xx + u_yy = 2*exp(u)"]
    domain = { x = [0, 1], y = [0, 1] }
    conditions = { boundary = "u = -2*log(x + 1)" }
    reference = { u = "-2*log(x + 1)" }
"""


@pytest.mark.parametrize("layers", [0, 1, 4, 7])
@pytest.mark.parametrize("counts", [(2, 2), (5, 3)])
def test_the_boxes_tile_the_region_and_shrink_towards_its_corner(counts, layers):
    problem = partitioned(loaded(CORNER).problem, counts, layers)
    low, high = np.array(problem.material_boxes).transpose(1, 0, 2)
    assert problem.is_fitted
    assert np.prod(high - low, axis=1).sum() == pytest.approx(4 * 2 / 3)
    assert (high - low).max(axis=1).min() <= 4.0**-layers
    points = problem.interior.sample(500, lambda *shape: np.random.default_rng(0).random(shape))
    assert (
        (low[points.material] <= points.coordinates) & (points.coordinates <= high[points.material])
    ).all()


def test_the_block_solve_is_that_of_the_dense_matrix():
    torch.manual_seed(0)
    ring = [torch.arange(6 * piece, 6 * piece + 9) % 30 for piece in range(5)]
    parts = [(piece, rows, torch.randn(9, 3).double()) for piece, rows in enumerate(ring)]
    dense, right = torch.zeros(30, 15).double(), torch.randn(30).double()
    for piece, rows, entries in parts:
        dense[rows, 3 * piece : 3 * piece + 3] = entries
    fit = BlockLeastSquares(BlockMatrix(parts, 5, 30), right, 1e-14)
    torch.testing.assert_close(fit.solution, torch.linalg.lstsq(dense, right).solution, rtol=0, atol=1e-12)
    torch.testing.assert_close(fit.whitened(dense) @ fit.whitened(dense).T, dense @ torch.linalg.pinv(dense))
    assert fit.gain == pytest.approx(float((dense @ fit.solution).square().sum()))


@pytest.mark.parametrize(
    ("task", "design"),
    [
        ("robin", spectral(11, 170, subdomains={"x": 3, "y": 2})),
        ("robin", spectral(12, 200, subdomains={"y": 2}, constraints={"boundary": "exact"})),
        ("wave", spectral(14, 260, subdomains={"x": 2}, training=component("windows", count=2))),
        (LIOUVILLE, spectral(12, 200, iterations=8, subdomains={"x": 3, "y": 2})),
    ],
)
def test_subdomains_reach_the_closed_form(task, design):
    assert train(task, work=20, **design)[0].metrics.relative_l2 < 1e-8


def test_layers_resolve_a_corner_and_the_stored_model_predicts():
    design = spectral(10, 130, subdomains={"x": 3, "y": 2}, loss_weights={"boundary": 10, "interface": 10})
    plain, _ = train(CORNER, work=20, **design)
    layered, weights = train(CORNER, work=20, **design, enrichment=component("layers", count=5))
    assert layered.metrics.relative_l2 < plain.metrics.relative_l2 / 10
    radii = np.array([1e-2, 0.1, 0.7])
    values, _ = Solution(source(CORNER), weights).evaluate(radii[:, None] * [-(0.5**0.5), 0.5**0.5])
    np.testing.assert_allclose(values[:, 0], radii ** (2 / 3), atol=1e-3)


def test_networks_train_in_subdomains():
    result, _ = train(
        "robin",
        steps=60,
        network=component("mlp", depth=1, width=10),
        subdomains={"x": 2},
        sampling=component("sobol", points=60, boundary_points=20),
        stages=[stage("levenberg_marquardt")],
    )
    assert result.metrics.relative_l2 < 1e-3


def test_the_polish_of_subdomains_gains_digits():
    coarse, weights = train(LIOUVILLE, **spectral(5, 40, iterations=8, subdomains={"x": 2, "y": 2}))
    job = PolishJob(model=coarse.model, variant=1, budget=Budget(work=3), seed=0)
    fine, _ = run_job(source(LIOUVILLE), job, {coarse.model: weights})
    assert fine.metrics.relative_l2 < coarse.metrics.relative_l2 / 100


def test_subdomains_find_the_bending_of_a_slender_strip():
    design = spectral(10, 150, subdomains={"x": 4, "y": 4}, loss_weights={"boundary": 10, "interface": 10})
    assert train(STRIP, **design)[0].metrics.relative_l2 < 1e-6


@pytest.mark.parametrize("layers", [1, 2, 4])
def test_the_plan_counts_the_boxes_where_singular_edges_meet(layers):
    task, counts = loaded(HEATED_PATCH), {"x": 2, "y": 2, "z": 2}
    design = spectral(2, 30, subdomains=counts, enrichment=component("layers", count=layers))
    boxes = partitioned(task.problem, (2, 2, 2), layers).material_boxes
    assert pieces(AlgorithmSpec.model_validate(design), task.facts) == pytest.approx(len(boxes), rel=0.15)


@pytest.mark.parametrize(
    ("task", "division", "reason"),
    [
        (RING, {"enrichment": "layers"}, "neither time nor periodic"),
        (LIOUVILLE, {"subdomains": {"x": 40, "y": 40}}, "1600 boxes"),
        (HEATED_PATCH, {"enrichment": component("layers", count=12)}, "boxes"),
        (DISC, {"subdomains": {"x": 9, "y": 9}, "sampling": FEW_POINTS}, "got no point"),
    ],
)
def test_a_division_that_cannot_be_trained_is_refused(task, division, reason):
    spec = AlgorithmSpec.model_validate(spectral(1, 8, **division))
    result, _ = run_job(source(task), TrainJob(spec=spec, budget=Budget(work=1500), seed=0), {})
    assert reason in result.reason
