"""Least squares for a model of many subdomains, in which each row touches one or two of them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.linalg import column_norms, gram, multiply
from agentloop.spec.cost import RefusedDesignError

_MOST_ITERATIONS = 60


class BlockMatrix:
    """For each piece, the rows that touch it and their entries in its columns."""

    def __init__(self, parts: Iterable[tuple[int, Tensor, Tensor]], pieces: int, height: int) -> None:
        by_piece = defaultdict(list)
        for piece, rows, entries in parts:
            by_piece[piece].append((rows, entries))
        if len(by_piece) < pieces:
            raise RefusedDesignError("a subdomain at the region's outline got no point; give it more points")
        joined = [map(torch.cat, zip(*by_piece[piece], strict=True)) for piece in range(pieces)]
        self.rows, self.entries = zip(*joined, strict=True)
        self.widths, self._height = [entries.shape[1] for entries in self.entries], height

    def __matmul__(self, vector: Tensor) -> Tensor:
        product = vector.new_zeros(self._height)
        for rows, entries, part in zip(
            self.rows, self.entries, vector.split_with_sizes(self.widths), strict=True
        ):
            product[rows] += entries @ part
        return product

    def pull_back(self, vector: Tensor) -> Tensor:
        return torch.cat(
            [vector[rows] @ entries for rows, entries in zip(self.rows, self.entries, strict=True)]
        )

    def normal_blocks(self) -> dict[tuple[int, int], Tensor]:
        """Of its transpose times itself: the upper triangles on the diagonal, and the blocks above it."""
        blocks = {(piece, piece): gram(entries) for piece, entries in enumerate(self.entries)}
        rows = [part.cpu().numpy() for part in self.rows]
        touches = np.bincount(np.concatenate(rows))
        shared = [np.flatnonzero(touches[part] > 1) for part in rows]
        for a, b in itertools.combinations(range(len(rows)), 2):
            _, first, second = np.intersect1d(
                rows[a][shared[a]], rows[b][shared[b]], True, return_indices=True
            )
            if len(first):
                blocks[a, b] = self.entries[a][shared[a][first]].T @ self.entries[b][shared[b][second]]
        return blocks


class BlockLeastSquares:
    """As `linalg.LeastSquares`, by a Cholesky factorization of the blocks that are not zero.

    The normal equations lose the weakest directions, such as the bending of a slender body. Conjugate
    gradients, with that factorization as their preconditioner, win them back.
    """

    def __init__(self, matrix: BlockMatrix, right: Tensor, ridge: float) -> None:
        self._matrix = matrix
        norms = list(map(column_norms, matrix.entries))
        self._norms = torch.cat(norms)
        blocks = {
            (a, b): block.div_(norms[a][:, None] * norms[b])
            for (a, b), block in matrix.normal_blocks().items()
        }
        shift = max(ridge**2, 4 * max(matrix.widths) * torch.finfo(right.dtype).eps)
        self._factor(blocks, shift)
        self.solution = self._refined(self.solve_again(right), right, shift)
        self.gain = float(right.square().sum() - (right - matrix @ self.solution).square().sum())

    def _refined(self, solution: Tensor, right: Tensor, shift: float) -> Tensor:
        hidden = 10 * shift * (solution * self._norms).square().sum()
        rest, direction, promise = right - self._matrix @ solution, torch.zeros_like(solution), math.inf
        for _ in range(_MOST_ITERATIONS):
            descent = self.solve_again(rest)
            previous, promise = promise, float(rest @ (self._matrix @ descent))
            if not promise > 0:
                break
            direction = descent + direction * (promise / previous)
            image = self._matrix @ direction
            overlap, loss = rest @ image, rest @ rest
            length = overlap / (image @ image)
            # A loss that the shift may be to blame for can stay level for many iterations, and then vanish.
            if not length * overlap > loss * (1e-5 if loss < hidden else 1e-2):
                break
            solution += length * direction
            rest -= length * image
        return solution

    def _factor(self, blocks: dict[tuple[int, int], Tensor], shift: float) -> None:
        self._steps: list[tuple[int, Tensor, dict[int, Tensor]]] = []
        neighbours = {a: {sum(pair) - a for pair in blocks if a in pair} - {a} for a, b in blocks if a == b}
        while neighbours:
            # The piece with the fewest neighbours makes the fewest new blocks.
            piece = min(neighbours, key=lambda candidate: len(neighbours[candidate]))
            own, others = blocks.pop((piece, piece)), sorted(neighbours.pop(piece))
            own.diagonal().add_(shift)
            triangle = torch.linalg.cholesky(own, upper=True)
            couplings = (blocks.pop((piece, b)) if piece < b else blocks.pop((b, piece)).T for b in others)
            panels = {
                other: torch.linalg.solve_triangular(triangle.T, coupling, upper=False).contiguous()
                for other, coupling in zip(others, couplings, strict=True)
            }
            for a, b in itertools.combinations_with_replacement(others, 2):
                first, second = panels[a], panels[b]
                fill = (
                    gram(first)
                    if a == b
                    else multiply(first.T, second, first.new_empty(first.shape[1], second.shape[1]))
                )
                blocks[a, b] = blocks[a, b].sub_(fill) if (a, b) in blocks else fill.neg_()
            for other in others:
                neighbours[other] = (neighbours[other] | set(others)) - {other, piece}
            self._steps.append((piece, triangle, panels))

    def whitened(self, rows: Tensor) -> Tensor:
        result = rows / self._norms
        parts = result.split_with_sizes(self._matrix.widths, 1)
        for piece, triangle, panels in self._steps:
            parts[piece].copy_(torch.linalg.solve_triangular(triangle, parts[piece], upper=True, left=False))
            for other, panel in panels.items():
                parts[other].sub_(parts[piece] @ panel)
        return result

    def solve_again(self, right: Tensor) -> Tensor:
        result = self.whitened(self._matrix.pull_back(right)[None]).T
        parts = result.split_with_sizes(self._matrix.widths)
        for piece, triangle, panels in reversed(self._steps):
            for other, panel in panels.items():
                parts[piece].sub_(panel @ parts[other])
            parts[piece].copy_(torch.linalg.solve_triangular(triangle, parts[piece], upper=True))
        return result[:, 0] / self._norms
