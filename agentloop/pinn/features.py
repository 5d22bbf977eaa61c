"""Fixed features of the coordinates, with exact derivatives. Each repeats along periodic coordinates.

A family is a function from its stored tensors and points in [-1, 1] to derivatives of shape
(points, features). The tensors are drawn once, in `draw_features`, and saved with the model.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, reduce

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from agentloop.pinn.activations import ACTIVATIONS
from agentloop.pinn.jets import Orders
from agentloop.pinn.tracing import TRACING
from agentloop.problem.facts import ProblemFacts
from agentloop.problem.model import Array
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.modes import degrees, modes, stretches

Tensors = Mapping[str, Tensor]
Derivatives = Callable[[Orders], Tensor]
REFINEMENTS = 7
"""How many times features and points halve their spacing towards a singular point."""


def _sines(tensors: Tensors, points: Tensor, periodic: Sequence[bool]) -> Derivatives:
    frequencies = tensors["frequencies"]
    pair = ACTIVATIONS["sin"](torch.addmm(tensors["phases"], points, frequencies.T), 1)

    def derivative(orders: Orders) -> Tensor:
        factor = (frequencies ** frequencies.new_tensor(orders)).prod(1)
        return pair[sum(orders) % 2] * (factor if sum(orders) % 4 < 2 else -factor)

    return derivative


def _coordinates(tensors: Tensors, points: Tensor, periodic: Sequence[bool]) -> Derivatives:
    def derivative(orders: Orders) -> Tensor:
        columns = []
        for axis, (x, order) in enumerate(zip(points.T, orders, strict=True)):
            factor = tensors["stretch"][axis] * (order == sum(orders))
            if periodic[axis]:
                columns.append(factor * fourier_modes(x, 2, order)[:, 1:])
            else:
                columns.append(factor * (x if order == 0 else torch.full_like(x, order == 1))[:, None])
        return torch.cat(columns, 1)

    return derivative


def fourier_modes(x: Tensor, degree: int, order: int) -> Tensor:
    """That derivative of 1, sin(pi x), cos(pi x), sin(2 pi x), ..., with shape (points, degree + 1)."""
    index = torch.arange(degree + 1).to(x)
    frequencies = math.pi * torch.ceil(index / 2)
    return frequencies**order * torch.cos(x[:, None] * frequencies + (order - index % 2) * (math.pi / 2))


def chebyshev_modes(x: Tensor, degree: int, order: int) -> Tensor:
    """That derivative of the Chebyshev polynomials, with shape (points, degree + 1)."""
    if TRACING.get() and not order:
        return _chebyshev_by_doubling(x, degree)
    values = np.polynomial.chebyshev.chebvander(x.cpu().numpy(), max(degree - order, 0))
    return torch.from_numpy(values @ _differentiation(degree, order) if order else values).to(x)


def _chebyshev_by_doubling(x: Tensor, degree: int) -> Tensor:
    """T(n + k) = 2 T(n) T(k) - T(n - k) takes few operations, whatever the degree."""
    table = torch.stack([torch.ones_like(x), x], 1)
    while (missing := degree + 1 - table.shape[1]) > 0:
        new = 2 * table[:, -1:] * table[:, 1:] - table[:, :-1].flip(1)
        table = torch.cat([table, new[:, :missing]], 1)
    return table[:, : degree + 1]


@lru_cache(maxsize=12)
def _differentiation(degree: int, order: int) -> Array:
    return np.asarray(np.polynomial.chebyshev.chebder(np.eye(degree + 1), order), dtype=np.float64)


def _product(factor: Callable[[int, int], Tensor]) -> Derivatives:
    """The derivatives of a product of one function of each coordinate."""
    remembered = cache(factor)
    return lambda orders: reduce(torch.mul, (remembered(axis, order) for axis, order in enumerate(orders)))


def spectral(tensors: Tensors, points: Tensor, periodic: Sequence[bool]) -> Derivatives:
    def factor(axis: int, order: int) -> Tensor:
        chosen = tensors["modes"][:, axis]
        # On a grid, few of the values differ.
        x = points[:, axis]
        values, index = (x, None) if TRACING.get() else torch.unique(x, return_inverse=True)
        table = (fourier_modes if periodic[axis] else chebyshev_modes)(values, int(chosen.max()), order)
        table = table.index_select(1, chosen)
        return table if index is None else table.index_select(0, index)

    return _product(factor)


def _bell(z: Tensor, order: int) -> list[Tensor]:
    """exp(-z^2 / 2) and its derivatives, by the recurrence of the Hermite polynomials."""
    # The floor keeps products of far tails out of the subnormal range, where arithmetic is very slow.
    slopes = [torch.exp((-0.5 * z * z).clamp_(min=-60))]
    for k in range(order):
        slopes.append(-z * slopes[k] - k * slopes[k - 1])
    return slopes


def _gaussians(tensors: Tensors, points: Tensor, periodic: Sequence[bool]) -> Derivatives:
    def factor(axis: int, order: int) -> Tensor:
        shapes = torch.stack([tensors["centres"][:, axis], tensors["widths"][:, axis]])
        (centres, widths), index = torch.unique(shapes, dim=1, return_inverse=True)
        images = math.ceil(4.5 * float(widths.max())) + 1 if periodic[axis] else 0
        offsets = (points[:, axis, None] - centres + 2 * image for image in range(-images, images + 1))
        table = reduce(torch.add, (_bell(offset / widths, order)[order] for offset in offsets))
        return torch.index_select(table / widths**order, 1, index)

    return _product(factor)


FEATURES: dict[str, Callable[[Tensors, Tensor, Sequence[bool]], Derivatives]] = {
    "none": _coordinates,
    "fourier": _sines,
    "sine": _sines,
    "multiscale": _sines,
    "gaussian": _gaussians,
    "spectral": spectral,
}


def draw_features(
    spec: AlgorithmSpec, facts: ProblemFacts, inside: Array, singular: Array, rng: np.random.Generator
) -> dict[str, Tensor]:
    """Choose a family's tensors, given a cloud of points `inside` a piece and its `singular` points."""
    stretch = np.array(stretches(spec, facts))
    periodic = np.array([coordinate.periodic for coordinate in facts.coordinates])
    features = spec.features
    arrays: Mapping[str, np.ndarray]
    if spec.network.is_product:
        arrays = {}
    elif features.kind == "none":
        arrays = {"stretch": stretch}
    elif features.kind == "spectral":
        # The constant is the layer's bias.
        arrays = {"modes": np.array(modes(degrees(spec, facts), features["norm"])[1:])}
    elif features.kind == "gaussian":
        arrays = _bumps(features.whole("count"), features["width"], stretch, periodic, inside, singular)
    else:
        count = features.whole("count")
        if features.kind == "sine":
            directions, phases = rng.uniform(-1, 1, (count, len(stretch))), rng.uniform(-np.pi, np.pi, count)
        elif features.kind == "multiscale":
            directions, phases = rng.normal(size=(count, len(stretch))), rng.uniform(-np.pi, np.pi, count)
            lengths = 2 ** (-features["octaves"] * (np.arange(count) + 0.5) / count)
            directions *= (lengths / np.linalg.norm(directions, axis=1))[:, None]
        else:
            directions = rng.normal(size=(count, len(stretch)))[np.arange(count) // 2]
            phases = np.where(np.arange(count) % 2, np.pi / 2, 0.0)
        frequencies = directions * features["scale"] * stretch
        frequencies[:, periodic] = np.round(frequencies[:, periodic] / np.pi) * np.pi
        arrays = {"frequencies": frequencies, "phases": phases}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def lattice(axes: Sequence[Array]) -> Array:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _bumps(
    count: int, width: float, stretch: Array, periodic: np.ndarray, inside: Array, singular: Array
) -> dict[str, Array]:
    """The finest lattice over the piece, with finer ones around its singular points, of at most `count`."""
    tree = KDTree(inside * stretch)

    def layout(cells: float) -> tuple[Array, Array]:
        counts = np.maximum(1, np.round(cells * stretch))
        spacing = 2 / counts
        margins = np.where(periodic, 0, np.where(counts > 4, 2, 0))
        centres = lattice(
            [-1 + (np.arange(-m, n + m) + 0.5) * h for n, m, h in zip(counts, margins, spacing, strict=True)]
        )
        near = tree.query(centres * stretch)[0] <= 2.5 * np.max(spacing * stretch)
        groups = [(centres[near], spacing * width)]
        corners = singular[~np.isnan(singular).any(axis=1)]
        stencil = lattice([np.arange(-2.0, 3.0)] * len(stretch)) if len(corners) else centres[:0]
        levels = min(REFINEMENTS, count // (2 * max(1, len(corners) * len(stencil))))
        for level in range(levels):
            fine = spacing / 2**level
            groups += [(corner + stencil * fine, fine * 1.0) for corner in corners]
        widths = [np.broadcast_to(size, group.shape) for group, size in groups]
        return np.concatenate([group for group, _ in groups]), np.concatenate(widths)

    low, high = 0.0, 2 * (count / np.prod(stretch)) ** (1 / len(stretch))
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if len(layout(middle)[0]) <= count else (low, middle)
    centres, widths = layout(low)
    return {"centres": centres[:count], "widths": widths[:count]}
