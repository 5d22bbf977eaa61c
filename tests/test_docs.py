"""The README and the manual: their commands run, their examples load, and what they point to exists."""

import re
import shlex
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from agentloop import api
from agentloop.api import options
from agentloop.api.hosting import DEFAULT_BACKENDS
from agentloop.api.study_file import read_study
from agentloop.cli import main
from agentloop.cli.arguments import parse
from agentloop.events.jobs import Estimated, EstimateJob, TrainJob
from agentloop.events.settings import Operations, SearchSettings
from agentloop.pinn import exporting
from agentloop.pinn.jobs import run_job
from agentloop.problem.document import Document
from agentloop.problem.files import read_task
from agentloop.problem.task import load
from agentloop.report.page import charts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.cost import plan
from agentloop.spec.manual import components_page
from tests.api.test_surface import SPECTRAL
from tests.stand_ins import Stage, design

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
COMMANDS = sorted(api.__all__)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return PAGES[page].read_text("utf-8")


def prose(page):
    return BLOCK.sub("", text_of(page))


def blocks(page, *languages):
    return [block for language, block in BLOCK.findall(text_of(page)) if language in languages]


def command_lines(page):
    """The arguments of each call of agentloop in a shell block, up to a pipe or a comment."""
    script = "".join(blocks(page, "sh", "bash")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?<!\w)agentloop ([^|>\n]+)", script)]


def test_the_components_page_is_that_of_the_catalogue():
    assert text_of("components.md") == components_page() + "\n"


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tasks").glob("*.toml")))
def test_each_shipped_task_is_listed_and_sound(name):
    assert f"`{name}`" in text_of("tutorial.md")
    assert api.check(name).errors == ()


def test_each_page_and_each_command_is_listed():
    assert all(f"(docs/{page})" in text_of("README.md") for page in PAGES if page != "README.md")
    assert all(f"`{command} " in text_of("runs.md") for command in COMMANDS)


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target.name))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    for path in re.findall(r"`([\w/-]+\.py|[a-z_/]+/[\w-]+\.(?:md|toml))`", prose(page)):
        assert any((ROOT / home / path).exists() for home in ("", "agentloop", "agentloop/pinn")), path


def test_the_flags_in_the_text_exist(capsys):
    for command in COMMANDS:
        with suppress(SystemExit):
            parse([command, "--help"])
    known = set(re.findall(r"--\w[\w-]*", capsys.readouterr().out))
    spans = [span for page in PAGES for span in re.findall(r"`([^`]+)`", prose(page))]
    ours = [span for span in spans if span.startswith(("--", "agentloop ", *COMMANDS))]
    assert {flag for span in ours for flag in re.findall(r"--\w[\w-]*", span)} - known == set()


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "toml")], ids=len)
def test_each_toml_example_loads(block, tmp_path):
    keys, file = tomllib.loads(block), tmp_path / "example.toml"
    file.write_text(block, "utf-8")
    if "fields" in keys:
        report = api.check(file)
        assert (report.errors, report.warnings) == ((), ())
    elif "tasks" in keys:
        assert list(read_study(file, {}).arms) == list(keys["arms"])
    elif "unknowns" in keys:
        assert Document.model_validate({"fields": "u", "equations": "u", "domain": {"x": [0, 1]}, **keys})
    else:
        layers = options.read_layers(file, {})
        assert options.search_settings(SearchSettings(), layers, has_reference=True) != SearchSettings()
        assert options.operations(Operations(), layers).designers


def test_each_json_example_is_a_design_that_can_run():
    facts = load(read_task("burgers")).facts
    specs = [AlgorithmSpec.model_validate_json(block) for page in PAGES for block in blocks(page, "json")]
    assert min(steps for spec in specs for steps in plan(spec, facts, Budget(work=10)).steps) > 100


TINY = TrainJob(spec=SPECTRAL, budget=Budget(work=1), seed=0)
_trained = {}


def tiny_job(source, job, models):
    """Every training of a task gives the same small model, and a real one."""
    if isinstance(job, EstimateJob):
        return Estimated(error_estimate=0.01, verdict="uncertain", explanation="Not judged."), None
    if source.text not in _trained:
        _trained[source.text] = run_job(source, TINY, {})
    return _trained[source.text]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The files and the runs that the pages take for granted."""
    desk = tmp_path_factory.mktemp("desk")
    files = {
        "task.toml": blocks("task-format.md", "toml")[0],
        "points.csv": "x,t\n0.05,0.5\n",
        "mine.json": design().model_dump_json(),
        "STUDY.toml": 'tasks = ["task.toml"]\nsettings.generations = 1',
    }
    for name, content in files.items():
        (desk / name).write_text(content, "utf-8")
    for seed, run in enumerate(("RUN", "OTHER_RUN", "traces/earlier")):
        backends, generations = Stage(run=tiny_job).backends, 1 if seed else 4
        api.search(desk / "task.toml", out=desk / run, seed=seed, generations=generations, backends=backends)
    return desk


OWN_FILES = {"README.md": {"task.toml": "toml"}, "tutorial.md": {"ball.toml": "toml", "points.csv": "csv"}}
ONLY_PARSED = ("cluster.md", "benchmarks.md")
RUN_IN_EARNEST = ("api.md", "export.md")
"""`tests/api/test_examples.py` runs their Python."""


@pytest.mark.parametrize("page", ONLY_PARSED)
def test_the_commands_that_need_a_cluster_or_an_hour_parse(page):
    for arguments in command_lines(page):
        assert (ROOT / parse(arguments)[1].get("file", "")).exists()


@pytest.mark.parametrize("page", [page for page in PAGES if command_lines(page) and page not in ONLY_PARSED])
def test_the_commands_and_the_python_of_a_page_run(page, desk, tmp_path, monkeypatch):
    """With stand-ins for the designers, so no provider is called, and without the slow parts of drawing."""
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    for name, backend in vars(Stage(run=tiny_job).backends).items():
        monkeypatch.setitem(vars(DEFAULT_BACKENDS), name, backend)
    monkeypatch.setattr(exporting, "exported", lambda _: b"")
    monkeypatch.setattr(charts, "image", lambda _: "")
    for name, language in OWN_FILES.get(page, {}).items():
        Path(name).write_text(blocks(page, language)[0], "utf-8")
    for arguments in command_lines(page):
        assert "ray" not in parse(arguments)[1]
        assert main(arguments) == 0, arguments
    if page not in RUN_IN_EARNEST:
        exec("".join(blocks(page, "python")), {})
