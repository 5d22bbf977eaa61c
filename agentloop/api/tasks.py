"""Reading and checking a task. This loads sympy, which the commands that only read a log never need."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agentloop.api import building
from agentloop.api.options import Layer, search_settings
from agentloop.api.starting import check_against
from agentloop.errors import InputError
from agentloop.events.settings import SearchSettings
from agentloop.events.types import RunStarted
from agentloop.problem.check import CheckReport
from agentloop.problem.check import check as check_task
from agentloop.problem.source import TaskSource
from agentloop.problem.task import Task, load

_ALGEBRA = threading.Lock()
"""Runs that start together take turns: sympy is not safe in threads, and they often have the same task."""


class OpenTask(NamedTuple):
    source: TaskSource
    task: Task
    report: CheckReport

    def first_event(self, base: SearchSettings, layers: Sequence[Layer]) -> RunStarted:
        """Of a run with these settings, which must suit the task."""
        facts, has_reference = self.task.facts, _can_score(self.task)
        settings = search_settings(base, layers, has_reference=has_reference)
        check_against(settings, facts)
        return RunStarted(
            name=self.task.name,
            source=self.source,
            facts=facts,
            has_reference=has_reference,
            settings=settings,
        )


def open_task(task: building.Task | str | Path | TaskSource) -> OpenTask:
    source = task if isinstance(task, TaskSource) else building.source_of(task)
    with _ALGEBRA:
        return OpenTask(source, *_checked(source.model_dump_json()))


@lru_cache(maxsize=8)
def _checked(source_json: str) -> tuple[Task, CheckReport]:
    loaded = load(TaskSource.model_validate_json(source_json))
    return loaded, check_task(loaded)


@lru_cache(maxsize=8)
def _can_score(task: Task) -> bool:
    """Whether a relative error can be measured. A reference may give only constants, or only zeros."""
    columns = task.reference.table()[1].values() if task.reference else ()
    return any(np.nan_to_num(column).any() for column in columns)


def open_sound_task(task: building.Task | str | Path | TaskSource) -> OpenTask:
    opened = open_task(task)
    if opened.report.errors:
        raise InputError("\n".join(opened.report.errors))
    return opened


def check(task: building.Task | str | Path) -> CheckReport:
    """The problem as understood, with its mistakes. `task` is a file, or the name of a shipped task."""
    return open_task(task).report
