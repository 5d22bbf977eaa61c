"""What each component is good for: one design with it and without it, at equal work.

python -m benchmarks.components [NAME ...]

The figure is the median over three seeds of the relative L2 error, or of `physics` without a reference.
"""

import statistics
import sys
from functools import cache

from agentloop.api.tasks import open_task
from agentloop.events.jobs import TrainJob
from agentloop.pinn.jobs import run_job
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.editing import component, edited, stage

WORK, SEEDS = 2.0, 3
EXACT = {"initial": "exact", "boundary": "exact"}


def first_order(optimizer="adam", rate=5e-3, depth=3, width=32, **fields):
    return {
        "network": component("network", "mlp", depth=depth, width=width),
        "sampling": component("sampling", "sobol", points=512),
        "stages": [{**stage(optimizer, learning_rate=rate), "schedule": "cosine"}],
        "precision": "float32",
        **fields,
    }


def second_order(optimizer="levenberg_marquardt", **fields):
    network = component("network", "mlp", depth=3, width=14)
    return {"network": network, "sampling": "sobol", "stages": [stage(optimizer)], **fields}


def solved(features, points, iterations=1, **fields):
    return {
        "features": features,
        "network": "linear",
        "sampling": component("sampling", "graded", points=points, boundary_points=200),
        "stages": [stage("least_squares", iterations=iterations)],
        **fields,
    }


def features(kind, **numbers):
    return component("features", kind, **numbers)


def tensor(degree, **fields):
    return {
        **solved(features("spectral", degree=degree), 8),
        "network": "tensor",
        "stages": [stage("newton_krylov")],
        **fields,
    }


def network(kind, **numbers):
    return {"network": component("network", kind, **numbers)}


PAIRS = {
    "modified_mlp": ("poisson_5d", first_order(), network("modified_mlp", depth=3, width=32)),
    "piratenet": ("poisson_5d", first_order(), network("piratenet", depth=1, width=32)),
    "adaptive activation": ("iodate_front", first_order(rate=1e-3), {"activation.adaptive": 10}),
    "first_gain": ("iodate_front", first_order(), {"initialization.first_gain": 4, "initialization.bias": 1}),
    "multiscale": (
        "iodate_front",
        first_order(features=features("sine", count=32, scale=12)),
        {"features": features("multiscale", count=32, scale=12, octaves=5)},
    ),
    "gaussian": (
        "poisson_holes",
        solved(features("sine", count=1200, scale=8), 3000),
        {"features": features("gaussian", count=1200)},
    ),
    "poles": ("poisson_holes", solved(features("spectral", degree=24), 1500), {"enrichment": "poles"}),
    "separable": (
        "heat_5d",
        second_order(),
        {"features": features("spectral", degree=12), **network("separable", rank=2)},
    ),
    "tensor": (
        "heat_multiscale",
        solved(features("spectral", degree=44), 3000, stretch={"y": 0.16, "t": 0.14}),
        tensor(70, stretch={"y": 0.3, "t": 0.3}),
    ),
    "soap": (
        "helmholtz",
        first_order(constraints={"boundary": "exact"}),
        {"stages": first_order("soap")["stages"]},
    ),
    "cosine": (
        "poisson_5d",
        first_order(stages=[stage("soap", learning_rate=5e-2)]),
        {"stages.0.schedule": "cosine"},
    ),
    "ssbroyden": ("iodate_front", second_order("lbfgs"), {"stages": [stage("ssbroyden")]}),
    "gradient": ("wave", first_order("soap"), {"weighting": "gradient", "sampling.rounds": 10}),
    "residual": ("iodate_front", first_order(), {"weighting": "residual"}),
    "causal": (
        "allen_cahn",
        first_order(loss_weights={"initial": 100}),
        {"weighting": component("weighting", "causal", strictness=30, updates=200)},
    ),
    "adaptive points": ("burgers", second_order(constraints=EXACT), {"sampling": "adaptive"}),
    "windows": (
        "kuramoto_sivashinsky",
        tensor(200, stretch={"t": 0.15}),
        {"training": component("training", "windows", count=50), "stretch.t": 0.035},
    ),
    "subdomains": (
        "back_step",
        solved(features("spectral", degree=14), 450, 4, zoom={"x": 30}, zoom_at={"x": 1}),
        {"subdomains": {"x": 4, "y": 2}, "features.degree": 13, "sampling.points": 230},
    ),
    "layers": (
        "back_step",
        solved(
            features("spectral", degree=13),
            230,
            4,
            subdomains={"x": 4, "y": 2},
            zoom={"x": 30},
            zoom_at={"x": 1},
        ),
        {
            "enrichment": component("enrichment", "layers", count=1),
            "features.degree": 11,
            "sampling.points": 170,
        },
    ),
}
"""The task, the design without the component, and the edits that bring it in."""


@cache
def figure(task, spec_json):
    source, spec, found = open_task(task)[0], AlgorithmSpec.model_validate_json(spec_json), []
    for seed in range(SEEDS if spec.sampling.kind != "graded" else 1):
        result, _ = run_job(source, TrainJob(spec=spec, budget=Budget(work=WORK), seed=seed), {})
        if result.kind == "failed":
            return result.reason
        found.append(result.metrics.relative_l2 or result.metrics.physics)
    return f"{statistics.median(found):.1e}{'' if result.metrics.relative_l2 else ' (physics)'}"


def main(*names):
    print("| Component | Task | Without | With |\n|---|---|--:|--:|")
    for name in names or PAIRS:
        task, fields, edits = PAIRS[name]
        without = AlgorithmSpec.model_validate(fields)
        figures = (figure(task, spec.model_dump_json()) for spec in (without, edited(without, edits)))
        print(f"| {name} | `{task}` | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
