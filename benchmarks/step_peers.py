"""The cases of `step_speed` for DeepXDE and for JAX. Each peer runs in a process of its own:

python -m benchmarks.step_peers PEER DEVICE CASE...

It prints the seconds of one Adam step in each case, as a JSON list.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

SPECS = Path(__file__).parent / "specs"
CLOCKS = {"cpu": time.process_time, "cuda": time.perf_counter}
"""On one core, processor time is the time on a quiet machine."""
Derivative = Callable[..., Any]
"""Takes a field's number, and then the axes along which to differentiate it."""


@dataclass(frozen=True)
class Condition:
    is_initial: bool
    field: int
    axis: int | None = None
    """Of the slope that is zero. Without one, the field has `value`."""
    value: Callable[[np.ndarray], np.ndarray] = lambda x: 0 * x[:, :1]


@dataclass(frozen=True)
class Equation:
    """On the unit cube. Time, if there are initial conditions, is the last coordinate."""

    task: str
    dimension: int
    fields: int
    residuals: Callable[[Derivative], list[Any]]
    conditions: tuple[Condition, ...]

    @property
    def has_time(self) -> bool:
        return any(condition.is_initial for condition in self.conditions)


WAVE = Equation(
    "wave",
    2,
    1,
    lambda d: [d(0, 1, 1) - 4 * d(0, 0, 0)],
    (
        Condition(False, 0),
        Condition(True, 0, value=lambda x: np.sin(np.pi * x[:, :1]) + 0.5 * np.sin(4 * np.pi * x[:, :1])),
        Condition(True, 0, axis=1),
    ),
)
NAVIER_STOKES = Equation(
    str(SPECS / "navier-stokes.toml"),
    2,
    3,
    lambda d: [
        *(d(0) * d(i, 0) + d(1) * d(i, 1) + d(2, i) - (d(i, 0, 0) + d(i, 1, 1)) / 100 for i in (0, 1)),
        d(0, 0) + d(1, 1),
    ],
    (Condition(False, 0, value=lambda x: 4 * x[:, :1] * (1 - x[:, :1]) * x[:, 1:]), Condition(False, 1)),
)
FOURTH_ORDER = Equation(
    str(SPECS / "fourth-order.toml"),
    2,
    1,
    lambda d: [d(0, 1) + d(0) * d(0, 0) + d(0, 0, 0) / 100 + d(0, 0, 0, 0, 0) / 10000],
    (
        Condition(False, 0),
        Condition(False, 0, axis=0),
        Condition(True, 0, value=lambda x: np.sin(np.pi * x[:, :1]) ** 2),
    ),
)
POISSON = Equation(
    str(SPECS / "poisson-5d.toml"),
    5,
    1,
    lambda d: [sum(d(0, i, i) for i in range(5)) + 1],
    (Condition(False, 0),),
)
CASES = {
    "wave-4x64": WAVE,
    "wave-5x256": WAVE,
    "wave-5x100": WAVE,
    "navier-stokes-5x64": NAVIER_STOKES,
    "fourth-order-4x64": FOURTH_ORDER,
    "poisson-5d-4x64": POISSON,
}


@dataclass(frozen=True)
class Sizes:
    widths: list[int]
    inside: int
    boundary: int
    initial: int


def sizes_of(case: str) -> Sizes:
    spec, equation = json.loads((SPECS / f"{case}.json").read_text()), CASES[case]
    network, points = spec["network"]["params"], spec["sampling"]["params"]
    return Sizes(
        [equation.dimension, *[network["width"]] * network["depth"], equation.fields],
        points["points"],
        points["boundary_points"] * 2 * (equation.dimension - equation.has_time),
        points["initial_points"] * equation.has_time,
    )


def median_seconds(work: Callable[[], object], device: str, duration: float = 2.0) -> float:
    """After one call to warm up."""
    work()
    times: list[float] = []
    while sum(times) < duration or len(times) < 3:
        begun = CLOCKS[device]()
        work()
        times.append(CLOCKS[device]() - begun)
    return statistics.median(times)


def deepxde_step(equation: Equation, sizes: Sizes, device: str) -> float:
    os.environ["DDE_BACKEND"] = "pytorch"
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import deepxde as dde
    import torch

    torch.set_num_threads(1)

    def derivatives(x: Any, y: Any) -> Derivative:
        def derivative(field: int, *axes: int) -> Any:
            values = y
            while len(axes) > 1:
                values = dde.grad.hessian(values, x, component=field, i=axes[0], j=axes[1])
                field, axes = 0, axes[2:]
            return dde.grad.jacobian(values, x, i=field, j=axes[0]) if axes else values[:, field : field + 1]

        return derivative

    def constraint(c: Condition) -> Any:
        if c.axis is None:
            kind = dde.icbc.IC if c.is_initial else dde.icbc.DirichletBC
            return kind(region, c.value, lambda _, is_on: is_on, component=c.field)
        return dde.icbc.OperatorBC(
            region,
            lambda x, y, _: derivatives(x, y)(c.field, c.axis),
            lambda x, is_on: np.isclose(x[-1], 0) if c.is_initial else is_on,
        )

    def residuals(x: Any, y: Any) -> list[Any]:
        return equation.residuals(derivatives(x, y))

    counts = {"num_domain": sizes.inside, "num_boundary": sizes.boundary, "train_distribution": "pseudo"}
    if equation.has_time:
        region = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))
        problem, counts = dde.data.TimePDE, counts | {"num_initial": sizes.initial}
    else:
        region = dde.geometry.Hypercube([0] * equation.dimension, [1] * equation.dimension)
        problem = dde.data.PDE
    data = problem(region, residuals, list(map(constraint, equation.conditions)), **counts)
    model = dde.Model(data, dde.nn.FNN(sizes.widths, "tanh", "Glorot normal"))
    model.compile("adam", lr=1e-3, verbose=0)
    ends: list[float] = []

    class Clock(dde.callbacks.Callback):
        def on_epoch_end(self) -> None:
            if device == "cuda":
                torch.cuda.synchronize()
            ends.append(CLOCKS[device]())
            self.model.stop_training = len(ends) > 8 and ends[-1] - ends[2] > 2

    model.train(iterations=10**6, display_every=10**6, callbacks=[Clock()], verbose=0)
    return float(np.median(np.diff(ends[2:-1])))


def jax_step(equation: Equation, sizes: Sizes, device: str) -> float:
    os.environ["JAX_PLATFORMS"] = device
    import jax
    import jax.numpy as jnp

    rng, space = np.random.default_rng(0), equation.dimension - equation.has_time
    inside, boundary, initial = (
        rng.random((count, equation.dimension), np.float32)
        for count in (sizes.inside, sizes.boundary, sizes.initial)
    )
    faces = np.arange(sizes.boundary) % (2 * space)
    boundary[np.arange(sizes.boundary), faces // 2], initial[:, -1] = faces % 2, 0
    weights = [
        (jnp.asarray(rng.normal(0, (2 / (m + n)) ** 0.5, (m, n)), jnp.float32), jnp.zeros(n))
        for m, n in zip(sizes.widths, sizes.widths[1:], strict=False)
    ]

    def derivatives(weights: Any, points: Any) -> Derivative:
        def along(x: Any, axes: tuple[int, ...]) -> Any:
            if axes:
                direction = jnp.zeros_like(x).at[:, axes[0]].set(1)
                return jax.jvp(lambda x: along(x, axes[1:]), [x], [direction])[1]
            for matrix, bias in weights[:-1]:
                x = jnp.tanh(x @ matrix + bias)
            return x @ weights[-1][0] + weights[-1][1]

        # All fields share one pass for each derivative, on the way back too.
        remembered = cache(lambda axes: along(points, axes))
        return lambda field, *axes: remembered(axes)[:, field : field + 1]

    def loss(weights: Any, points: Any) -> Any:
        inner, *outer = (derivatives(weights, x) for x in points)
        residuals = equation.residuals(inner)
        for c in equation.conditions:
            d, target = outer[c.is_initial], c.value(initial if c.is_initial else boundary)
            residuals.append(d(c.field) - target if c.axis is None else d(c.field, c.axis))
        return sum(jnp.mean(residual**2) for residual in residuals)

    @jax.jit
    def step(state: Any, points: Any) -> Any:
        weights, mean, square, count = state
        gradient, count = jax.grad(loss)(weights, points), count + 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)
        size = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        weights = jax.tree.map(lambda w, m, v: w - size * m / (jnp.sqrt(v) + 1e-8), weights, mean, square)
        return weights, mean, square, count

    zeros = jax.tree.map(jnp.zeros_like, weights)
    state, points = (weights, zeros, zeros, jnp.zeros(())), jax.device_put((inside, boundary, initial))

    def three_steps() -> None:
        nonlocal state
        state = jax.block_until_ready(step(step(step(state, points), points), points))

    return median_seconds(three_steps, device) / 3


PEERS = {"DeepXDE": deepxde_step, "JAX": jax_step}

if __name__ == "__main__":
    peer, device, *cases = sys.argv[1:]
    # XLA has no setting for its threads: it takes one for each core that the process may use.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(json.dumps([PEERS[peer](CASES[case], sizes_of(case), device) for case in cases]))
