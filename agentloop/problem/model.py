"""The problem as the runtime sees it: scaled, symbolic, and without its reference.

Every coordinate runs over [-1, 1], time starts at -1, and fields, unknowns and residuals are of order
one. Residuals are SymPy expressions of plain symbols: coordinates, `Jet` symbols, unknown constants, and
the per-point inputs of their place. A function that SymPy does not know, such as a lab table, has a NumPy
implementation in `_imp_` and differentiates through `fdiff`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import sympy
from numpy.typing import NDArray

from agentloop.problem.facts import Category, Role

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Box = tuple[Array, Array]
"""The low and the high corner."""
Draw = Callable[[int, int], Array]
"""Gives `count` points of the unit cube of a `dimension`; each call gives new ones."""


@dataclass(frozen=True)
class Scale:
    """user = offset + size * scaled. The size is negative for a time that runs from its high end."""

    offset: float
    size: float


@dataclass(frozen=True)
class Coordinate:
    name: str
    symbol: sympy.Symbol
    scale: Scale
    role: Role
    periodic: bool


@dataclass(frozen=True, order=True)
class Jet:
    """A partial derivative of a scaled field or unknown function.

    `orders` has one entry per coordinate for a field, and one per argument for an unknown function.
    `outer` marks the value on the far side of an interface.
    """

    function: str
    orders: tuple[int, ...]
    outer: bool = False

    @property
    def symbol(self) -> sympy.Symbol:
        orders = ",".join(map(str, self.orders))
        return sympy.Symbol(f"{self.function}|{orders}|{'outer' if self.outer else ''}", real=True)

    @staticmethod
    def of(symbol: sympy.Symbol) -> "Jet | None":
        function, *rest = symbol.name.split("|")
        return Jet(function, tuple(map(int, rest[0].split(","))), bool(rest[1])) if rest else None


@dataclass(frozen=True)
class UnknownConstant:
    """Its scaled value, `symbol`, is zero at the user's guess."""

    name: str
    symbol: sympy.Symbol


@dataclass(frozen=True)
class UnknownFunction:
    """Its scaled value, a `Jet`, is zero at the user's guess."""

    name: str
    arguments: tuple[sympy.Symbol, ...]
    """Coordinate symbols, or the symbols of fields' values."""


@dataclass(frozen=True)
class Points:
    coordinates: Array
    """Shape (points, coordinates), scaled."""
    material: Indices
    """Which material each point lies in; on an interface, the inner one."""
    outer_material: Indices | None = None
    inputs: Mapping[sympy.Symbol, Array] = field(default_factory=dict)
    """Known values that residuals use: normals, indicators of shapes, measurements."""
    weights: Array | None = None
    """Of a quadrature, with shape (integrals, nodes); the points are in the same order, flattened."""


class Place(Protocol):
    """Where a term holds."""

    @property
    def box(self) -> Box | None:
        """The low and high corners, equal along fixed coordinates, if the place is a whole such box."""

    @property
    def fixed_points(self) -> int | None:
        """How many points there are, if the place is finite; `sample` then gives all, in one order."""

    def sample(self, count: int, draw: Draw, window: tuple[float, float] = (-1.0, 1.0)) -> Points:
        """Spread `count` points over the place by its measure, with time inside `window`.

        A place at a fixed time outside the window gives none. The place of an integral gives a quadrature
        of about `count` nodes: of high order on a box, and split at interfaces.
        """

    def at(self, coordinates: Array) -> Points:
        """Keep those of the given points that lie in the place, for a box or for the region's inside."""


@dataclass(frozen=True)
class Term:
    """One named residual that must vanish on a place."""

    name: str
    category: Category
    text: str
    place: Place
    residual: sympy.Expr
    integrands: Mapping[sympy.Symbol, sympy.Expr] = field(default_factory=dict)
    """Each symbol stands in `residual` for the weighted sum of its integrand; no `Jet` stands beside them."""
    noise: Array | None = None
    """The stated standard deviation of each measurement, in the units of `residual`."""


@dataclass(frozen=True, eq=False)
class Problem:
    coordinates: tuple[Coordinate, ...]
    fields: Mapping[str, Scale]
    unknown_constants: tuple[UnknownConstant, ...]
    unknown_functions: tuple[UnknownFunction, ...]
    terms: tuple[Term, ...]
    interior: Place
    material_boxes: tuple[Box, ...]
    """The bounding box of each material. Fields are smooth inside a material, and need not be across."""
    singular_points: Array
    """Shape (points, coordinates), with NaN along the coordinates in which the singularity extends."""
    outputs: Mapping[str, sympy.Expr]
    """Every field and unknown, in the user's units."""
    express: Callable[[str], sympy.Expr]
    """Turns an expression as users write it into one like those of `outputs`."""
    locate: Callable[[Array], tuple[Points, NDArray[np.bool_]]]
    """Gives all of these scaled points with their material and inputs, and which lie in the closed region."""
