import re
from pathlib import Path

import pytest

from agentloop.problem.check import check
from agentloop.problem.files import read_task
from agentloop.problem.source import TaskSource
from agentloop.problem.task import load
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.cost import plan
from agentloop.spec.manual import components_page

ROOT = Path(__file__).parents[1]


def first_block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_components_page_is_that_of_the_catalogue():
    assert (ROOT / "docs/components.md").read_text("utf-8") == components_page() + "\n"


@pytest.mark.parametrize("page", ["tutorial.md", "task-format.md"])
def test_the_tasks_in_the_docs_are_sound(page):
    report = check(load(TaskSource(file_name="task.toml", text=first_block(page, "toml"))))
    assert (report.errors, report.warnings) == ((), ())


def test_the_design_in_the_docs_can_run():
    spec = AlgorithmSpec.model_validate_json(first_block("designs.md", "json"))
    assert min(plan(spec, load(read_task("burgers")).facts, Budget(work=10)).steps) > 100


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tasks").glob("*.toml")))
def test_each_shipped_task_is_listed_and_sound(name):
    assert f"`{name}`" in (ROOT / "docs/tutorial.md").read_text("utf-8")
    assert check(load(read_task(name))).errors == ()
