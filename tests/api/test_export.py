"""What `export` writes, read back by other programs."""

import csv
import json
import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose

import agentloop
from agentloop import InputError, Task
from agentloop.cli import main
from agentloop.pinn import exporting
from agentloop.pinn.jobs import run_job
from agentloop.spec.identity import fingerprint
from tests.agents.test_workers import ROOT
from tests.api.test_surface import PLATE, SPECTRAL
from tests.stand_ins import Stage

WITHOUT_THE_PACKAGE = """
import sys
sys.modules["agentloop"] = None
import torch
model = torch.export.load(sys.argv[1]).module()
points = torch.tensor([[10.5, 0.25], [13, -1], [14, 0.5]], requires_grad=True)
values = model(points)
print([values[:, 0].tolist(), torch.autograd.grad(values.sum(), points)[0].tolist()])
"""


def trained_here(task, out):
    """The real runtime, without the wait for a worker to start."""
    quadratic = SPECTRAL | {"features": {"kind": "spectral", "params": {"degree": 2}}}
    return agentloop.train(task, quadratic, out=out, backends=Stage(run=run_job).backends)


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    run = trained_here(PLATE, tmp_path_factory.mktemp("plate"))
    assert main(["export", str(run.folder), "--expr", "2*T_y", "--grid", "81"]) == 0
    return run


def test_the_program_runs_and_differentiates_where_the_package_cannot_be_imported(plate):
    model = plate.folder / "export/model.pt2"
    values, slopes = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_THE_PACKAGE, model]))
    assert_allclose(values, [410.1875, 468, 495.75], rtol=1e-10)
    assert_allclose(slopes, [[21, -0.5], [26, 2], [28, -1]], rtol=1e-6)
    with zipfile.ZipFile(model) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert str(ROOT).encode() not in content
    assert sys.prefix.encode() not in content


def test_the_mesh_has_the_hole_and_the_fields(plate):
    mesh = meshio.read(plate.folder / "export/fields.vtu")
    x, y, _ = mesh.points.T
    assert_allclose(mesh.point_data["T"], 300 + x**2 - y**2, rtol=1e-10)
    assert_allclose(mesh.point_data["2*T_y"], -4 * y, atol=1e-7)
    assert np.hypot(x - 12, y).min() > 0.4999
    quads = mesh.cells_dict["quad"]
    # The shoelace formula gives this only if the corners go round each cell.
    area = (x[quads] * y[np.roll(quads, -1, 1)] - y[quads] * x[np.roll(quads, -1, 1)]).sum() / 2
    assert 8 - np.pi * 0.55**2 < area < 8 - np.pi * 0.5**2


def test_the_design_and_the_trainings_are_those_of_the_run(plate):
    folder, best = plate.folder / "export", plate.summary.best
    spec = agentloop.AlgorithmSpec.model_validate_json((folder / "spec.json").read_text())
    assert fingerprint(spec) == best.fingerprint
    (row,) = csv.DictReader((folder / "trainings.csv").read_text().splitlines())
    assert (float(row["physics"]), row["mse"]) == (best.metrics.physics, "")
    assert json.loads((folder / "agentloop.json").read_text())["coordinates"] == ["x", "y"]


def test_time_gives_frames_and_a_fourth_coordinate_is_held_at_its_middle(run, monkeypatch):
    monkeypatch.setattr(exporting, "exported", lambda _: b"")
    domain = {"a": (0, 1), "t": (1, 3), "b": (0, 2), "c": (0, 3), "d": (0, 4)}
    task = Task(fields="u", equations="u_t = a", domain=domain, conditions={"t = 1": "u = a + b*c + d"})
    folder = agentloop.export(trained_here(task, run).folder, grid=3, frames=3)
    frames = ElementTree.parse(folder / "fields.pvd").findall("Collection/DataSet")
    assert [float(frame.get("timestep")) for frame in frames] == [1, 2, 3]
    for frame in frames:
        mesh = meshio.read(folder / frame.get("file"))
        a, b, c = mesh.points.T
        assert_allclose(mesh.point_data["u"], a * float(frame.get("timestep")) + b * c + 2, atol=1e-6)
        assert len(mesh.cells_dict["hexahedron"]) == 8


def test_nothing_but_an_earlier_export_is_replaced(plate, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "exported", lambda _: b"")
    (tmp_path / "spec.json").write_text("mine")
    with pytest.raises(InputError, match="not from an export"):
        agentloop.export(plate.folder, out=tmp_path, grid=5)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("spec.json", "mine")]
    for side in (5, 9):
        mesh = meshio.read(agentloop.export(plate.folder, out=tmp_path / "new", grid=side) / "fields.vtu")
        assert len(set(mesh.points[:, 0])) == side


@pytest.mark.parametrize("options", [{"grid": 1}, {"grid": 10**5}, {"expressions": ["v"]}])
def test_bad_input_leaves_the_earlier_export(plate, options):
    before = {path: path.read_bytes() for path in (plate.folder / "export").iterdir()}
    with pytest.raises(InputError):
        agentloop.export(plate.folder, **options)
    assert {path: path.read_bytes() for path in (plate.folder / "export").iterdir()} == before
