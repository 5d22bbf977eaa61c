import io
import re

import pytest

from agentloop import api
from agentloop.events.types import JobRequested
from agentloop.report.dashboard import ASCII, BLOCKS, bars, frame
from agentloop.report.descent import gain
from agentloop.report.plain import fitted
from agentloop.report.result import full_report, outcome
from agentloop.report.trace import Trace, narrate
from agentloop.report.watch import Watch
from tests.stand_ins import Stage, design, entries_of, events_of, rechained


class Terminal(io.TextIOWrapper):
    def __init__(self, encoding="utf-8"):
        super().__init__(io.BytesIO(), encoding, write_through=True)

    def isatty(self):
        return True

    def shown(self):
        return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", self.buffer.getvalue().decode())


@pytest.fixture(autouse=True)
def xterm(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("LINES", "30")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    run = tmp_path_factory.mktemp("live") / "run"
    stage = Stage(call_delay=lambda: 0.02, job_delay=lambda: 0.01)
    return run, stage.search(run, generations=6, workers=2, max_cost=5)


def until(run, kind, key):
    """The log up to an event, as if all of it had happened at time zero."""
    entries = entries_of(run)
    last = next(entry.seq for entry in entries if (entry.type, entry.key) == (kind, key))
    return rechained(entry._replace(time=0.0) for entry in entries[:last])


def test_time_left_is_the_work_ahead_at_the_pace_so_far(searched):
    watch = Watch(until(searched[0], "job_started", "g2/train/0"))
    watch.advance({"g2/train/0": 0.5})
    work = {
        job.key: job.job.budget.work
        for job in events_of(searched[0], JobRequested)
        if job.job.kind != "estimate"
    }
    done = 8.5 * work["g0/train/0"]
    assert watch.seconds_left(now=2 * done) == pytest.approx(2 * (sum(work.values()) - done))
    assert Watch(until(searched[0], "job_started", "g0/train/0")).seconds_left(now=5) is None


@pytest.mark.parametrize(("width", "height"), [(120, 40), (80, 24), (44, 24), (80, 12)])
def test_the_dashboard_keeps_its_figures_in_any_terminal(searched, width, height):
    run, summary = searched
    watch = Watch(until(run, "job_started", "g2/train/0"))
    watch.advance({"g2/train/0": 0.5})
    lines = [line[:width] for line in frame(watch, 34, width, height, BLOCKS).plain.splitlines()]
    calls = sum(entry.type == "call_answered" for entry in until(run, "job_started", "g2/train/0"))
    best = min(t.score for generation in summary.generations[:2] for t in generation.trainings)
    assert len(lines) < height
    for figure in (
        "generation 2 of 0-5",
        "34 s gone",
        "left unless it stops early",
        f"{calls},000 tokens in",
        f"${calls / 100:.4f} of at most $5",
        " 50%   34 s  g2/train/0",
        f"{best:.2e}",
    ):
        assert any(figure in line for line in lines), figure


def test_calls_are_in_flight_until_they_are_answered(searched):
    entries = entries_of(searched[0])
    watch, expected = Watch(entries[:1]), [0]
    for entry in entries[1:]:
        watch.add(entry)
        expected.append(expected[-1] + {"call_sent": 1, "call_answered": -1}.get(entry.type, 0))
        assert f"calls in flight: {expected[-1]}," in frame(watch, 1, 80, 24, BLOCKS).plain
    assert max(expected) > 1


def test_the_curve_is_logarithmic_and_keeps_both_ends():
    rows = bars([1e-2, 1e-4, 1e-6], 3, ASCII.levels)
    assert [sum(ASCII.levels.index(cell) for cell in column) for column in zip(*rows, strict=True)] == [
        12,
        7,
        1,
    ]
    assert [row[0] + row[-1] for row in bars([1.0] + [0.1] * 500 + [0.0], 9, ASCII.levels)] == [
        "# ",
        "# ",
        "#_",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_terminal_gets_the_dashboard_and_its_cursor_back(run, encoding):
    terminal = Terminal(encoding)
    Stage().search(run, generations=2, progress=terminal)
    assert all(text in terminal.shown() for text in ("by training", "score  gen", "generation 1: best"))
    assert re.findall(rb"\x1b\[\?25([lh])", terminal.buffer.getvalue()) == [b"l", b"h"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_file_or_a_dumb_terminal_gets_plain_lines(run, is_terminal, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    stream = Terminal()
    stream.isatty = lambda: is_terminal
    summary = Stage().search(run, generations=2, progress=stream)
    text = stream.buffer.getvalue().decode()
    assert "\x1b" not in text
    assert len(re.findall(r"g\d/train/\d error", text)) == summary.trainings
    assert re.search(r"generation 0: best .* left.* tokens in .*\$", text)


def test_one_training_is_not_told_as_a_search(run):
    stream = io.StringIO()
    Stage().search(run, generations=1, trainings=1, start=(design(),), polish=False, progress=stream)
    assert [line.split()[1] for line in stream.getvalue().splitlines()[1:]] == ["g0/train/0", "g0/estimate"]


def test_the_trace_wraps_in_a_terminal_and_loses_nothing(searched):
    terminal = Terminal()
    entries = list(api.tail(searched[0], types=["job_finished"]))
    for entry in entries:
        Trace(terminal).write(entry)
    lines = terminal.shown().splitlines()
    assert (max(map(len, lines)) <= 100, len(lines) > len(entries)) == (True, True)
    assert all(narrate(entry.event()) in " ".join(terminal.shown().split()) for entry in entries)


def test_a_result_is_broken_between_words_for_a_terminal_alone(searched):
    text = full_report(searched[1])
    narrow = fitted(text, Terminal())
    assert max(map(len, narrow.splitlines())) <= 100 < max(map(len, text.splitlines()))
    assert (narrow.split(), fitted(text, io.StringIO())) == (text.split(), text)


def test_the_end_of_a_run_names_its_three_largest_gains(searched):
    summary = searched[1]
    bests = [min(t.score for t in generation.trainings) for generation in summary.generations]
    falls = {n: bests[n] / min(bests[:n]) for n in range(1, len(bests)) if bests[n] < min(bests[:n])}
    assert len(falls) > 3
    listed = [0, *sorted(sorted(falls, key=falls.get)[:3])]
    rows = re.findall(r"^  (generation \d|polish) +(\S+)(.*)", outcome(summary), re.MULTILINE)
    expected = [(f"generation {n}", f"{bests[n]:.2e}") for n in listed] + [
        ("polish", f"{summary.best.score:.2e}")
    ]
    assert [row[:2] for row in rows] == expected
    assert all(" -> " in row[2] for row in rows[1:-1])


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (4, 1, "75% lower"),
        (1, 4, "300% higher"),
        (1, 1e-3, "1,000 times lower"),
        (1, 0, "lower"),
        (0, 0, "unchanged"),
    ],
)
def test_gains_in_words(before, after, words):
    assert gain(before, after) == words
