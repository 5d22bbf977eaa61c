"""Lab tables as SymPy functions."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import sympy
from numpy.polynomial import polynomial

from agentloop.errors import InputError
from agentloop.problem.model import Array
from agentloop.problem.tables import read_table

# Cubic Hermite polynomials on [0, 1], by (end of the interval, order of the datum there).
HERMITE = {(0, 0): (1, 0, -3, 2), (0, 1): (0, 1, -2, 1), (1, 0): (0, 0, 3, -2), (1, 1): (0, 0, -1, 1)}


class Table:
    """A monotone cubic (Fritsch and Butland) along each argument, continued straight past the ends."""

    def __init__(self, name: str, arguments: Sequence[str], file_name: str, text: str) -> None:
        from scipy.interpolate import PchipInterpolator  # Slow to import, and few tasks need it.

        self.name, self.arguments, self.file_name = name, arguments, file_name
        self.knots, values = _grid(name, arguments, file_name, text)
        self.data: dict[tuple[int, ...], Array] = {(): values}
        for axis, knots in enumerate(self.knots):
            self.data = {
                (*orders, order): PchipInterpolator(knots, data, axis=axis)(knots, 1) if order else data
                for orders, data in self.data.items()
                for order in (0, 1)
            }
        self._functions: dict[tuple[int, ...], type[Lookup]] = {}

    def function(self, orders: tuple[int, ...]) -> type["Lookup"]:
        """The SymPy function of one partial derivative."""
        if orders not in self._functions:
            implementation = staticmethod(functools.partial(self._evaluate, orders))
            self._functions[orders] = type(
                "_".join(["table", self.name, *map(str, orders)]),
                (Lookup,),
                {"table": self, "orders": orders, "_imp_": implementation},
            )
        return self._functions[orders]

    def _evaluate(self, orders: tuple[int, ...], *arguments: Any) -> Any:
        bases = [
            _basis(knots, np.asarray(argument, dtype=float), order)
            for knots, argument, order in zip(self.knots, arguments, orders, strict=True)
        ]
        total: Any = 0.0
        for combination in itertools.product(*bases):
            data_orders, indices, weights = zip(*combination, strict=True)
            total = total + self.data[data_orders][indices] * math.prod(weights)
        return total


class Lookup(sympy.Function):  # type: ignore[misc]
    table: ClassVar[Table]
    orders: ClassVar[tuple[int, ...]]
    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        orders = tuple(order + (index == argindex - 1) for index, order in enumerate(self.orders))
        return self.table.function(orders)(*self.args)


def _basis(knots: Array, argument: Array, order: int) -> list[tuple[int, Any, Array]]:
    """For each of the four data of the argument's interval: its order, its knot, and its weight."""
    interval = np.clip(np.searchsorted(knots, argument) - 1, 0, len(knots) - 2)
    width = knots[interval + 1] - knots[interval]
    position = (argument - knots[interval]) / width
    inside = np.clip(position, 0, 1)
    basis = []
    for (end, datum), coefficients in HERMITE.items():
        weight = polynomial.polyval(inside, polynomial.polyder(coefficients, order))
        if order == 0:
            weight = weight + (position - inside) * polynomial.polyval(
                inside, polynomial.polyder(coefficients)
            )
        elif order > 1:
            weight = weight * (position == inside)
        basis.append((datum, interval + end, weight * width ** (datum - order)))
    return basis


def _grid(name: str, arguments: Sequence[str], file_name: str, text: str) -> tuple[list[Array], Array]:
    rows = read_table(file_name, text, [*arguments, name])
    knots, indices = zip(*(np.unique(rows.columns[of], return_inverse=True) for of in arguments), strict=True)
    shape = [len(values) for values in knots]
    if min(shape) < 2 or math.prod(shape) > len(rows.lines):
        every = "every combination of " if len(arguments) > 1 else ""
        raise InputError(
            f"{file_name}: a table needs {every}two or more values of {' and '.join(arguments)}."
        )
    values = np.full(shape, np.nan)
    values[indices] = rows.columns[name]
    overwritten = values[indices] != rows.columns[name]
    if overwritten.any() or np.isnan(values).any():
        raise InputError(
            f"{file_name}, line {rows.lines[overwritten.argmax()]}: "
            f"a table needs one value of {name} for each {' and '.join(arguments)}."
        )
    return list(knots), values
