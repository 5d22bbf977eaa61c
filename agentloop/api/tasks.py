"""Reading and checking a task. This loads sympy, which the commands that only read a log never need."""

import threading
from functools import lru_cache
from pathlib import Path

import numpy as np

from agentloop.api import building
from agentloop.problem.check import CheckReport
from agentloop.problem.check import check as check_task
from agentloop.problem.source import TaskSource
from agentloop.problem.task import Task, load

_ALGEBRA = threading.Lock()
"""Runs that start together take turns: sympy is not safe in threads, and they often have the same task."""


def open_task(task: building.Task | str | Path) -> tuple[TaskSource, Task, CheckReport]:
    source = building.source_of(task)
    with _ALGEBRA:
        return source, *_checked(source.model_dump_json())


@lru_cache(maxsize=8)
def _checked(source_json: str) -> tuple[Task, CheckReport]:
    loaded = load(TaskSource.model_validate_json(source_json))
    return loaded, check_task(loaded)


def can_score(task: Task) -> bool:
    """Whether a relative error can be measured. A reference may give only constants, or only zeros."""
    columns = task.reference.table()[1].values() if task.reference else ()
    return any(np.nan_to_num(column).any() for column in columns)


def check(task: building.Task | str | Path) -> CheckReport:
    """The problem as understood, with its mistakes. `task` is a file, or the name of a shipped task."""
    return open_task(task)[2]
