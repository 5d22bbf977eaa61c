"""Expressions as a list of calls, for NumPy, torch or the assembler to carry out.

No source code is generated, so no name can become code and no constant loses digits in print.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import sympy

Function = Callable[..., Any]
Reading = tuple[Function, Sequence[sympy.Basic]] | None
"""How to compute a node, and from which others. None for one whose value is given."""


class Call(NamedTuple):
    slot: int
    function: Function
    arguments: Sequence[int]


class Listing:
    """Each distinct part has a slot, and is computed once."""

    def __init__(
        self,
        expressions: Iterable[sympy.Basic],
        read: Callable[[sympy.Basic], Reading],
        definitions: Mapping[sympy.Symbol, sympy.Expr] | None = None,
    ) -> None:
        """`definitions` name parts of the expressions."""
        self.given: dict[sympy.Basic, int] = {}
        self.calls: list[Call] = []
        slots: dict[sympy.Basic, int] = {}

        def slot_of(node: sympy.Basic) -> int:
            if definitions and node in definitions:
                return slot_of(definitions[node])
            if node not in slots:
                slots[node] = len(slots)
                if reading := read(node):
                    self.calls.append(Call(slots[node], reading[0], [slot_of(part) for part in reading[1]]))
                else:
                    self.given[node] = slots[node]
            return slots[node]

        self.results = [slot_of(sympy.sympify(expression, strict=True)) for expression in expressions]

    def run(self, calls: Iterable[Call], values: dict[int, Any]) -> list[Any]:
        """`values` has, by slot, whatever these calls do not compute."""
        for slot, function, arguments in calls:
            values[slot] = function(*[values[argument] for argument in arguments])
        return [values[slot] for slot in self.results]


def constant(value: object) -> Reading:
    return lambda: value, ()


def folded(pairwise: Function) -> Function:
    return lambda *values: reduce(pairwise, values)
