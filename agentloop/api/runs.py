"""A run, as a program holds it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agentloop.api.reading import show, tail
from agentloop.errors import InputError
from agentloop.events.types import Event
from agentloop.report.result import outcome
from agentloop.report.summary import Summary, TrainingSummary
from agentloop.spec.identity import describe, describe_changes

if TYPE_CHECKING:
    from agentloop.pinn.solution import Solution

Row = dict[str, str | float | None]


class Run(NamedTuple):
    folder: Path | None
    """None for a training that was not kept."""
    summary: Summary
    """As it stood when the run was opened."""

    def solution(self, training: str | None = None) -> "Solution":
        """The final model, or the best so far, or that of a training given by its fingerprint."""
        from agentloop.api.predicting import open_solution

        return open_solution(self._kept(), training)

    def trainings(self) -> list[Row]:
        """A row for each successful training of the search. All rows have the same columns."""
        rows = [_row(each) for generation in self.summary.generations for each in generation.trainings]
        empty: Row = {column: None for row in rows for column in row}
        return [empty | row for row in rows]

    def events(self, *, follow: bool = False) -> Iterator[Event]:
        """From the first. With `follow`, also those still to come, while a process writes the run."""
        return (entry.event() for entry in tail(self._kept(), follow=follow))

    def report(self, out: str | Path | None = None) -> Path:
        """Write the page, by default `report.html` in the run's folder."""
        from agentloop.api.reporting import report

        return report(self._kept(), out=out)

    def _kept(self) -> Path:
        if self.folder is None:
            raise InputError("This training was not kept. Train with out=FOLDER.")
        return self.folder

    def __repr__(self) -> str:
        return outcome(self.summary)


def open_run(folder: str | Path) -> Run:
    """Read a run, ended or not. Nothing in its folder is executed."""
    return Run(Path(folder), show(Path(folder)))


def _row(training: TrainingSummary) -> Row:
    return {
        **training.model_dump(include={"key", "generation", "fingerprint", "operator"}),
        "parents": " ".join(training.parents),
        "score": training.score,
        **training.metrics.model_dump(exclude={"terms", "exact_budget"}),
        "predicted_improvement": training.predicted_improvement,
        "changes": describe_changes(training.changes),
        "design": describe(training.spec),
        **{f"spec.{path}": value for path, value in training.spec.effective.items()},
    }
