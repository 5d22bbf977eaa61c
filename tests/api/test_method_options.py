"""`start`, `allow`, `deny` and `baseline`, from the user's words to the run."""

import pytest

from agentloop import api
from agentloop.api.starting import check_against
from agentloop.cli.arguments import parse
from agentloop.errors import InputError
from agentloop.events.jobs import EstimateJob
from agentloop.events.settings import ABLATIONS
from agentloop.spec.catalogue import CATALOGUE
from agentloop.spec.identity import fingerprint
from tests.api.test_options import resolved
from tests.stand_ins import FACTS, Stage, design


def denied(**flags):
    return set(resolved(**flags)[0].denied)


def test_allowing_some_kinds_of_a_slot_denies_its_others():
    others = {f"activation.{kind}" for kind in CATALOGUE["activation"]} - {
        "activation.sin",
        "activation.tanh",
    }
    assert denied(allow=["SIN, tanh,"]) == denied(allow=["sin", "activation.tanh"]) == others
    assert denied(allow="sin,tanh", deny="tanh,lbfgs") == others | {"activation.tanh", "optimizer.lbfgs"}
    untrained = denied(allow="trained-networks")
    assert "network.linear" in untrained
    assert not untrained & {"network.mlp", "network.resmlp", "output_transform.linear"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"deny": "linear"}, "network.linear or output_transform.linear"),
        ({"deny": "tahn"}, "Did you mean 'tanh'"),
        ({"deny": "network.resmpl"}, "Did you mean 'resmlp'"),
        ({"deny": "netwrok.mlp"}, "Did you mean 'network'"),
        ({"allow": "trained networks"}, "Did you mean 'trained-networks'"),
        ({"allow": "sin", "deny": "sin"}, "leave no activation"),
        ({"baseline": "tpe", "llm": "openai:a"}, "takes no --llm"),
        ({"llm": "random"}, "Use --baseline random"),
        ({"baseline": "grid"}, "baseline: Input should be"),
        ({"baseline": "random", "elitism": False}, "--no-elitism"),
        ({"start": [design(8), design(9)], "trainings": 1}, "Raise --trainings"),
        ({"start": "nowhere.json"}, "No such file"),
    ],
)
def test_a_bad_choice_is_named(flags, message):
    with pytest.raises(InputError, match=message):
        resolved(**flags)


def test_the_flags_reach_the_settings():
    flags = ["--deny", "sin", "--deny", "gelu", *(f"--no-{name}" for name in ABLATIONS)]
    arguments = parse(["search", "wave", *flags])[1]
    settings, _ = resolved(**{name: arguments[name] for name in ("deny", *ABLATIONS)})
    assert settings.denied == ("activation.sin", "activation.gelu")
    assert not any(getattr(settings, name) for name in ABLATIONS)


def test_a_sampler_stays_with_its_run_until_the_baseline_changes():
    def names(operations):
        return {designer["llm"] for designer in operations.designers.values()}

    _, logged = resolved(baseline="tpe")
    assert names(resolved(base=logged)[1]) == {"tpe"}
    assert names(resolved(base=logged, baseline="independent")[1]) == {"builtin"}
    with pytest.raises(InputError, match="takes no --llm"):
        resolved(base=logged, llm="openai:a")


def test_a_search_starts_from_a_file_and_from_an_earlier_winner(tmp_path):
    earlier = Stage().search(tmp_path / "earlier", generations=2)
    (tmp_path / "mine.json").write_text(design(11).model_dump_json())
    (tmp_path / "settings.toml").write_text('start = ["earlier", "mine.json", "earlier"]')
    settings, _ = resolved(tmp_path / "settings.toml")
    given = [earlier.best.fingerprint, fingerprint(design(11))]
    assert list(map(fingerprint, settings.start)) == given
    later = Stage().search(tmp_path / "later", generations=1, seed=1, start=settings.start)
    assert set(given) < {training.fingerprint for training in later.generations[0].trainings}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"start": [design(), design(stretch={"t": 2.0})]}, "Design 2 of --start .* unknown coordinate 't'"),
        ({"start": design(1000), "effort": 1e-6}, "Raise --effort"),
        ({"start": design(), "deny": "mlp"}, "network.mlp is not allowed"),
        ({"allow": "windows"}, "No training that --allow and --deny leave applies"),
    ],
)
def test_what_cannot_suit_the_problem_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        check_against(resolved(**flags)[0], FACTS)


def test_every_budget_carries_the_restriction(tmp_path):
    stage = Stage()
    stage.search(tmp_path / "run", generations=2, denied=("activation.sin",))
    budgets = [job.budget for job in (*stage.jobs, *stage.requests) if not isinstance(job, EstimateJob)]
    assert {job.kind for job in stage.jobs} == {"train", "polish", "estimate"}
    assert {budget.denied for budget in budgets} == {("activation.sin",)}


def test_a_fork_drops_the_survivors_that_it_denies(tmp_path):
    stage, best, other = Stage(), design(rate=0.01, activation="sin"), design(rate=1e-4)
    stage.search(tmp_path / "run", generations=1, trainings=2, start=(best, other))
    forked = api.fork(tmp_path / "run", 0, out=tmp_path / "fork", backends=stage.backends, deny="sin").summary
    assert forked.leaderboard == (fingerprint(other),)
