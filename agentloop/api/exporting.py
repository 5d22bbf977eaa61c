"""Writing a run's result in forms that need nothing of this package."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import orjson

from agentloop.api.runs import open_run
from agentloop.errors import InputError
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.evolution.fold import Fold
from agentloop.report import vtk
from agentloop.report.plain import one_line
from agentloop.report.spreadsheet import as_csv
from agentloop.report.summary import Summary

if TYPE_CHECKING:
    from agentloop.pinn.solution import Solution

File = tuple[str, bytes]
MANIFEST = "agentloop.json"
_SIDES = {1: 1001, 2: 201, 3: 41}
"""Points along each side of the grid, by its dimension."""
_MOST_POINTS = 5_000_000


def export(
    run: str | Path,
    *,
    out: str | Path | None = None,
    grid: int | None = None,
    frames: int = 21,
    expressions: Sequence[str] = (),
) -> Path:
    """Write the model, the design, the fields and the trainings to a folder, by default `export` in the run.

    `grid` counts points along each side, and `frames` the times. Each expression adds a field.
    """
    found, folder = open_run(run), RunFolder(Path(run))
    target = Path(out or folder.path / "export")
    if (best := found.summary.best) is None:
        raise InputError("This run has no trained model yet.")
    if not out and target.is_symlink():
        raise InputError(f"{target} is a link, and a run may be someone else's. Choose a folder with --out.")

    from agentloop.pinn.solution import Solution

    solution = Solution(Fold(next(read_entries(folder))).state.start.source, folder.load_model(best.model))
    view = _View(solution, grid, frames)

    def files() -> Iterator[File]:
        from agentloop.pinn.exporting import exported

        yield from view.files([*solution.outputs, *expressions])
        yield "model.pt2", exported(solution)
        yield "spec.json", best.spec.model_dump_json(indent=2).encode()
        yield "trainings.csv", as_csv(found.trainings()).encode()

    _write(target, itertools.chain([(MANIFEST, _manifest(found.summary, solution, view))], files()))
    return target


class _View:
    """Two coordinates make a plane. Of more, time gives frames and the first three others the grid."""

    def __init__(self, solution: "Solution", side: int | None, frames: int) -> None:
        self._solution, names = solution, solution.coordinates
        time = solution.model.time_axis if len(names) > 2 else None
        self.time = None if time is None else names[time]
        others = [name for name in names if name != self.time]
        self.axes = others[:3]
        self.held = {name: sum(solution.bounds[name]) / 2 for name in others[3:]}
        self._side, self._frames = _SIDES[len(self.axes)] if side is None else side, frames
        most = int(_MOST_POINTS ** (1 / len(self.axes)))
        if not 2 <= self._side <= most:
            raise InputError(
                f"--grid {side}: in {len(self.axes)} dimensions, give 2 to {most} points a side."
            )
        if not 2 <= frames <= 1000:
            raise InputError(f"--frames {frames}: give 2 to 1000.")

    def files(self, expressions: Sequence[str]) -> Iterator[File]:
        solution = self._solution
        sides = np.meshgrid(*(np.linspace(*solution.bounds[n], self._side) for n in self.axes), indexing="ij")
        at = {name: ends[0] for name, ends in solution.bounds.items()} | self.held
        columns = at | dict(zip(self.axes, (side.ravel() for side in sides), strict=True))
        points = np.column_stack(np.broadcast_arrays(*columns.values()))
        cells = vtk.cells_of(sides[0].shape)
        cells = cells[solution.contains(points)[cells].all(axis=1)]
        # A cell can have its corners in the region and still lie across a slit.
        cells = cells[solution.contains((points[cells[:, 0]] + points[cells.max(axis=1)]) / 2)]
        used, corners = np.unique(cells, return_inverse=True)
        points, shown = points[used], [solution.coordinates.index(name) for name in self.axes]

        def mesh() -> bytes:
            values = solution.masked(points, expressions).T
            fields = {one_line(name, 200): column for name, column in zip(expressions, values, strict=True)}
            return vtk.mesh(points[:, shown], corners.reshape(cells.shape), fields)

        if self.time is None:
            yield "fields.vtu", mesh()
            return
        times = np.linspace(*solution.bounds[self.time], self._frames).tolist()
        frames = {f"fields_{index:03}.vtu": time for index, time in enumerate(times)}
        for name, time in frames.items():
            points[:, solution.coordinates.index(self.time)] = time
            yield name, mesh()
        yield "fields.pvd", vtk.series(frames)


def _manifest(summary: Summary, solution: "Solution", view: _View) -> bytes:
    told = {"task", "status", "digest", "verdict", "error_estimate", "unknowns", "uncertainties"}
    described = {
        "coordinates": solution.coordinates,
        "outputs": solution.outputs,
        "bounds": solution.bounds,
        "grid": {"axes": view.axes, "time": view.time, "held": view.held},
        **orjson.loads(summary.model_dump_json(include=told)),
        "torch": version("torch"),
    }
    return orjson.dumps(described, option=orjson.OPT_INDENT_2)


def _write(target: Path, files: Iterable[File]) -> None:
    """All are made before any is put in place, and only those of an earlier export are replaced."""
    try:
        target.mkdir(parents=True, exist_ok=True)
        is_an_export = (target / MANIFEST).is_file()
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target) as scratch:
            for name, content in files:
                if (target / name).exists() and not is_an_export:
                    raise InputError(
                        f"{target / name} exists, and is not from an export. Choose another --out."
                    )
                Path(scratch, name).write_bytes(content)
            for draft in sorted(Path(scratch).iterdir()):
                draft.replace(target / draft.name)
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror}. Choose another --out.") from error
