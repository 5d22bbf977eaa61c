"""Features for the corners and holes of a plane region, where polynomials converge slowly.

With z the position as a complex number in the user's proportions, they are the real and imaginary parts of
(size / (z - pole))^k, times 1 or conj(z - anchor). Poles that crowd towards a corner from outside resolve its
singularity (the lightning method); powers about a point in a hole are a Laurent series. Both are harmonic,
and the conjugate makes them biharmonic, as the leading terms of flows and of elasticity are.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from agentloop.pinn.features import Derivatives, Tensors, lattice
from agentloop.pinn.jets import Orders
from agentloop.problem.model import Array, Problem
from agentloop.spec.algorithm import Enrichment

_RASTER = 200


class Corner(NamedTuple):
    at: Array
    poles: int

    @property
    def closest(self) -> float:
        """The distance of the nearest pole. It balances what is left inside against the gaps outside."""
        return max(1e-6, math.exp(-2.1 * math.sqrt(self.poles)))


@cache
def corners(problem: Problem, count: int) -> list[Corner]:
    """The singular corners of a plane region, and the other corners of its box with half as many poles."""
    sharp = problem.singular_points[~np.isnan(problem.singular_points).any(axis=1)]
    box = lattice([np.array([-1.0, 1.0])] * 2)
    mild = [at for at in box[problem.locate(box)[1]] if not np.isclose(sharp, at).all(axis=1).any()]
    return [*(Corner(at, count) for at in sharp), *(Corner(at, (count + 1) // 2) for at in mild)]


def aspect(problem: Problem) -> Array:
    """The sides of the box in the user's proportions, the shorter being 1."""
    sizes = np.abs([coordinate.scale.size for coordinate in problem.coordinates])
    return np.asarray(sizes / sizes.min())


def draw_poles(problem: Problem, enrichment: Enrichment, material: int) -> dict[str, Tensor]:
    stretch = aspect(problem)

    def belongs(points: Array) -> np.ndarray:
        located, inside = problem.locate(points / stretch)
        return np.asarray(inside & (located.material == material))

    rows = []
    turn = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    compass = np.stack([np.cos(turn), np.sin(turn)], axis=1)
    for corner in corners(problem, enrichment.whole("count")):
        anchor, count, closest = corner.at * stretch, corner.poles, corner.closest
        inward = compass[belongs(anchor + 1e-2 * compass)].sum(axis=0)
        if np.linalg.norm(inward) < 1:
            continue
        outward = -inward / np.linalg.norm(inward)
        # Stop halfway to where the ray meets the region again.
        ray = np.geomspace(1e-2, 2, 200)
        reach = ray[belongs(anchor + ray[:, None] * outward)].min(initial=2) / 2
        # Closer together at the far end, which converges faster than even ratios do.
        steps = (np.sqrt(np.linspace(1, count, count)) - 1) / max(1, np.sqrt(count) - 1)
        for distance in closest * (reach / closest) ** steps:
            rows.append([*(anchor + distance * outward), *anchor, distance, 1])

    axis = np.linspace(-1, 1, _RASTER)
    raster = lattice([axis, axis]) * stretch
    outside = ~belongs(raster).reshape(_RASTER, _RASTER)
    labels, count = ndimage.label(outside)
    depth = ndimage.distance_transform_edt(outside, sampling=stretch * (axis[1] - axis[0]))
    for label in np.setdiff1d(np.arange(1, count + 1), [labels[[0, -1]], labels[:, [0, -1]].T]):
        hole = (labels == label).ravel()
        centre = raster[hole & (depth.ravel() > 0.8 * depth.ravel()[hole].max())].mean(axis=0)
        if not belongs(centre[None])[0]:
            size = depth.ravel()[hole].max()
            rows += [[*centre, *centre, size, power] for power in range(enrichment.whole("order") + 1)]
    return {"poles": torch.tensor(rows, dtype=torch.float64).view(-1, 6), "aspect": torch.tensor(stretch)}


def poles(tensors: Tensors, points: Tensor) -> Derivatives:
    """Four features for each row of the table. Power zero stands for log|z - pole|."""
    table, stretch = tensors["poles"], tensors["aspect"]
    z = torch.view_as_complex((points * stretch).contiguous())[:, None]
    pole, anchor = torch.complex(table[:, 0], table[:, 1]), torch.complex(table[:, 2], table[:, 3])
    size, power = table[:, 4], table[:, 5]
    inverse, conjugate, is_log = 1 / (z - pole), (z - anchor).conj() / size, power == 0

    @cache
    def analytic(order: int) -> Tensor:
        if order == 0:
            return torch.polar((size * inverse.abs()) ** power, power * inverse.angle())
        return analytic(order - 1) * inverse * torch.where(is_log & (order == 1), 1, 1 - order - power)

    def derivative(orders: Orders) -> Tensor:
        (a, b), order = orders, sum(orders)
        plain = analytic(order) * 1j**b
        lower = analytic(order - 1) * (1j**b * (a - b) / size) if order else 0
        mixed = plain * conjugate + lower
        # A logarithm's imaginary part would have a cut, so it has one feature and not four.
        logs = (-inverse[:, is_log].abs().log()) if order == 0 else plain[:, is_log].real
        parts = [part[:, ~is_log] for part in (plain.real, plain.imag, mixed.real, mixed.imag)]
        return torch.cat([logs, *parts], 1) * float(stretch[0] ** a * stretch[1] ** b)

    return derivative
