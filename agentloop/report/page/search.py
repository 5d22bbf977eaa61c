"""The course of the search: the paper's Figure 2 and Table 3, and the error-residual front."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from agentloop.report.descent import Family, score_name
from agentloop.report.page.charts import BLUE, GREEN, GREY, ORANGE, Lines, Mark, Plot, Series
from agentloop.report.page.chronicle import Chronicle
from agentloop.report.result import trains_one_design
from agentloop.report.summary import Best, TrainingSummary


class Standing(NamedTuple):
    """A row of Table 3."""

    generation: int
    best: TrainingSummary
    leader: TrainingSummary
    """The best so far."""


def standings(chronicle: Chronicle, family: Family) -> list[Standing]:
    return [
        Standing(each.generation, family[each.best], family[chronicle.leaders[each.generation]])
        for each in chronicle.summary.generations
    ]


def search_plots(chronicle: Chronicle, family: Family, best: Best) -> Iterator[Plot]:
    summary = chronicle.summary
    if trains_one_design(summary):
        yield _training(chronicle, family[best.fingerprint], best)
        return
    score, rows = score_name(summary.objective), standings(chronicle, family)
    generations, trainings = [row.generation for row in rows], list(family.values())
    candidates = [
        Series([t.generation for t in trainings], [t.score for t in trainings], "candidate", "dots", GREY),
        Series(generations, [row.best.score for row in rows], "best of its generation", "joined"),
    ]
    yield Plot("Candidates", Lines("generation", score, candidates, log_y=True, x_kind="whole"))
    record = [Series(generations, [row.leader.score for row in rows], "best so far", "steps")]
    if best.polished:
        record.append(Series(generations[-1:], [best.score], "polished", "star", GREEN))
    yield Plot("Best so far", Lines("generation", score, record, log_y=True, x_kind="whole"))
    yield _training(chronicle, family[best.fingerprint], best)


def _training(chronicle: Chronicle, winner: TrainingSummary, best: Best) -> Plot:
    phases = [("training", winner.model, BLUE), *[("polish", best.model, GREEN)] * best.polished]
    series, measured, taken, least = [], [], 0, np.inf
    for label, model, colour in phases:
        curves = chronicle.curves[model]
        values = np.fmin.accumulate(np.fmin(curves.mse, least)) if curves.mse else np.array(curves.loss)
        steps = taken + np.array(curves.step)
        series.append(Series(steps, values, label, "joined", colour))
        # The model is that of the last step, even if an earlier one was better.
        measured += [Series(steps, curves.mse, "as measured", "dots", GREY)] if curves.mse else []
        taken, least = taken + curves.step[-1], values[-1]
    name = "MSE, least so far" if curves.mse else "training loss"
    note = "of the best design" + ", window by window" * (winner.spec.windows > 1)
    return Plot(
        "Training", Lines("optimizer steps", name, measured + series, log_y=True, x_kind="whole"), note=note
    )


def front_plot(family: Family, front: Sequence[str], best: Best) -> Plot:
    def series(chosen: Iterable[TrainingSummary], label: str, mark: Mark, colour: str) -> Series:
        x, y = np.array([(t.metrics.residual, t.metrics.relative_l2) for t in chosen], dtype=float).T
        return Series(x, y, label, mark, colour)

    marks = [
        series(family.values(), "candidate", "dots", GREY),
        series((family[fingerprint] for fingerprint in reversed(front)), "front", "steps", ORANGE),
        series([best], "final model", "star", GREEN),
    ]
    chart = Lines(
        "mean square residual of the equations", "relative L2 error", marks, log_y=True, x_kind="log"
    )
    return Plot("Error against residual", chart, note="no candidate beats the front in both")
