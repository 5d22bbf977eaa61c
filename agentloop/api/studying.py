"""Tasks x arms x seeds. Each cell is an ordinary run, and all of them share one executor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import anyio

from agentloop.agents.reuse import ReusingExecutor
from agentloop.api.blocking import run_blocking
from agentloop.api.comparing import Entrant, tabulate
from agentloop.api.hosting import (
    DEFAULT_BACKENDS,
    Backends,
    Hardware,
    Venue,
    most_jobs,
    on_ray,
    open_crew,
    open_hardware,
)
from agentloop.api.scoring import Judge
from agentloop.api.searching import USER, resume_async
from agentloop.api.study_file import Arm, Study, read_study
from agentloop.api.tasks import open_sound_task
from agentloop.errors import InputError
from agentloop.events.entry import entry_after
from agentloop.events.folder import RunFolder
from agentloop.events.log import open_writer, read_entries
from agentloop.events.settings import Operations
from agentloop.events.types import RunStarted
from agentloop.evolution.fold import Fold
from agentloop.evolution.policy import policy_version
from agentloop.evolution.state import State
from agentloop.llm.settings import SAMPLERS
from agentloop.problem.blinding import blinded
from agentloop.problem.files import read_task
from agentloop.problem.source import TaskSource
from agentloop.report.comparison import Comparison
from agentloop.report.plain import number, plain

GENERATION_ZERO = "_generation-zero"
RUNS_PER_WORKER = 3
"""Under way at a time, so that a worker has a job while some runs wait for their designers or their twins."""
_ONLY_GENERATION_ZERO = {"generations": 1, "polish": False, "tolerance": None, "early_stop": False}


class Outcome(NamedTuple):
    folder: Path
    comparison: Comparison
    unfinished: int
    """The cells that have not ended, begun or not."""


class _Cell(NamedTuple):
    task: str
    arm: str
    folder: RunFolder
    start: RunStarted
    """Without the designs of a shared generation zero."""
    operations: Operations
    zero: "_Cell | None" = None

    def state(self) -> State | None:
        entries = list(read_entries(self.folder)) if self.folder.log.exists() else []
        return Fold.of(entries).state if entries else None


def study(
    file: Path,
    *,
    out: Path | None = None,
    references: Path | None = None,
    tasks: Sequence[str | Path] = (),
    train: bool = True,
    ray: str | None = None,
    progress: TextIO | None = None,
    backends: Backends = DEFAULT_BACKENDS,
    **options: Any,
) -> Outcome:
    """Run the cells that have not ended, unless `train` is off. Then score all, and write the tables."""
    planned, folder = read_study(Path(file), options, tasks), Path(out or Path("traces", Path(file).stem))
    sources = {name: read_task(task) for name, task in planned.tasks.items()}
    judges = {name: Judge(source, references) for name, source in sources.items()}
    cells = [cell for name, source in sources.items() for cell in _cells(planned, name, source, folder)]
    zeros = list({cell.zero.folder: cell.zero for cell in cells if cell.zero}.values())
    states = {cell.folder: cell.state() for cell in (*zeros, *cells)}
    for cell in (*zeros, *cells):
        _check_unchanged(cell, states[cell.folder])
    todo = [cell for cell in cells if not ((state := states[cell.folder]) and state.ending)]
    if todo and train:
        running = _Running(planned, backends if ray is None else on_ray(ray, backends), progress, len(todo))
        running.note(f"{len(todo)} of {len(cells)} runs to do, in {folder}.")
        for name in (name for name, judge in judges.items() if not judge.reference):
            running.note(f"Warning: {name} has no reference, so its runs are compared by their residuals.")
        # Seed by seed, so that a study which is stopped early is still balanced.
        arms, seeds = list(planned.arms), planned.file.seeds
        todo.sort(key=lambda cell: (seeds.index(cell.start.settings.seed), arms.index(cell.arm)))
        reusable = [cell for cell in (*zeros, *cells) if states[cell.folder]]
        run_blocking(partial(running.run_all, todo, reusable))
        states |= {cell.folder: cell.state() for cell in todo}
    entrants = [Entrant(cell.task, cell.arm, cell.folder) for cell in cells if states[cell.folder]]
    if not entrants:
        raise InputError(f"No run of this study has begun in {folder}.")
    unfinished = sum(not ((state := states[cell.folder]) and state.ending) for cell in cells)
    return Outcome(folder, tabulate(entrants, judges, folder, timed=planned.file.alone), unfinished)


def _cells(planned: Study, name: str, source: TaskSource, folder: Path) -> Iterator[_Cell]:
    opened = open_sound_task(blinded(source) if planned.file.blind else source)

    def cell(label: str, arm: Arm, seed: int, zero: _Cell | None = None) -> _Cell:
        try:
            start = opened.first_event(arm.settings, [{"seed": seed}])
        except InputError as error:
            needs_sight = planned.file.blind and arm.settings.objective in ("mse", "pareto")
            advice = " A study hides references from its runs unless it says blind = false." * needs_sight
            raise InputError(f"{name}, {label}: {error}{advice}") from None
        return _Cell(
            name, label, RunFolder(folder / name / label / f"seed-{seed}"), start, arm.operations, zero
        )

    first = Arm.of([*planned.common.layers, _ONLY_GENERATION_ZERO])
    for label, arm in planned.arms.items():
        for seed in planned.file.seeds:
            zero = cell(GENERATION_ZERO, first, seed) if planned.file.share_generation_zero else None
            yield cell(label, arm, seed, zero)


def _check_unchanged(cell: _Cell, state: State | None) -> None:
    """A table must not mix what an earlier version of the file asked for with what it asks for now."""
    if state is None:
        return
    changed = [name for name, value in cell.start.settings if value != getattr(state.settings, name)]
    if cell.zero:
        changed = [name for name in changed if name != "start"] + ["start"] * (not state.settings.start)
    changed += ["task"] * (state.start.source != cell.start.source)
    for agent, logged in state.opened.operations.designers.items() if state.opened else ():
        wanted = cell.operations.designers[agent]
        changed += [
            name for name in ("llm", "temperature", "reasoning_effort") if logged[name] != wanted[name]
        ]
    if changed:
        raise InputError(
            f"{cell.folder.path} was run with another {changed[0]}. Choose another --out, or remove that run."
        )


@dataclass
class _Running:
    planned: Study
    backends: Backends
    progress: TextIO | None
    total: int
    done: int = 0
    turns: dict[RunFolder, anyio.Lock] = field(default_factory=dict)

    def note(self, text: str) -> None:
        if self.progress:
            print(plain(text), file=self.progress, flush=True)

    async def run_all(self, todo: Sequence[_Cell], reusable: Sequence[_Cell]) -> None:
        operations, jobs = self.planned.common.operations, most_jobs(self.planned.common.settings)
        async with open_hardware(operations, jobs * len(todo), self.backends) as hardware:
            # A missing key must not wait to be found until its arm's turn.
            for cell in {cell.arm: cell for each in todo for cell in (each, each.zero) if cell}.values():
                async with open_crew(hardware._replace(operations=cell.operations), Venue(self.backends)):
                    pass
            if not self.planned.file.alone:
                lanes = RUNS_PER_WORKER * self.backends.places(hardware.operations)
                return await self._share(iter(todo), lanes, _reusing(hardware, reusable))
        return await self._lane(iter(todo), None)

    async def _share(self, todo: Iterator[_Cell], lanes: int, hardware: Hardware) -> None:
        async with anyio.create_task_group() as running:
            for _ in range(lanes):
                running.start_soon(self._lane, todo, hardware)

    async def _lane(self, todo: Iterator[_Cell], hardware: Hardware | None) -> None:
        for cell in todo:
            said = await self._run(cell, hardware)
            self.done += 1
            self.note(f"[{self.done}/{self.total}] {cell.folder.path}: {said}")

    async def _run(self, cell: _Cell, hardware: Hardware | None) -> str:
        start = cell.start
        if cell.zero and not cell.state():
            async with self.turns.setdefault(cell.zero.folder, anyio.Lock()):
                said = await self._run(cell.zero, hardware)
            zero = cell.zero.state()
            if not (zero and zero.history.trainings):
                return f"not begun, as its generation zero is {said}"
            shared = tuple(training.design.proposal.spec for training in zero.history.trainings)
            start = start.model_copy(update={"settings": start.settings.model_copy(update={"start": shared})})
        async with open_writer(cell.folder) as log:
            if not log.last:
                await log.extend([entry_after(None, start, USER)])
        options = _options(cell.operations)
        _, summary = await resume_async(
            cell.folder.path, hardware=hardware, backends=self.backends, **options
        )
        if summary.reason:
            return f"{summary.status}. {summary.reason}"
        return f"{summary.verdict}, estimate {number(summary.error_estimate)}"


def _options(operations: Operations) -> dict[str, Any]:
    name = operations.designers["proposal"]["llm"]
    designers = {"baseline": name} if name in SAMPLERS else {"agents": operations.designers}
    return operations.model_dump(exclude={"designers", "threads"}) | designers


def _reusing(hardware: Hardware, cells: Sequence[_Cell]) -> Hardware:
    executor = ReusingExecutor(hardware.executor)
    for cell in cells:
        entries = list(read_entries(cell.folder))
        opened = Fold.of(entries).state.opened
        # Another release or another device may give other bytes.
        if opened and (opened.policy, opened.operations.device) == (
            policy_version(),
            hardware.operations.device,
        ):
            executor.recall(cell.folder, cell.start.source, entries)
    return hardware._replace(executor=executor)
