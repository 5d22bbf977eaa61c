"""A larger model that starts from what a trained one has learnt."""

import numpy as np

from agentloop.pinn.handover import matching
from agentloop.pinn.inference import field_values
from agentloop.pinn.linalg import LeastSquares
from agentloop.pinn.model import Model
from agentloop.pinn.points import Sampler
from agentloop.pinn.storage import Stored
from agentloop.pinn.system import System
from agentloop.spec.budget import Budget
from agentloop.spec.cost import plan
from agentloop.spec.growth import grown


def grown_model(stored: Stored, variant: int, budget: Budget, rng: np.random.Generator, device: str) -> Model:
    old = stored.model
    spec = grown(old.spec, old.facts, budget, variant, stored.diagnostics.unresolved)
    plan(spec, old.facts, budget)
    new = Model.draw(old.problem, old.facts, spec, rng, device)
    if spec.network.kind != "linear":
        new = Model(old.problem, old.facts, spec, old.features, device)
        _embed(old, new, rng)
    elif not old.facts.linear and spec.windows == 1:
        _imitate(old, new, rng)
    for name, values in new.split_unknowns(new.parameters).items():
        values.copy_(old.split_unknowns(old.parameters)[name])
    return new


def _embed(old: Model, new: Model, rng: np.random.Generator) -> None:
    """New units listen to the old ones, and nothing listens to them yet: the function stays the same."""
    pieces = zip(old.networks, old.network_columns(), new.networks, new.network_columns(), strict=True)
    for small, old_columns, large, new_columns in pieces:
        for source, target in zip(
            old.parameters[:, old_columns], new.parameters[:, new_columns], strict=True
        ):
            target.copy_(large.initial_parameters(rng))
            for before, after in zip(small.layers, large.layers, strict=True):
                after.matrix(target)[: before.outputs] = 0
                after.matrix(target)[: before.outputs, : before.inputs] = before.matrix(source)
                target[after.biases][: before.outputs] = source[before.biases]


def _imitate(old: Model, new: Model, rng: np.random.Generator) -> None:
    """Fit the new features to the old values, so that Newton's method stays on the same branch."""
    problem = old.problem
    points = Sampler(new, 0, rng).points([term for term in problem.terms if term.category == "equation"])
    system = System(new, 0, [matching(old, None, field_values(old), points)])
    residuals = system.residuals(record=True)
    system.parameters -= LeastSquares(system.jacobian(), residuals, 1e-8).solution
