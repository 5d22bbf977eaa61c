"""Blind searches, scored afterwards through `predict`, with the verdict beside the true error.

    python -m benchmarks.accuracy OUT TASK... [--flags "--effort 0.1"] [--generations]

Each task is searched with its [reference] cut off. A finished search in OUT is not repeated, so the benchmark
can be stopped and started again. Without tasks, it prints the table of everything in OUT.
"""

import argparse
import io
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from agentloop.problem.files import read_task
from agentloop.problem.task import load

FLOOR = 1e-11
"""Errors below it count as equal."""


def agentloop(*arguments):
    command = [sys.executable, "-m", "agentloop", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_blind(source, folder):
    for name, text in source.files.items():
        if ".." not in Path(name).parts:
            (folder / name).write_text(text)
    blind = folder / source.file_name
    blind.write_text(re.sub(r"(?ms)^\[reference\].*?(?=^\[|\Z)", "", source.text))
    return blind


def errors(task, run, folder, *flags):
    """Of each output, relative to its variation about its mean, and to its norm."""
    scaled, truth = task.reference.table(None)
    coordinates = task.problem.coordinates
    points = scaled * [c.scale.size for c in coordinates] + [c.scale.offset for c in coordinates]
    header = ",".join(c.name for c in coordinates)
    np.savetxt(folder / "points.csv", points, delimiter=",", header=header, comments="")
    names, _, rows = agentloop("predict", run, folder / "points.csv", *flags).partition("\n")
    predicted = dict(zip(names.split(","), np.loadtxt(io.StringIO(rows), delimiter=",").T, strict=True))
    wrong = {name: math.sqrt(np.nanmean((predicted[name] - values) ** 2)) for name, values in truth.items()}
    return (
        {name: error / np.nanstd(truth[name]) for name, error in wrong.items()},
        {name: error / math.sqrt(np.nanmean(truth[name] ** 2)) for name, error in wrong.items()},
    )


def measure(source, run, flags, by_generation):
    task = load(source)
    shutil.rmtree(run, ignore_errors=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        blind, start = write_blind(source, folder), time.perf_counter()
        result = json.loads(agentloop("search", blind, "--out", run, "--json", *shlex.split(flags)))
        row = {"task": task.name, "flags": flags, "seconds": time.perf_counter() - start}
        row |= {key: result[key] for key in ("verdict", "error_estimate", "trainings", "uncertainties")}
        row["noisy"] = any(term.category == "data" for term in task.facts.terms)
        row["family"] = family(result["best"]["spec"])
        if task.reference:
            row["errors"], row["relative_l2"] = errors(task, run, folder)
            row["error"] = max(row["errors"][field] for field in task.problem.fields)
            row["constants"] = {k: result["unknowns"][k] / v - 1 for k, v in task.reference.constants.items()}
        if by_generation:
            bests = [generation["best"] for generation in result["generations"]]
            row["generations"] = [errors(task, run, folder, "--training", best)[1] for best in bests]
    return row


def family(spec):
    parts = [
        spec["features"]["kind"],
        spec["enrichment"]["kind"],
        spec["network"]["kind"],
        spec["training"]["kind"],
    ]
    return " + ".join(
        [p for p in parts if p not in ("none", "linear", "whole")] + ["zoom"] * bool(spec["zoom"])
    )


def print_table(rows):
    print("| Task | Flags | Seconds | Winner | Error | Estimate | Verdict | Unknowns off by |")
    print("|---|---|---|---|---|---|---|---|")
    for row in rows:
        off = [f"`{name}` {abs(error):.1e}" for name, error in row.get("constants", {}).items()]
        off += [
            f"`{name}` {error:.1e}" for name, error in row.get("errors", {}).items() if error > row["error"]
        ]
        error = f"{row['error']:.1e}" if "error" in row else ""
        cells = f"`{row['task']}`", row["flags"], f"{row['seconds']:.0f}", row["family"], error
        print("|", " | ".join([*cells, f"{row['error_estimate']:.1e}", row["verdict"], ", ".join(off)]), "|")
    scored = [row for row in rows if "error" in row]
    ratios = [max(row["error_estimate"], FLOOR) / max(row["error"], FLOOR) for row in scored]
    wrong = [row["verdict"] for row in scored if row["error"] > 1e-2 and not row["noisy"]]
    right = [row["verdict"] for row in scored if row["error"] < 1e-4]
    print(f"\nEstimate within a factor of 10: {sum(0.1 <= ratio <= 10 for ratio in ratios)} of {len(ratios)}")
    print(f"Converged, of those above 1e-2 without noise: {wrong.count('converged')} of {len(wrong)}")
    print(f"Converged, of those below 1e-4: {right.count('converged')} of {len(right)}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--flags", default="", help="for each search")
    parser.add_argument("--generations", action="store_true", help="also score each generation's best")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for source in map(read_task, options.tasks):
        name = Path(source.file_name).stem + options.flags.replace(" ", "")
        record = options.out / f"{name}.json"
        if not record.exists():
            record.write_text(
                json.dumps(measure(source, options.out / name, options.flags, options.generations))
            )
            print(record.read_text(), file=sys.stderr)
    print_table([json.loads(record.read_text()) for record in sorted(options.out.glob("*.json"))])


if __name__ == "__main__":
    main()
