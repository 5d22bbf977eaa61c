import numpy as np
import pytest
import torch

from agentloop.events.jobs import PolishJob
from agentloop.pinn.blocks import BlockLeastSquares, BlockMatrix
from agentloop.pinn.jobs import run_job
from agentloop.pinn.solution import Solution
from agentloop.problem.partition import partitioned
from agentloop.spec.budget import Budget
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
LIOUVILLE = """
    fields = ["u"]
    equations = ["u_xx + u_yy = 2*exp(u)"]
    domain = { x = [0, 1], y = [0, 1] }
    conditions = { boundary = "u = -2*log(x + 1)" }
    reference = { u = "-2*log(x + 1)" }
"""


@pytest.mark.parametrize("layers", [0, 1, 4])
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
    fit = BlockLeastSquares(BlockMatrix(parts, 30), right, 1e-14)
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
