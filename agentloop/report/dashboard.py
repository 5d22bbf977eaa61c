"""The live view of a run: a few lines, each of which is cut to the terminal's width."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from agentloop.events.jobs import TrainJob
from agentloop.evolution.ranking import score
from agentloop.evolution.state import State
from agentloop.report.descent import score_name
from agentloop.report.plain import duration, number, one_line
from agentloop.report.result import llm_line
from agentloop.report.summary import leaders, llm_use
from agentloop.report.watch import Watch
from agentloop.spec.identity import describe, describe_changes

_CURVE_ROWS, _CURVE_COLUMNS = 3, 48
_MOST_LEADERS = 5


class Glyphs(NamedTuple):
    done: str
    to_do: str
    levels: str
    """From an empty cell to a full one."""


BLOCKS, ASCII = Glyphs("━", "─", " ▁▂▃▄▅▆▇█"), Glyphs("#", "-", " _.o#")


def _phase(state: State) -> str:
    if state.stopped:
        return "finishing"
    return f"generation {max(0, state.generation.number)} of 0-{state.settings.generations - 1}"


def _time_left(watch: Watch, now: float) -> list[str]:
    left, settings = watch.seconds_left(now), watch.state.settings
    may_stop = not watch.state.stopped and (settings.early_stop or settings.tolerance)
    return (
        [] if left is None else [f"about {duration(left)} left{' unless it stops early' if may_stop else ''}"]
    )


def _bill(state: State) -> list[str]:
    """Of the calls that are settled. Those in flight are no news."""
    if not state.spending.measured:
        return []
    settled = state._replace(spending=state.spending._replace(reserved={}))
    cap = state.opened and state.opened.operations.max_cost
    return [llm_line(llm_use(settled)) + (f" (cap ${cap:g})" if cap else "")]


def standing(watch: Watch, now: float | None = None) -> str:
    """One line for the end of a generation. With the time, it also has what the live view would show."""
    state, best = watch.state, leaders(watch.state)[0]
    record = f"best {score_name(state.objective)} {number(score(best.result.metrics, state.objective))}"
    parts = [
        f"{_phase(state)} ends: {record}, by a {best.design.operator} of generation {best.design.generation}"
    ]
    return "; ".join(parts if now is None else [*parts, *_time_left(watch, now), *_bill(state)])


def curve(scores: Sequence[float], columns: int, levels: str) -> list[str]:
    """Rows of bars on a logarithmic scale, from the top. The least score still has a bar."""
    logs = [math.log(min(max(value, 1e-300), 1e300)) for value in scores]
    columns = min(columns, 2 * len(logs))
    low, span, steps = min(logs), max(logs) - min(logs), len(levels) - 1
    chosen = (logs[round(column * (len(logs) - 1) / (columns - 1))] for column in range(columns))
    heights = [1 + round((_CURVE_ROWS * steps - 1) * (log - low) / span) if span else 1 for log in chosen]
    return [
        "".join(levels[min(max(height - row * steps, 0), steps)] for height in heights)
        for row in reversed(range(_CURVE_ROWS))
    ]


class Dashboard:
    def __init__(self, watch: Watch, glyphs: Glyphs) -> None:
        self._watch, self._glyphs = watch, glyphs
        self._worker_rows = 1
        """It never falls, so that the lines below stay in their places."""

    def frame(self, now: float, width: int, height: int) -> Text:
        lines = [Text(), *self._heading(now), *self._workers(now, width, height)]
        if self._watch.records:
            lines += [Text(), *self._curve(width), Text(), *self._leaderboard()]
        return Text("\n", no_wrap=True, overflow="crop").join(lines[: height - 1])

    def _heading(self, now: float) -> Iterator[Text]:
        watch, state = self._watch, self._watch.state
        times = ", ".join([duration(now - watch.opened), *_time_left(watch, now)])
        yield Text.assemble((one_line(state.start.name, 30), "bold"), f"  {_phase(state)}  ", (times, "dim"))
        calls = sum(call.reply is None for call in state.calls.values())
        jobs = sum(job.result is None for job in state.jobs.values())
        yield Text(
            f"Calls: {len(watch.in_flight)} in flight, {calls - len(watch.in_flight)} waiting. "
            f"Jobs: {len(watch.running)} running, {jobs - len(watch.running)} waiting."
        )
        yield from map(Text, _bill(state))

    def _workers(self, now: float, width: int, height: int) -> list[Text]:
        running, most, bar = self._watch.running, max(2, height - 16), min(20, width // 6)
        lines = []
        for key, job in running.items():
            done = round(job.fraction * bar)
            lines.append(
                Text.assemble(
                    (f"  {self._glyphs.done * done}", "cyan"),
                    (self._glyphs.to_do * (bar - done), "dim"),
                    f" {job.fraction:4.0%} {duration(now - job.began):>6}  {one_line(key):<11} ",
                    (self._doing(key), "dim"),
                )
            )
        if len(lines) > most:
            lines[most - 1 :] = [Text(f"  and {len(lines) - most + 1} more", "dim")]
        self._worker_rows = min(most, max(self._worker_rows, len(lines)))
        return lines + [Text()] * (self._worker_rows - len(lines))

    def _doing(self, key: str) -> str:
        state = self._watch.state
        request = state.jobs[key].event
        if not isinstance(request.job, TrainJob):
            verb = "polishes" if request.job.kind == "polish" else "judges"
            return f"{verb} {one_line(request.fingerprint[:8])}"
        design = state.generation.pool.get(request.fingerprint)
        return one_line(describe_changes(design.changes if design else ()) or describe(request.job.spec))

    def _curve(self, width: int) -> Iterator[Text]:
        records = self._watch.records
        yield Text(f"Best {score_name(self._watch.state.objective)}, training by training", "bold")
        rows = curve(records, max(2, min(_CURVE_COLUMNS, width - 13)), self._glyphs.levels)
        labels = [
            number(max(records)) * (max(records) > min(records)),
            *[""] * (len(rows) - 2),
            number(min(records)),
        ]
        for label, row in zip(labels, rows, strict=True):
            yield Text.assemble((f"{label:>10} ", "dim"), (row, "green"))

    def _leaderboard(self) -> Iterator[Text]:
        state = self._watch.state
        yield Text(f"{'score':>10}  gen  {'from':<9}  design", "bold")
        for place, training in enumerate(leaders(state)[:_MOST_LEADERS]):
            design, value = training.design, number(score(training.result.metrics, state.objective))
            yield Text.assemble(
                (f"{value:>10}", "" if place else "green"),
                f"  {design.generation:>3}  {design.operator:<9}  {one_line(design.fingerprint[:8])} ",
                (one_line(describe(design.proposal.spec)), "dim"),
            )
