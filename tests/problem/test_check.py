import numpy as np
import pytest

from agentloop.errors import InputError
from agentloop.problem.check import check, out_of_table
from agentloop.problem.model import Jet
from tests.problem.support import HEAT, PLATE, TASKS, edited, named, task_of

LEFT, RIGHT, START = '"x = 0" = "u = 0"', '"x = 1" = "u = 0"', '"t = 0" = "u = sin(pi*x)"'
BEAM, WALL, BRACKET, CHANNEL, WELL = (
    (TASKS / f"{name}.toml").read_text()
    for name in ("steel_beam", "two_layer_wall", "l_shape_with_hole", "air_channel_flow", "square_well")
)
ODE = 'fields = ["u"]\nequations = ["u_xx + u = 0"]\ndomain = { x = [0, 1] }\n[conditions]\n'
CHAIN = (TASKS / "decay_chain.toml").read_text().partition("[reference]")[0]
STREAM = edited(HEAT, "u_t = D*u_xx", "u_t + u_x = 0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edited(HEAT, "D*u_xx", "d*u_xx"), 'equations[0]: unknown name "d" in "u_t = d*u_xx".\nDid you mean'),
        (edited(HEAT, '"x = 1"', '"x = 2"'), "not on the region"),
        (edited(HEAT, '"x = 1"', '"y = 1"'), "not a coordinate"),
        (edited(HEAT, '"x = 1"', '"boundry"'), 'Did you mean "boundary"'),
        (edited(BRACKET, '"x = 1"', '"x = 1, y > 0.6"'), "not on the region"),
        (edited(BRACKET, "bracket - hole", "hole - bracket"), "region is empty"),
        (edited(BRACKET, "[1, 0], [1, 0.5]", "[1, 0.5], [1, 0]"), "crosses itself"),
        (edited(HEAT, "D = 0.1", "D = 0.1\nu_x = 1"), "also reads as a derivative"),
        (edited(HEAT, "D = 0.1", 'D = "2*F"\nF = "D"'), "circular"),
        (edited(HEAT, "u_xx", "diff(u, x, x)"), "Write diff(diff(u, x), x)"),
        (edited(HEAT, "u_t", "du/dt"), "Write derivatives as u_x"),
        (edited(HEAT, "u_xx", "laplacian(u)"), "Write out its derivatives"),
        (edited(HEAT, "sin(pi*x)", "√x"), "a root without brackets"),
        (edited(HEAT, "x = [0, 1]", "x = [0, inf]"), "must be finite"),
        (edited(HEAT, '"x = 1"', '"x = 0 or x = 1"'), "its own line"),
        (edited(HEAT, "D = 0.1", 'D = "x"'), "[functions]"),
        (edited(HEAT, "x = [0, 1]", "x = [1, 0]"), "[low, high]"),
        (edited(HEAT, "u = sin(pi*x)", "u_n = 0"), "a normal on a place that has none"),
        (edited(HEAT, RIGHT, '"x = 1" = "jump(u) = 0"'), "not inside the region"),
        (edited(HEAT, RIGHT, '"domain" = "integral(u) = u"'), "mixed with values"),
        (f'data = ["seen.csv"]{HEAT}', "outside the region, the first on line 3"),
    ],
    ids=lambda value: value[:24].strip(),
)
def test_what_cannot_be_understood_is_refused(text, message):
    with pytest.raises(InputError) as refusal:
        task_of(text, seen="x,t,u\n0.5,0.5,1\n500,0.5,1")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edited(HEAT, RIGHT, ""), "too few conditions on the boundary at x = 1"),
        (edited(HEAT, START, ""), "too few conditions in t"),
        (edited(HEAT, "u_t =", "u_tt ="), "1 given, 2 needed"),
        (edited(HEAT, START, '"t = 0" = ["u = sin(pi*x)", "u_t = 0"]'), "too many conditions in t"),
        (edited(HEAT, RIGHT, '"x = 1" = ["u = 0", "u_x = 0"]'), "too many conditions on the boundary"),
        (edited(STREAM, LEFT, "", RIGHT, ""), "where the flow enters"),
        (edited(STREAM, LEFT, ""), "at x = 0, where the flow enters"),
        (edited(STREAM, RIGHT, "", '"t = 0"', '"t = 1"'), "at x = 1, where the flow enters"),
        (edited(HEAT, '"t = 0"', '"t = 0.5"'), "ill-posed from t = 0.5"),
        (f'{ODE}"x = 0" = "u = 0"\n"x=0" = "u = 1"', "Keep one"),
        (edited(BEAM, '"w_xx = 0", ', ""), "3 given, 4 needed"),
        (f'{ODE}"boundary" = "u = 1"\n"x = 0" = ["u = 1", "u_x = 0"]', "3 given"),
        (edited(WELL, '"integral(psi^2) = 1", ', ""), "2 given, 3 needed"),
        (edited(BRACKET, '"boundary" = "u_n = 0"', ""), "too few conditions on the boundary"),
        (edited(PLATE, "u = 0", "u_n = 0"), 'nothing pins the level of "u"'),
        (edited(CHANNEL, '"x = L, y = H/2" = "p = 0"', ""), 'nothing pins the level of "p"'),
        (edited(CHANNEL, '"u_x + v_y = 0",', ""), "2 equations for 3 fields"),
        (edited(HEAT, "D = 0.1", "D = -0.1"), "backwards in time"),
        (edited(HEAT, '"t = 0"', '"t = 1"'), "backwards in time"),
        (edited(WALL, "diff(k*T_x, x)", "k*T_xx"), "ambiguous"),
        (f'{HEAT}[reference]\nu = "sin(pi*x)*exp(-t)"', "the reference misses"),
        (edited(WALL, "where(x < a, x/k_glass, a/k_glass + (x - a)/k_copper)", "x/k_copper"), "x=0.12:flux"),
        (edited(WELL, "sqrt(2/L)", "2"), "integral(psi^2)"),
        (edited(HEAT, "sin(pi*x)", "log(x - 0.5)"), "no finite value"),
        (f"{HEAT}[unknowns]\nk = {{ guess = 1 }}", "nothing depends on this unknown"),
        (
            edited(HEAT, "D*u_xx", "k*u_xx") + '[functions]\nk = { table = "k.csv", of = ["t"] }',
            "covers 0 to 0.5",
        ),
    ],
    ids=lambda value: value[:24].strip(),
)
def test_a_mistake_is_an_error(text, message):
    errors = check(task_of(text, k="t,k\n0,1\n0.5,2")).errors
    assert any(message in error for error in errors), errors
    assert all(error.startswith("task.toml, ") for error in errors)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edited(HEAT, "sin(pi*x)", "x"), 'u is 1 at x = 1, t = 0, but 0 by "u = 0 on x = 1"'),
        (f'periodic = ["x"]{HEAT}', "at an end of the periodic x"),
        (edited(CHAIN, '*x/L)", "b = 0"', '*x/L)", "a_t = 0"'), 'no condition in time names "b"'),
        (edited(HEAT, "sin(pi*x)", "0"), "nothing drives"),
        (edited(BRACKET, '"boundary"', '"x = 0.5" = "u_n = 0"\n"boundary"'), "partly boundary"),
        (edited(HEAT, "D*u_xx", "diff(where(u < 0.5, 1, 2)*u_x, x)"), "depends on the solution"),
    ],
    ids=lambda value: value[:24].strip(),
)
def test_what_may_be_meant_is_a_warning(text, message):
    report = check(task_of(text))
    assert report.errors == ()
    assert any(message in warning for warning in report.warnings), report.warnings


@pytest.mark.parametrize(
    "text",
    [
        'data = ["seen.csv"]' + edited(HEAT, RIGHT, "", START, ""),
        edited(STREAM, RIGHT, ""),
        edited(STREAM, LEFT, "", '"t = 0"', '"t = 1"'),
        edited(HEAT, "u_t =", "u_tt =", START, '"t = 0.5" = ["u = sin(pi*x)", "u_t = 0"]'),
        edited(HEAT, "D*u_xx", "-(x - 0.5)*u_x", LEFT, "", RIGHT, ""),
        edited(HEAT, "D*u_xx", "-u_xxx", RIGHT, '"x = 1" = ["u = 0", "u_x = 0"]'),
        edited(HEAT, "D*u_xx", "-u_xx - 1e-4*u_xxxx", '"u = 0"', '["u = 0", "u_xx = 0"]'),
        edited(HEAT, "D*u_xx", "-D*u_xx", '"t = 0"', '"t = 1"'),
        edited(HEAT, RIGHT, '"domain" = "integral(u) = 2/pi"'),
        edited(HEAT, RIGHT, '"x = 1, t < 0.5" = "u = 0"\n"boundary" = "u_n = 0"'),
        edited(
            HEAT,
            "u_t =",
            "u_tt =",
            START,
            '"t = 0" = "u = 0"\n"t = 1" = "u = sin(pi*x)"',
            "D = 0.1",
            "D = -1",
        ),
        edited(
            PLATE, "u_xx + u_yy", "u_x - u_yy", '"boundary"', '"x = 0" = "u = 0"\n"y = 0" = "u = 0"\n"y = 1"'
        ),
        edited(
            WALL,
            "diff(k*T_x, x)",
            "k*T_xx",
            "[reference]",
            '"x = a" = ["jump(T) = 0", "jump(k*T_n) = 0"]\n[reference]',
        ),
        f'{ODE}"x = 0" = "u = 0"\n"x = 0.5" = "u = 1"\n[reference]\nu = "sin(x)/sin(0.5)"',
        edited(ODE, "+ u", "- 2") + '"x = 0" = ["u_x = 0", "u = 0"]\n"x = 1" = "u_x = 2"',
    ],
    ids=range(15),
)
def test_a_correct_task_draws_no_error(text):
    assert check(task_of(text, seen="x,t,u\n0.5,0.5,1\n0.7,0.1,2")).errors == ()


def test_the_report_shows_scales_and_implied_conditions():
    text = "\n".join(check(named("two_layer_wall")).understood)
    assert "around 293.15" in text
    assert "flux is continuous across x = 0.12" in text


def test_a_solution_that_leaves_a_table():
    problem = named("hot_wall_table").problem
    x, value = problem.coordinates[0].symbol, Jet("T", (0,)).symbol
    line = np.linspace(-1, 1, 9)
    assert out_of_table(problem, {x: line, value: line}) is None
    assert "T runs from 100 to 700" in out_of_table(problem, {x: line, value: 3 * line})
