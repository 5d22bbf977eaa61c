"""Fills the page's templates. Jinja escapes every value that is not `Markup`."""

import itertools
import re
from datetime import UTC, datetime
from typing import Any

import jinja2
import numpy as np

from agentloop.problem.task import Task
from agentloop.report import descent, result
from agentloop.report.page import charts, mathematics
from agentloop.report.page.chronicle import Chronicle
from agentloop.report.page.fields import Survey
from agentloop.report.page.inferred import inferred_plots
from agentloop.report.page.lineage import graph
from agentloop.report.page.search import front_plot, search_plots, standings
from agentloop.report.plain import duration, number, plain
from agentloop.spec.identity import describe

_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""Controls, and the marks that reverse the text around them."""


def _visible(value: object) -> object:
    return _UNSEEN.sub(lambda match: plain(match[0]), value) if type(value) is str else value


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "duration": duration,
        "dollars": result.dollars,
        "thousands": "{:,}".format,
        "describe": describe,
        "image": charts.image,
        "symbol": mathematics.symbol,
        "math": mathematics.math,
    }
    environment.globals |= {"gain": descent.gain, "measured": result.measured}
    return environment


@np.errstate(all="ignore")  # A model or a formula may have no value at some point of a grid.
def render(chronicle: Chronicle, task: Task, survey: Survey | None) -> str:
    """There is no survey until the run has a model."""
    summary, family = chronicle.summary, descent.family_of(chronicle.summary)
    exchanges = chronicle.exchanges.values()
    values: dict[str, Any] = {
        "chronicle": chronicle,
        "summary": summary,
        "best": summary.best,
        "family": family,
        "task": task,
        "document": task.statement.scope.document,
        "typeset": mathematics.Typesetter(task.statement.scope),
        "began": datetime.fromtimestamp(chronicle.began, UTC),
        "score_name": descent.score_name(summary.objective),
        "stopped": summary.stopped and result.STOP_REASONS[summary.stopped],
        "is_search": not result.trains_one_design(summary),
        "systems": list(dict.fromkeys(prompt.system for each in exchanges for prompt in each.prompts)),
        "calls": [(key, list(group)) for key, group in itertools.groupby(exchanges, lambda e: e.generation)],
        "solution_plots": [],
        "inferred_plots": [],
    }
    if best := summary.best:
        values |= {
            "search_plots": list(search_plots(chronicle, family, best)),
            "front": summary.pareto_front and front_plot(family, summary.pareto_front, best),
            "standings": standings(chronicle, family),
            "nodes": graph(chronicle, family, best),
        }
    if survey:
        values |= {"solution_plots": survey.plots(), "inferred_plots": list(inferred_plots(survey))}
    return _environment().get_template("page.html").render(values)
