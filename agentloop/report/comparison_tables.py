"""A comparison as Markdown and as CSV. Names from tasks and logs stay text in both."""

import re
from collections.abc import Iterable, Iterator, Sequence

from agentloop.report.comparison import Comparison, Figure, Stage, Standing
from agentloop.report.comparison_rows import Row
from agentloop.report.plain import one_line
from agentloop.report.spreadsheet import as_csv

_ESTIMATE_FLOOR = 1e-11
"""Below it, an estimate and an error count as equal."""
_TITLES: dict[Stage, str] = {"final": "Final error", "searched": "Before the polish"}


def _text(text: str) -> str:
    """An underscore inside a word means nothing to Markdown."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text, 300))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without the columns that are empty."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    lines = [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]
    return "\n".join([*lines[:1], "|" + "---|" * len(columns), *lines[1:]])


def _number(value: float | None, style: str = ".1e") -> str:
    return "" if value is None else format(value, style)


def _figure(figure: Figure, style: str) -> str:
    low, high = (_number(end, style) for end in figure.interval or (None, None))
    return _number(figure.value, style) + (f" ({low} to {high})" if figure.interval else "")


def _standing(standing: Standing) -> list[str]:
    task, paired = _text(standing.task) if standing.task else "*geometric mean*", standing.paired
    cells = [task, _text(standing.arm), str(standing.runs), _figure(standing.median, ".1e")]
    if not paired:
        return [*cells, "", "", ""]
    counts = f"{paired.better} / {paired.tied} / {paired.worse}"
    return [*cells, _figure(paired.ratio, ".3g"), counts, f"{paired.p:.2g}"]


def _parts(row: Row) -> dict[str, float]:
    return {**(row.errors.outputs if row.errors else {}), **row.constants}


def _run(row: Row) -> list[str]:
    parts = _parts(row) if len(_parts(row)) > 1 or not row.errors else {}
    return [
        _text(row.task),
        _text(row.arm),
        str(row.seed),
        _number(row.seconds, ".0f"),
        str(row.trainings),
        f"{row.work:.1f}",
        row.winner or "",
        _number(row.final),
        _number(row.errors.pooled) if row.errors and len(row.errors.outputs) > 1 else "",
        ", ".join(f"{_text(name)} {error:.1e}" for name, error in parts.items()),
        _number(row.untrained),
        _number(row.estimate),
        row.verdict or _text(f"{row.status}: {row.reason}" if row.reason else row.status),
    ]


def _calibration(rows: Sequence[Row]) -> Iterator[str]:
    judged = [
        (row, row.estimate, row.errors.of_variation)
        for row in rows
        if row.errors and row.estimate is not None
    ]
    if not judged:
        return
    ratios = [max(estimate, _ESTIMATE_FLOOR) / max(error, _ESTIMATE_FLOOR) for _, estimate, error in judged]
    wrong = [row.verdict for row, _, error in judged if error > 1e-2 and not row.noisy]
    right = [row.verdict for row, _, error in judged if error < 1e-4]
    yield (
        "Against the error relative to each field's variation, the estimate is within a factor of 10 in "
        f"{sum(0.1 <= ratio <= 10 for ratio in ratios)} of {len(ratios)} runs. The verdict is `converged` in "
        f"{right.count('converged')} of {len(right)} below 1e-4, and in {wrong.count('converged')} of "
        f"{len(wrong)} above 1e-2 without noise."
    )


def _sections(comparison: Comparison) -> Iterator[str]:
    rows = comparison.rows
    polished = any(row.final != row.searched for row in rows)
    for stage, title in _TITLES.items():
        standings = [standing for standing in comparison.standings if standing.stage == stage]
        if standings and len(rows) > len(comparison.references) and (stage == "final" or polished):
            header = ["Task", "Arm", "Runs", "Median (95%)", f"Ratio to {_text(rows[0].arm)} (95%)"]
            yield f"## {title}"
            yield _table([*header, "Better / tied / worse", "p"], map(_standing, standings))
    yield "## Runs"
    header = ["Task", "Arm", "Seed", "Seconds", "Trainings", "Work", "Winner", "Error", "Pooled", "Each"]
    yield _table([*header, "Untrained", "Estimate", "Verdict"], map(_run, rows))
    yield from _calibration(rows)
    sources = (
        f"{_text(task)}: {_text(source) if source else '**none, so its error is the physics residual**'}"
        for task, source in comparison.references.items()
    )
    yield f"The error is the worst field's relative L2 error. References: {'; '.join(sources)}."


def markdown(comparison: Comparison) -> str:
    return "\n\n".join(_sections(comparison))


def _flat(name: str, figure: Figure) -> dict[str, float | None]:
    low, high = figure.interval or (None, None)
    return {name: figure.value, f"{name}_low": low, f"{name}_high": high}


def standings_csv(comparison: Comparison) -> str:
    records = []
    for standing in comparison.standings:
        record = standing.model_dump(exclude={"median", "paired"}) | _flat("median", standing.median)
        if paired := standing.paired:
            record |= _flat("ratio", paired.ratio) | paired.model_dump(exclude={"ratio"})
        records.append(record)
    return as_csv(records)


def rows_csv(comparison: Comparison) -> str:
    return as_csv(
        [
            row.model_dump(exclude={"errors", "constants", "best_so_far"})
            | {"measure": "relative_l2" if comparison.references[row.task] else "physics"}
            | (row.errors.model_dump(include={"pooled", "of_variation"}) if row.errors else {})
            | {f"error_{name}": error for name, error in _parts(row).items()}
            for row in comparison.rows
        ]
    )
