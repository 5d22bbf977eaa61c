"""How wrong a model probably is, judged without the reference.

Error is about in proportion to the residual, by a factor that belongs to the problem. Other models of the
same problem measure that factor: each differs from this one by about the error of the worse of the two.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from agentloop.events.jobs import Estimated, Verdict
from agentloop.pinn.doubts import Peer, contradiction, leaves_table, non_uniqueness
from agentloop.pinn.handover import field_values
from agentloop.pinn.inference import Linearization, Noise, has_measurements
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.storage import Stored
from agentloop.pinn.validation import even_points, user_coordinates
from agentloop.problem.model import Array
from agentloop.problem.places import selected

CONVERGED, NOT_SOLVED = 1e-3, 1e-1
_LEAST_FACTOR = 0.02
_POINTS = 2048


def _values(stored: Stored) -> Array:
    points = selected(even_points(stored.model.problem), slice(_POINTS))
    return np.array(evaluate(stored.model, field_values(stored.model), points))


def _variations(values: Array, residual: float) -> Array:
    """A field that is flat to within the residual has no relative error: it is measured against its scale."""
    spreads = values.std(axis=1)
    return np.where(spreads < min(1e-3, 100 * residual), 1.0, spreads)


def _error_from_peers(residual: float, peers: Sequence[Peer], differences: Sequence[float]) -> float:
    others = np.maximum([peer.residual for peer in peers], residual)
    # A middle factor, since one peer may be a near copy of this model and one may be lost altogether.
    factor = np.exp(np.quantile(np.log(np.array(differences) / others + 1e-300), 0.6))
    # Of two models that look equally good, nothing says which is right.
    rivals = np.array(differences)[others < 1.5 * residual]
    return float(max(residual * factor, rivals.max(initial=0) / 3))


def _peer(stored: Stored) -> Peer:
    return Peer(stored.residual, stored.model.parameters.numel(), _values(stored))


def estimate(stored: Stored, peers: Iterable[Stored]) -> Estimated:
    """Each peer is let go before the next is opened."""
    problem, values = stored.model.problem, _values(stored)
    variations = _variations(values, stored.residual)
    closest = sorted(map(_peer, peers), key=lambda peer: peer.residual)
    differences = [np.abs(peer.values - values) / variations[:, None] for peer in closest]
    error, worst = stored.residual / float(variations.min()), stored.diagnostics.peak_at
    if closest:
        sizes = [float(np.sqrt(np.mean(difference**2, axis=1)).max()) for difference in differences]
        error = max(_error_from_peers(stored.residual, closest, sizes), _LEAST_FACTOR * error)
        worst = user_coordinates(
            problem, even_points(problem).coordinates[differences[0].max(axis=0).argmax()]
        )

    noise, at_noise, doubt = None, False, leaves_table(stored)
    # A nonlinear fit can also be stuck for want of effort; then its estimate is high in any case.
    if not doubt and (stored.model.facts.linear or error <= CONVERGED):
        doubt = contradiction(stored, closest)
    if has_measurements(stored.model):
        noise = Linearization(stored.model).noise()
        from_noise = float(np.max(noise.fields / variations))
        at_noise = noise.explains_misfit and error < max(from_noise, CONVERGED) and from_noise < NOT_SOLVED
        # A misfit that is not noise is an error of the model.
        error = max(
            error, from_noise, 0 if noise.explains_misfit else stored.misfit / float(variations.min())
        )
        doubt = doubt or _inseparable(noise)
    if not doubt and (error <= CONVERGED or at_noise):
        doubt = non_uniqueness(stored.model)
    if doubt or not np.isfinite(error):
        error, at_noise = 1.0, False

    verdict: Verdict = "not_solved" if error > NOT_SOLVED else "uncertain"
    if error <= CONVERGED or at_noise:
        verdict = "converged"
    return Estimated(
        error_estimate=error,
        verdict=verdict,
        # An unknown function still has its smoothing to be chosen, which the search does.
        at_noise=at_noise and error > 1e-9 and not problem.unknown_functions,
        explanation=doubt or _explanation(stored, error, worst, noise, verdict),
        uncertainties=noise.constants if noise else {},
        inseparable=noise.inseparable if noise else (),
    )


def _inseparable(noise: Noise) -> str | None:
    groups = "; nor ".join(" from ".join(group) for group in noise.inseparable)
    advice = "only a combination of them is known. Give one its value, or measure something else."
    return f"The measurements cannot tell {groups}: {advice}" if groups else None


def _explanation(
    stored: Stored, error: float, worst: dict[str, float], noise: Noise | None, verdict: Verdict
) -> str:
    place = ", ".join(f"{name} = {value:.4g}" for name, value in worst.items())
    sentences = [
        f"The error is about {error:.0e} of the solution's variation, and is likely largest near {place}."
    ]
    if noise and noise.explains_misfit:
        sentences.append("What is left of the misfit to the measurements looks like noise.")
    if verdict != "converged":
        sentences.append(_advice(stored, noise))
    return " ".join(sentences)


def _advice(stored: Stored, noise: Noise | None) -> str:
    seen = stored.diagnostics
    if noise and not noise.explains_misfit and stored.misfit > stored.residual:
        return "The measurements differ from it by more than noise: check the equations, units and guesses."
    text = next((term.text for term in stored.model.problem.terms if term.name == seen.dominant_term), None)
    local = " The trouble is local: look for a jump or a corner in the data there." if seen.peak > 20 else ""
    return (
        f"The largest residual is in {text or 'the joints between time windows'}.{local} "
        "Try a higher --effort, more --generations, or a smaller range."
    )
