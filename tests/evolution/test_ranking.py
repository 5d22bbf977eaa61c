import math

import pytest

from agentloop.events.design import Proposal
from agentloop.events.types import DesignAccepted
from agentloop.evolution import policy
from agentloop.evolution.ranking import pareto_front, rank, survivors
from agentloop.evolution.selection import q_score
from agentloop.evolution.state import Training
from agentloop.evolution.transitions import initial_state
from agentloop.spec.identity import Change, distance
from tests.stand_ins import design, proposal_text, start_event, trained


def accepted(name, spec, changes=0, novelty=1.0, **claims):
    return DesignAccepted(
        key=name,
        generation=0,
        operator="mutation",
        fingerprint=name,
        parents=(),
        changes=(Change(field="f", old="0", new="1"),) * changes,
        novelty=novelty,
        work=1,
        proposal=Proposal.model_validate_json(proposal_text(spec, **claims)),
    )


def training(name, error, residual=1.0, spec=None):
    spec = spec or design()
    result, _ = trained(spec, error, residual=residual, physics=math.sqrt(residual))
    return Training(name, accepted(name, spec), result)


def order(trainings, **settings):
    return [t.key for t in rank(trainings, initial_state(start_event(**settings)))]


# As in the paper's section 5.4, the least error comes with by far the largest residual.
FIELD = [
    training("fits", 0.01, residual=8.0),
    training("balanced", 0.05, residual=1e-3),
    training("dominated", 0.06, residual=2e-3),
    training("smooth", 0.4, residual=1e-4),
]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"objective": "mse"}, ["fits", "balanced", "dominated", "smooth"]),
        ({"objective": "physics"}, ["smooth", "balanced", "dominated", "fits"]),
        ({"objective": "auto"}, ["balanced", "dominated", "smooth", "fits"]),
        ({"objective": "auto", "has_reference": False}, ["smooth", "balanced", "dominated", "fits"]),
        ({"objective": "pareto"}, ["fits", "balanced", "smooth", "dominated"]),
        ({"objective": "pareto", "max_residual": 1e-2}, ["balanced", "smooth", "dominated", "fits"]),
        ({"objective": "mse", "max_residual": 1e-9}, ["smooth", "balanced", "dominated", "fits"]),
    ],
)
def test_each_objective_has_its_order(settings, expected):
    assert order(FIELD, **settings) == expected
    assert order(FIELD[::-1], **settings) == expected


@pytest.mark.parametrize("objective", ["mse", "auto", "pareto"])
def test_nan_ranks_last(objective):
    assert order([training("nan", math.nan), training("poor", 1e9)], objective=objective) == ["poor", "nan"]


def test_the_front_holds_exactly_the_undominated():
    assert [t.key for t in pareto_front(FIELD)] == ["fits", "balanced", "smooth"]


def test_a_distant_design_outlives_better_near_copies_of_the_elites():
    copies = [training(f"copy{i}", 0.1 + i / 100, spec=design(rate=1e-3 + i * 1e-6)) for i in range(8)]
    odd = design(features="fourier", activation="sin", sampling="adaptive", stages=[{"optimizer": "lbfgs"}])
    field = [*copies, training("odd", 0.1 + (policy.ELITES + 0.5) / 100, spec=odd)]
    kept = survivors(field, initial_state(start_event(population=policy.ELITES + 1)))
    assert kept == (*(f"copy{i}" for i in range(policy.ELITES)), "odd")


def test_under_pareto_the_whole_front_survives():
    front = [training(f"front{i}", 0.1 * (i + 1), residual=10.0**-i) for i in range(6)]
    odd = training("odd", 0.11, residual=5, spec=design(features="fourier", stages=[{"optimizer": "lbfgs"}]))
    kept = survivors([odd, *front], initial_state(start_event(objective="pareto", population=6)))
    assert kept == tuple(t.key for t in front)


def test_q_is_equation_4():
    candidate = accepted(
        "a", design(), changes=6, novelty=0.2, predicted_improvement=0.5, avoided_failures=()
    )
    assert q_score(candidate, []) == pytest.approx(0.4 * 0.5 + 0.3 * 0.2 + 0.15 * 0.5 + 0.1 * 0.5 + 0.05)
    neighbour = accepted("b", design(width=17))
    lost = 0.3 * (0.2 - distance(design(), design(width=17)))
    assert q_score(candidate, [neighbour]) == pytest.approx(q_score(candidate, []) - lost)
