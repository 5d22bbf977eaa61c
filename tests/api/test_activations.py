"""A user's own activation is a formula, and travels with each design that uses it."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agentloop
from agentloop import InputError
from agentloop.api.hosting import Backends
from agentloop.events.design import DesignRequest
from agentloop.events.jobs import JobFailed
from agentloop.events.types import CallSent, ReplyRejected
from agentloop.llm.replies import reply_schema
from tests.api.test_surface import ROD
from tests.stand_ins import Stage, design, events_of, proposal_text, sensible

SQUARE = "square = 0.5*z^2"
MISH = "mish = z*tanh(log(1 + exp(z)))"


def test_it_reaches_a_worker_and_the_run_opens_in_a_process_that_never_heard_of_it(run, tmp_path):
    # One layer of squares is a quadratic everywhere, which no activation of the catalogue gives.
    network = {"kind": "mlp", "params": {"depth": 1, "width": 4}}
    spec = {"network": network, "activation": SQUARE, "stages": [{"optimizer": "levenberg_marquardt"}]}
    x = np.linspace(0, 1, 7)
    solution = agentloop.train(ROD, spec, out=run, steps=40).solution()
    assert_allclose(solution(x=x), x * (1 - x) / 2, atol=1e-9)
    (tmp_path / "far.csv").write_text("x\n100\n")
    command = [sys.executable, "-m", "agentloop"]
    subprocess.run([*command, "replay", run], check=True)
    printed = subprocess.check_output([*command, "predict", run, tmp_path / "far.csv"], text=True)
    assert float(printed.split(",")[-1]) == pytest.approx(-4950)


def test_only_its_own_run_offers_it_in_prompts_and_schema_and_no_designer_can_add_one(tmp_path):
    def reply(request):
        if isinstance(request, DesignRequest) and request.slot < 2 and not request.rejections:
            return proposal_text(design(activation=(MISH, SQUARE)[request.slot]))
        return sensible(request)

    for name, offered in (("with", [MISH]), ("without", [])):
        stage, run = Stage(reply), tmp_path / name
        agentloop.search(ROD, out=run, activations=offered, generations=1, backends=stage.backends)
        spec = reply_schema(stage.requests[0])["properties"]["spec"]["properties"]
        assert (MISH in spec["activation"]["properties"]["kind"]["enum"]) == bool(offered)
        assert (MISH in events_of(run, CallSent)[0].prompt.system) == bool(offered)
        refusals = "".join(event.reason for event in events_of(run, ReplyRejected))
        assert f"{SQUARE} is not offered" in refusals
        assert (MISH in refusals) != bool(offered)
        assert agentloop.replay(run).prompts


@pytest.mark.parametrize("designer", [{"baseline": "random"}, {"llm": "builtin"}, {"steps": 500}])
def test_a_search_can_be_held_to_it_by_its_name(run, designer):
    backends = Backends(worker=Stage(run=failing).backends.worker)
    options = {"activations": MISH, "allow": "mish,mlp", "generations": 1, **designer}
    found = agentloop.search(ROD, out=run, backends=backends, **options)
    specs = [event.job.spec for event in found.events() if event.type == "job_requested"]
    assert {spec.activation.kind for spec in specs} == {MISH}


def failing(*_):
    return JobFailed(reason="Only the designs matter."), None


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("mish", "a short name and a formula"),
        ("f = tanh(x)", "variable of an activation is z"),
        ("f = log(z)", "not finite"),
        ("f = 2", "plain function"),
        ("f = integral(z)", "plain function"),
        ("f = __import__('os')", "unexpected"),
    ],
)
def test_a_faulty_one_is_refused_before_anything_starts(run, given, said):
    with pytest.raises(InputError, match=said):
        agentloop.search(ROD, out=run, activations=[given])
    assert not run.exists()
