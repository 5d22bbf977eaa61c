"""Which of the pool's designs are worth a training (the paper's section 3.3)."""

from collections.abc import Iterable

from agentloop.events.types import DesignAccepted, Pick
from agentloop.evolution import policy
from agentloop.evolution.state import State
from agentloop.spec.identity import nearest_distance


def q_score(design: DesignAccepted, picked: Iterable[DesignAccepted], diversity: bool = True) -> float:
    """The paper's equation 4. Each of its five terms lies between 0 and 1."""
    proposal = design.proposal
    others = (other.proposal.spec for other in picked)
    terms = {
        "improvement": min(1.0, max(0.0, proposal.predicted_improvement)),
        "novelty": nearest_distance(proposal.spec, others, design.novelty) if diversity else 0.0,
        "targeted": min(1.0, policy.MOST_CHANGES / len(design.changes)) if design.changes else 0.0,
        "evidence": (any(proposal.preserved_strengths) + any(proposal.avoided_failures)) / 2,
        "rationale": bool(proposal.rationale.strip()),
    }
    return round(sum(policy.Q_WEIGHTS[name] * value for name, value in terms.items()), 9)


def select(state: State, count: int) -> tuple[Pick, ...]:
    """Take up to `count` more designs, the costliest first so that the workers end together."""
    pool = state.generation.pool
    picked = [pool[fingerprint] for fingerprint in state.generation.picks]
    picks: list[Pick] = []
    for _ in range(min(count, len(pool) - len(picked))):
        bucket = _bucket(state, picked)
        scores = {design.fingerprint: q_score(design, picked, state.settings.diversity) for design in bucket}
        best = max(scores, key=scores.__getitem__)
        picked.append(pool[best])
        picks.append(Pick(fingerprint=best, q=scores[best]))
    return tuple(sorted(picks, key=lambda pick: -pool[pick.fingerprint].work))


def _bucket(state: State, picked: list[DesignAccepted]) -> list[DesignAccepted]:
    """The designs whose turn it is."""
    generation = state.generation
    taken = {design.fingerprint for design in picked}
    left = [design for fingerprint, design in generation.pool.items() if fingerprint not in taken]
    if state.settings.baseline:
        return left[:1]
    if generation.number == 0:
        return [design for design in left if design.key.startswith(generation.key("given"))] or left
    # The cycle runs on through the generations, so that small ones also reach every operator.
    turn = (generation.number - 1) * state.settings.trainings + len(picked)
    cycle = (policy.CYCLE[(turn + skipped) % len(policy.CYCLE)] for skipped in range(len(policy.CYCLE)))
    bucket = next(filter(None, ([d for d in left if d.operator == operator] for operator in cycle)), left)
    # Equation 4 does not know a parent's score, so alone it could leave the best design without a child.
    best = (next(iter(state.history.survivors)),)
    if any(design.parents == best for design in picked):
        return bucket
    return [design for design in bucket if design.parents == best] or bucket
