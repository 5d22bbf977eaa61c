"""A run's result in words and tables."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence

from agentloop.events.types import StopReason
from agentloop.evolution.state import State
from agentloop.report.descent import Family, ancestry, family_of, records, score_name
from agentloop.report.plain import number, one_line, plain
from agentloop.report.summary import Best, LlmUse, Summary, TrainingSummary, Use
from agentloop.spec.identity import changes, describe, describe_changes

STOP_REASONS: dict[StopReason, str] = {
    "generations": "after its last generation",
    "tolerance": "with the estimated error below the tolerance",
    "noise": "at the noise in the data",
    "plateau": "on a plateau",
}
_LISTED_GAINS = 3


def outcome(summary: Summary) -> str:
    """The few lines with which a run ends."""
    return plain("\n".join(_outcome(summary)))


def full_report(summary: Summary) -> str:
    """The outcome, the leaderboard and the lineage."""
    sections = [outcome(summary)]
    if summary.best:
        family = family_of(summary)
        tables = {
            "Leaderboard": summary.leaderboard,
            "Pareto front, over error and residual": summary.pareto_front or (),
        }
        for title, fingerprints in tables.items():
            if fingerprints:
                sections.append(_leaderboard(title, [family[name] for name in fingerprints]))
        sections.append(_lineage(summary.best, family))
    return "\n\n".join(sections)


def dollars(cost: float | None) -> str:
    return "price unknown" if cost is None else f"${cost:.4f}"


def llm_line(use: LlmUse) -> str:
    def amount(part: Use) -> str:
        return f"{part.input_tokens:,} tokens in, {part.output_tokens:,} out, {dollars(part.cost)}"

    unsettled = f"; {use.unsettled.calls} without a bill, at most {amount(use.unsettled)}"
    return f"LLM: {use.calls} calls, {amount(use)}{unsettled if use.unsettled.calls else ''}"


def trains_one_design(run: Summary | State) -> bool:
    """As `train` does: no designer has a part in it."""
    settings = run.settings
    return settings.generations == settings.trainings == len(settings.start) == 1


def measured(value: float, spread: float | None) -> str:
    """With as many digits as its uncertainty leaves a meaning to."""
    if spread is None:
        return f"{value:.8g}"
    digits = 7
    if value and spread and math.isfinite(value * spread):
        digits = min(15, max(1, 1 + math.floor(math.log10(abs(value))) - math.floor(math.log10(spread))))
    return f"{value:#.{digits + 1}g} +/- {spread:.2g}"


def _outcome(summary: Summary) -> Iterator[str]:
    how = f" {STOP_REASONS[summary.stopped]}" if summary.stopped and summary.status == "finished" else ""
    counts = f"{how} (generations: {len(summary.generations)}, trainings: {summary.trainings})"
    yield f"{one_line(summary.task)}: {summary.status}{'' if trains_one_design(summary) else counts}."
    if summary.reason:
        yield summary.reason
    if summary.verdict:
        yield f"Verdict: {summary.verdict}, estimated error {number(summary.error_estimate)}."
    if summary.explanation:
        yield f"  {summary.explanation}"
    for name, value in (summary.unknowns or {}).items():
        spread = (summary.uncertainties or {}).get(name)
        yield f"  {name} = {measured(value, spread)}{'' if spread is None else ' (one standard deviation)'}"
    for group in summary.inseparable or ():
        yield f"  The data cannot tell these apart: {', '.join(group)}."
    if summary.best:
        yield from _best(summary.best)
        yield from _improvements(summary, summary.best)
    for polish in summary.polishes:
        if polish.failure:
            yield f"Polish {polish.variant} failed: {polish.failure}"
    if summary.llm.calls or summary.llm.unsettled.calls:
        yield llm_line(summary.llm)
    yield f"Digest: {summary.digest}"


def _best(best: Best) -> Iterator[str]:
    metrics = best.metrics
    yield f"Best design: {best.fingerprint}, of generation {best.generation}{', polished' * best.polished}."
    yield f"  {describe(best.spec)}"
    scores = {
        "relative L2": metrics.relative_l2,
        "MSE": metrics.mse,
        "residual": metrics.residual,
        "physics": metrics.physics,
    }
    known = ", ".join(f"{name} {number(value)}" for name, value in scores.items() if value is not None)
    yield f"  {known}, steps {metrics.steps}, parameters {metrics.parameters}"
    if not best.within_max_residual:
        yield "  No design kept within --max-residual. This one has the least residual."


def _improvements(summary: Summary, best: Best) -> Iterator[str]:
    """Where the search began, its largest gains, each against the best before it, and the polish."""
    course = records(summary, family_of(summary)[best.fingerprint])
    steps = [(old, new) for old, new in itertools.pairwise(course) if new.score < old.score]
    largest = sorted(steps, key=lambda step: step[1].score / step[0].score)[:_LISTED_GAINS]

    def row(training: TrainingSummary, news: str) -> tuple[str, str, str]:
        words = textwrap.shorten(f"{training.operator}: {news}", 90, placeholder=" ...")
        return f"generation {training.generation}", number(training.score), words

    rows = [row(course[0], describe(course[0].spec))]
    rows += [
        row(new, describe_changes(changes(old.spec, new.spec))) for old, new in steps if (old, new) in largest
    ]
    rows += [("polish", number(best.score), "")] * best.polished
    if rows[1:]:
        yield _table(f"What improved its {score_name(summary.objective)}:", rows)


def _table(title: str, rows: Sequence[Sequence[object]]) -> str:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join((title, *lines))


def _leaderboard(title: str, trainings: Sequence[TrainingSummary]) -> str:
    rows = [
        (
            training.fingerprint,
            training.generation,
            training.operator,
            *map(number, (training.score, training.metrics.relative_l2, training.metrics.residual)),
            one_line(describe(training.spec), 70),
        )
        for training in trainings
    ]
    return _table(
        title, [("fingerprint", "gen", "operator", "score", "rel. L2", "residual", "design"), *rows]
    )


def _lineage(best: Best, family: Family) -> str:
    rows = [
        (
            training.generation,
            training.fingerprint,
            " ".join((training.operator, *(parent[:8] for parent in training.parents))),
            number(training.score),
            describe_changes(training.changes) or describe(training.spec),
        )
        for training in ancestry(best.fingerprint, family)
    ]
    return _table("Lineage", [("gen", "fingerprint", "from", "score", "change"), *rows])
