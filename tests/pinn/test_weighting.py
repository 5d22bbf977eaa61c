"""Row weights and the self-scaled Broyden update, against their definitions."""

import numpy as np
import pytest
import torch

from agentloop.pinn.points import Sampler
from agentloop.pinn.quasi_newton import SelfScaledBroyden, _scale_and_mix
from agentloop.pinn.trainer import draw_system
from agentloop.pinn.weighting import RowWeights
from agentloop.spec.algorithm import Stage
from tests.pinn.problems import component, stage, train, untrained


def weighted(weighting):
    model = untrained("wave", weighting=weighting, sampling=component("sobol", points=40))
    system = draw_system(model, 0, Sampler(model, 0, np.random.default_rng(0)))
    plain, residuals, weights = (
        system.weights.clone(),
        system.residuals(),
        RowWeights(system, model.spec.weighting),
    )
    weights.update()
    factors = system.weights / plain
    weights.restore()
    assert system.weights.equal(plain)
    return system, residuals, factors


def test_a_time_counts_by_the_loss_before_it():
    system, residuals, factors = weighted(component("causal", strictness=0.7))
    inside, *others = system.blocks
    times, squares = inside.points.coordinates[:, 1], residuals[inside.rows].numpy() ** 2
    at_start = sum(float(residuals[b.rows].square().sum()) for b in others if b.term.category == "initial")
    expected = [np.exp(-0.7 * (at_start + squares[times < time].sum())) for time in times]
    np.testing.assert_allclose(factors[inside.rows] ** 2, expected)
    assert (factors[inside.rows.stop :] == 1).all()


def test_without_memory_a_row_counts_by_its_residual():
    system, residuals, factors = weighted(component("residual", memory=0))
    for block in system.blocks:
        own = residuals[block.rows]
        torch.testing.assert_close(factors[block.rows], own.abs() / own.square().mean().sqrt())


@pytest.mark.parametrize("weighting", ["residual", "causal"])
def test_a_network_trains_under_row_weights(weighting):
    result, _ = train(
        "ring",
        steps=150,
        network=component("mlp", depth=2, width=8),
        sampling=component("sobol", points=128),
        weighting=component(weighting, updates=10),
        stages=[stage("levenberg_marquardt")],
    )
    assert result.metrics.relative_l2 < 1e-3
    assert result.metrics.steps == 150


def test_the_broyden_update_is_the_textbook_one_and_meets_the_secant_equation():
    torch.manual_seed(0)
    root, hessian = (torch.randn(6, 6).double() for _ in range(2))
    inverse, before = root @ root.T + torch.eye(6), torch.randn(6).double()
    s = -0.4 * inverse @ before
    y = hessian @ hessian.T @ s
    optimizer = SelfScaledBroyden(Stage(optimizer="ssbroyden"), 1, s)
    optimizer.inverse = inverse.clone()
    optimizer._remember(s, 0.4, before, before + y)

    hy, yhy = inverse @ y, y @ inverse @ y
    scale, mix = _scale_and_mix(float(s @ torch.linalg.solve(inverse, s) / (s @ y)), float(yhy / (s @ y)), 6)
    v = yhy.sqrt() * (s / (s @ y) - hy / yhy)
    expected = (inverse - hy.outer(hy) / yhy + mix * v.outer(v)) / scale + s.outer(s) / (s @ y)
    torch.testing.assert_close(optimizer.inverse, expected)
    torch.testing.assert_close(optimizer.inverse @ y, s)
    assert torch.linalg.eigvalsh(optimizer.inverse).min() > 0
