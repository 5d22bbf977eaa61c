import shutil
from math import cos, pi, sin
from pathlib import Path

import orjson
import pytest

from agentloop import api
from agentloop.events.entry import FORMAT_VERSION, DamagedLogError
from agentloop.events.folder import RunFolder
from agentloop.evolution import policy
from tests.stand_ins import Stage, entries_of, erratic, rechained, run_job, write_log

EXAMPLES = sorted((Path(__file__).parents[2] / "traces").glob("example-*"))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    Stage(erratic).search(run, generations=2, trainings=2)
    return run


def altered(run, kind, change):
    """The run's entries with the first of a kind changed, and that one's number."""
    entries = entries_of(run)
    entry = next(entry for entry in entries if entry.type == kind)
    fields = orjson.loads(entry.payload)
    change(fields)
    entries[entry.seq - 1] = entry._replace(payload=orjson.dumps(fields).decode())
    return entries, entry.seq


def test_a_moved_run_replays_every_decision_prompt_and_model(whole, run):
    shutil.copytree(whole, run)
    found, summary = api.replay(run), api.show(whole)
    assert (found.digest, found.prompts, found.other_policies) == (summary.digest, summary.llm.calls, ())
    assert found.models == summary.trainings + len(summary.polishes)
    assert found.decisions > 2 * found.prompts


def test_altering_any_event_is_found_and_named(whole, tmp_path):
    entries = entries_of(whole)
    for entry in {entry.type: entry for entry in entries}.values():
        forged = [
            other._replace(payload=f"{other.payload} ") if other is entry else other for other in entries
        ]
        with pytest.raises(DamagedLogError, match=rf"event {entry.seq} \({entry.type}.*was altered"):
            api.replay(write_log(tmp_path / entry.type, forged, whole))


def test_a_deleted_event_is_found(whole, run):
    entries = entries_of(whole)
    with pytest.raises(DamagedLogError, match="event 11 is missing"):
        api.replay(write_log(run, entries[:10] + entries[11:], whole))


@pytest.mark.parametrize(
    ("kind", "change", "finding"),
    [
        (
            "generation_closed",
            lambda e: e["survivors"].reverse(),
            "generation_closed.*differs in survivors.0",
        ),
        ("designs_selected", lambda e: e["picks"][0].update(q=1), "differs in picks.0.q"),
        ("call_sent", lambda e: e["prompt"].update(user="Cheat."), "call_sent.*another prompt"),
        (
            "job_finished",
            lambda e: e["result"]["metrics"].update(relative_l2=0),
            "generation_closed.*differs",
        ),
        ("job_finished", lambda e: e.update(key="g9/train/0"), "job_finished.*cannot follow"),
        ("job_finished", lambda e: e["result"].update(model="0" * 64), "job_finished.*lacks its model"),
        ("job_finished", lambda e: e.update(result=5), "job_finished.*cannot be read"),
        ("run_opened", lambda e: e.update(prompt_kit={}), "run_opened.*prompt kit"),
    ],
)
def test_a_forgery_with_a_mended_chain_is_found_by_recomputing(whole, run, kind, change, finding):
    with pytest.raises(DamagedLogError, match=finding):
        api.replay(write_log(run, rechained(altered(whole, kind, change)[0]), whole))


def test_under_another_policy_the_run_is_rebuilt_and_its_chain_checked(whole, run, monkeypatch):
    summary, version = api.show(whole), policy.policy_version()
    monkeypatch.setattr(policy, "ATTEMPTS", 1)
    monkeypatch.setattr(policy, "CYCLE", ("proposal",))
    monkeypatch.setattr(policy, "policy_version", policy.policy_version.__wrapped__)
    found = api.replay(whole)
    assert (found.other_policies, found.decisions, found.digest) == ((version,), 0, summary.digest)
    assert api.show(whole) == summary
    entries, seq = altered(whole, "generation_closed", lambda e: e["survivors"].reverse())
    with pytest.raises(DamagedLogError, match=f"event {seq} "):
        api.replay(write_log(run, entries, whole))


def test_retraining_agrees_or_names_the_metric_that_differs(whole):
    stage = Stage()
    assert api.replay(whole, retrain=True, backends=stage.backends).retrained == len(stage.jobs) > 6

    def drifting(source, job, models):
        if job.kind == "train":
            job = job.model_copy(update={"budget": job.budget.model_copy(update={"work": 10.000001})})
        return run_job(source, job, models)

    with pytest.raises(DamagedLogError, match=r"job_finished g0/train/.*result\.metrics\.mse"):
        api.replay(whole, retrain=True, backends=Stage(run=drifting).backends)


def test_there_is_a_committed_run_for_each_log_format():
    with_examples = {int(example.name.split("-")[1].removeprefix("v")) for example in EXAMPLES}
    assert with_examples == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_a_committed_run_opens_and_replays(example, run):
    """If a decision differs here, raise `policy.REVISION`. If an event cannot be read, add an upcast."""
    shutil.copytree(example, run)
    summary = api.show(run)
    assert summary.status == "finished"
    assert api.replay(run).digest == summary.digest
    assert f"example-v{entries_of(run)[0].version}" in example.name


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_a_committed_run_still_predicts(example, tmp_path):
    """If this fails, the scaling or a family of features has changed."""
    wave = sin(0.3 * pi) * cos(1.2 * pi) + 0.5 * sin(1.2 * pi) * cos(4.8 * pi)
    # Well before its step, the channel keeps the parabola that enters it.
    point, exact, within = {"wave": ("x,t\n0.3,0.6", wave, 1e-6), "back_step": ("x,y\n0.3,0.25", 0.75, 1e-3)}[
        entries_of(shutil.copytree(example, tmp_path / "run"))[0].event().name
    ]
    (tmp_path / "points.csv").write_text(point)
    ((_, _, u, *_),) = next(api.predict(tmp_path / "run", tmp_path / "points.csv")).rows
    assert u == pytest.approx(exact, abs=within)


def test_a_read_only_folder_opens_and_gains_no_file(whole, run, monkeypatch):
    shutil.copytree(whole, run)
    # File modes would not bind a superuser.
    monkeypatch.setattr(RunFolder, "writable", False)
    before = sorted(run.rglob("*"))
    assert api.replay(run).digest == api.show(run).digest
    assert sorted(run.rglob("*")) == before


def test_two_processes_check_the_same_and_name_a_difference_in_either_part(whole, tmp_path, monkeypatch):
    alone = api.replay(whole)
    monkeypatch.setattr("agentloop.api.replaying.SHARED_FROM", 0)
    assert api.replay(whole) == alone
    entries = entries_of(whole)
    accepted = [entry for entry in entries if entry.type == "design_accepted"]
    assert accepted[0].seq < 0.62 * len(entries) < accepted[-1].seq
    for entry in (accepted[0], accepted[-1]):
        run = tmp_path / str(entry.seq)
        changed = entry._replace(payload=entry.payload.replace('"novelty":', '"novelty":-', 1))
        write_log(run, rechained([changed if each is entry else each for each in entries]), whole)
        with pytest.raises(DamagedLogError, match=f"event {entry.seq} .*novelty"):
            api.replay(run)
