"""A preconditioner for Gauss-Newton on a product grid, by fast diagonalization (Lynch, Rice, Thomas 1964).

Along each coordinate between walls, the modes are recombined so that both their values and the terms that act
along that coordinate alone are orthogonal. In that basis the normal matrix of the problem, with its
coefficients averaged, couples little more than what shares a spatial mode: the fields, the modes in time, and
each sine with its cosine. Those small blocks are inverted exactly.
"""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from agentloop.pinn.grid import Line
from agentloop.pinn.grid_system import GridSystem, Patch, Slope
from agentloop.pinn.products import Tables

_WALL_MARGIN = 3.0
Slopes = Sequence[Sequence[Slope]]


def _mean_product(patch: Patch, first: Slope, second: Slope) -> Tensor:
    product = first.values * second.values
    return (product * patch.shares.square()).sum() if product.dim() else product


def _rows(line: Line, nodes: slice, table: Tensor) -> Tensor:
    return table[nodes] * line.shares(nodes)[:, None]


def _orthonormalizer(line: Line) -> Tensor:
    values = _rows(line, line.inside, line.tables[0])
    identity = torch.eye(values.shape[1]).to(values)
    triangle = torch.linalg.qr(torch.cat([values, 1e-8 * identity]), mode="r").R
    return torch.as_tensor(torch.linalg.solve_triangular(triangle, identity, upper=True))


def _kronecker(first: Tensor, second: Tensor) -> Tensor:
    """Of two batches of square blocks: every block of one with every block of the other."""
    product = first[:, None, :, None, :, None] * second[None, :, None, :, None, :]
    side = first.shape[1] * second.shape[1]
    return product.view(-1, side, side)


class Eigenbasis:
    """It is chosen in the first window, and serves all."""

    def __init__(self, system: GridSystem, slopes: Slopes) -> None:
        model, lines = system.model, system.lines
        self._time, self._fields = model.time_axis, len(model.problem.fields)
        self._modes = [line.tables[0].shape[1] for line in lines]
        self._groups = [
            modes if axis == self._time else 2 if periodic else 1
            for axis, (modes, periodic) in enumerate(zip(self._modes, model.periodic, strict=True))
        ]
        plain = {
            axis: _orthonormalizer(line)
            for axis, line in enumerate(lines)
            if axis != self._time and not model.periodic[axis]
        }
        self._stiffening = self._stiffen_walls(system, slopes, plain)
        self._vectors = [
            {axis: self._eigenvectors(system, slopes, field, axis, basis) for axis, basis in plain.items()}
            for field in range(self._fields)
        ]
        self._tables = [
            {
                axis: {order: table @ vectors for order, table in lines[axis].tables.items()}
                for axis, vectors in by_axis.items()
            }
            for by_axis in self._vectors
        ]
        self._grams: dict[tuple[object, ...], Tensor] = {}

    @staticmethod
    def _stiffen_walls(system: GridSystem, slopes: Slopes, plain: dict[int, Tensor]) -> dict[str, float]:
        """A wall must outweigh the equation in every mode, or the equation's own solutions stay slack."""

        def reach(axis: int, nodes: slice, order: int) -> float:
            line = system.lines[axis]
            if nodes == line.inside and not order:
                return 1.0
            rows = _rows(line, nodes, line.tables[order])
            return float((rows @ plain[axis] if axis in plain else rows).norm())

        sizes = [
            sum(
                float(_mean_product(patch, slope, slope).sqrt())
                * math.prod(map(reach, itertools.count(), patch.nodes, slope.orders))
                for slope in own
            )
            for patch, own in zip(system.patches, slopes, strict=True)
        ]
        sized = list(zip(system.patches, sizes, strict=True))
        stiffest = max(size * patch.strength for patch, size in sized if patch.term.category == "equation")
        return {
            patch.term.name: max(1.0, _WALL_MARGIN * stiffest / size)
            for patch, size in sized
            if patch.is_wall and size
        }

    def strength(self, patch: Patch) -> float:
        return patch.strength * self._stiffening.get(patch.term.name, 1.0)

    def _eigenvectors(
        self, system: GridSystem, slopes: Slopes, field: int, axis: int, basis: Tensor
    ) -> Tensor:
        line = system.lines[axis]
        rows = [torch.eye(len(basis)).to(basis) * 1e-8]
        for patch, own in zip(system.patches, slopes, strict=True):
            along = [s for s in own if s.field == field and s.orders[axis] == sum(s.orders)]
            nodes = patch.nodes[axis]
            at_wall = nodes.start < line.inside.start
            if at_wall and along:
                # A Robin condition holds only as a whole.
                means = (
                    (s.values * patch.shares.square()).sum() * line.tables[s.orders[axis]] for s in along
                )
                rows.append(self.strength(patch) * _rows(line, nodes, reduce(torch.add, means)) @ basis)
            elif not patch.is_wall:
                for slope in (slope for slope in along if slope.orders[axis]):
                    size = patch.strength * _mean_product(patch, slope, slope).sqrt()
                    rows.append(size * _rows(line, nodes, line.tables[slope.orders[axis]]) @ basis)
        # The singular vectors of the rows, since their square would span more than the precision does.
        return torch.as_tensor(basis @ torch.linalg.svd(torch.cat(rows), full_matrices=False).Vh.T)

    def tables(self, system: GridSystem) -> list[Tables]:
        """By field."""
        return [
            [own.get(axis, line.tables) for axis, line in enumerate(system.lines)] for own in self._tables
        ]

    def coefficients(self, amounts: Tensor) -> Tensor:
        """The parameters of a combination of this basis."""
        parts = []
        for part, vectors in zip(amounts.view(self._fields, *self._modes), self._vectors, strict=True):
            for axis, matrix in vectors.items():
                part = (part.movedim(axis, -1) @ matrix.T).movedim(-1, axis)
            parts.append(part.flatten())
        return torch.cat(parts)

    def _gram(self, system: GridSystem, axis: int, nodes: slice, pair: tuple[Slope, Slope]) -> Tensor:
        """The diagonal blocks of the products of two sets of modes."""
        key = (axis, nodes.start, nodes.stop, *((slope.field, slope.orders[axis]) for slope in pair))
        if key not in self._grams:
            line = system.lines[axis]
            tables = (self._tables[s.field].get(axis, line.tables)[s.orders[axis]] for s in pair)
            first, second = (
                _rows(line, nodes, table).view(nodes.stop - nodes.start, -1, self._groups[axis])
                for table in tables
            )
            self._grams[key] = torch.einsum("nbi,nbj->bij", first, second)
        return self._grams[key]

    def inverse_blocks(self, system: GridSystem, slopes: Slopes) -> Tensor:
        self._grams = {key: gram for key, gram in self._grams.items() if key[0] != self._time}
        side, count = math.prod(self._groups), math.prod(self._modes) // math.prod(self._groups)
        blocks = system.parameters.new_zeros(count, self._fields, side, self._fields, side)
        for patch, own in zip(system.patches, slopes, strict=True):
            for pair in itertools.combinations_with_replacement(own, 2):
                first, second = pair
                weight = _mean_product(patch, *pair) * self.strength(patch) ** 2 / (1 + (first is second))
                grams = (self._gram(system, axis, nodes, pair) for axis, nodes in enumerate(patch.nodes))
                blocks[:, first.field, :, second.field] += reduce(_kronecker, grams, weight.view(1, 1, 1))
        blocks = blocks.view(count, self._fields * side, -1)
        blocks = blocks + blocks.mT
        sizes = blocks.diagonal(dim1=1, dim2=2).sqrt()
        # A mode that no term sees, such as the sine of zero, is left alone.
        units = torch.where(sizes > 0, 1 / sizes, 0)
        scale = units[:, :, None] * units[:, None, :]
        blocks.mul_(scale).diagonal(dim1=1, dim2=2).fill_(1 + 100 * torch.finfo(blocks.dtype).eps)
        # The blocks are tiny and many, so they go along the last axis.
        return torch.as_tensor(torch.linalg.inv(blocks) * scale).permute(1, 2, 0).contiguous()

    def precondition(self, inverse: Tensor, gradient: Tensor) -> Tensor:
        axes = range(len(self._modes))
        split = [
            n for modes, group in zip(self._modes, self._groups, strict=True) for n in (modes // group, group)
        ]
        order = [0, *(2 + 2 * axis for axis in axes), *(1 + 2 * axis for axis in axes)]
        result = torch.empty_like(gradient)
        given, out = (flat.view(self._fields, *split).permute(order) for flat in (gradient, result))
        out.copy_((inverse * given.contiguous().view(len(inverse), 1, -1)).sum(0).view(out.shape))
        return result
