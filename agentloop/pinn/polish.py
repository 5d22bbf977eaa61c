"""A larger model that starts from what a trained one has learnt."""

import numpy as np

from agentloop.pinn.handover import field_values, matching
from agentloop.pinn.model import Model
from agentloop.pinn.points import Sampler
from agentloop.pinn.storage import Stored
from agentloop.pinn.system import System
from agentloop.spec.budget import Budget
from agentloop.spec.cost import plan
from agentloop.spec.growth import grown
from agentloop.spec.layout import is_linear


def grown_model(stored: Stored, variant: int, budget: Budget, rng: np.random.Generator, device: str) -> Model:
    old = stored.model
    seen = stored.diagnostics
    spec = grown(old.spec, old.facts, budget, variant, seen.unresolved, seen.stages[-1].steps)
    plan(spec, old.facts, budget)
    if spec.network.kind == "linear" or spec.windows != old.spec.windows:
        new = Model.draw(old.problem, old.facts, spec, rng, device)
        if spec.network.kind == "linear" and not is_linear(spec, old.facts):
            imitate(old, new, rng)
    else:
        new = Model(old.problem, old.facts, spec, old.features, device)
        _embed(old, new, rng)
    return new


def _copy_unknowns(old: Model, new: Model) -> None:
    for name, values in new.split_unknowns(new.parameters).items():
        values.copy_(old.split_unknowns(old.parameters)[name])


def _embed(old: Model, new: Model, rng: np.random.Generator) -> None:
    pieces = zip(old.networks, old.network_columns(), new.networks, new.network_columns(), strict=True)
    for small, old_columns, large, new_columns in pieces:
        for source, target in zip(
            old.parameters[:, old_columns], new.parameters[:, new_columns], strict=True
        ):
            target.copy_(large.initial_parameters(rng))
            large.embed(small, source.to(target), target)
    _copy_unknowns(old, new)


def imitate(old: Model, new: Model, rng: np.random.Generator) -> None:
    """Fit fixed features to the old values in the first window, for Newton's method to start from."""
    equations = [term for term in new.problem.terms if term.category == "equation"]
    system = System(new, 0, [matching(old, None, field_values(old), Sampler(new, 0, rng).points(equations))])
    for _ in range(1 if new.spec.output_transform.kind == "linear" else 4):
        system.parameters += system.newton_step(system.residuals(record=True), 1e-8)[0].solution
    _copy_unknowns(old, new)
