"""Small problems of each kind, with solutions that are known in closed form."""

from functools import cache

import numpy as np
import torch

from agentloop.events.jobs import TrainJob
from agentloop.pinn.jobs import run_job
from agentloop.pinn.model import Model
from agentloop.problem.source import TaskSource
from agentloop.problem.task import load
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget

TASKS = {
    "wave": """
        fields = ["u"]
        equations = ["u_tt = u_xx"]
        domain = { x = [0, 1], t = [0, 1] }
        conditions = { "x = 0" = "u = 0", "x = 1" = "u = 0", "t = 0" = ["u = sin(pi*x)", "u_t = 0"] }
        reference = { u = "sin(pi*x)*cos(pi*t)" }
    """,
    "ring": """
        fields = ["u"]
        equations = ["u_t + u_x = 0.1*u_xx"]
        periodic = ["x"]
        domain = { x = [0, "2*pi"], t = [0, 3] }
        conditions = { "t = 0" = "u = sin(x)" }
        reference = { u = "sin(x - t)*exp(-0.1*t)" }
    """,
    "robin": """
        fields = ["u"]
        equations = ["u_xx + u_yy = 0"]
        domain = { x = [0, 1], y = [0, 1] }
        reference = { u = "exp(x)*cos(y)" }
        [conditions]
        "x = 0" = "u = cos(y)"
        "x = 1" = "u_n + 2*u = 3*exp(1)*cos(y)"
        "y = 0" = "u_y = 0"
        "y = 1" = "u = exp(x)*cos(1)"
    """,
    "system": """
        fields = ["p", "q"]
        equations = ["p_t = p*(1 - p)", "q_t = -p*q"]
        domain = { t = [0, 3] }
        conditions = { "t = 0" = ["p = 0.5", "q = 1"] }
        reference = { p = "1/(1 + exp(-t))", q = "2/(1 + exp(t))" }
    """,
    "layers": """
        fields = ["T"]
        equations = ["diff(k*T_x, x) = 0"]
        domain = { x = [0, 2] }
        functions = { k = "where(x < 1, 1, 3)" }
        conditions = { "x = 0" = "T = 0", "x = 2" = "T = 4" }
        reference = { T = "where(x < 1, 3*x, 2 + x)" }
    """,
    "eigenvalue": """
        fields = ["u"]
        equations = ["-u_xx = E*u"]
        domain = { x = [0, "pi"] }
        unknowns = { E = { guess = 2, positive = true } }
        conditions = { "x = 0" = "u = 0", "x = pi" = "u = 0", domain = ["integral(u^2) = pi/2", "u >= 0"] }
        reference = { u = "sin(x)", E = 1 }
    """,
    "rate": """
        fields = ["u"]
        equations = ["u_t = -k*u"]
        data = ["decay.csv"]
        domain = { t = [0, 2] }
        unknowns = { k = { of = ["u"], guess = 1 } }
        conditions = { "t = 0" = "u = 1" }
        reference = { u = "1/(1 + t)" }
    """,
}
DECAY = "t,u\n" + "".join(f"{t},{1 / (1 + t)}\n" for t in np.linspace(0, 2, 30).tolist())


def component(kind, **params):
    return {"kind": kind, "params": params}


def stage(optimizer, share=1, **params):
    return {"optimizer": component(optimizer, **params), "share": share}


def source(task, **files):
    """`task` is a key of TASKS, or a task's text."""
    return TaskSource(file_name="task.toml", text=TASKS.get(task, task), files={"decay.csv": DECAY, **files})


@cache
def loaded(task):
    return load(source(task))


def untrained(task, **fields):
    spec = AlgorithmSpec.model_validate({"network": component("mlp", depth=2, width=4), **fields})
    model = Model.draw(loaded(task).problem, loaded(task).facts, spec, np.random.default_rng(0), "cpu")
    model.parameters += 0.2 * torch.from_numpy(np.random.default_rng(1).normal(size=model.parameters.shape))
    return model


def train(task, *, work=3.0, steps=None, seed=0, device="cpu", **fields):
    job = TrainJob(
        spec=AlgorithmSpec.model_validate(fields), budget=Budget(work=work, steps=steps), seed=seed
    )
    return run_job(task if isinstance(task, TaskSource) else source(task), job, {}, device=device)


def spectral(degree, points, iterations=1, **fields):
    return {
        "features": component("spectral", degree=degree),
        "network": "linear",
        "sampling": component("graded", points=points),
        "stages": [stage("least_squares", iterations=iterations)],
        **fields,
    }
