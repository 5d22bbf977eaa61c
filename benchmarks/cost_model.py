"""Counted work against processor time, for each of builtin's families on several tasks.

python -m benchmarks.cost_model [WORK] [TASK ...]
"""

import random
import sys
import time

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from agentloop.api.tasks import open_task
from agentloop.llm.builtin.families import Families
from agentloop.pinn.model import Model
from agentloop.pinn.trainer import Trainer
from agentloop.pinn.validation import validate, variation
from agentloop.spec.budget import Budget
from agentloop.spec.cost import plan
from agentloop.spec.editing import fits

TASKS = ("kdv", "heat_long", "heat_5d", "back_step", "helmholtz_holes")


def measure(task, spec, budget):
    """The work of the steps that it took, their seconds, and the seconds of judging the result."""
    rng, planned, start = np.random.default_rng(0), plan(spec, task.facts, budget), time.process_time()
    model = Model.draw(task.problem, task.facts, spec, rng, "cpu")
    trainer = Trainer(model, planned, False, rng, lambda *_: None, lambda _: None)
    trainer.run()
    trained = time.process_time()
    validate(model), variation(model)
    work = planned.work_of([outcome.steps for outcome in trainer.outcomes])
    return work, trained - start, time.process_time() - trained


def main(work="10", *names):
    budget, ratios = Budget(work=float(work)), []
    print("| Task | Family | Work | Seconds | Ratio | Judging |\n|---|---|--:|--:|--:|--:|")
    for name in names or TASKS:
        task = open_task(name)[1]
        for family in Families(task.facts, budget, random.Random(0), {}).applicable():
            if fits(spec := family().spec, task.facts, budget):
                counted, seconds, judging = measure(task, spec, budget)
                ratios.append(seconds / counted)
                row = f"{counted:.2f} | {seconds:.2f} | {ratios[-1]:.2f} | {judging:.2f}"
                print(f"| {name} | {family.__name__} | {row} |", flush=True)
    print(f"\n{len(ratios)} designs: {min(ratios):.2f} to {max(ratios):.2f}, median {np.median(ratios):.2f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1), torch.inference_mode():
        main(*sys.argv[1:])
