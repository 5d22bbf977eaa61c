"""Signs that a small residual means nothing. Each function gives the reason in plain words, or None."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from agentloop.pinn.features import spectral
from agentloop.pinn.handover import field_values
from agentloop.pinn.inference import Linearization, has_measurements
from agentloop.pinn.model import Model
from agentloop.pinn.polish import imitate
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.storage import Stored
from agentloop.pinn.validation import even_points
from agentloop.problem.check import out_of_table
from agentloop.problem.model import Array
from agentloop.spec.growth import witness
from agentloop.spec.modes import modes

_NOT_UNIQUE = 1e8
"""An amplification that a well-posed problem does not reach."""


class Peer(NamedTuple):
    """Another model of the same problem."""

    residual: float
    size: int
    values: Array


def non_uniqueness(model: Model) -> str | None:
    """The fields can change while no residual does. Only a basis that is exact to rounding can show that."""
    rng = np.random.default_rng(0)
    basis = Model.draw(
        model.problem, model.facts, witness(model.spec, model.facts), rng, str(model.parameters.device)
    )
    if not model.facts.linear:
        imitate(model, basis, rng)
    if Linearization(basis).amplification() > _NOT_UNIQUE:
        return (
            "The problem has many solutions, and this is only one: it can change without changing any "
            "residual. Look for a missing condition, a resonance, or an unknown that nothing measures."
        )
    return None


def contradiction(stored: Stored, peers: Sequence[Peer]) -> str | None:
    """What a basis cannot resolve oscillates. A smooth residual that no model lowers cannot be removed."""
    model = stored.model
    is_stuck = any(
        abs(np.log(peer.residual / stored.residual)) < 0.05
        and abs(np.log(peer.size / model.parameters.numel())) > 0.15
        for peer in peers
    )
    if has_measurements(model) or stored.residual < 1e-8 or not is_stuck:
        return None
    points = even_points(model.problem)
    equations = [term.residual for term in model.problem.terms if term.category == "equation"]
    residuals = np.array(evaluate(model, equations, points)).T
    dimension = len(model.periodic)
    gentle = {"modes": torch.tensor(modes((4,) * dimension, 1.0))}
    basis = spectral(gentle, torch.tensor(points.coordinates), model.periodic)((0,) * dimension).numpy()
    smooth = basis @ np.linalg.lstsq(basis, residuals)[0]
    if np.sum(smooth**2) / len(smooth) > 0.4 * stored.residual**2:
        return (
            "The problem seems to have no solution: models of different size leave the same smooth residual "
            f"of {stored.residual:.0e}. Check that sources, fluxes and conditions agree."
        )
    return None


def leaves_table(stored: Stored) -> str | None:
    problem, points = stored.model.problem, even_points(stored.model.problem)
    fields = field_values(stored.model)
    values = dict(zip(fields, evaluate(stored.model, fields, points), strict=True))
    return out_of_table(
        problem,
        values | dict(zip((c.symbol for c in problem.coordinates), points.coordinates.T, strict=True)),
    )
