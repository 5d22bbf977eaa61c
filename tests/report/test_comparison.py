import csv
import io

import numpy as np
import pytest
from scipy.stats import bootstrap

from agentloop.report import comparison_tables as tables
from agentloop.report.comparison import CEILING, compared
from agentloop.report.comparison_plot import plot, quartiles
from agentloop.report.comparison_rows import Row


def row(task, arm, seed, error, status="finished", best_so_far=((1, 1),)):
    empty = dict.fromkeys(
        ("reason", "errors", "untrained", "winner", "verdict", "estimate", "seconds", "cost")
    )
    counts = {"trainings": 1, "work": 1, "calls": 0, "constants": {}, "noisy": False, "run": "run"}
    named = {"task": task, "arm": arm, "seed": seed, "status": status, "best_so_far": best_so_far}
    return Row(**empty, **counts, **named, final=error, searched=error)


def standings(rows):
    comparison = compared(rows, {each.task: "file" for each in rows})
    return {(s.task, s.arm): s for s in comparison.standings if s.stage == "final"}


def test_pairing_finds_a_constant_factor_under_a_wide_spread_of_seeds():
    errors = [1e-9, 1e-7, 1e-5, 1e-3, 1e-2]
    factors = {("a", "first"): 1, ("a", "second"): 2, ("b", "first"): 100, ("b", "second"): 800}
    found = standings([row(*cell, s, f * e) for cell, f in factors.items() for s, e in enumerate(errors)])
    assert found["a", "first"].median.value == pytest.approx(1e-5)
    assert found[None, "first"].median.value == pytest.approx(1e-4)
    assert found["b", "second"].paired.ratio.interval == pytest.approx((8, 8))
    # All five signs agree, which has the probability 2 / 2^5.
    assert found["a", "second"].paired.p == pytest.approx(2 / 32)
    overall = found[None, "second"].paired
    assert (overall.ratio.value, overall.better, overall.worse) == (pytest.approx(4), 0, 10)


def test_the_interval_is_the_percentile_bootstrap():
    logs = np.random.default_rng(1).normal(-5, 1, 41)
    expected = bootstrap((logs,), np.median, method="percentile", rng=2).confidence_interval
    found = standings([row("a", "first", seed, 10**value) for seed, value in enumerate(logs)])
    assert np.log10(found["a", "first"].median.interval) == pytest.approx(expected, abs=0.08)


def test_a_failed_run_counts_and_an_unfinished_one_does_not():
    rows = [row("a", "x", 0, 1e-3), row("a", "x", 1, 1.0, "suspended"), row("a", "y", 0, None, "failed")]
    found = standings([*rows, row("a", "z", 5, 1e-3)])
    assert (found["a", "x"].runs, found["a", "x"].median.interval) == (1, None)
    assert found["a", "y"].median.value == CEILING
    assert found["a", "z"].paired is None


def test_a_curve_holds_its_value_until_the_next_training():
    curves = [((1, 1e-1), (4, 1e-5)), ((2, 1e-2), (3, 1e-3)), ((1, 1.0),)]
    work, (_, median, _) = quartiles([row("a", "x", 0, 1, best_so_far=curve) for curve in curves])
    assert work.tolist() == [2, 3, 4]
    assert median == pytest.approx([1e-1, 1e-1, 1e-3])


def test_a_name_stays_text():
    name = "=cmd|<b>$\\frac$\x1b[2J\nnext"
    comparison = compared([row(name, arm, 0, 1e-3) for arm in ("x", "_y")], {name: None})
    page = tables.markdown(comparison)
    assert "\x1b" not in page
    assert "=cmd\\|\\<b\\>" in page
    for text in (tables.rows_csv(comparison), tables.standings_csv(comparison)):
        assert all(record["task"].startswith("'=cmd") for record in csv.DictReader(io.StringIO(text)))
    assert plot(comparison).startswith(b"\x89PNG")
