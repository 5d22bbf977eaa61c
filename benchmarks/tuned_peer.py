"""What a user would otherwise do: DeepXDE, tuned by Optuna for a given wall time.

    python -m benchmarks.tuned_peer wave|burgers|poisson_holes SECONDS [--references DIR] [--trials 6]

A trial is Adam and then L-BFGS, in float64 on every core, for an equal share of the time. TPE tunes the
network, its Fourier features, the points, the weight of the conditions, the learning rate and Adam's share,
starting from a small tanh network. Trials are compared blind, by the unweighted losses on
test points, with each residual divided by its natural size. Only the winner meets the reference.
"""

import argparse
import contextlib
import json
import math
import os
import sys
import time
from pathlib import Path

import numpy as np
import optuna
import torch

from agentloop.api.scoring import Judge
from agentloop.problem.files import read_task

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

USUAL = {
    "depth": 3,
    "width": 32,
    "activation": "tanh",
    "fourier": False,
    "points": 2500,
    "weight": 1.0,
    "learning_rate": 1e-3,
    "adam_share": 0.3,
}


def on_boundary(_, on):
    return on


def wave():
    region = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))

    def equation(x, u):
        return (dde.grad.hessian(u, x, i=1, j=1) - 4 * dde.grad.hessian(u, x, i=0, j=0)) / 100

    return (
        region,
        equation,
        [
            dde.icbc.DirichletBC(region, lambda _: 0, on_boundary),
            dde.icbc.IC(
                region, lambda x: np.sin(np.pi * x[:, :1]) + np.sin(4 * np.pi * x[:, :1]) / 2, on_boundary
            ),
            dde.icbc.OperatorBC(
                region,
                lambda x, u, _: dde.grad.jacobian(u, x, j=1) / 10,
                lambda x, _: dde.utils.isclose(x[1], 0),
            ),
        ],
    )


def burgers():
    region = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 1))

    def equation(x, u):
        u_x, u_t = dde.grad.jacobian(u, x, j=0), dde.grad.jacobian(u, x, j=1)
        return u_t + u * u_x - 0.01 / np.pi * dde.grad.hessian(u, x, i=0, j=0)

    walls = dde.icbc.DirichletBC(region, lambda _: 0, on_boundary)
    return region, equation, [walls, dde.icbc.IC(region, lambda x: -np.sin(np.pi * x[:, :1]), on_boundary)]


def poisson_holes():
    region = plate = dde.geometry.Rectangle([-0.5, -0.5], [0.5, 0.5])
    for centre in ((0.3, 0.3), (-0.3, 0.3), (0.3, -0.3), (-0.3, -0.3)):
        region = dde.geometry.CSGDifference(region, dde.geometry.Disk(centre, 0.1))

    def equation(x, u):
        return (dde.grad.hessian(u, x, i=0, j=0) + dde.grad.hessian(u, x, i=1, j=1)) / 25

    edge = dde.icbc.DirichletBC(region, lambda _: 1, lambda x, on: on and plate.on_boundary(x))
    holes = dde.icbc.DirichletBC(region, lambda _: 0, lambda x, on: on and not plate.on_boundary(x))
    return region, equation, [edge, holes]


PROBLEMS = {problem.__name__: problem for problem in (wave, burgers, poisson_holes)}


def network(trial, region):
    timed = isinstance(region, dde.geometry.GeometryXTime)
    boxes = (region.geometry.bbox, region.timedomain.bbox) if timed else (region.bbox,)
    low, high = (torch.tensor(np.concatenate(ends)) for ends in zip(*boxes, strict=True))
    fourier = trial.suggest_categorical("fourier", [False, True])
    waves = torch.randn(2, 32) * trial.suggest_float("frequency", 1, 16, log=True) if fourier else None

    def features(x):
        x = 2 * (x - low) / (high - low) - 1
        return torch.cat((torch.sin(x @ waves), torch.cos(x @ waves)), dim=1) if fourier else x

    hidden = [trial.suggest_int("width", 16, 128, log=True)] * trial.suggest_int("depth", 2, 6)
    activation = trial.suggest_categorical("activation", ["tanh", "sin", "swish"])
    net = dde.nn.FNN([64 if fourier else 2, *hidden, 1], activation, "Glorot normal")
    net.apply_feature_transform(features)
    return net


def train(trial, problem, seconds):
    """The model, and its blind loss."""
    deadline = time.perf_counter() + seconds
    region, equation, conditions = problem()
    points = trial.suggest_int("points", 500, 8000, log=True)
    counts = {"num_domain": points, "num_boundary": max(100, points // 8), "num_test": 4000}
    if isinstance(region, dde.geometry.GeometryXTime):
        data = dde.data.TimePDE(region, equation, conditions, num_initial=max(100, points // 12), **counts)
    else:
        data = dde.data.PDE(region, equation, conditions, **counts)
    weights = [1, *[trial.suggest_float("weight", 0.1, 100, log=True)] * len(conditions)]
    model = dde.Model(data, network(trial, region))

    rate = trial.suggest_float("learning_rate", 2e-4, 1e-2, log=True)
    model.compile("adam", lr=rate, loss_weights=weights, verbose=0)
    warm_up = dde.callbacks.Timer(trial.suggest_float("adam_share", 0.05, 0.9) * seconds / 60)
    model.train(iterations=10**9, display_every=10**9, callbacks=[warm_up], verbose=0)
    model.compile("L-BFGS", loss_weights=weights, verbose=0)
    model.train(callbacks=[dde.callbacks.Timer((deadline - time.perf_counter()) / 60)], verbose=0)
    loss = float(np.sum(model.train_state.loss_test / weights))
    return model, loss if math.isfinite(loss) else math.inf


def tune(problem, seconds, trials, seed):
    dde.config.set_default_float("float64")
    dde.config.set_random_seed(seed)
    dde.optimizers.set_LBFGS_options(maxiter=10**6, gtol=0)
    # The timer is looked at only between calls of the optimizer, which are 1,000 iterations by default.
    dde.optimizers.LBFGS_options.update(iter_per_step=50, fun_per_step=100)
    models, deadline = {}, time.perf_counter() + seconds

    def objective(trial):
        share = (deadline - time.perf_counter()) / (trials - trial.number)
        models[trial.number], loss = train(trial, problem, share)
        return loss

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=3))
    study.enqueue_trial(USUAL)
    study.optimize(objective, n_trials=trials, timeout=seconds)
    return study, models[study.best_trial.number]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", help="a name, or a file of that name")
    parser.add_argument("seconds", type=float)
    parser.add_argument("--references", type=Path, metavar="DIR")
    parser.add_argument("--trials", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if (name := Path(options.task).stem) not in PROBLEMS:
        parser.error(f"Choose from: {', '.join(PROBLEMS)}.")
    judge = Judge(read_task(options.task), options.references)
    if not judge.reference:
        parser.error(f"{options.task} has no reference of its own. Give --references.")
    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        study, model = tune(PROBLEMS[name], options.seconds, options.trials, options.seed)
    result = {"task": name, "seconds": time.perf_counter() - start, "trials": len(study.trials)}
    error = judge.errors_of({"u": model.predict(judge.points)[:, 0]}).worst
    print(json.dumps(result | {"relative_l2": error, "loss": study.best_value, "best": study.best_params}))


if __name__ == "__main__":
    main()
