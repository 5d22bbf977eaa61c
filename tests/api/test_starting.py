"""What happens between the command and the first event."""

from dataclasses import replace

import pytest

from agentloop import api
from agentloop.api import tasks
from agentloop.errors import InputError
from tests.cli.test_commands import ROD
from tests.stand_ins import Stage

INVERSE = ROD.replace("u_xx", "k*u_xx") + '"x = 1" = "u = sin(1)"\n[unknowns]\nk = { guess = 2 }\n'
AT_REST = ROD.replace("-sin(x)", "0").replace("sin(2)", "0")


@pytest.mark.parametrize(
    ("task", "reference", "objective"),
    [(INVERSE, 'u = "sin(x)"', "auto"), (INVERSE, "k = 1", "physics"), (AT_REST, 'u = "0"', "physics")],
    ids=["a field", "only a constant", "only zeros"],
)
def test_a_reference_ranks_designs_only_if_it_gives_an_error(run, tmp_path, task, reference, objective):
    (tmp_path / "rod.toml").write_text(f"{task}[reference]\n{reference}\n")
    found = api.search(tmp_path / "rod.toml", out=run, generations=1, backends=Stage().backends)
    assert found.summary.objective == objective


def test_workers_warm_up_while_the_task_is_read_and_end_if_it_is_faulty(run, monkeypatch):
    happened = []

    class Worker:
        async def start(self):
            happened.append("start")

        async def aclose(self):
            happened.append("close")

    def open_task(_):
        happened.append("read")
        raise InputError("A mistake.")

    monkeypatch.setattr(tasks, "open_task", open_task)
    with pytest.raises(InputError, match="A mistake"):
        api.search("wave", out=run, workers=2, backends=replace(Stage().backends, worker=lambda _: Worker()))
    assert happened == ["start", "start", "read", "close", "close"]
    assert not run.exists()
