"""The package as a program uses it."""

import asyncio
import os
import pkgutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agentloop
from agentloop import InputError, Task
from agentloop.api.hosting import Backends
from agentloop.events.types import JobFinished, ReplyRejected
from tests.stand_ins import Stage, design, events_of

PLATE = Task(
    fields="T",
    equations="T_xx + T_yy = 0",
    domain={"x": (10, 14), "y": (-1, np.float64(1))},
    region="box - hole",
    shapes={"hole": {"center": [12, 0], "radius": 0.5}},
    conditions={"boundary": "T = 300 + x^2 - y^2"},
)
ROD = Task(fields="u", equations="u_xx = -1", domain={"x": (0, 1)}, conditions={"boundary": "u = 0"})
SPECTRAL = {
    "features": {"kind": "spectral", "params": {"degree": 4}},
    "network": "linear",
    "stages": [{"optimizer": "least_squares"}],
}


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    return agentloop.train(PLATE, SPECTRAL, out=tmp_path_factory.mktemp("plate"))


def test_importing_the_package_loads_nothing_and_every_name_is_there():
    script = "import sys, agentloop; assert not {'numpy', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(agentloop, name) for name in dir(agentloop))


@pytest.mark.parametrize("package", [agentloop, agentloop.api])
def test_no_public_name_is_that_of_a_module_which_would_take_its_place_once_imported(package):
    assert not set(package.__all__) & {module.name for module in pkgutil.iter_modules(package.__path__)}


def test_a_run_writes_its_page(plate, tmp_path):
    assert "<h2>Converged</h2>" in plate.report(tmp_path / "plate.html").read_text("utf-8")


def test_the_solution_broadcasts_differentiates_in_the_users_units_and_masks_the_hole(plate):
    solution = agentloop.open_run(str(plate.folder)).solution()
    x, y = np.linspace(9.5, 14, 46)[:, None], np.linspace(-1, 1, 14)
    outside = np.where(((x - 12) ** 2 + y**2 < 0.25) | (x < 10 - 1e-9), np.nan, 0)
    assert_allclose(solution(x=x, y=y), 300 + x**2 - y**2 + outside, rtol=1e-10)
    assert_allclose(solution("T_x + 10*T_yy", y=y, x=x), 2 * x - 20 + outside, atol=1e-7)
    assert solution("T", x=10, y=0).shape == ()
    assert solution(x=10, y=0) == pytest.approx(400)
    assert solution(x=[], y=0).shape == (0,)
    assert np.isnan(solution(x=[np.nan, 1e308, 12], y=0)).all()
    assert solution.bounds == {"x": (10, 14), "y": (-1, 1)}


@pytest.mark.parametrize(
    ("arguments", "coordinates", "said"),
    [
        ((), {"x": 11}, r'solution\("T", x=..., y=...\)'),
        ((np.ones((3, 2)),), {}, "by its name"),
        ((), {"x": [11, 12], "y": [0, 0, 0]}, r"x has shape \(2,\)"),
        ((), {"x": 11j, "y": 0}, "real numbers"),
        (("u",), {"x": 12, "y": 0}, 'unknown name "u"'),
    ],
)
def test_a_wrong_call_of_the_solution_says_what_is_wrong(plate, arguments, coordinates, said):
    with pytest.raises(InputError, match=said):
        plate.solution()(*arguments, **coordinates)


def test_a_task_takes_columns_and_files_and_logs_no_path(tmp_path):
    (tmp_path / "k.csv").write_text("x,k\n0,1\n1,2\n")
    x = np.array([0.1, 1 / 3, 0.7])
    task = ROD.replace(
        equations="k*u_xx = -q",
        functions={"k": {"table": tmp_path / "k.csv", "of": "x"}},
        unknowns={"q": {"guess": 1}},
        data={"x": x, "u": np.ma.masked_equal([0.5, -999, 0.25], -999)},
    )
    assert task.check().errors == ()
    assert task.source.files["data.csv"] == f"x,u\n0.1,0.5\n{1 / 3!r},\n0.7,0.25\n"
    assert str(tmp_path) not in task.source.model_dump_json()
    assert task.replace(functions={"k": "1 + x"}).source.files.keys() == {"data.csv"}


def test_replacing_an_entry_keeps_the_others_and_the_files():
    burgers = Task.load("burgers")
    assert burgers.replace(constants={"c": 2}).source.files == burgers.source.files
    thicker = burgers.replace(constants={"nu": 0.125}, reference=None)
    assert "0.125" in "".join(thicker.check().understood)
    assert thicker.source.files == {}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"constant": {"c": 1}}, 'Did you mean "constants"'),
        ({"functions": {"f": np.sin}}, "formulas as text"),
        ({"data": {"x": np.zeros(3), "u": np.zeros((3, 1))}}, "differ in shape"),
        ({"data": np.zeros((3, 2))}, "columns by name"),
        ({"data": "absent.csv"}, "No such file"),
    ],
)
def test_a_faulty_task_is_refused_as_it_is_built(keys, said):
    with pytest.raises(InputError, match=said):
        ROD.replace(**keys)


async def test_both_twins_work_in_a_running_loop_and_a_listener_hears_every_event(tmp_path):
    options, heard = {"generations": 2, "backends": Stage().backends}, []
    handler = signal.getsignal(signal.SIGINT)
    blocking = agentloop.search(ROD, out=tmp_path / "a", on_event=heard.append, **options)
    twins = await asyncio.gather(*(agentloop.search_async(ROD, out=tmp_path / n, **options) for n in "bc"))
    assert {twin.summary.digest for twin in twins} == {blocking.summary.digest}
    assert heard == list(blocking.events())
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_stuck_listener_does_not_hold_up_the_search(run):
    def wait_for_the_end(heard):
        if heard.type == "run_started":
            assert any(event.type == "run_finished" for event in agentloop.open_run(run).events(follow=True))

    backends = Stage(job_delay=lambda: 0.1).backends
    found = agentloop.search(ROD, out=run, generations=1, on_event=wait_for_the_end, backends=backends)
    assert found.summary.status == "finished"


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_ctrl_c_suspends_the_run_and_stops_the_program(run, in_a_loop):
    def interrupt(event):
        if event.type == "job_started" and not pressed.is_set():
            pressed.set()
            os.kill(os.getpid(), signal.SIGINT)

    def search():
        backends = Stage(job_delay=lambda: 60).backends
        agentloop.search(ROD, out=run, generations=1, on_event=interrupt, backends=backends)

    async def cell():
        search()

    pressed, loop = threading.Event(), asyncio.new_event_loop()
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(cell()) if in_a_loop else search()
    loop.close()
    assert agentloop.open_run(run).summary.reason == "Interrupted."
    assert Stage().resume(run).status == "finished"


def test_trainings_are_rows_with_the_same_columns(run):
    summary = Stage().search(run, generations=2, trainings=2)
    rows = agentloop.open_run(run).trainings()
    results = {e.key: e.result for e in events_of(run, JobFinished) if "/train/" in e.key}
    assert len(rows) == summary.trainings == len(results)
    assert len({tuple(row) for row in rows}) == 1
    for row in rows:
        assert row["physics"] == results[row["key"]].metrics.physics
        assert row["spec.network.width"] == results[row["key"]].spec.network["width"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_users_designer_is_judged_like_any_other_and_not_needed_to_replay(run, is_async):
    def wider(request):
        if request.slot == 0 and not request.rejections:
            return {"activation": "tan"}
        if not request.parents:
            return design(rate=10 ** -np.random.default_rng(request.seed).uniform(3, 5))
        spec = request.parents[0].spec
        width = np.int64(17 + request.slot + 10 * (request.operator == "crossover"))
        return {**dict(spec), "network": {"kind": "mlp", "params": {"depth": 2, "width": width}}}

    async def awaited(request):
        return wider(request)

    agentloop.register_designer("wider", awaited if is_async else wider)
    backends = Backends(worker=Stage().backends.worker)
    found = agentloop.search(ROD, out=run, llm="custom:wider", generations=2, max_cost=1, backends=backends)
    assert found.summary.status == "finished"
    assert max(row["spec.network.width"] for row in found.trainings()) > 16
    assert "Did you mean 'tanh'" in events_of(run, ReplyRejected)[0].reason
    if not is_async:
        command = [sys.executable, "-m", "agentloop"]
        subprocess.run([*command, "replay", run], check=True)
        more = subprocess.run([*command, "resume", run, "--generations", "3"], capture_output=True, text=True)
        assert more.returncode == 2
        assert "custom:wider is a Python function" in more.stderr
