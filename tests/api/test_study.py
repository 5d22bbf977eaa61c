import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from agentloop import api
from agentloop.api import studying
from agentloop.api.options import read_spec
from agentloop.api.study_file import read_study
from agentloop.cli import main
from agentloop.errors import InputError
from agentloop.events.types import JobFinished, RunStarted
from agentloop.evolution.policy import training_budget
from agentloop.llm.designer import ProviderError
from agentloop.pinn.jobs import run_job
from agentloop.problem.blinding import blinded
from agentloop.problem.files import read_task
from agentloop.problem.source import TaskSource
from agentloop.problem.task import load
from agentloop.spec.cost import plan
from tests.api.test_surface import SPECTRAL
from tests.stand_ins import Stage, design, events_of, sensible

ROOT = Path(__file__).parents[2]
ROD = """fields = ["u"]
equations = ["u_xx = -sin(x)"]
[domain]
x = [0, 3]
[conditions]
"x = 0" = "u = 0"
"x = 3" = "u = sin(3)"
"""
THREE_ARMS = """tasks = ["rod.toml"]
seeds = 2
share_generation_zero = true
[settings]
generations = 2
trainings = 2
tolerance = 0
workers = 3
[arms]
evolution = {}
twin = { diversity = false }
independent = { baseline = "independent" }
"""


@pytest.fixture
def study(tmp_path):
    def run(stage, text=THREE_ARMS, task=ROD, **options):
        (tmp_path / "rod.toml").write_text(task)
        (tmp_path / "study.toml").write_text(text)
        return api.study(tmp_path / "study.toml", out=tmp_path / "out", backends=stage.backends, **options)

    return run


def test_cells_are_whole_runs_that_share_generation_zero_the_workers_and_their_equal_jobs(study):
    stage = Stage(job_delay=lambda: 0.02)
    folder, comparison, unfinished = study(stage)
    assert (len(comparison.rows), unfinished) == (6, 0)
    assert max(Counter(job.model_dump_json() for job in stage.jobs).values()) == 1
    assert sum(len(events_of(Path(row.run), JobFinished)) for row in comparison.rows) > 1.3 * len(stage.jobs)
    # One run has at most two jobs at a time.
    assert stage.training.most == 3
    firsts = set()
    for row in comparison.rows:
        assert api.replay(row.run).ended
        firsts.add((row.seed, frozenset(t.model for t in api.show(row.run).generations[0].trainings)))
    assert len(firsts) == len({models for _, models in firsts}) == 2
    assert "physics residual" in (folder / "results.md").read_text()
    assert len(list(csv.DictReader((folder / "runs.csv").read_text().splitlines()))) == 6


def test_a_study_goes_on_where_it_stopped_and_repeats_nothing(study):
    def outage(request):
        if request.generation:
            raise ProviderError("Down.", retry=False)
        return sensible(request)

    first, second, third = Stage(outage), Stage(), Stage()
    assert study(first).unfinished == 4
    assert study(third, train=False).unfinished == 4
    resumed = study(second)
    assert resumed.unfinished == 0
    assert not {job.model_dump_json() for job in first.jobs} & {job.model_dump_json() for job in second.jobs}
    assert study(third, THREE_ARMS + "again = {}\n").comparison.rows[:6] == resumed.comparison.rows
    assert not third.jobs
    with pytest.raises(InputError, match="was run with another trainings"):
        study(third, THREE_ARMS.replace("trainings = 2", "trainings = 3"))


def test_blind_runs_are_scored_as_predict_would_and_compare_agrees(study, tmp_path, capsys):
    (tmp_path / "small.json").write_text(design(6, constraints={"boundary": "exact"}).model_dump_json())
    text = 'tasks = ["rod.toml"]\nalone = true\n[settings]\nstart = "small.json"\n'
    text += "generations = 1\ntrainings = 1\nsteps = 30"
    (row,) = study(Stage(run=run_job), text, ROD + '[reference]\nu = "sin(x)"').comparison.rows
    assert "reference" not in events_of(Path(row.run), RunStarted)[0].source.text
    assert api.show(row.run).best.metrics.relative_l2 is None
    assert row.seconds > 0

    x = np.linspace(0, 3, 2001)
    (references := tmp_path / "references").mkdir()
    np.savetxt(references / "rod.csv", np.c_[x, np.sin(x)], delimiter=",", header="x,u", comments="")
    np.savetxt(tmp_path / "points.csv", x, header="x", comments="")
    (predicted,) = api.predict(row.run, tmp_path / "points.csv")
    error, of_the_chord = (
        np.linalg.norm(u - np.sin(x)) / np.linalg.norm(np.sin(x))
        for u in (predicted.rows[:, 1], x * np.sin(3) / 3)
    )
    assert (row.final, row.untrained) == pytest.approx((error, of_the_chord), rel=1e-2)
    assert main(["compare", row.run, "--references", str(references), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"][0]["final"] == pytest.approx(error, rel=1e-9)


def test_a_model_in_subdomains_is_scored_as_its_training_scored_it(run, tmp_path):
    (tmp_path / "rod.toml").write_text(ROD + '[reference]\nu = "sin(x)"')
    spec = SPECTRAL | {"subdomains": {"x": 3}}
    trained = api.train(tmp_path / "rod.toml", spec, out=run, backends=Stage(run=run_job).backends)
    (row,) = api.compare([run]).rows
    assert row.final == pytest.approx(trained.summary.best.metrics.relative_l2)
    assert row.final < 1e-2


def test_a_study_trains_on_the_cluster_that_it_is_given(study, monkeypatch):
    here, there = Stage(), Stage()
    monkeypatch.setattr(studying, "on_ray", lambda address, _: {"head:1": there.backends}[address])
    assert study(here, ray="head:1").unfinished == 0
    assert (bool(here.jobs), bool(there.jobs)) == (False, True)


def test_compare_groups_runs_that_differ_only_in_their_seed(study):
    rows = study(Stage()).comparison.rows
    arms = Counter(row.arm for row in api.compare([row.run for row in rows]).rows)
    assert arms == {"builtin": 2, "builtin diversity=False": 2, "builtin baseline=independent": 2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seds", "Did you mean 'seeds'"),
        ("seeds = 2", "seeds = [1, 1]", "seed 1 is given twice"),
        ("seeds = 2", "seeds = 0", "seeds: must not be empty"),
        ("seeds = 2", "alone = true", "share nothing"),
        ("tolerance = 0", "seed = 3", "Write seeds"),
        ("tolerance = 0", 'objective = "mse"', "blind = false"),
        ("diversity", "diverse", "arms.twin: unknown setting 'diverse'"),
        ("diversity = false", "effort = 2", r"Set effort under \[settings\]"),
        ("diversity = false", 'deny = "sin"', "cannot have a deny"),
        ("twin", '"../up"', "also a folder's"),
        ("rod.toml", "rood.toml", "No such file"),
    ],
)
def test_a_faulty_study_is_refused_before_anything_is_written(study, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        study(Stage(), THREE_ARMS.replace(old, new))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "text",
    [
        ROD.replace("[domain]", '  [ "reference" ]  # known\n  file = "secret.csv"\n  [domain]'),
        'reference = { file = "secret.csv" }\n' + ROD,
        'reference.file = "secret.csv"\r\n' + ROD,
    ],
)
def test_a_reference_is_cut_off_however_it_is_written(text):
    blind = blinded(TaskSource(file_name="rod.toml", text=text, files={"secret.csv": "x,u"}))
    assert (blind.text.split(), blind.files) == (ROD.split(), {})


def test_the_shipped_studies_are_listed_and_can_be_read():
    page = (ROOT / "docs/studies.md").read_text("utf-8")
    for file in (ROOT / "studies").glob("*.toml"):
        assert f"studies/{file.name}" in page
        assert read_study(file, {}).arms
    arms = read_study(ROOT / "studies/ablations.toml", {"llm": "openai:a"}).arms
    designers = [arm.operations.designers["proposal"]["llm"] for arm in arms.values()]
    assert designers[:5] == ["openai:a", "builtin", "random", "tpe", "openai:a"]


def test_the_papers_designs_fit_its_protocol():
    budget = training_budget(read_study(ROOT / "studies/paper.toml", {}).common.settings)
    facts, files = load(read_task("wave")).facts, (ROOT / "benchmarks/specs").glob("paper-*.json")
    assert [plan(read_spec(file), facts, budget).steps for file in files] == [(10_000,)] * 8
