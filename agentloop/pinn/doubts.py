"""Signs that a small residual means nothing. Each function gives the reason in plain words, or None."""

from collections.abc import Sequence

import numpy as np
import torch

from agentloop.pinn.features import spectral
from agentloop.pinn.inference import Linearization, field_values, has_measurements
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.storage import Stored
from agentloop.pinn.validation import even_points
from agentloop.problem.check import out_of_table
from agentloop.spec.modes import modes

_NOT_UNIQUE = 1e8
"""An amplification that a well-posed problem does not reach."""
_AFFORDABLE_PARAMETERS = 2500


def non_uniqueness(candidates: Sequence[Stored]) -> str | None:
    """The fields can change while no residual does. Any good model of the problem shows that."""
    affordable = [c for c in candidates if len(c.model.last_layer_index()) <= _AFFORDABLE_PARAMETERS]
    # A model with too few points has freedom of its own, so a second one must agree.
    witnesses = sorted(
        affordable or candidates[:1], key=lambda c: (c.model.spec.network.kind != "linear", c.residual)
    )[:2]
    if all(Linearization(witness.model).amplification() > _NOT_UNIQUE for witness in witnesses):
        return (
            "The problem has many solutions, and this is only one: it can change without changing any "
            "residual. Look for a missing condition, a resonance, or an unknown that nothing measures."
        )
    return None


def contradiction(stored: Stored, peers: Sequence[Stored]) -> str | None:
    """What a basis cannot resolve oscillates. A smooth residual that no model lowers cannot be removed."""
    model = stored.model
    is_stuck = any(
        abs(np.log(peer.residual / stored.residual)) < 0.05
        and abs(np.log(peer.model.parameters.numel() / model.parameters.numel())) > 0.15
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
