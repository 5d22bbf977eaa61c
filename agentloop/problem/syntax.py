"""The grammar of expressions, places and regions: text to a tree, by recursive descent.

list       = either ("," either)*
either     = both ("or" both)*
both       = negation ("and" negation)*
negation   = "not" negation | comparison
comparison = sum (("=" | "<" | "<=" | ">" | ">=") sum)*
sum        = product (("+" | "-") product)*
product    = signed (("*" | "/" | "&") signed)*
signed     = ("+" | "-") signed | atom ("^" signed)?
atom       = number | name | name "(" list ")" | "(" either ")"
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from agentloop.errors import InputError
from agentloop.problem import limits
from agentloop.problem.origin import Origin, shortened

Kind = Literal[
    "number", "name", "call", "negative", "power", "product", "sum", "comparison", "not", "and", "or", "list"
]
KEYWORDS = ("and", "or", "not")


@dataclass(frozen=True)
class Node:
    kind: Kind
    text: str = ""
    children: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()
    """What stands between each child and the next."""

    def names(self) -> Iterator[str]:
        if self.kind == "name":
            yield self.text
        for child in self.children:
            yield from child.names()


_PASTED = str.maketrans(
    dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{HYPHEN}", "-")
    | dict.fromkeys("\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}\N{DOT OPERATOR}\N{ASTERISK OPERATOR}", "*")
    | dict.fromkeys("\N{DIVISION SIGN}\N{DIVISION SLASH}", "/")
    | dict.fromkeys("\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}", "")
    | {"≤": "<=", "≥": ">=", "⩽": "<=", "⩾": ">=", "√": " sqrt "}
    | {"½": " (1/2)", "⅓": " (1/3)", "¼": " (1/4)", "¾": " (3/4)"}
)
_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[^\W\d]\w*|\*\*|[<>=]=|\S")
_SYNONYMS = {"**": "^", "==": "="}


def spelled(name: str) -> str:
    """The name with Greek letters written out, so that a pasted letter finds the name that was typed."""

    def spell(letter: str) -> str:
        match = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, ""))
        if not match:
            return letter
        word = match[2].lower().replace("lamda", "lambda")
        return word if match[1] == "SMALL" else word.capitalize()

    return name if name.isascii() else "".join(map(spell, unicodedata.normalize("NFKC", name)))


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[^\W\d]\w*", text)) and text not in KEYWORDS


def parse(origin: Origin, *, as_list: bool = False) -> Node:
    if len(origin.text) > limits.EXPRESSION_CHARACTERS:
        raise origin.error(
            f"more than {limits.EXPRESSION_CHARACTERS:,} characters", "Name its parts under [functions]."
        )
    # Powers come first: Unicode normalisation would turn x² into the name x2.
    text = re.sub("[⁺⁻]?[⁰¹²³⁴-⁹]+", r"^(\g<0>)", origin.text).translate(_PASTED)
    text = unicodedata.normalize("NFKC", text).translate(_PASTED)
    parser = _Parser([_SYNONYMS.get(token, token) for token in _TOKEN.findall(text)], origin)
    node = parser.items() if as_list else parser.either()
    parser.expect("")
    return node


class _Parser:
    def __init__(self, tokens: list[str], origin: Origin) -> None:
        self.tokens = ["", *reversed(tokens)]
        self.origin = origin
        self.depth = 0

    def take(self, *tokens: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in tokens else None

    def expect(self, token: str) -> None:
        if self.take(token) is None:
            raise self.unexpected(after_operand=True)

    def chain(self, kind: Kind, operand: Callable[[], Node], *separators: str) -> Node:
        children, operators = [operand()], []
        while operator := self.take(*separators):
            operators.append(operator)
            children.append(operand())
        return (
            Node(kind, "", tuple(children), tuple(operators)) if operators or kind == "list" else children[0]
        )

    def nested(self, rule: Callable[[], Node]) -> Node:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise self.origin.error(f"nesting deeper than {limits.NESTING} levels", "Write it more flatly.")
        node = rule()
        self.depth -= 1
        return node

    def items(self) -> Node:
        return self.chain("list", self.either, ",")

    def either(self) -> Node:
        return self.chain("or", self.both, "or")

    def both(self) -> Node:
        return self.chain("and", self.negation, "and")

    def negation(self) -> Node:
        if self.take("not"):
            return Node("not", children=(self.nested(self.negation),))
        return self.chain("comparison", self.sum, "=", "<", "<=", ">", ">=")

    def sum(self) -> Node:
        return self.chain("sum", self.product, "+", "-")

    def product(self) -> Node:
        return self.chain("product", self.signed, "*", "/", "&")

    def signed(self) -> Node:
        if sign := self.take("+", "-"):
            operand = self.nested(self.signed)
            return operand if sign == "+" else Node("negative", children=(operand,))
        base = self.atom()
        return Node("power", children=(base, self.nested(self.signed))) if self.take("^") else base

    def atom(self) -> Node:
        token = self.tokens[-1]
        if re.match(r"\.?[0-9]", token):
            return Node("number", self.tokens.pop())
        if is_name(token):
            self.tokens.pop()
            if not self.take("("):
                if token == "sqrt" and self.tokens[-1][-1:].isalnum() and self.tokens[-1] not in KEYWORDS:
                    raise self.origin.error("a root without brackets", "Write sqrt(x) or √(x).")
                return Node("name", token)
            node = Node("call", token, self.nested(self.items).children)
        elif self.take("("):
            node = self.nested(self.either)
        else:
            raise self.unexpected(after_operand=False)
        self.expect(")")
        return node

    def unexpected(self, *, after_operand: bool) -> InputError:
        token = self.tokens[-1]
        if not token:
            return self.origin.error("a bracket is not closed" if after_operand else "something is missing")
        if token in "'\N{PRIME}∂∇":
            advice = "Write derivatives as u_x, u_xx or diff(k*u_x, x)."
        elif token in "[]{}":
            advice = "Use round brackets."
        elif token == ",":
            advice = "Write decimals with a point, and give several conditions as a list of texts."
        elif token.startswith("_"):
            advice = "Write the derivative of a bracket as diff(k*u_x, x)."
        elif token == "|":
            advice = "Write abs(x)."
        elif after_operand and (token[-1].isalnum() or token == "("):
            advice = "Write every product with *, as in 2*pi*x."
        else:
            advice = ""
        return self.origin.error(f'unexpected "{shortened(token, 30)}"', advice)
