import os
import subprocess
import sys

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

from agentloop.problem.check import check
from agentloop.problem.frequencies import best_assignment
from agentloop.problem.symbolic import evaluate, symbols_in
from tests.problem.support import HEAT, TASKS, named, task_of, term, uniform, values_at

ALL = [*sorted(path.stem for path in TASKS.glob("*.toml")), "wave", "helmholtz", "burgers"]


@pytest.mark.parametrize("name", ALL)
def test_a_textbook_problem_is_clean_and_scaled_to_its_solution(name):
    task = named(name)
    report = check(task)
    assert report.errors + report.warnings == ()
    assert len({each.name for each in task.problem.terms}) == len(task.problem.terms)
    for field, values in (task.reference.table(None)[1] if task.reference else {}).items():
        if (scale := task.problem.fields.get(field)) and values.any():
            assert 0.1 < np.abs(values - scale.offset).max() / scale.size < 10


def scaled_solution(task, formulas):
    """Takes one formula in the user's units for each material."""
    coordinates, (scale,) = task.problem.coordinates, task.problem.fields.values()
    user = {each.name: each.scale.offset + each.scale.size * each.symbol for each in coordinates}
    return lambda _, material: (sympy.sympify(formulas[material], user) - scale.offset) / scale.size


def worst_residuals(task, *formulas):
    solution = scaled_solution(task, formulas)
    return {
        each.name: np.abs(
            values_at(each.residual, task.problem, each.place.sample(50, uniform()), solution)
        ).max()
        for each in task.problem.terms
    }


@pytest.mark.parametrize(
    ("name", "formulas"),
    [
        ("wave", ["sin(pi*x)*cos(2*pi*t) + sin(4*pi*x)*cos(8*pi*t)/2"]),
        ("option_price", ["S**2*exp(0.14*(2 - t))"]),
        ("polar_disc", ["r**3*cos(3*theta)"]),
        ("clamped_plate", ["(1/4 - x**2 - y**2)**2/(64*1.9)"]),
        ("two_layer_wall", ["293.15 + 200*x/1.38", "293.15 + 24/1.38 + (x - 0.12)/2"]),
        ("contact_resistance", ["4*x", "5 + x"]),
        ("stepped_beam", ["3e3*x**2/8e6", "3e3*(x - 0.5)/4e6 + 3e3*(x - 1)**2/2e6"]),
        ("fibre", ["x/5", "x*(1 - 0.002/(x**2 + y**2))"]),
        ("second_dose", ["10*exp(-t/5)", "10*exp(-t/5) + 10*exp((12 - t)/5)"]),
    ],
)
def test_the_solution_zeroes_every_scaled_residual_and_an_error_shows_in_proportion(name, formulas):
    task = named(name)
    assert max(worst_residuals(task, *formulas).values()) < 1e-11
    (scale,), first = task.problem.fields.values(), task.problem.coordinates[0]
    ripple = f" + {1e-6 * scale.size}*cos(({first.name} - {first.scale.offset})/{first.scale.size})"
    assert 1e-7 < max(worst_residuals(task, *(formula + ripple for formula in formulas)).values()) < 1e-3


def test_one_straight_line_through_two_materials_breaks_the_flux():
    residuals = worst_residuals(named("two_layer_wall"), "293.15 + x/2", "293.15 + x/2")
    assert residuals.pop("x=0.12:flux") > 1
    assert max(residuals.values()) < 1e-12


def test_a_support_frees_the_shear_and_nothing_else():
    names = [each.name for each in named("two_span_beam").problem.terms if each.category == "interface"]
    assert names == ["x=0:w", "x=0:w_2", "x=0:w_x", "x=0:w_xx"]


def test_an_integral_and_an_inequality_in_si_units():
    task = named("electron_in_a_well")
    norm, sign = term(task, "domain:integral"), term(task, "domain:psi")
    points, ((symbol, integrand),) = norm.place.sample(64, uniform()), norm.integrands.items()
    for factor, is_met in ((1, True), (-1.1, False)):
        solution = scaled_solution(task, [f"{factor}*sqrt(2e9)*sin(pi*x*1e9)"])
        total = points.weights @ values_at(integrand, task.problem, points, solution)
        assert (abs(evaluate(norm.residual, {symbol: total})) < 1e-14) == is_met
        assert (values_at(sign.residual, task.problem, points, solution) == 0).all() == is_met


WALL = """
fields = ["T"]
equations = ["{factor}*(c*T_t - diff(k*T_x, x) - diff(k*T_y, y) - q*sin(9*x/m)*exp((T - T0)/(50*K))) = 0"]
region = "box - pipe"
domain = {{ x = [0, "2*m"], y = ["-m", 0], t = [0, "600*s"] }}
constants = {{ m = {metre}, s = {second}, K = {kelvin}, T0 = {zero}, c = "4e3*s/m^2", q = "900*K/m^2" }}
functions = {{ k = "where(x < 0.7*m, 1, 30)" }}
shapes = {{ pipe = {{ center = ["1.4*m", "-0.5*m"], radius = "0.2*m" }} }}
unknowns = {{ h = {{ guess = "3/m", positive = true }}, T_air = {{ guess = "T0 + 5*K" }} }}
[conditions]
"t = 0" = "T = T0 + 20*K"
"pipe" = "T = T0 + 20*K + 9*K*sin(t/(40*s))"
"x = 0" = "-k*T_n = h*(T - T_air)"
"y = 0" = "-k*T_n = 2/m*(T - T_air)"
"boundary" = "T_n = 0"
"""
EPIDEMIC = """
fields = ["S", "I"]
equations = ["S_t = -b*S*I", "{factor}*I_t = {factor}*(b*S*I - I/(9*s))"]
domain = {{ t = [0, "200*s"] }}
constants = {{ s = {second}, K = {kelvin}, b = "3e-7/(s*K)" }}
conditions = {{ "t = 0" = ["S = 1e6*K", "I = K"] }}
"""
CANTILEVER = """
fields = ["w", "a"]
equations = ["{factor}*(S*(w_xx - a_x) + 200/m) = 0", "B*a_xx + S*(w_x - a) = 0"]
domain = {{ x = [0, "4*m"] }}
constants = {{ m = {metre}, w0 = {zero}, S = 1.6e8, B = "1.7e5*m^2" }}
conditions = {{ "x = 0" = ["w = w0", "a = 0"], "x = 4*m" = ["a_x = 0", "w_x = a"] }}
"""
SI = {"metre": 1, "second": 1, "kelvin": 1, "zero": 0, "factor": 1}


@pytest.mark.parametrize("template", [WALL, EPIDEMIC, CANTILEVER], ids=["wall", "epidemic", "cantilever"])
@pytest.mark.parametrize(
    "units",
    [{"metre": 1000, "factor": 1e9}, {"zero": 273.15}, {"metre": 39.37, "second": 1 / 60, "kelvin": 1.8}],
)
def test_the_scaled_problem_does_not_depend_on_the_units(template, units):
    first, second = (task_of(template.format(**SI | each)) for each in ({}, units))
    assert first.facts.coordinates == second.facts.coordinates
    for one, other in zip(first.problem.terms, second.problem.terms, strict=True):
        values = []
        for each in (one, other):
            points = each.place.sample(20, uniform())
            state = {
                symbol: np.cos(len(symbol.name) + np.arange(len(points.material)))
                for symbol in symbols_in(each.residual)
            }
            state |= dict(zip(first.statement.frame.symbols, points.coordinates.T, strict=True))
            values.append(evaluate(each.residual, state | dict(points.inputs)))
        assert_allclose(*values, rtol=1e-8, atol=1e-9)


def test_an_epidemic_is_scaled_to_its_peak():
    # The peak of I is N (1 - (1 + log R) / R), with R = 2.7.
    scale = task_of(EPIDEMIC.format(**SI)).problem.fields["I"]
    assert scale.offset + scale.size == pytest.approx(1e6 * (1 - (1 + np.log(2.7)) / 2.7), rel=0.05)


def test_a_field_far_from_its_ambient_level_gets_its_own():
    # Radiation holds the slab between 557 K and 620 K, under a sky of 300 K.
    scale = named("radiating_slab").problem.fields["T"]
    assert 557 < scale.offset < 620
    assert 15 < scale.size < 63


def test_a_resonance_does_not_pass_for_a_large_solution():
    # Off resonance by a share e, the amplitude is 1 / (pi^2 e).
    text = """
        fields = ["u"]
        equations = ["u_xx + {}*pi^2*u = sin(pi*x)"]
        domain.x = [0, 1]
        conditions.boundary = "u = 0"
    """
    near, exact = (task_of(text.format(factor)).problem.fields["u"].size for factor in (0.999, 1))
    assert 0.7 < near * np.pi**2 * 1e-3 < 1.5
    assert exact < 1


def test_a_flux_through_a_patch_counts_by_its_total():
    # The chip's 24 W cross 1.8 cm^2 of cold plate at 6.7 K; spreading about doubles that.
    task = task_of("""
        fields = ["T"]
        equations = ["T_xx + T_yy + T_zz = 0"]
        domain = { x = [0, 0.015], y = [0, 0.012], z = [0, 0.005] }
        [conditions]
        "z = 0.005, x < 0.005, y < 0.004" = "390*T_z = 1.2e6"
        "z = 0" = "-390*T_n = 2e4*(T - 298)"
        "boundary" = "T_n = 0"
    """)
    assert 6 < task.problem.fields["T"].size < 25


def test_the_best_assignment_of_equations_to_fields():
    generator = np.random.default_rng(0)
    for size in [*range(1, 9)] * 10:
        weights = generator.choice([-1000.0, 0, 1, 2, 4], (size, size))
        rows = best_assignment(weights)
        assert sorted(rows) == list(range(size))
        assert np.trace(weights[rows]) == weights[linear_sum_assignment(weights, maximize=True)].sum()


def test_each_field_of_a_flow_has_its_own_size():
    # Poiseuille's pressure drop is 12 mu U L / H^2, and continuity gives v about U H / L.
    sizes = {field: scale.size for field, scale in named("air_channel_flow").problem.fields.items()}
    assert_allclose(np.log10(list(sizes.values())), np.log10([0.1, 0.02, 0.0108]), atol=0.5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wave", [2 * np.pi, 4 * np.pi]),
        ("helmholtz", [np.pi, 4 * np.pi]),
        ("periodic_advection", [np.pi, 15]),
        ("ringing_circuit", [31.6]),
        ("sound_in_a_tube", [1.5 * np.pi, 343 * 1.5 * np.pi / 100]),
    ],
)
def test_frequencies(name, expected):
    assert_allclose([each.frequency for each in named(name).facts.coordinates], expected, rtol=0.02)


def test_facts():
    wave, inverse = named("wave").facts, named("inverse_reaction_field").facts
    assert [(each.name, each.place, each.channels) for each in wave.terms] == [
        ("equation", 0, 5),
        ("x=0:u", 1, 1),
        ("x=1:u", 2, 1),
        ("t=0:u", 3, 1),
        ("t=0:u_t", 3, 2),
    ]
    assert (wave.linear, wave.can_march, inverse.linear, inverse.unknown_functions) == (
        True,
        True,
        False,
        {"k": 1},
    )
    assert [each.role for each in named("logistic_growth").facts.coordinates] == ["time", "parameter"]


def test_neither_name_nor_reference_reaches_the_problem():
    plain, known = task_of(HEAT), task_of(f'name = "secret"{HEAT}[reference]\nu = "where(x < 0.3, 1e6, 0)"')
    assert plain.facts == known.facts
    assert [each.residual for each in plain.problem.terms] == [each.residual for each in known.problem.terms]


def test_reference_tables():
    points, values = named("wave").reference.table(11)
    x, t = (points.T + 1) / 2
    assert points.shape == (121, 2)
    assert_allclose(
        values["u"],
        np.sin(np.pi * x) * np.cos(2 * np.pi * t) + np.sin(4 * np.pi * x) * np.cos(8 * np.pi * t) / 2,
        atol=1e-14,
    )
    task = task_of(f'{HEAT}[reference]\nfile = "known.csv"', known="x,t,u\n0.5,0,1\n1,1,0\n2,0,9")
    assert_allclose(
        np.column_stack([task.reference.table(11)[0], task.reference.table(11)[1]["u"]]),
        [[0, -1, 1], [1, 1, 0]],
    )
    values = named("unknown_conductivity").reference.table(None)[1]
    assert_allclose(values["k"], values["T"] / 100)


def test_loading_is_the_same_in_every_process():
    code = (
        "import sys; from agentloop.problem import files, task;"
        "loaded = task.load(files.read_task(sys.argv[1]));"
        "print(loaded.facts, [term.residual for term in loaded.problem.terms])"
    )
    command = [sys.executable, "-c", code, TASKS / "pulled_plate.toml"]
    assert (
        len({subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"})
        == 1
    )
