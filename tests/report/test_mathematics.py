import math
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentloop.problem.document import parse_document
from agentloop.problem.files import read_task
from agentloop.problem.scope import Scope
from agentloop.problem.source import TaskSource
from agentloop.report.page.mathematics import Typesetter

TASK = """
fields = ["u"]
equations = ["u_t = u_xx"]
domain = {x = [0, 1], t = [0, 1]}
constants = {a = 2, b1 = 3, nu = 5, T_air = 7}
"""
VALUES = {"a": 1.3, "b1": 0.7, "nu": 2.1}
SIGNS = {"\N{MINUS SIGN}": "-", "\N{DOT OPERATOR}": "*", "\N{MULTIPLICATION SIGN}": "*"}
typeset = Typesetter(Scope(parse_document("task.toml", TASK), TaskSource(file_name="task.toml", text=TASK)))


def read_aloud(element):
    """As a reader takes it: only fractions, scripts and brackets group, and a row does not."""
    parts = [read_aloud(child) for child in element]
    match element.tag:
        case "mfrac":
            return "(({})/({}))".format(*parts)
        case "msup":
            return "{}**({})".format(*parts)
        case "msubsup":
            return "{}{}**({})".format(*parts)
        case "msqrt":
            return f"sqrt({parts[0]})"
        case "mspace":
            return "*"
    return "".join(parts) or SIGNS.get(element.text, element.text or "").replace("\N{MINUS SIGN}", "-")


def spoken(markup):
    page = ElementTree.fromstring(f"<p>{markup}</p>".replace("<wbr>", ""))
    return read_aloud(page).replace("\N{GREEK SMALL LETTER NU}", "nu")


def compound(inner):
    binary = st.tuples(inner, st.sampled_from("+-*/^"), inner).map("".join)
    return binary | st.builds(
        str.format, st.sampled_from(["({})", "-{}", "(-{})", "sqrt({})", "sin({})"]), inner
    )


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from([*VALUES, "2.0", "0.5", "3e-6"]), compound, max_leaves=7))
@example("a*(-b1*nu)")
@example("a/b1*nu/a/2.0")
@example("a-(b1-nu)")
@example("(a/b1)^nu^2.0")
@example("(b1^a)^nu")
@example("3e-6^a")
def test_what_is_typeset_has_the_value_of_what_was_written(text):
    names = {**VALUES, "sqrt": math.sqrt, "sin": math.sin}
    try:
        written = eval(text.replace("^", "**"), names)
    except (ArithmeticError, ValueError, TypeError):
        return
    assert eval(spoken(typeset.relation(f"u = {text}")).partition("=")[2], names) == pytest.approx(written)


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("u_xxt - u", "((∂**(3)u)/(∂x**(2)∂t))-u=0"),
        ("diff(a*u_x, x, 2) >= 0", "((∂**(2))/(∂x**(2)))(a*((∂u)/(∂x)))≥0"),
        ("u_n = T_air", "un=Tair"),
        ("u = 70000000000.0", "u=7*10**(10)"),
    ],
)
def test_derivatives_are_told_from_subscripts(text, reading):
    assert spoken(typeset.relation(text)) == reading


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("problem/tasks/*.toml")), ids=lambda p: p.stem
)
def test_no_task_has_an_expression_that_cannot_be_typeset(path):
    source = read_task(path)
    document = parse_document(source.file_name, source.text)
    setter = Typesetter(Scope(document, source))
    relations = [*document.equations, *(text for texts in document.conditions.values() for text in texts)]
    formulas = [entry for entry in document.functions.values() if isinstance(entry, str)]
    pieces = [*map(setter.relation, relations), *map(setter.expression, [*document.conditions, *formulas])]
    assert not any(re.search(r"[_^]|where|diff", spoken(piece)) for piece in pieces)
