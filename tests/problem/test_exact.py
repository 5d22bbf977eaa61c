import numpy as np
import pytest
import sympy

from agentloop.problem.exact import exact_form
from agentloop.problem.symbolic import evaluator
from tests.problem.support import HEAT, PLATE, edited, named, task_of, term, uniform, values_at

CLAMPED = edited(
    PLATE, "u_xx + u_yy", "u_xxxx + u_yyyy", '"u = 0"', '["u = exp(x*y)", "u_n = exp(x*y)*(y*n_x + x*n_y)"]'
)


def satisfied(text, *, initial=True, boundary=True):
    return set(exact_form(task_of(text).problem, initial=initial, boundary=boundary).satisfied)


@pytest.mark.parametrize("initial", [True, False])
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("wave", 4),
        ("steel_beam", 2),
        ("air_channel_flow", 8),
        ("daily_soil_wave", 3),
        ("option_price", 2),
        (CLAMPED, 8),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_form_meets_its_terms_for_any_network(name, count, initial):
    task = task_of(name) if name is CLAMPED else named(name)
    form = exact_form(task.problem, initial=initial, boundary=True)
    symbols = [coordinate.symbol for coordinate in task.problem.coordinates]
    network = 2 + sympy.sin(sum((index + 1.3) * symbol for index, symbol in enumerate(symbols)))
    assert len(form.satisfied) == count - (not initial) * sum(
        each.category == "initial" for each in task.facts.terms
    )
    for each in (term(task, name) for name in form.satisfied):
        points = each.place.sample(20, uniform())
        residual = values_at(
            each.residual, task.problem, points, lambda f, _: form.lift[f] + form.factor[f] * network
        )
        assert np.abs(residual).max() < 1e-12
    inside = task.problem.interior.sample(500, uniform()).coordinates
    for factor in evaluator(list(form.factor.values()), symbols)(*inside.T):
        assert 0 < factor.min() <= 0.7 < factor.max() <= 1 or (factor == 1).all()


def test_a_formula_is_read_on_its_own_place_only():
    # The second formula differs from the first only inside.
    texts = (edited(PLATE, "u = 0", f"u = x*y{extra}") for extra in ("", " + sin(pi*x)*sin(pi*y)"))
    problems = [task_of(text).problem for text in texts]
    lifts = [exact_form(problem, initial=False, boundary=True).lift["u"] for problem in problems]
    first, second = evaluator(lifts, [each.symbol for each in problems[0].coordinates])(0.5, 0.1)
    assert first == pytest.approx(second, abs=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "left_out"),
    [
        ('"x = 1" = "u = 0"', '"x = 1" = "u_x = 0"', "x=1:u"),
        ('"x = 1" = "u = 0"', '"x = 1" = "u_x = -u"', "x=1:u"),
        ("sin(pi*x)", "1", "t=0:u"),
        ("sin(pi*x)", "min(x, 1 - x)", "t=0:u"),
        ("sin(pi*x)", "sqrt(x*(1 - x))", "t=0:u"),
        ('sin(pi*x)"', 'a*sin(pi*x)"\n[unknowns]\na = { guess = 1 }', "t=0:u"),
    ],
)
def test_conditions_that_do_not_allow_it_stay_soft(old, new, left_out):
    assert satisfied(edited(HEAT, old, new)) == {"x=0:u", "x=1:u", "t=0:u"} - {left_out}


def test_faces_that_disagree_at_a_corner_stay_soft():
    assert satisfied(PLATE + '"y = 1" = "u = 1"') == {"y=0:u"}


def test_a_start_that_disagrees_can_be_exact_alone():
    assert satisfied(edited(HEAT, "sin(pi*x)", "1"), boundary=False) == {"t=0:u"}


@pytest.mark.parametrize(("start", "expected"), [("sin(2*pi*x)", {"t=0:u"}), ("sin(pi*x)", set())])
def test_a_periodic_start_must_repeat_with_its_slopes(start, expected):
    ring = edited(HEAT, '"x = 0" = "u = 0"\n"x = 1" = "u = 0"', "", "sin(pi*x)", start)
    assert satisfied(f'periodic = ["x"]{ring}') == expected
