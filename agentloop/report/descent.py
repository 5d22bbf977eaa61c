"""Where the best design came from, and what each change gained."""

import math
from collections.abc import Mapping

from agentloop.events.settings import Objective
from agentloop.report.summary import Summary, TrainingSummary

Family = Mapping[str, TrainingSummary]
"""Trainings by fingerprint, oldest first."""


def family_of(summary: Summary) -> Family:
    return {t.fingerprint: t for generation in summary.generations for t in generation.trainings}


def ancestry(fingerprint: str, family: Family) -> list[TrainingSummary]:
    """A design and all that it descends from, oldest first."""
    kin = {fingerprint}
    for training in reversed(list(family.values())):
        if training.fingerprint in kin:
            kin.update(training.parents)
    return [training for training in family.values() if training.fingerprint in kin]


def records(summary: Summary, winner: TrainingSummary) -> list[TrainingSummary]:
    """The best of generation zero, each later best that beat the one before, and the winner."""
    family, found = family_of(summary), list[TrainingSummary]()
    for generation in summary.generations:
        best = family[generation.best]
        if best.generation < winner.generation and (not found or winner.score < best.score < found[-1].score):
            found.append(best)
    return [*found, winner]


def score_name(objective: Objective) -> str:
    return {"mse": "MSE", "physics": "physics residual"}.get(objective, "relative L2 error")


def gain(before: float, after: float) -> str:
    """A fall or rise in percent, as designers predict it, or as a factor where percent would hide it."""
    if not (0 < before < math.inf and 0 < after < math.inf):
        return "unchanged" if before == after else "lower" if after < before else "higher"
    factor, direction = max(before / after, after / before), "lower" if after < before else "higher"
    if factor >= 10:
        return f"{factor:,.0f} times {direction}" if factor < 1e5 else f"{factor:.0e} times {direction}"
    percent = round(100 * abs(1 - after / before))
    return f"{percent}% {direction}" if percent else "unchanged"
