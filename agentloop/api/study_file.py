"""A study file, checked in full before anything runs."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeInt

from agentloop.api import options as layering
from agentloop.api.options import Layer
from agentloop.errors import InputError
from agentloop.events.settings import Operations, SearchSettings
from agentloop.record import Record

_BUDGET = ("generations", "trainings", "effort", "steps", "polish")
_NOT_OF_AN_ARM = ("workers", "device")
_MOST_SEEDS = 1000


def _counted(seeds: object) -> object:
    return list(range(min(seeds, _MOST_SEEDS + 1))) if type(seeds) is int else seeds


class StudyFile(Record):
    tasks: tuple[str, ...] = Field(min_length=1)
    seeds: Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_counted)] = Field(
        (0,), min_length=1, max_length=_MOST_SEEDS
    )
    blind: bool = True
    share_generation_zero: bool = False
    alone: bool = False
    """One run at a time, on fresh workers and with nothing reused, so that its seconds mean something."""
    settings: dict[str, Any] = {}
    arms: dict[str, dict[str, Any]] = Field({"search": {}}, min_length=1)


class Arm(NamedTuple):
    layers: Sequence[Layer]
    settings: SearchSettings
    operations: Operations

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "Arm":
        settings = layering.search_settings(SearchSettings(), layers, has_reference=True)
        return cls(layers, settings, layering.operations(Operations(), layers))


class Study(NamedTuple):
    file: StudyFile
    tasks: Mapping[str, str | Path]
    """By the name of their folder."""
    common: Arm
    arms: Mapping[str, Arm]


def read_study(path: Path, options: Layer, tasks: Sequence[str | Path] = ()) -> Study:
    """`options` override the file's settings, and an arm overrides both. `tasks` replace the file's."""
    flags = layering.checked(options)
    return layering.read_file(path, lambda text: _study(tomllib.loads(text), Path(path).parent, flags, tasks))


def _study(tables: Layer, folder: Path, flags: Layer, tasks: Sequence[str | Path]) -> Study:
    file = layering.validated(StudyFile, tables)
    if any("seed" in layer for layer in (file.settings, flags, *file.arms.values())):
        raise InputError("A study has no `seed`. Write seeds = 5, or seeds = [0, 1], above its tables.")
    if file.alone and file.share_generation_zero:
        raise InputError("Runs that are timed `alone` share nothing, so not generation zero either.")
    # A bare name is that of a shipped task.
    given = tasks or [task if re.fullmatch(r"[\w-]+", task) else folder / task for task in file.tasks]
    for what, names in (("task", [Path(t).stem for t in given]), ("arm", file.arms), ("seed", file.seeds)):
        folded = [str(name).casefold() for name in names]
        if twice := [name for name in folded if folded.count(name) > 1]:
            raise InputError(f"The {what} {twice[0]} is given twice.")
    common = Arm.of([layering.checked(file.settings, folder), flags])
    arms = {}
    for name, own in file.arms.items():
        try:
            arms[name] = _arm(name, layering.checked(own, folder), common, file)
        except InputError as error:
            raise InputError(f"arms.{name}: {error}") from None
    return Study(file, {Path(task).stem: task for task in given}, common, arms)


def _arm(name: str, own: Layer, common: Arm, file: StudyFile) -> Arm:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        raise InputError("The name of an arm is also a folder's. Use letters, digits, - and _.")
    arm = Arm.of([*common.layers, own])
    differing = [key for key in _BUDGET if getattr(arm.settings, key) != getattr(common.settings, key)]
    if differing := differing + [key for key in _NOT_OF_AN_ARM if key in own]:
        raise InputError(f"All arms have the same budget and machine. Set {differing[0]} under [settings].")
    if file.share_generation_zero and (mine := [key for key in ("start", "allow", "deny") if key in own]):
        raise InputError(f"An arm that shares generation zero cannot have a {mine[0]} of its own.")
    return arm
