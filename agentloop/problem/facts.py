"""What designers and the cost model know of a problem: never its name, never its reference."""

from typing import Literal

from agentloop.record import Record

Role = Literal["space", "time", "parameter"]
Category = Literal["equation", "initial", "boundary", "interface", "integral", "inequality", "data"]


class CoordinateFacts(Record):
    name: str
    role: Role
    periodic: bool
    order: int
    """The highest derivative along it in any equation."""
    frequency: float
    """The fastest variation to expect along it, in radians per scaled unit (the range spans two units).

    Read from the sources and conditions, and for time from the rates of the equations.
    """
    singular_at: float | None = None
    """The scaled position, if all singular points have the same one along it."""


class TermFacts(Record):
    name: str
    category: Category
    text: str
    """As the user wrote it, with its place."""
    place: int
    """Terms with the same number share their points."""
    dimension: int
    """Of the place; zero for a point or for measurements."""
    spans: tuple[int, ...] | None
    """The coordinates along which the place extends, if it is a box, such as a face."""
    fixed_points: int | None
    """How many points the place has, if it is finite."""
    channels: int
    """How many partial derivatives of a field, with all those below them and the value, it needs."""
    can_be_exact: bool


class ProblemFacts(Record):
    description: str
    definitions: tuple[str, ...]
    """Ranges, constants, functions and shapes in the user's units, a line each."""
    coordinates: tuple[CoordinateFacts, ...]
    fields: tuple[str, ...]
    unknown_constants: tuple[str, ...]
    unknown_functions: dict[str, int]
    """Name to number of arguments."""
    terms: tuple[TermFacts, ...]
    linear: bool
    """Every residual is affine in the fields and unknowns together."""
    is_box: bool
    materials: int
    singular_points: int
    """Re-entrant corners, and places where conditions change kind or disagree."""
    can_march: bool
    """There is a time, all its conditions are at its start, and nothing is inferred: windows can be used."""

    @property
    def is_plane(self) -> bool:
        """Two coordinates, both of space and neither periodic."""
        return [(c.role, c.periodic) for c in self.coordinates] == [("space", False)] * 2

    @property
    def time(self) -> CoordinateFacts | None:
        return next((coordinate for coordinate in self.coordinates if coordinate.role == "time"), None)
