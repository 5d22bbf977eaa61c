"""The coordinates of a problem, between the user's units and [-1, 1]."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from agentloop.problem.model import Array, Coordinate

Mask = NDArray[np.bool_]
TOLERANCE = 1e-10
"""Scaled positions closer than this are the same."""


@dataclass(frozen=True, eq=False)
class Frame:
    coordinates: tuple[Coordinate, ...]

    def __len__(self) -> int:
        return len(self.coordinates)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(coordinate.symbol for coordinate in self.coordinates)

    @cached_property
    def offsets(self) -> Array:
        return np.array([coordinate.scale.offset for coordinate in self.coordinates])

    @cached_property
    def sizes(self) -> Array:
        return np.array([coordinate.scale.size for coordinate in self.coordinates])

    @cached_property
    def space(self) -> tuple[int, ...]:
        return tuple(axis for axis, coordinate in enumerate(self.coordinates) if coordinate.role == "space")

    @cached_property
    def time(self) -> int | None:
        return next((axis for axis, each in enumerate(self.coordinates) if each.role == "time"), None)

    @cached_property
    def periodic(self) -> Mask:
        return np.array([coordinate.periodic for coordinate in self.coordinates])

    def user(self, scaled: Array) -> Array:
        return self.offsets + self.sizes * scaled

    def scaled(self, user: Array) -> Array:
        return _snapped((user - self.offsets) / self.sizes)

    def position(self, axis: int, user: float) -> float:
        return float(_snapped((user - self.offsets[axis]) / self.sizes[axis]))

    def values(self, scaled: Array) -> dict[Symbol, Array]:
        """The coordinates of these points in the user's units, by symbol."""
        return dict(zip(self.symbols, self.user(scaled).T, strict=True))

    def plane_name(self, axis: int, position: float) -> str:
        user = self.offsets[axis] + self.sizes[axis] * position
        return f"{self.coordinates[axis].name} = {user if abs(user / self.sizes[axis]) > 1e-12 else 0:g}"

    def point_name(self, scaled: Array) -> str:
        return ", ".join(
            self.plane_name(axis, value) for axis, value in enumerate(scaled) if np.isfinite(value)
        )


def _snapped(scaled: Array) -> Array:
    return np.where(np.abs(np.abs(scaled) - 1) < TOLERANCE, np.sign(scaled), scaled)


class Probes:
    """A `Draw` that is even and always the same: Roberts' additive recurrence R_d."""

    def __init__(self) -> None:
        self.drawn = 0

    def __call__(self, count: int, dimension: int) -> Array:
        ratio = 2.0
        for _ in range(40):
            ratio = (1 + ratio) ** (1 / (dimension + 1))
        steps = ratio ** -np.arange(1.0, dimension + 1)
        self.drawn += count
        points: Array = (0.5 + np.outer(np.arange(self.drawn - count, self.drawn) + 1.0, steps)) % 1
        return points
