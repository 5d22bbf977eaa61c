"""A training step beside DeepXDE's and JAX's: the same network, points and precision, and one thread.

    python -m benchmarks.step_speed [steps] [start] [gauss-newton] [--device cuda]

Our step is the difference between a long and a short `agentloop train`, by the times in their logs. The
peers' steps are medians, without their start or compilation. It needs Linux and the `benchmark` extra.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.pinn.gauss_newton import damped_solver
from agentloop.pinn.linalg import multiply
from agentloop.pinn.model import Model
from agentloop.pinn.optimizers import OPTIMIZERS
from agentloop.pinn.points import Sampler
from agentloop.pinn.system import System
from agentloop.pinn.trainer import draw_system
from agentloop.problem.files import read_task
from agentloop.problem.task import Task, load
from agentloop.spec.algorithm import AlgorithmSpec
from benchmarks.step_peers import CASES, PEERS, SPECS, median_seconds, sizes_of

SHORT = 48
"""Enough steps for a whole learning curve, so that both runs pay the same for it."""
FLOPS = {"cpu": 6e11, "cuda": 2e13}
"""Roughly what the long run adds."""


def train(case: str, steps: int, device: str) -> tuple[float, float]:
    """The seconds of the training job, and the most gigabytes that one of the run's processes held."""
    with tempfile.TemporaryDirectory() as temporary:
        run = Path(temporary) / "run"
        options = ["--steps", str(steps), "--device", device, "--threads", "1", "--out", run]
        command = [
            sys.executable,
            "-m",
            "agentloop",
            "train",
            CASES[case].task,
            SPECS / f"{case}.json",
            *options,
        ]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(output)
        times = {entry.type: entry.time for entry in read_entries(RunFolder(run)) if "/train/" in entry.key}
    return times["job_finished"] - times["job_started"], usage.ru_maxrss * 1024 / 1e9


def peer_steps(peer: str, device: str) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.step_peers", peer, device, *CASES]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def steps(device: str) -> None:
    peers = [peer_steps(peer, device) for peer in PEERS]
    print("| Case | Points | agentloop, ms | DeepXDE, ms | JAX, ms | Memory, GB |\n|---|--:|--:|--:|--:|--:|")
    for case, *theirs in zip(CASES, *peers, strict=True):
        sizes = sizes_of(case)
        each = 30 * sizes.inside * np.dot(sizes.widths[:-1], sizes.widths[1:])
        more = min(5000, round(FLOPS[device] / each))
        (short, _), (long, memory) = (train(case, count, device) for count in (SHORT, SHORT + more))
        ours = (long - short) / more
        others = " | ".join(f"{1e3 * step:.3g} ({step / ours:.1f}x)" for step in theirs)
        print(f"| `{case}` | {sizes.inside} | {1e3 * ours:.3g} | {others} | {memory:.2f} |", flush=True)


def system_of(task: Task, device: str, network: str, depth: int, width: int, points: int) -> System:
    spec = AlgorithmSpec.model_validate(
        {
            "network": {"kind": network, "params": {"depth": depth, "width": width}},
            "sampling": {"kind": "sobol", "params": {"points": points}},
        }
    )
    rng = np.random.default_rng(0)
    model = Model.draw(task.problem, task.facts, spec, rng, device)
    return draw_system(model, 0, Sampler(model, 0, rng))


def start(device: str) -> None:
    task = load(read_task("wave"))
    print("| From a design to the end of its first step | Seconds |\n|---|--:|")
    shapes = [("mlp", 2, 8), ("mlp", 3, 37), ("mlp", 6, 150), ("modified_mlp", 4, 50), ("piratenet", 2, 90)]
    for index, (network, depth, width) in enumerate(shapes):
        begun = time.perf_counter()
        system = system_of(task, device, network, depth, width, 1024)
        float(next(OPTIMIZERS["adam"](system.model.spec.stages[0], 1, system.parameters).run(system)).loss)
        seconds = time.perf_counter() - begun
        print(f"| {network} {depth} x {width}, {'warm' if index else 'cold'} process | {seconds:.2f} |")


def gemm_rates(device: str) -> dict[str, float]:
    matrix = torch.rand(size := 1200 if device == "cpu" else 8000, size, dtype=torch.float64, device=device)
    ways = {"torch": lambda: float((matrix @ matrix)[0, 0])}
    if device == "cpu":
        ways["NumPy"] = lambda: matrix.numpy() @ matrix.numpy()
        ways["agentloop"] = partial(multiply, matrix, matrix, torch.empty_like(matrix))
    return {name: 2 * size**3 / median_seconds(way, device, 0.5) for name, way in ways.items()}


def gauss_newton_step(system: System, residuals: torch.Tensor) -> float:
    return float(damped_solver(system.jacobian())(1e-2)(residuals)[0])


def gauss_newton(device: str) -> None:
    """Only the symmetric half of the product, and Cholesky's factorization, count as operations."""
    task, rates = load(read_task("burgers")), gemm_rates(device)
    print("GEMM in float64, GFLOP/s:", ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in rates.items()))
    print(
        "\n| Jacobian, product and solve | Matrix | ms | GFLOP/s | Of the best GEMM |\n|---|--:|--:|--:|--:|"
    )
    for depth, width, points in ((4, 14, 1500), (4, 20, 2000), (3, 32, 3000), (3, 40, 1000)):
        system = system_of(task, device, "mlp", depth, width, points)
        residuals = system.residuals(record=True)
        seconds = median_seconds(partial(gauss_newton_step, system, residuals), device, 1)
        small, large = sorted(shape := (len(residuals), len(system.parameters)))
        rate = (large * small**2 + small**3 / 3) / seconds
        figures = f"{1e3 * seconds:.3g} | {rate / 1e9:.0f} | {rate / max(rates.values()):.0%}"
        print(f"| {depth} x {width} | {shape[0]} x {shape[1]} | {figures} |")


PARTS = {"steps": steps, "start": start, "gauss-newton": gauss_newton}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--device", choices=list(FLOPS), default="cpu")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(PARTS):
        parser.error(f"the parts are: {', '.join(PARTS)}")
    torch.set_num_threads(1)
    with threadpool_limits(1), torch.inference_mode():
        for part in arguments.parts or PARTS:
            PARTS[part](arguments.device)
            print()


if __name__ == "__main__":
    main()
