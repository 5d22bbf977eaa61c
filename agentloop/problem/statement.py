"""The problem as its owner states it: understood and placed, but still in the user's units."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from sympy import Expr, Symbol

from agentloop.problem.calculus import Calculus
from agentloop.problem.facts import Category
from agentloop.problem.frame import Frame
from agentloop.problem.model import Array, Jet
from agentloop.problem.origin import Origin
from agentloop.problem.places import Measured, Part
from agentloop.problem.quadrature import Quadrature
from agentloop.problem.region import Region
from agentloop.problem.scope import Scope
from agentloop.problem.shapes import Plane
from agentloop.problem.symbolic import jets_in


@dataclass(frozen=True, eq=False)
class Law:
    """A `Term` before scaling. The residual of an inequality must not be negative."""

    name: str
    category: Category
    text: str
    origin: Origin
    place: Part | Measured
    residual: Expr
    is_inequality: bool = False
    integrands: Mapping[Symbol, Expr] = field(default_factory=dict)
    quadrature: Quadrature | None = None
    noise: Array | None = None

    @cached_property
    def pointwise(self) -> Expr:
        """The residual, with each integrand taken as uniform over the place: good for orders of magnitude."""
        measure = self.quadrature.measure if self.quadrature else 1
        return self.residual.xreplace({symbol: measure * each for symbol, each in self.integrands.items()})

    @cached_property
    def jets(self) -> list[Jet]:
        return jets_in(self.residual, *self.integrands.values())


@dataclass(frozen=True)
class Unknown:
    name: str
    symbol: Symbol
    guess: float
    positive: bool
    arguments: tuple[Symbol, ...]


@dataclass(frozen=True, eq=False)
class Statement:
    scope: Scope
    calculus: Calculus
    region: Region
    interior: Part
    singular_faces: tuple[Plane, ...]
    fields: tuple[str, ...]
    unknowns: tuple[Unknown, ...]
    equations: tuple[Law, ...]
    conditions: tuple[Law, ...]
    """Stated and implied conditions, then measurements."""
    errors: tuple[str, ...]
    """Mistakes that leave the problem well enough defined to be shown."""
    warnings: tuple[str, ...]

    @property
    def frame(self) -> Frame:
        return self.region.frame

    @cached_property
    def undivided(self) -> Part:
        """The inside, sampled evenly whatever its materials."""
        return replace(self.interior, region=replace(self.region, dividers=()))

    @property
    def laws(self) -> tuple[Law, ...]:
        return self.equations + self.conditions

    def field_jets(self, law: Law) -> list[Jet]:
        return [jet for jet in law.jets if jet.function in self.fields]

    def order(self, axis: int, field: str | None = None) -> int:
        """The highest derivative along an axis in any equation."""
        jets = (jet for law in self.equations for jet in self.field_jets(law))
        return max((jet.orders[axis] for jet in jets if field in (None, jet.function)), default=0)

    def value_of(self, field: str) -> Symbol:
        return Jet(field, (0,) * len(self.frame)).symbol

    @property
    def can_march(self) -> bool:
        time = self.frame.time
        if time is None or self.frame.periodic[time] or self.unknowns:
            return False
        places = [law.place for law in self.conditions]
        instants = [place.low[time] for place in places if isinstance(place, Part) and time in place.fixed]
        return set(instants) == {-1.0} and not any(isinstance(place, Measured) for place in places)
