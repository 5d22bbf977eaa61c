"""Real processes, and real kills."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agentloop import api
from agentloop.agents.executor import WorkerLostError
from agentloop.events.entry import entry_after
from agentloop.events.types import JobFinished, JobRequested, WorkerLost
from tests.agents import faulty_runtime
from tests.stand_ins import Stage, entries_of, events_of, run_job, start_event, write_log

SMALL = {"generations": 1, "trainings": 2}
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    run = tmp_path_factory.mktemp("calm")
    Stage().search(run, **SMALL)
    return run


@pytest.fixture
def begun(run, tmp_path, calm, monkeypatch):
    monkeypatch.setenv("NOTES", str(tmp_path))
    monkeypatch.setenv("DOOMED_SEED", str(events_of(calm, JobRequested)[0].job.seed))
    return write_log(run, [entry_after(None, start_event(**SMALL), "user")])


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def living_workers(notes):
    pids = ",".join(note.name.removeprefix("pid-") for note in notes.glob("pid-*"))
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True).stdout.split()
    return [state for state in states if not state.startswith("Z")]


def resuming(run, **options):
    command = [sys.executable, "-m", faulty_runtime.NAME, "resume", run, "--workers", "2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, start_new_session=True, **pipes, **options)


@pytest.mark.parametrize(("fate", "losses"), [("killed once", 1), ("plods", 0)])
def test_a_worker_that_is_killed_once_or_slow_but_alive_changes_nothing(
    begun, calm, monkeypatch, fate, losses
):
    monkeypatch.setenv("FATE", fate)
    summary = api.resume(begun, backends=faulty_runtime.backends(patience=2), workers=1).summary
    assert summary.digest == api.show(calm).digest
    assert len(events_of(begun, WorkerLost)) == losses
    assert not living_workers(begun.parent)


@pytest.mark.parametrize(
    ("fate", "cause"),
    [("killed", "signal 9"), ("raises", "FileNotFoundError: No such file"), ("hangs", "hung")],
)
def test_a_design_that_keeps_losing_its_worker_costs_one_candidate(begun, monkeypatch, fate, cause):
    monkeypatch.setenv("FATE", fate)
    summary = api.resume(begun, backends=faulty_runtime.backends(patience=1), workers=1).summary
    assert (summary.status, summary.trainings) == ("finished", 2)
    (setback,) = summary.setbacks
    assert cause in setback.failure
    assert str(begun.parent) not in "".join(entry.payload for entry in entries_of(begun))
    assert not living_workers(begun.parent)


def test_the_second_try_has_the_machine_to_itself(run):
    lost, company = [], []

    def run_or_die(source, job, models):
        if not lost:
            lost.append(job)
            raise WorkerLostError("killed")
        if job == lost[0]:
            company.append(stage.training.now - 1)
        return run_job(source, job, models)

    delays = iter([0.05, 0.3, 0.3, 0.3])
    stage = Stage(run=run_or_die, job_delay=lambda: next(delays, 0))
    stage.search(run, workers=3, generations=1)
    assert company == [0]


def test_a_runtime_that_cannot_start_suspends_the_run_and_blames_no_design(begun):
    summary = api.resume(begun, backends=faulty_runtime.backends("no_such_runtime"), workers=1).summary
    assert summary.status == "suspended"
    assert "no_such_runtime" in summary.reason
    assert not events_of(begun, JobFinished)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_worker_and_the_run_resumes_to_the_same_digest(begun, calm, monkeypatch, blow):
    monkeypatch.setenv("FATE", "slow")
    monkeypatch.setenv("SECONDS_A_JOB", "600")
    with resuming(begun) as process:
        try:
            until(lambda: len(list(begun.parent.glob("pid-*"))) == 2)
            assert api.show(begun).status == "running"
        finally:
            # To the whole group, as a terminal sends Ctrl-C.
            os.killpg(process.pid, blow)
        _, said = process.communicate(timeout=60)
    until(lambda: not living_workers(begun.parent))
    assert api.show(begun).status == "suspended"
    if blow != signal.SIGKILL:
        assert process.returncode == 1
        assert f"agentloop resume {begun}" in said
        assert "Traceback" not in said
    assert not events_of(begun, WorkerLost)
    assert Stage().resume(begun).digest == api.show(calm).digest


def test_a_full_disk_loses_nothing_that_was_committed(begun, calm):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    with resuming(begun, preexec_fn=little_room) as process:
        printed, said = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "cannot be written" in printed
    assert "Traceback" not in said
    committed = entries_of(begun)
    assert len(committed) > 2
    assert Stage().resume(begun).digest == api.show(calm).digest
    assert entries_of(begun)[: len(committed)] == committed
