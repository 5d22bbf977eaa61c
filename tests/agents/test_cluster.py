"""A real Ray cluster, which listens on loopback and reaches for nothing else."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

from agentloop import api
from agentloop.errors import InputError
from agentloop.events.types import WorkerLost
from tests.agents import cluster_faults, dying_runtime
from tests.agents.test_workers import ROOT, until
from tests.api.test_surface import ROD
from tests.stand_ins import entries_of, events_of

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="Ray is an optional extra")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks the clouds' metadata addresses where it runs, even with reporting off.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return inherited | {
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join((str(ROOT), *sys.path)),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.urandom(32).hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Even then, Ray would report that reporting is off. This is no address, so nothing is sent.
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        # On any system: use loopback, and do not find this machine's address by a route to a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@pytest.fixture(scope="module")
def head(environment):
    port = free_port()
    # With a count for TPUs, Ray does not detect one, and so never asks for its metadata.
    flags = f'--port={port} --num-cpus=2 --num-gpus=0 --resources={{"TPU":0}} --object-store-memory=80000000'
    flags += " --node-ip-address=127.0.0.1 --include-dashboard=false --disable-usage-stats --no-monitor"
    # Not pytest's folder: the path of a socket must be short.
    with tempfile.TemporaryDirectory() as scratch, (Path(scratch) / "said").open("w+") as said:
        command = [sys.executable, "-um", "ray.scripts.scripts", "start", "--head", "--block", *flags.split()]
        options = {"env": environment, "cwd": scratch, "stdout": said, "start_new_session": True}
        with subprocess.Popen([*command, f"--temp-dir={scratch}"], **options) as process:
            try:
                until(lambda: process.poll() is not None or "--block" in Path(said.name).read_text())
                assert process.poll() is None
                yield f"127.0.0.1:{port}"
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def test_the_digest_is_the_local_one_though_a_worker_is_killed(head, environment, run, tmp_path):
    (tmp_path / "rod.toml").write_text(ROD.source.text)
    options = {"trainings": 2, "generations": 1, "effort": 0.05}
    flags = [*(f"--{name}={value}" for name, value in options.items()), "--json", "--ray", head]
    command = [
        sys.executable,
        "-m",
        dying_runtime.NAME,
        "search",
        tmp_path / "rod.toml",
        "--out",
        run,
        *flags,
    ]
    found = json.loads(subprocess.check_output(command, env=environment, timeout=200))
    assert found["digest"] == api.search(ROD, out=tmp_path / "local", workers=1, **options).summary.digest
    assert len(events_of(run, WorkerLost)) == 1
    assert head not in "".join(entry.payload for entry in entries_of(run))


def test_each_fault_frees_its_core_and_is_told_apart(head, environment):
    command = [sys.executable, "-m", cluster_faults.NAME, head]
    said = subprocess.run(command, env=environment, timeout=100, capture_output=True, text=True).stderr
    raises, hangs, ends, absent, other = json.loads(said.splitlines()[-1])
    assert raises == "WorkerLostError: FileNotFoundError: No such file"
    assert hangs == "WorkerLostError: the worker hung for 2 s"
    assert ends == ["ends", True, [0.25]]
    assert re.match("SuspensionError.*no_such_runtime", absent)
    assert re.match("SuspensionError.*another version", other)


@pytest.mark.parametrize(
    ("address", "device", "said"),
    [
        ("local", "cpu", "HOST:PORT"),
        ("127.0.0.1:{}", "cpu", "refused"),
        ("127.0.0.1:{}", "cuda:1", "assigns"),
    ],
)
def test_a_cluster_that_cannot_be_used_is_refused_before_ray_starts(run, address, device, said):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=said):
            api.search(ROD, out=run, ray=address.format(deaf.getsockname()[1]), device=device)
    assert not run.exists()
