"""How wrong a model probably is, judged without the reference.

Error is about in proportion to the residual, by a factor that belongs to the problem. Other models of the
same problem measure that factor: each differs from this one by about the error of the worse of the two.
"""

from collections.abc import Sequence

import numpy as np

from agentloop.events.jobs import Estimated, Verdict
from agentloop.pinn.inference import Linearization, field_values, has_measurements
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.storage import Stored
from agentloop.pinn.validation import even_points
from agentloop.problem.model import Array
from agentloop.problem.places import selected

CONVERGED, NOT_SOLVED = 1e-3, 1e-1
_ROUNDING = 1e-15
_LEAST_FACTOR = 0.02
_NOT_UNIQUE = 1e8
"""An amplification that a well-posed problem does not reach."""
_LARGEST_LINEARIZATION = 2500


def residual_size(stored: Stored) -> float:
    """Of the equations and conditions, without the measurements."""
    measured = {term.name for term in stored.model.problem.terms if term.category == "data"}
    return _ROUNDING + float(
        np.linalg.norm([size for name, size in stored.terms.items() if name not in measured])
    )


def _values(stored: Stored) -> Array:
    points = selected(even_points(stored.model.problem), slice(2048))
    return np.array(evaluate(stored.model, field_values(stored.model), points))


def _variations(values: Array, residual: float) -> Array:
    """A field that is flat to within the residual has no relative error: it is measured against its scale."""
    spreads = values.std(axis=1)
    return np.where(spreads < min(1e-3, 100 * residual), 1.0, spreads)


def _from_peers(stored: Stored, values: Array, variations: Array, peers: Sequence[Stored]) -> float:
    residual = residual_size(stored)
    factors = []
    for peer in sorted(peers, key=residual_size)[:4]:
        difference = np.max(np.sqrt(np.mean((_values(peer) - values) ** 2, axis=1)) / variations)
        factors.append(difference / max(residual, residual_size(peer)))
    # The second largest: one peer may be a near copy of this model, and one may be lost altogether.
    factor = sorted(factors)[-2] if len(factors) > 2 else max(factors, default=1 / variations.min())
    return float(residual * max(factor, _LEAST_FACTOR))


def _is_unique(candidates: Sequence[Stored]) -> bool:
    """Whether the equations pin the fields down. Any good model of the problem shows that."""
    affordable = [c for c in candidates if len(c.model.last_layer_index()) <= _LARGEST_LINEARIZATION]
    witness = min(affordable or candidates, key=residual_size)
    return Linearization(witness.model).amplification() < _NOT_UNIQUE


def estimate(stored: Stored, peers: Sequence[Stored]) -> Estimated:
    values = _values(stored)
    variations = _variations(values, residual_size(stored))
    noise = Linearization(stored.model).noise() if has_measurements(stored.model) else None
    from_noise = float(np.max(noise.fields / variations)) if noise else 0.0
    error = _from_peers(stored, values, variations, peers)
    at_noise = bool(noise and noise.explains_misfit and error < from_noise < NOT_SOLVED)
    error = max(error, from_noise)
    verdict: Verdict = "converged" if error <= CONVERGED or at_noise else "uncertain"
    if verdict == "converged" and not _is_unique([stored, *peers]):
        error, at_noise = 1.0, False
    return Estimated(
        error_estimate=error,
        verdict="not_solved" if error > NOT_SOLVED else verdict,
        at_noise=at_noise,
        explanation="",
        uncertainties=noise.constants if noise else {},
        inseparable=noise.inseparable if noise else (),
    )
