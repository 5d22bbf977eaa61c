import io
import json
import threading

import pytest

from agentloop import api
from agentloop.events.jobs import EstimateJob, JobFailed, PolishJob
from agentloop.report.plain import plain, plain_json
from agentloop.report.result import full_report, outcome
from agentloop.report.trace import Trace
from tests.stand_ins import Stage, erratic, run_job

HOSTILE = "[bold red]\x1b]0;title\x07\x9b2J\u202e"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def hostile_polish(source, job, models):
    return (JobFailed(reason=HOSTILE), None) if isinstance(job, PolishJob) else run_job(source, job, models)


def test_plain_text_keeps_mathematics_and_lines():
    assert plain("∂u/∂t = νΔu\nπ") == "∂u/∂t = νΔu\nπ"  # noqa: RUF001
    assert json.loads(plain_json(json.dumps(HOSTILE, ensure_ascii=False))) == HOSTILE


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_text_from_elsewhere_stays_text_in_every_view(run, stream, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    progress, trace = stream(), io.StringIO()
    summary = Stage(run=hostile_polish).search(run, generations=2, progress=progress)
    for entry in api.tail(run):
        Trace(trace).write(entry)
    for view in (progress.getvalue(), trace.getvalue(), full_report(summary)):
        assert plain(HOSTILE) in view
        assert not any(control in view for control in ("\x1b]", "\x07", "\x9b", "\u202e"))
    assert ("\x1b" in progress.getvalue()) == (stream is Terminal)


def test_a_terminal_that_stalls_does_not_stall_the_search(run):
    released = threading.Event()

    class Stalled(io.StringIO):
        def write(self, text):
            if threading.current_thread() is not threading.main_thread():
                released.wait()
            return super().write(text)

    try:
        assert (
            Stage(job_delay=lambda: 0.1).search(run, generations=2, progress=Stalled()).status == "finished"
        )
    finally:
        released.set()


def test_the_summary_has_the_polished_model_under_the_winners_name(run):
    summary = Stage().search(run, generations=3)
    trainings = {t.fingerprint: t for generation in summary.generations for t in generation.trainings}
    winner = trainings[summary.leaderboard[0]]
    assert (summary.best.fingerprint, summary.best.polished) == (winner.fingerprint, True)
    assert (
        summary.best.score == summary.error_estimate == min(p.score for p in summary.polishes) < winner.score
    )
    assert summary.trainings == len(trainings) == 12
    assert summary.pareto_front == (winner.fingerprint,)
    lineage = full_report(summary).partition("Lineage")[2]
    assert all(ancestor in lineage for ancestor in (winner.fingerprint, *winner.parents))


def test_a_failed_estimate_is_an_uncertain_verdict(run):
    def no_estimate(source, job, models):
        return (
            (JobFailed(reason="No."), None) if isinstance(job, EstimateJob) else run_job(source, job, models)
        )

    summary = Stage(run=no_estimate).search(run, generations=1)
    assert (summary.status, summary.verdict, summary.error_estimate) == ("finished", "uncertain", None)


def test_a_residual_limit_that_no_design_meets_is_said(run):
    assert "No design kept within" in full_report(Stage().search(run, generations=1, max_residual=1e-99))


def test_a_search_ends_with_its_verdict_and_its_unknowns_to_their_digits(run):
    found = {"unknowns": {"D": 2.383085e-13, "k": 1.5}, "uncertainties": {"D": 1.3e-15}}
    summary = Stage().search(run, generations=1).model_copy(update=found)
    _, verdict, *lines = outcome(summary).splitlines()
    assert verdict.startswith(f"Verdict: {summary.verdict}")
    assert lines[:3] == ["  As it is.", "  D = 2.383e-13 +/- 1.3e-15 (one standard deviation)", "  k = 1.5"]


def test_progress_says_that_a_reason_is_a_rejection(run):
    progress = io.StringIO()
    Stage(erratic).search(run, generations=2, progress=progress)
    assert "rejected: the reply is not one JSON object" in progress.getvalue()
