"""Arms against the first of them, over seeds and tasks. All statistics are of logarithms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.stats import wilcoxon

from agentloop.record import Record
from agentloop.report.comparison_rows import Row

Stage = Literal["final", "searched"]
Logs = NDArray[np.float64]
FLOOR = 1e-14
"""Smaller values are rounding, and count as equal."""
CEILING = 1e14
"""What a run without a model counts as. To leave it out would flatter its arm."""
RESAMPLES = 10_000


class Figure(Record):
    value: float
    interval: tuple[float, float] | None
    """95%, by the percentile bootstrap over seeds. None with one seed."""


class Paired(Record):
    """Against the first arm, on the seeds that both have."""

    ratio: Figure
    """Of the medians. Above 1, this arm is worse."""
    better: int
    tied: int
    worse: int
    p: float
    """Wilcoxon's signed-rank test, two-sided."""


class Standing(Record):
    stage: Stage
    task: str | None
    """None for the geometric mean over all tasks."""
    arm: str
    runs: int
    median: Figure
    paired: Paired | None


class Comparison(Record):
    references: dict[str, str | None]
    """By task: what scored it, or None if its runs are compared by `physics`."""
    standings: tuple[Standing, ...]
    rows: tuple[Row, ...]


def has_ended(row: Row) -> bool:
    return row.status in ("finished", "failed")


def bounded_log(value: float | None) -> float:
    return float(np.log10(min(max(value, FLOOR), CEILING) if value is not None else CEILING))


class _Sample(NamedTuple):
    """One task's logarithms by seed, to be taken less those of the same seeds in another arm."""

    own: Logs
    other: Logs


def _figure(samples: Sequence[_Sample]) -> Figure:
    """The mean over tasks of the difference of medians. Seeds are resampled in pairs, within each task."""
    rng, value, resampled = np.random.default_rng(0), 0.0, np.zeros(RESAMPLES)
    for own, other in samples:
        drawn = rng.integers(len(own), size=(RESAMPLES, len(own)))
        value += float(np.median(own) - np.median(other)) / len(samples)
        resampled += (np.median(own[drawn], axis=1) - np.median(other[drawn], axis=1)) / len(samples)
    low, high = 10 ** np.quantile(resampled, (0.025, 0.975))
    return Figure(value=10**value, interval=(low, high) if all(len(own) > 1 for own, _ in samples) else None)


def _paired(own: Sequence[Mapping[int, float]], first: Sequence[Mapping[int, float]]) -> Paired | None:
    samples = []
    for ours, theirs in zip(own, first, strict=True):
        if not (seeds := sorted(ours.keys() & theirs.keys())):
            return None
        samples.append(_Sample(*(np.array([logs[seed] for seed in seeds]) for logs in (ours, theirs))))
    gaps = np.concatenate([ours - theirs for ours, theirs in samples])
    return Paired(
        ratio=_figure(samples),
        better=int((gaps < 0).sum()),
        tied=int((gaps == 0).sum()),
        worse=int((gaps > 0).sum()),
        p=float(wilcoxon(gaps[gaps != 0]).pvalue) if np.count_nonzero(gaps) > 1 else 1.0,
    )


def _standings(rows: Sequence[Row], stage: Stage) -> Iterator[Standing]:
    tasks, arms = (list(dict.fromkeys(getattr(row, key) for row in rows)) for key in ("task", "arm"))
    logs: dict[tuple[str, str], dict[int, float]] = {(task, arm): {} for task in tasks for arm in arms}
    for row in filter(has_ended, rows):
        logs[row.task, row.arm][row.seed] = bounded_log(getattr(row, stage))
    for group in [[task] for task in tasks] + [tasks] * (len(tasks) > 1):
        first = [logs[task, arms[0]] for task in group]
        for arm in arms:
            if all(own := [logs[task, arm] for task in group]):
                yield Standing(
                    stage=stage,
                    task=group[0] if len(group) == 1 else None,
                    arm=arm,
                    runs=sum(map(len, own)),
                    median=_figure([_Sample(np.array([*by.values()]), np.zeros(len(by))) for by in own]),
                    paired=None if arm == arms[0] else _paired(own, first),
                )


def compared(rows: Sequence[Row], references: Mapping[str, str | None]) -> Comparison:
    """Only runs that have ended count. A failed one counts with the best model that it had."""
    standings = tuple(standing for stage in get_args(Stage) for standing in _standings(rows, stage))
    return Comparison(references=dict(references), standings=standings, rows=tuple(rows))
