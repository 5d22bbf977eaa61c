"""A task's expressions as MathML, which browsers typeset themselves.

It follows the syntax tree and not the SymPy form, so that names and their order stay as they were written.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

from markupsafe import Markup

from agentloop.problem.model import Jet
from agentloop.problem.origin import Origin
from agentloop.problem.scope import Scope
from agentloop.problem.syntax import Node, parse, spelled

_GREEK = {
    spelled(letter): letter
    for letter in map(chr, (*range(0x391, 0x3AA), *range(0x3B1, 0x3CA)))
    if unicodedata.category(letter) != "Cn"
} | {"eps": "\N{GREEK SMALL LETTER EPSILON}", "hbar": "\N{PLANCK CONSTANT OVER TWO PI}"}
_MINUS, _TIMES, _PARTIAL = (
    "\N{MINUS SIGN}",
    "\N{MULTIPLICATION SIGN}",
    Markup('<mi mathvariant="normal">∂</mi>'),
)
_SIGNS = {"-": _MINUS, "<=": "≤", ">=": "≥", "&": "∩"}
_THIN_SPACE = Markup('<mspace width="0.17em"></mspace>')
_LOOSE = ("sum", "negative", "comparison", "and", "or", "not")
"""The kinds that need brackets as a factor."""


def _tag(name: str, *children: str) -> Markup:
    return Markup("<{0}>{1}</{0}>").format(name, Markup().join(children))


def _row(*children: str) -> Markup:
    return _tag("mrow", *children)


def _sign(operator: str, form: str = "") -> Markup:
    if operator.isalpha():
        return _tag("mtext", f"\N{NO-BREAK SPACE}{operator}\N{NO-BREAK SPACE}")
    sign = _SIGNS.get(operator, operator)
    return Markup('<mo form="{}">{}</mo>').format(form, sign) if form else _tag("mo", sign)


def _between(left: str, content: str, right: str) -> Markup:
    # Where no font has the tables of mathematics, a bracket that may stretch is also set far too wide.
    stretchy = "true" if "<mfrac>" in content or "<mtable" in content else "false"
    fence = Markup('<mo stretchy="{}">{}</mo>')
    return _row(fence.format(stretchy, left), content, fence.format(stretchy, right))


def _listed(items: Iterable[str], left: str = "(", right: str = ")") -> Markup:
    return _between(left, _sign(",").join(items), right)


def _raised(base: Markup, exponent: Markup) -> Markup:
    if base.startswith("<msub>"):
        return _tag("msubsup", base[len("<msub>") : -len("</msub>")], exponent)
    return _tag("msup", base, exponent)


def _power(base: Markup, exponent: int) -> Markup:
    return _raised(base, _tag("mn", str(exponent))) if exponent > 1 else base


def _letter(text: str) -> Markup:
    return _tag("mn", text) if text.isdigit() else _tag("mi", _GREEK.get(text, text))


def math(*pieces: str) -> Markup:
    """A line may break between the pieces. Inside a `math` element it cannot."""
    return Markup("<wbr>").join(map(Markup('<math displaystyle="true">{}</math>').format, pieces))


def symbol(name: str) -> Markup:
    """With Greek letters, and with what follows an underscore or ends in digits as a subscript."""
    match = re.fullmatch(r"([^_]+)_(.+)|(\D+)(\d+)", name)
    if not match:
        return _letter(name)
    base, subscript = filter(None, match.groups())
    return _tag("msub", _letter(base), _tag("mi", "∞") if subscript == "inf" else _letter(subscript))


def numeral(text: str) -> Markup:
    # The task's reader has turned 7e10 into 70000000000.0.
    value = Decimal(text).normalize()
    if abs(value.adjusted()) < 5:
        return _tag("mn", f"{value:f}")
    digits, _, exponent = f"{value:e}".partition("e")
    power = _tag("msup", _tag("mn", "10"), _tag("mn", str(int(exponent)).replace("-", _MINUS)))
    return power if digits == "1" else _row(_tag("mn", digits), _sign(_TIMES), power)


class Typesetter:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def expression(self, text: str) -> Markup:
        """Also a place or a region."""
        return math(self._text(text))

    def relation(self, text: str) -> Markup:
        node = parse(self._origin(text))
        if node.kind == "comparison":
            return math(*self._links(node))
        return self._equality(node, Node("number", "0"))

    def definition(self, name: str, text: str) -> Markup:
        return self._equality(Node("name", name), parse(self._origin(text)))

    def interval(self, name: str, ends: Sequence[str]) -> Markup:
        return math(symbol(name) + _sign("∈") + _listed(map(self._text, ends), "[", "]"))

    def point(self, coordinates: Sequence[str]) -> Markup:
        return math(_listed(map(self._text, coordinates)))

    def function(self, name: str, arguments: Sequence[str]) -> Markup:
        return math(symbol(name) + _listed(map(self._text, arguments)) if arguments else symbol(name))

    def _equality(self, *sides: Node) -> Markup:
        return math(*self._links(Node("comparison", children=sides, operators=("=",))))

    def _text(self, text: str) -> Markup:
        return self._set(parse(self._origin(text), as_list=True))

    def _origin(self, text: str) -> Origin:
        return self._scope.origin("report", text)

    def _set(self, node: Node) -> Markup:
        match node.kind:
            case "number":
                return numeral(node.text)
            case "name":
                return self._name(node)
            case "call":
                return self._call(node.text, node.children)
            case "negative" | "not":
                return _row(_sign("not" if node.kind == "not" else "-"), self._factor(node.children[0]))
            case "power":
                base, exponent = node.children
                typeset = self._set(base)
                is_atom = base.kind in ("name", "number") and not re.search("<mfrac>|<msup>", typeset)
                return _raised(typeset if is_atom else _listed([typeset]), self._set(exponent))
            case "product" if "&" not in node.operators:
                return self._product(node)
        return _row(*self._links(node))

    def _links(self, node: Node) -> list[Markup]:
        """The operands of a chain, each with the operator before it."""
        links = []
        for operator, child in zip(("", *node.operators), node.children, strict=True):
            if node.kind == "comparison" and child.kind == "sum":
                first, *rest = self._links(child)
            elif node.kind == "product" or (node.kind == "sum" and operator) or child.kind == "or":
                first, rest = self._factor(child), []
            else:
                first, rest = self._set(child), []
            links += [_sign(operator, "infix") + first if operator else first, *rest]
        return links

    def _factor(self, node: Node) -> Markup:
        is_signed = node.kind == "product" and node.children[0].kind == "negative"
        return _listed([self._set(node)]) if node.kind in _LOOSE or is_signed else self._set(node)

    def _product(self, node: Node) -> Markup:
        """A divisor goes under all that stands between it and the fraction before: a*b/c*d is (ab/c) d."""
        first, *rest = node.children
        negative = first.kind == "negative"
        groups: list[tuple[list[Node], list[Node]]] = [([first.children[0] if negative else first], [])]
        for operator, child in zip(node.operators, rest, strict=True):
            if operator == "*" and groups[-1][1]:
                groups.append(([], []))
            groups[-1][operator == "/"].append(child)
        parts = [
            _tag("mfrac", self._side(above), self._side(below)) if below else self._juxtaposed(above)
            for above, below in groups
        ]
        return _row(*[_sign("-")] * negative, _multiplied(parts))

    def _side(self, factors: Sequence[Node]) -> Markup:
        return self._set(factors[0]) if len(factors) == 1 else self._juxtaposed(factors)

    def _juxtaposed(self, factors: Sequence[Node]) -> Markup:
        return _multiplied([self._factor(factor) for factor in factors])

    def _name(self, node: Node) -> Markup:
        scope, name = self._scope, spelled(node.text)
        if "_" in name and name not in scope.declared and name not in scope.shapes:
            value = scope.value(node, self._origin(node.text))
            if value.is_Symbol and (jet := Jet.of(value)) and any(jet.orders):
                return self._derivative(
                    symbol(jet.function), zip(scope.document.domain, jet.orders, strict=True)
                )
        return symbol(node.text)

    def _derivative(self, of: str, orders: Iterable[tuple[str, int]]) -> Markup:
        along = {name: order for name, order in orders if order}
        d = _PARTIAL if len(self._scope.coordinates) > 1 else Markup('<mi mathvariant="normal">d</mi>')
        below = (d + _power(symbol(name), order) for name, order in along.items())
        return _tag("mfrac", _row(_power(d, sum(along.values())), of), _row(*below))

    def _call(self, name: str, arguments: Sequence[Node]) -> Markup:
        if name == "where":
            return self._cases(arguments)
        first = self._set(arguments[0])
        if name == "sqrt":
            return _tag("msqrt", first)
        if name in ("abs", "jump"):
            return _between("|", first, "|") if name == "abs" else _between("⟦", first, "⟧")
        if name == "integral":
            return _row(_sign("∫"), _listed([first]))
        if name == "diff":
            order = int(self._scope.value(arguments[2], self._origin(name))) if arguments[2:] else 1
            along = [(arguments[1].text, order)]
            if arguments[0].kind == "name" and "<mfrac>" not in first:
                return self._derivative(first, along)
            return _row(self._derivative("", along), _listed([first]))
        return _row(_tag("mi", name), _listed([first, *map(self._set, arguments[1:])]))

    def _cases(self, arguments: Sequence[Node]) -> Markup:
        test, value, other = arguments
        rows = [(self._set(value), self._condition(test))]
        while other.kind == "call" and other.text == "where":
            test, value, other = other.children
            rows.append((self._set(value), _sign("else") + self._condition(test)))
        rows.append((self._set(other), _sign("otherwise")))
        table = _tag("mtable", *(_tag("mtr", *(_tag("mtd", cell) for cell in row)) for row in rows))
        return _between("{", table, "}")

    def _condition(self, test: Node) -> Markup:
        return _sign("in" if test.kind == "name" else "if") + self._set(test)


def _multiplied(factors: Sequence[Markup]) -> Markup:
    """Side by side, but with a dot before digits, which would run into the factor before them."""
    parts = list(factors[:1])
    for factor in factors[1:]:
        starts_with_digit = re.match(r"(<(mrow|msup|mfrac)>)*<mn>", factor)
        parts += [_sign("\N{DOT OPERATOR}") if starts_with_digit else _THIN_SPACE, factor]
    return _row(*parts)
