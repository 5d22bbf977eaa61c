"""The eight designs of the paper's Table 2, each trained on `wave` for exactly 10,000 steps.

    python -m benchmarks.paper_table OUT [--seed 0] [--at-once 2]

What is finished in OUT is not repeated. The MSE and the residual are mean squares on the paper's 32 x 32
grid. The residual is that of u_tt - 4 u_xx in the task's units; the paper gives it for its last design only.

The paper leaves these open, and `specs/paper-*.json` choose:
- the weights of generation 0, which are only said to be unequal: 10 on the conditions, which are soft;
- the formula of its "initial-boundary transform": the runtime's exact initial and boundary conditions;
- a residual block: a skip around each layer after the first;
- the initialization, the precision and the sampler: Xavier, float32, and uniform points drawn once;
- whether its 64 boundary points are for each end: they are here;
- any scaling: the runtime always scales the coordinates, the field and the equation;
- the seed of a training, and the points and the norm of its "PDE residual error".
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from agentloop import api

GRID = 32
PAPER = {
    "0": ("MLP 4 x 64, soft", 0.065209, ""),
    "1": ("MLP 4 x 64", 0.041751, ""),
    "4a": ("ResMLP 4 x 64", 0.037490, ""),
    "4b": ("MLP 5 x 64", 0.037408, ""),
    "5": ("ResMLP 5 x 64", 0.035773, ""),
    "6": ("ResMLP 5 x 128", 0.011051, ""),
    "8": ("ResMLP 5 x 256", 0.005672, ""),
    "9": ("ResMLP 5 x 256, 512 points", 0.003015, "8.12"),
}
"""By generation: the design, and the paper's MSE and residual."""


def trained(generation, options):
    run = options.out / f"paper-{generation}-seed-{options.seed}-steps-{options.steps}"
    if (run / "log.sqlite").exists():
        return api.resume(run)
    spec = Path(__file__).parent / "specs" / f"paper-{generation}.json"
    return api.train("wave", spec, steps=options.steps, grid=GRID, seed=options.seed, out=run)


def residual(run):
    line = np.linspace(0, 1, GRID)
    with tempfile.TemporaryDirectory() as folder:
        points = Path(folder, "grid.csv")
        np.savetxt(points, [(x, t) for x in line for t in line], delimiter=",", header="x,t", comments="")
        (chunk,) = api.predict(run, points, expressions=["u_tt - 4*u_xx"])
    return np.mean(chunk.rows[:, -1] ** 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--at-once", type=int, default=2, help="trainings at a time, each on one core")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.at_once) as pool:
        # The largest first, so that the cores end together.
        runs = {generation: pool.submit(trained, generation, options) for generation in reversed(PAPER)}
    print("| Generation | Design | Steps | MSE | Paper's MSE | Relative L2 | Residual | Paper's residual |")
    print("|---|---|---|---|---|---|---|---|")
    for generation, (design, their_mse, their_residual) in PAPER.items():
        folder, summary = runs[generation].result()
        if summary.status != "finished":
            raise SystemExit(f"{folder}: {summary.reason}")
        ours = summary.best.metrics
        figures = (f"{value:.2e}" for value in (ours.mse, their_mse, ours.relative_l2, residual(folder)))
        print("|", " | ".join([generation, design, str(ours.steps), *figures, their_residual]), "|")


if __name__ == "__main__":
    main()
