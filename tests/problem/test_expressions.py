import math
import time

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from agentloop.errors import InputError
from agentloop.problem.document import parse_document
from agentloop.problem.model import Jet
from agentloop.problem.scope import Scope
from agentloop.problem.symbolic import chain_rule, evaluate, evaluator, number
from tests.problem.support import HEAT, edited, named, source, task_of

NAMES = edited(HEAT, "D = 0.1", "D = 0.1\nE = 2\nI = 3\nlambda = 5\ngamma = 7\nT_a = 11\nnu = 13\nsin = 17")
SCOPE = Scope(parse_document("task.toml", NAMES), source(NAMES))


def parsed(text):
    return SCOPE.expression(SCOPE.origin("equations[0]", text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -0.09),
        ("2^3^2", 512),
        ("2**-x", 2**-0.3),
        ("1 - 2 - 3", -4),
        ("8/4/2*x", 0.3),
        ("1.5e-3 + .5 + 2.", 2.5015),
        ("E*I*lambda*gamma*T_a", 2310),
        ("sin*sin(x)", 17 * math.sin(0.3)),
        ("atan2(x, -1) + erf(x) + erfc(2*x)", math.atan2(0.3, -1) + math.erf(0.3) + math.erfc(0.6)),
        ("min(x, 1, 2) + max(x, 1) + abs(-x) + sign(x - 1)", 0.6),
        ("where(0 < x < 0.2 or x > 0.25 and not x > 1, 1, 2)", 1),
        ("where(where(x < 1, x, 0) > 0.2, 1, 2)", 1),
        ("\N{MINUS SIGN}2·π \N{MULTIPLICATION SIGN} \N{GREEK SMALL LETTER NU}", -26 * math.pi),
        ("λ*x² + 10⁻³ + √(x)", 0.451 + math.sqrt(0.3)),
        ("where(x ≤ 1,\N{NO-BREAK SPACE}½, 0)", 0.5),
    ],
)
def test_value(text, expected):
    assert evaluate(parsed(text), {SCOPE["x"]: 0.3}) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d*u", 'Did you mean the constant "D"'),
        ("u_y", "along x, t"),
        ("U_xx", 'Did you mean "u_xx"'),
        ("2x", "every product with *"),
        ("u''", "u_xx"),
        ("ln(x)", '"log"'),
        ("u(x)", "without arguments"),
        ("sin(x", "not closed"),
        ("x < 1", "where("),
        ("diff(u, D)", "not a coordinate"),
        ("__import__('os')", "unexpected"),
        ("x.real", "unexpected"),
        ("1/0", "not a real number"),
        ("sqrt(-1)*u", "not a real number"),
        ("9^9^9^9", "not a real number"),
        ("(((x + x)^999)^999)^999", "not a real number"),
        ("x^1e9", "exponent"),
        ("u_xxxxxxxxx", "order above 8"),
        ("diff(sin(u), x, 1e9)", "order above 8"),
        ("(" * 500 + "x" + ")" * 500, "nesting"),
        ("-" * 500 + "x", "nesting"),
        ("x+" * 6000 + "x", "characters"),
    ],
    ids=lambda value: value[:20],
)
def test_refusal_is_quick_and_names_the_place(text, message):
    start = time.process_time()
    with pytest.raises(InputError, match=r"^task\.toml, equations\[0\]: ") as refusal:
        parsed(text)
    assert message in str(refusal.value)
    assert time.process_time() - start < 1


def test_functions_that_double_in_size_are_refused():
    chain = "\n".join(f'f{n + 1} = "sin(f{n})*cos(f{n})"' for n in range(60))
    with pytest.raises(InputError, match="operations"):
        task_of(f'{HEAT}[functions]\nf0 = "u"\n{chain}')


ATOMS = ["x", "t", "u", "u_x", "u_n", "n_x", "D", "0", "1", "-1", "0.5", "2", "1e200", "pi"]
UNARY = ["sin", "tan", "tanh", "asin", "acos", "exp", "log", "sqrt", "abs", "sign", "erf", "jump", "integral"]
FORMS = [f"({{}} {operator} {{}})" for operator in "+-*/^"] + [f"{name}({{}})" for name in UNARY]
FORMS += ["diff({}, x)", "min({}, {})", "max({}, {})", "atan2({}, {})", "where({} < {}, {}, 1)"]
WELL_FORMED = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner, inner),
    max_leaves=12,
)
TOKENS = st.lists(st.sampled_from([*ATOMS, *UNARY, *"+-*/^(),<=&_.²π ", "where", "diff", " and ", " not "]))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text() | TOKENS.map("".join) | WELL_FORMED)
def test_the_parser_raises_only_input_errors(text):
    try:
        SCOPE.relations(SCOPE.origin("equations[0]", text))
    except InputError as error:
        assert str(error).startswith("task.toml")  # noqa: PT017


def test_evaluator_keeps_every_digit_and_broadcasts():
    x, hostile = sympy.Symbol("x"), sympy.Symbol("exit(); y")
    third, product = evaluator([number(1 / 3), number(0.1 + 0.2) * x * hostile], [x, hostile])(
        np.ones((2, 1)), np.ones(3)
    )
    assert third.shape == product.shape == (2, 3)
    assert (third == 1 / 3).all()
    assert (product == 0.1 + 0.2).all()


@pytest.mark.parametrize(
    "text", ["abs(x - 1)*min(x^2, 2)", "erf(x)*max(x, 0)^3", "where(x < 1, x^3, exp(x))"]
)
def test_evaluator_handles_second_derivatives(text):
    x, at, step = SCOPE["x"], np.array([0.4, 1.2, 1.7]), 1e-4
    function = evaluator([parsed(text), parsed(text).diff(x, 2)], [x])
    differences = (function(at + step)[0] - 2 * function(at)[0] + function(at - step)[0]) / step**2
    assert_allclose(function(at)[1], differences, rtol=1e-5)


def test_the_chain_rule_passes_through_an_unknown_function_of_a_field():
    problem = named("unknown_conductivity").problem
    k, slope, field, gradient = (Jet(name, (order,)).symbol for name in ("k", "T") for order in (0, 1))
    x = problem.coordinates[0].symbol
    expected = field * k + x * gradient * k + x * field * slope * gradient
    arguments = {function.name: function.arguments for function in problem.unknown_functions}
    assert (chain_rule(x * field * k, [x], arguments, 0) - expected).expand() == 0


def test_express_gives_user_units():
    problem = named("wave").problem
    expected = problem.fields["u"].size / 0.5**2 * 4
    assert evaluate(problem.express("c^2*u_xx"), {Jet("u", (2, 0)).symbol: 1.0}) == pytest.approx(expected)
    with pytest.raises(InputError, match="single point"):
        problem.express("u_n")
