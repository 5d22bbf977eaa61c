"""Evaluating a run's solution at the user's points."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentloop.errors import InputError
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.evolution.fold import Fold
from agentloop.evolution.state import State
from agentloop.report.summary import all_trainings, final_training

if TYPE_CHECKING:
    from agentloop.pinn.solution import Solution

CHUNK = 8192


class Prediction(NamedTuple):
    """One chunk of points."""

    columns: tuple[str, ...]
    """The coordinates, the fields, any unknown functions, and the expressions."""
    rows: NDArray[np.float64]
    inside: NDArray[np.bool_]


def predict(
    run: Path, points: Path, *, expressions: Sequence[str] = (), training: str | None = None
) -> Iterator[Prediction]:
    """Stream the points of a CSV file through the final model, or through a training given by fingerprint."""
    from agentloop.problem.tables import read_points

    solution = open_solution(run, training)
    columns = (*solution.coordinates, *solution.outputs, *expressions)
    for chunk in read_points(Path(points), solution.coordinates, CHUNK):
        values, inside = solution.evaluate(chunk, expressions)
        yield Prediction(columns, np.hstack((chunk, values)), inside)


def open_solution(run: Path, training: str | None = None) -> "Solution":
    folder = RunFolder(Path(run))
    state = Fold.of(read_entries(folder)).state
    weights = folder.load_model(_model(state, training))

    from agentloop.pinn.solution import Solution

    return Solution(state.start.source, weights)


def _model(state: State, fingerprint: str | None) -> str:
    if fingerprint is None:
        if final := final_training(state):
            return final.result.model
        raise InputError("This run has no trained model yet.")
    models = {training.fingerprint: training.result.model for training in all_trainings(state)}
    matches = [model for known, model in models.items() if known.startswith(fingerprint)]
    if len(matches) != 1:
        raise InputError(
            f"--training {fingerprint} matches {len(matches)} trainings. `show --json` lists them all."
        )
    return matches[0]
