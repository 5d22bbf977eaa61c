"""The command line end to end, with the real runtime on tiny budgets."""

import csv
import io
import json
import math
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from agentloop import api
from agentloop.cli import main
from agentloop.events.entry import DECISION_TYPES
from agentloop.events.jobs import JobFailed
from agentloop.events.types import CallSent
from tests.llm.mock_server import MockServer, Raw, small_designs
from tests.stand_ins import Stage, entries_of, events_of, write_log

WAVE = (Path(__file__).parents[2] / "tasks" / "wave.toml").read_text()
ROD = """
name = "rod"
fields = ["u"]
equations = ["u_xx = -sin(x)"]
[domain]
x = [0, 2]
[conditions]
"x = 0" = "u = 0"
"x = 2" = "u = sin(2)"
"""
SPECTRAL = {
    "features": {"kind": "spectral", "params": {"degree": 16}},
    "network": "linear",
    "sampling": {"kind": "graded", "params": {"points": 64}},
    "stages": [{"optimizer": "least_squares"}],
}
KEY = "sk-test-Zq8Rw3Vn5Ty1Kd7Hs2Lp"


@pytest.fixture
def cli(capsys):
    def call(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return call


def write(path, text):
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def rod(tmp_path_factory):
    """A run of `train`, whose task file is gone."""
    home = tmp_path_factory.mktemp("rod")
    task = write(home / "rod.toml", ROD)
    api.train(task, write(home / "spec.json", json.dumps(SPECTRAL)), out=home / "run")
    task.unlink()
    return home / "run"


def test_the_paper_preset_through_a_providers_sdk(cli, run, tmp_path, monkeypatch):
    """A wrong key suspends it, the right one finishes it, and a moved copy replays without its task."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    task = write(tmp_path / "string.toml", WAVE)
    with MockServer(lambda _: Raw(401, {"error": {"message": f"Wrong key {KEY} \x1b[2J"}})) as server:
        search = "search", task, "--preset", "paper", "--steps", 100, "--generations", 3, "--out", run
        refused = cli(*search, "--llm", "openai:some-model", "--base-url", server.url, "--json", status=1)
        assert json.loads(refused.out)["status"] == "suspended"
        assert "401" in refused.err
        assert f"agentloop resume {run}" in refused.err
        task.unlink()
        server.respond, server.seen = small_designs, []
        finished = cli("resume", run, "--json", "--workers", 1)

    result = json.loads(finished.out)
    trainings = [training for generation in result["generations"] for training in generation["trainings"]]
    assert (result["status"], result["trainings"]) == ("finished", 9)
    assert [(t["metrics"]["steps"], t["metrics"]["exact_budget"]) for t in trainings] == [(100, True)] * 9
    assert result["best"]["metrics"]["mse"] == min(t["metrics"]["mse"] for t in trainings)
    assert result["llm"]["input_tokens"] == 3000 * len(server.seen)
    assert result["verdict"] != "converged"
    assert json.loads(cli("show", run, "--json").out) == result

    moved = shutil.move(run, tmp_path / "moved")
    assert result["digest"] in cli("replay", moved).out
    printed = "".join([*refused, *finished, cli("tail", moved).out, cli("tail", moved, "--json").out])
    stored = b"".join(path.read_bytes() for path in moved.rglob("*") if path.is_file())
    assert KEY[-8:] not in printed
    assert "\x1b" not in printed
    assert KEY[-8:].encode() not in stored
    assert str(tmp_path).encode() not in stored
    assert not any("cos(8" in sent.prompt.system + sent.prompt.user for sent in events_of(moved, CallSent))


def test_builtin_solves_a_blind_problem_whatever_the_workers(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search = (
        "search",
        write(tmp_path / "rod.toml", ROD),
        "--effort",
        0.03,
        "--generations",
        2,
        "--trainings",
        2,
    )
    first = json.loads(cli(*search, "--json", "--workers", 1, "--concurrency", 1).out)
    second = json.loads(cli(*search, "--json", "--workers", 2).out)
    assert first["digest"] == second["digest"]
    assert (first["objective"], first["verdict"], first["llm"]["calls"]) == ("physics", "converged", 0)
    assert (first["best"]["metrics"]["mse"], first["unknowns"], first["pareto_front"]) == (None, None, None)
    assert len(list((tmp_path / "traces").iterdir())) == 2


def test_a_training_is_a_run_that_shows_and_retrains_bit_for_bit(cli, rod):
    result = json.loads(cli("show", rod, "--json").out)
    assert (result["trainings"], result["verdict"]) == (1, "converged")
    assert result["best"]["fingerprint"] in cli("show", rod).out
    assert json.loads(cli("replay", rod, "--retrain", "--json").out)["retrained"] == 2


def test_predict_gives_full_precision_and_names_the_points_outside(cli, rod, tmp_path):
    points = write(tmp_path / "points.csv", "x\n0.123456789012345\n5\n2\n")
    printed = cli("predict", rod, points, "--expr", "u_x")
    inside, _, edge = rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert list(inside) == ["x", "u", "u_x"]
    assert [float(row["x"]) for row in rows] == [0.123456789012345, 5, 2]
    for row in (inside, edge):
        assert float(row["u"]) == pytest.approx(math.sin(float(row["x"])), abs=1e-9)
        assert float(row["u_x"]) == pytest.approx(math.cos(float(row["x"])), abs=1e-8)
    assert "1 of 3 points lie outside" in printed.err
    assert printed.err.endswith("points 2\n")
    fingerprint = api.show(rod).best.fingerprint
    assert cli("predict", rod, points, "--expr", "u_x", "--training", fingerprint[:6]).out == printed.out
    assert "matches 0" in cli("predict", rod, points, "--training", "zz", status=2).err
    assert cli("predict", rod, points, "--expr", "v_x", status=2).out == ""


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_point_that_overflows_is_outside_like_any_other(cli, rod, tmp_path):
    assert "1 of 1 points" in cli("predict", rod, write(tmp_path / "points.csv", "x\n1.7e308\n")).err


def test_a_closed_pipe_ends_a_command_in_silence(rod):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [sys.executable, "-m", "agentloop", "tail", rod], stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_resume_says_that_a_finished_run_is_left_alone(cli, rod):
    assert "already ended" in cli("resume", rod).err


def test_the_log_in_place_of_its_folder_is_named_as_such(cli, rod):
    assert "Give the run's folder" in cli("show", rod / "log.sqlite", status=2).err


def test_a_training_that_fails_blames_no_designer(cli, run, tmp_path, monkeypatch):
    diverging = Stage(run=lambda *_: (JobFailed(reason="the loss is NaN"), None))
    monkeypatch.setattr(api, "train", partial(api.train, backends=diverging.backends))
    task, spec = write(tmp_path / "rod.toml", ROD), write(tmp_path / "spec.json", "{}")
    printed = cli("train", task, spec, "--out", run, status=1)
    assert printed.out.startswith("rod: failed.\nThe design could not be trained: the loss is NaN\n")
    assert "--llm" not in printed.err


def test_tail_prints_an_object_a_line_and_filters(cli, rod):
    lines = [json.loads(line) for line in cli("tail", rod, "--json").out.splitlines()]
    assert [(line["seq"], line["event"]) for line in lines] == [(e.seq, e.type) for e in entries_of(rod)]
    assert len(cli("tail", rod, "--follow").out.splitlines()) == len(lines)
    assert len(cli("tail", rod, "--agent", "executor", "--type", "job_finished").out.splitlines()) == 2
    assert "Did you mean 'job_finished'" in cli("tail", rod, "--type", "job_finish", status=2).err


def test_replay_of_an_altered_run_fails_and_names_the_event(cli, rod, run):
    entries = entries_of(rod)
    entry = next(entry for entry in entries if entry.type in DECISION_TYPES)
    entries[entry.seq - 1] = entry._replace(payload=entry.payload.replace("0", "1"))
    assert f"event {entry.seq} ({entry.type})" in cli("replay", write_log(run, entries, rod), status=1).err


def test_replay_says_so_if_the_log_stops_before_the_end(cli, rod, run):
    assert cli("replay", rod).err == ""
    assert "stops at event 5, before the end" in cli("replay", write_log(run, entries_of(rod)[:5])).err


def test_check_prints_the_problem_and_trains_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("check", "wave").out.splitlines() == list(api.check("wave").understood)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "misspelt.toml"], '"C"'),
        (["search", "unbounded.toml"], "condition"),
        (["search", "wave", "--llm", "anthropic:some-model"], "ANTHROPIC_API_KEY"),
        (["search", "wave", "--mutation-llm", "openai:some-model"], "OPENAI_API_KEY"),
        (["search", "wave", "--device", "abacus"], "abacus"),
        (["search", "wave", "--settings", "misspelt.toml"], "unknown setting 'name'"),
        (["search", "wave", "--settings", "absent.toml"], "absent.toml"),
        (["train", "wave", "unknown.json"], "unknown activation 'tahn'. Did you mean 'tanh'"),
        (["train", "wave", "misspelt.toml"], "misspelt.toml"),
        (["train", "wave", "spectral.json", "--steps", "7"], "cannot be trained"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_work(
    cli, run, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "misspelt.toml", WAVE.replace("c^2", "C^2"))
    write(tmp_path / "unbounded.toml", ROD.partition("[conditions]")[0])
    write(tmp_path / "unknown.json", '{"activation": "tahn"}')
    write(tmp_path / "spectral.json", json.dumps(SPECTRAL))
    printed = cli(*arguments, "--out", run, status=2)
    assert message in printed.err
    assert printed.err.count("agentloop:") == 1
    assert printed.out == ""
    assert not run.exists()


@pytest.mark.parametrize("command", ["show", "tail", "replay", "resume"])
def test_a_folder_that_is_no_run_is_bad_input_and_is_not_created(cli, run, command):
    assert "holds no run" in cli(command, run, status=2).err
    assert not run.exists()


def test_reading_a_run_loads_nothing_heavy(run):
    Stage().search(run, generations=2, trainings=1)
    program = """
import contextlib, sys
from agentloop.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert "pydantic" not in sys.modules
assert [main([command, sys.argv[1]]) for command in ("show", "tail", "replay")] == [0, 0, 0]
assert not {"torch", "sympy", "numpy", "openai", "anthropic", "genai_prices"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program, run], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
