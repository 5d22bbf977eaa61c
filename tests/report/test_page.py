import json
import os
import re
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver

from agentloop import api
from agentloop.api.reporting import report
from agentloop.errors import InputError
from agentloop.events.entry import entry_after
from agentloop.events.jobs import JobFailed, TrainJob
from agentloop.events.types import CallAnswered, CallSent, DesignAccepted
from agentloop.pinn import jobs
from agentloop.report.descent import family_of
from agentloop.report.page import charts
from agentloop.report.page.chronicle import Chronicle
from agentloop.report.page.fields import Survey
from agentloop.report.page.rendering import render
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.identity import fingerprint
from tests.report.support import model_of, task_of
from tests.stand_ins import (
    Stage,
    design,
    entries_of,
    erratic,
    events_of,
    run_job,
    sensible,
    start_event,
    write_log,
)

EXAMPLE = Path(__file__).parents[2] / "traces/example-v1"
HOSTILE = (
    "</pre></title></style>\"'><script>document.title='owned'</script><img src=x class=owned> {{ 7*7 }} &amp;"
)
TASK = task_of(f"""
    description = {json.dumps(HOSTILE + chr(0x202E))}
    fields = ["u"]
    equations = ["u_xx = -1"]
    domain.x = [0, 1]
    conditions.boundary = "u = 0"
    reference.u = "x*(1 - x)/2"
""")
FLAGS = (
    "headless",
    "disable-gpu",
    "disable-quic",
    "no-first-run",
    "disable-background-networking",
    "disable-component-update",
    "disable-sync",
)


def hostile_designer(request):
    text = erratic(request)
    if not text.startswith("{"):
        return HOSTILE
    reply = json.loads(text)
    return json.dumps(reply | {"directive" if "directive" in reply else "rationale": HOSTILE})


def hostile_worker(source, job, models):
    fails = isinstance(job, TrainJob) and job.seed % 5 == 0
    return (JobFailed(reason=HOSTILE), None) if fails else run_job(source, job, models)


def search(run, stage, task=TASK, **settings):
    start = start_event(**settings).model_copy(
        update={"name": HOSTILE, "source": task.statement.scope.source}
    )
    return stage.resume(write_log(run, [entry_after(None, start, "user")]))


def page_of(entries, has_writer=False):
    chronicle = Chronicle(entries, has_writer=has_writer)
    return render(chronicle, TASK, chronicle.summary.best and Survey(TASK, model_of(TASK, "x*(1 - x)/2.1")))


def heading(page):
    return re.search(r'id="verdict".*?<h2>(.*?)</h2>', page, re.DOTALL)[1]


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(charts, "image", lambda chart: "")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    run = tmp_path_factory.mktemp("page") / "run"
    summary = search(run, Stage(hostile_designer, hostile_worker), generations=4)
    (run / "report.html").write_text(page_of(entries_of(run)), "utf-8")
    return run, summary


@pytest.fixture(scope="module")
def browser(searched, tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (
        *FLAGS,
        f"user-data-dir={tmp_path_factory.mktemp('profile')}",
        *["no-sandbox"] * as_root,
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        chrome.set_window_size(1200, 900)
        chrome.get((searched[0] / "report.html").as_uri())
        yield chrome


def each(browser, selector, value="e.textContent"):
    return browser.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(e => {value})", selector
    )


def table(browser, name):
    return each(browser, f"#{name} tr:has(td)", "[...e.cells].map(cell => cell.textContent.trim())")


def test_the_page_draws_itself_and_fetches_nothing(browser):
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert each(browser, "img", "e.naturalWidth > 0") == [True] * 7
    above, below = each(browser, ".equations mfrac > *", "e.getBoundingClientRect().toJSON()")
    assert above["bottom"] <= below["top"]
    assert all(each(browser, "nav a", "!!document.querySelector(e.hash)"))


def test_text_from_a_task_or_a_designer_stays_text(browser):
    assert each(browser, "script, .owned") == []
    assert browser.title.startswith(HOSTILE)
    assert each(browser, "header p") == [HOSTILE + "\\u202e"]
    for selector in ("h1", "blockquote", "#failures td:last-child"):
        assert set(each(browser, selector)) == {HOSTILE}


def test_a_script_would_not_run_even_if_it_got_in(browser):
    browser.execute_script("""
        const script = document.createElement("script");
        script.textContent = "window.owned = true";
        document.body.append(script);
        script.remove();
    """)
    assert browser.execute_script("return window.owned") is None
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_every_prompt_and_reply_is_there_to_the_letter_with_the_cost(browser, searched):
    run, _ = searched
    prompts = [sent.prompt for sent in events_of(run, CallSent)]
    replies = [answered.reply.text for answered in events_of(run, CallAnswered)]
    assert HOSTILE in replies
    assert sorted(each(browser, ".prompt")) == sorted(prompt.user for prompt in prompts)
    assert sorted(each(browser, ".reply")) == sorted(replies)
    assert each(browser, "#calls > details > pre") == [prompts[0].system]
    calls = len(replies)
    assert table(browser, "cost")[-1] == [
        "all",
        str(calls),
        f"{calls},000",
        f"{100 * calls:,}",
        f"${calls / 100:.4f}",
    ]


def test_a_click_in_the_lineage_shows_the_prediction_beside_the_result(browser, searched):
    run, summary = searched
    family = family_of(summary)

    def card():
        (shown,) = filter(None, each(browser, "article", "e.offsetHeight ? e.innerText : null"))
        return shown

    assert summary.best.fingerprint in card()
    child = next(
        accepted
        for accepted in events_of(run, DesignAccepted)
        if accepted.parents and accepted.fingerprint in family.keys() - {summary.best.fingerprint}
        if 0.2 < family[accepted.fingerprint].score / family[accepted.parents[0]].score < 0.9
    )
    browser.find_element("css selector", f"label:has([value='{child.fingerprint}'])").click()
    fall = 1 - family[child.fingerprint].score / family[child.parents[0]].score
    assert (
        f"Predicted\n{child.proposal.predicted_improvement:.0%} lower\nMeasured\n{fall:.0%} lower" in card()
    )
    assert all(f"{change.field} {change.old} → {change.new}" in card() for change in child.changes)


def test_each_edge_of_the_lineage_runs_from_a_parents_dot_to_its_childs(browser, searched):
    ends = """[...e.querySelectorAll("path")].map(p => [0, p.getTotalLength()].map(
        at => p.getPointAtLength(at).matrixTransform(p.getScreenCTM())).flatMap(end => [end.x, end.y]))"""
    middle = "(box => [box.x + box.width / 2, box.y + box.height / 2])(e.getBoundingClientRect())"
    family = family_of(searched[1])
    dots = dict(zip(family, each(browser, ".track i", middle), strict=True))
    for training, edges in zip(family.values(), each(browser, ".track", ends), strict=True):
        joins = [dots[parent] + dots[training.fingerprint] for parent in training.parents]
        assert edges == [pytest.approx(join, abs=1) for join in joins]
    assert min(dots, key=lambda name: dots[name][0]) == searched[1].best.fingerprint


def test_the_tables_follow_the_scores(browser, searched):
    summary = searched[1]
    bests = [min(t.score for t in generation.trainings) for generation in summary.generations]
    expected = [
        [str(number), f"{best:.2e}", f"{min(bests[: number + 1]):.2e}"] for number, best in enumerate(bests)
    ]
    assert [row[:3] for row in table(browser, "generations")] == expected
    rows = table(browser, "improvements")
    assert {row[2] for row in expected} <= {row[5] for row in rows}
    assert {parent[:8] for parent in summary.best.parents} <= {row[1] for row in rows}
    assert (rows[-1][2], rows[-1][5], rows[-1][6]) == ("Polish", f"{summary.best.score:.2e}", "67% lower")


def test_the_design_on_the_page_can_be_trained_as_it_is(browser, searched):
    (text,) = each(browser, "#design pre")
    assert fingerprint(AlgorithmSpec.model_validate_json(text)) == searched[1].best.fingerprint


def test_the_page_fits_a_phone(browser):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": False},
    )
    assert each(browser, "html", "e.scrollWidth <= e.clientWidth") == [True]
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_run_has_a_page_after_every_kind_of_event(searched, undrawn):
    entries = entries_of(searched[0])[:-1]
    firsts, lasts = ({entry.type: entry.seq for entry in order} for order in (entries[::-1], entries))
    for length in {*firsts.values(), *lasts.values()}:
        assert heading(page_of(entries[:length], has_writer=True)) == "Running"
    assert heading(page_of(entries)) == "Suspended"


def test_a_failed_run_says_why(run, undrawn):
    summary = search(run, Stage(lambda request: "No."))
    page = page_of(entries_of(run))
    assert heading(page) == "Failed"
    assert summary.reason in unescape(page)


def test_one_training_has_no_search_to_show(run, undrawn):
    search(run, Stage(), generations=1, trainings=1, start=(design(),), polish=False)
    assert re.findall(r'<section id="(\w+)"', page_of(entries_of(run))) == [
        "problem",
        "verdict",
        "solution",
        "design",
    ]


def test_a_fork_that_trains_its_survivors_again_has_a_page(searched, run, undrawn):
    api.fork(searched[0], 1, out=run, effort=2, generations=3, backends=Stage().backends)
    assert page_of(entries_of(run)).count("<article>") == api.show(run).trainings == 12


def test_two_hundred_calls_take_under_five_megabytes(run):
    summary = search(run, Stage(sensible), generations=21, early_stop=False)
    assert summary.llm.calls >= 200
    assert len(page_of(entries_of(run)).encode()) < 5e6


def test_the_example_run_gets_a_page_and_a_link_in_its_place_is_not_followed(tmp_path):
    run, other = shutil.copytree(EXAMPLE, tmp_path / "run"), tmp_path / "other"
    other.write_text("mine")
    (run / "report.html").symlink_to(other)
    page = report(run).read_text("utf-8")
    assert (heading(page), other.read_text()) == ("Converged", "mine")
    assert re.findall(r'<img alt="(\w+)', page)[:4] == ["Solution", "Residual", "Error", "Profiles"]
    assert str(tmp_path) not in page


@pytest.mark.parametrize(
    ("out", "message"),
    [("run/log.sqlite", "ends in .html"), ("run/log.sqlite/page.html", "cannot be written")],
)
def test_a_bad_place_for_the_page_harms_nothing(run, out, message):
    start = start_event().model_copy(update={"source": TASK.statement.scope.source})
    write_log(run, [entry_after(None, start, "user")])
    with pytest.raises(InputError, match=message):
        report(run, out=run.parent / out)
    assert len(entries_of(run)) == 1


def test_a_model_in_subdomains_is_drawn_from_all_of_them(tmp_path, monkeypatch):
    spec = AlgorithmSpec.model_validate(
        {
            "features": {"kind": "spectral", "params": {"degree": 10}},
            "network": "linear",
            "subdomains": {"x": 3},
            "stages": [{"optimizer": "least_squares"}],
        }
    )
    # No polynomial, which any one subdomain would continue over the others.
    task = task_of("""
        fields = ["u"]
        equations = ["u_xx = -81*sin(9*x)"]
        domain.x = [0, 1]
        conditions.boundary = "u = sin(9*x)"
    """)
    stage = Stage(run=jobs.run_job)
    search(tmp_path, stage, task, generations=1, trainings=1, start=(spec,), polish=False)
    drawn = []
    monkeypatch.setattr(charts, "image", drawn.append)
    report(tmp_path)
    solution = drawn[0].series[0]
    assert solution.y == pytest.approx(np.sin(9 * solution.x), abs=1e-5)
