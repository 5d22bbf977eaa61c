"""The live view of a run, fitted to a terminal of any size."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from agentloop.events.jobs import TrainJob
from agentloop.evolution.ranking import score
from agentloop.evolution.state import State
from agentloop.report.descent import score_name
from agentloop.report.plain import duration, number, one_line
from agentloop.report.result import dollars, trains_one_design
from agentloop.report.summary import leaders, llm_use
from agentloop.report.watch import Watch
from agentloop.spec.identity import describe, describe_changes

_CURVE_ROWS, _CURVE_COLUMNS = 3, 64
_MOST_LEADERS = 5
_ABOVE_WORKERS = 17
"""Lines for everything else. The workers get the rest, or a third of a low terminal."""


class Glyphs(NamedTuple):
    done: str
    to_do: str
    levels: str
    """From an empty cell to a full one."""


BLOCKS, ASCII = Glyphs("━", "─", " ▁▂▃▄▅▆▇█"), Glyphs("#", "-", " _.o#")


def standing(watch: Watch, now: float | None = None) -> str:
    """One line for the end of a generation. Given the time, it adds what the dashboard would have said."""
    state, best = watch.state, leaders(watch.state)[0]
    generation, value = state.generation.number, number(score(best.result.metrics, state.objective))
    origin = f"new, by {best.design.operator}" if best.design.generation == generation else "as before"
    line = f"generation {generation}: best {score_name(state.objective)} {value} ({origin})"
    return line if now is None else ", ".join([line, *_time_left(watch, now), *_bill(state)])


def frame(watch: Watch, now: float, width: int, height: int, glyphs: Glyphs) -> Text:
    """The workers come last, since their number changes. What is too much for the height is left out."""
    state = watch.state
    phase = f"generation {max(0, state.generation.number)} of 0-{state.settings.generations - 1}"
    if state.stopped or trains_one_design(state):
        phase = "finishing" if state.stopped else "training"
    title = f"{one_line(state.start.name, 24)}: {phase}"
    times = [f"{duration(now - watch.opened)} gone", *_time_left(watch, now)]
    lines = [
        Text(),
        *_packed([title, *times], width, "bold"),
        *_packed([*_counts(watch), *_bill(state)], width),
    ]
    workers = _workers(watch, now, width, max(2, height // 3, height - _ABOVE_WORKERS), glyphs)
    sections = [list(_curve(watch, width, glyphs)), list(_leaderboard(state))] if watch.records else []
    for section in sections:
        room = height - 3 - len(lines) - len(workers)
        if room >= min(len(section), 1 + _CURVE_ROWS):
            lines += [Text(), *section[:room]]
    return Text("\n", no_wrap=True, overflow="crop").join([*lines, Text(), *workers])


def bars(scores: Sequence[float], columns: int, levels: str) -> list[str]:
    """Rows of bars on a logarithmic scale, from the top. The least score still has a bar."""
    logs = [math.log(min(max(value, 1e-300), 1e300)) for value in scores]
    columns = max(2, min(columns, 2 * len(logs)))
    low, span, steps = min(logs), max(logs) - min(logs), len(levels) - 1
    chosen = (logs[round(column * (len(logs) - 1) / (columns - 1))] for column in range(columns))
    heights = [1 + round((_CURVE_ROWS * steps - 1) * (log - low) / span) if span else 1 for log in chosen]
    return [
        "".join(levels[min(max(height - row * steps, 0), steps)] for height in heights)
        for row in reversed(range(_CURVE_ROWS))
    ]


def _packed(phrases: Sequence[str], width: int, style: str = "") -> list[Text]:
    """As many to a line as fit, so that a narrow terminal cuts off no figure."""
    lines = list(phrases[:1])
    for phrase in phrases[1:]:
        joined = f"{lines[-1]}, {phrase}"
        lines[-1:] = [joined] if len(joined) <= width else [lines[-1], phrase]
    return [Text(line, style) for line in lines]


def _time_left(watch: Watch, now: float) -> Iterator[str]:
    settings = watch.state.settings
    may_stop = not watch.state.stopped and (settings.early_stop or settings.tolerance)
    if (left := watch.seconds_left(now)) is not None:
        yield f"about {duration(left)} left{' unless it stops early' if may_stop else ''}"


def _counts(watch: Watch) -> Iterator[str]:
    yield f"calls in flight: {len(watch.in_flight)}"
    yield f"jobs waiting: {sum(job.result is None for job in watch.state.jobs.values()) - len(watch.running)}"


def _bill(state: State) -> Iterator[str]:
    if (use := llm_use(state)).calls:
        cap = state.opened and state.opened.operations.max_cost
        yield f"{use.input_tokens:,} tokens in and {use.output_tokens:,} out"
        yield dollars(use.cost) + (f" of at most ${cap:g}" if cap else "")


def _workers(watch: Watch, now: float, width: int, most: int, glyphs: Glyphs) -> list[Text]:
    lines, length = [], min(20, width // 6)
    for key, job in watch.running.items():
        done = round(job.fraction * length)
        bar = (glyphs.done * done, "cyan"), (glyphs.to_do * (length - done), "dim")
        figures = f" {job.fraction:4.0%} {duration(now - job.began):>6}  {one_line(key):<11}  "
        lines.append(Text.assemble("  ", *bar, figures, (one_line(_doing(watch.state, key)), "dim")))
    if len(lines) > most:
        lines[most - 1 :] = [Text(f"  and {len(lines) - most + 1} more", "dim")]
    return lines


def _doing(state: State, key: str) -> str:
    request = state.jobs[key].event
    if not isinstance(request.job, TrainJob):
        return f"{'polishes' if request.job.kind == 'polish' else 'judges'} {request.fingerprint[:8]}"
    design = state.generation.pool.get(request.fingerprint)
    return describe_changes(design.changes if design else ()) or describe(request.job.spec)


def _curve(watch: Watch, width: int, glyphs: Glyphs) -> Iterator[Text]:
    yield Text(f"  best {score_name(watch.state.objective)}, by training", "dim")
    rows = bars(watch.records, min(_CURVE_COLUMNS, width - 12), glyphs.levels)
    low, high = min(watch.records), max(watch.records)
    labels = [number(high) if high > low else "", *[""] * (len(rows) - 2), number(low)]
    for label, row in zip(labels, rows, strict=True):
        yield Text.assemble(f"{label:>10} ", (row, "green"))


def _leaderboard(state: State) -> Iterator[Text]:
    yield Text(f"{'score':>10}  gen  {'from':<9}  design, or its change", "dim")
    for place, training in enumerate(leaders(state)[:_MOST_LEADERS]):
        design, value = training.design, number(score(training.result.metrics, state.objective))
        yield Text.assemble(
            (f"{value:>10}", "" if place else "green"),
            f"  {design.generation:>3}  {design.operator:<9}  {one_line(design.fingerprint[:8])} ",
            (one_line(describe_changes(design.changes) or describe(design.proposal.spec)), "dim"),
        )
