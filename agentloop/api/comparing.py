"""Runs side by side. A study ends with this too."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agentloop.api.scoring import Judge
from agentloop.errors import InputError
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.events.settings import SearchSettings
from agentloop.evolution.fold import Fold
from agentloop.evolution.state import State
from agentloop.llm.settings import DesignerSettings
from agentloop.problem.blinding import blinded
from agentloop.problem.source import TaskSource
from agentloop.report import comparison_tables as tables
from agentloop.report.comparison import Comparison, compared
from agentloop.report.comparison_rows import row
from agentloop.report.summary import seconds_open


class Entrant(NamedTuple):
    task: str
    arm: str
    folder: RunFolder


def compare(runs: Sequence[Path], *, references: Path | None = None, out: Path | None = None) -> Comparison:
    """Runs that differ only in their seed or their task are one arm. The first run's arm is the yardstick."""
    folders = list({Path(run).resolve(): RunFolder(Path(run)) for run in runs}.values())
    if not folders:
        raise InputError("Give at least one run.")
    states = [Fold.of(read_entries(folder)).state for folder in folders]
    tasks, arms = _task_names(states), _arm_names(states)
    seeds = [state.settings.seed for state in states]
    if len(set(zip(tasks, arms, seeds, strict=True))) < len(states):
        # They differ in something else, such as their prompts.
        arms = [os.fspath(folder.path) for folder in folders]
    sources: dict[str, TaskSource] = {}
    for task, state in zip(tasks, states, strict=True):
        if task not in sources or sources[task] == blinded(sources[task]):
            sources[task] = state.start.source
    judges = {task: Judge(source, references) for task, source in sources.items()}
    return tabulate(map(Entrant, tasks, arms, folders), judges, out, timed=True)


def _task_names(states: Sequence[State]) -> list[str]:
    """Different problems of one name are numbered."""
    versions: dict[str, list[TaskSource]] = {}
    names = []
    for state in states:
        blind, seen = blinded(state.start.source), versions.setdefault(state.start.name, [])
        problem = blind.model_copy(update={"file_name": "", "text": blind.text.strip()})
        seen += [problem] * (problem not in seen)
        names.append(state.start.name + (f" ({seen.index(problem) + 1})" if problem != seen[0] else ""))
    return names


def _arm_names(states: Sequence[State]) -> list[str]:
    """The designer, and the settings in which a run differs both from others and from the defaults."""

    def traits(state: State) -> dict[str, object]:
        designers = list(state.opened.operations.designers.values()) if state.opened else []
        own = {
            name: "/".join(dict.fromkeys(str(d[name]) for d in designers)) for d in designers for name in d
        }
        return own | state.settings.model_dump(exclude={"seed"}) | {"start": len(state.settings.start)}

    usual = DesignerSettings().model_dump() | SearchSettings().model_dump() | {"start": 0}
    described = list(map(traits, states))
    varying = [name for name in described[0] if len({str(each.get(name)) for each in described}) > 1]

    def name(each: Mapping[str, object]) -> str:
        unusual = [trait for trait in varying if str(each.get(trait)) != str(usual.get(trait))]
        words = (f"{trait}={each.get(trait)}" for trait in unusual if each.get(trait) != each.get("llm"))
        return " ".join((str(each.get("llm", "builtin")), *words))

    return list(map(name, described))


def tabulate(
    entrants: Iterable[Entrant], judges: Mapping[str, Judge], out: Path | None, *, timed: bool
) -> Comparison:
    rows = []
    for task, arm, folder in entrants:
        has_writer, entries, judge = folder.has_writer(), list(read_entries(folder)), judges[task]
        labels = {
            "task": task,
            "arm": arm,
            "run": str(folder.path),
            "seconds": seconds_open(entries) if timed else None,
        }
        scoring = partial(judge.errors, folder) if judge.reference else None
        rows.append(row(Fold.of(entries), labels, scoring, judge.constants, has_writer))
    comparison = compared(rows, {row.task: judges[row.task].reference for row in rows})
    if out:
        _write(comparison, Path(out))
    return comparison


def _write(comparison: Comparison, out: Path) -> None:
    from agentloop.report.comparison_plot import plot

    page = f"{tables.markdown(comparison)}\n\n![Best-so-far error against work](best-so-far.png)\n"
    contents = {
        "results.md": page.encode(),
        "arms.csv": tables.standings_csv(comparison).encode(),
        "runs.csv": tables.rows_csv(comparison).encode(),
        "best-so-far.png": plot(comparison),
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (out / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"The tables cannot be written to {out}: {error.strerror}.") from error
