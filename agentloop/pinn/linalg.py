"""Dense algebra. On one core it runs by blocks on our own product, which always has the widest vectors.

A BLAS that mistakes the processor has half that speed, and torch lacks the structured routines.
"""

import torch
from scipy.linalg import lapack
from torch import Tensor

from agentloop.pinn.recording import Recording, empty

_BLOCK = 32
_SMALL, _SMALL_CHOLESKY = 200, 800
"""With fewer columns, calling our product costs more than it saves."""


def multiply(left: Tensor, right: Tensor, out: Tensor, add: bool = False) -> Tensor:
    """Write left @ right to `out`, whose rows are contiguous, or add it."""
    if out.is_cpu and torch.get_num_threads() == 1:
        recording = Recording()
        recording.multiply(left, right, out, out if add else None)
        recording.play()
        return out
    return out.addmm_(left, right, beta=int(add))


def gram(matrix: Tensor) -> Tensor:
    """matrix.T @ matrix. Only the upper triangle is sure to be filled: that halves the work."""
    if not matrix.is_cpu or matrix.shape[1] < _SMALL:
        return matrix.T @ matrix
    size = matrix.shape[1]
    lower = empty(matrix, size, size).zero_()
    for start in range(0, size, _BLOCK):
        block = slice(start, start + _BLOCK)
        multiply(matrix[:, start:].T, matrix[:, block], lower[start:, block])
    return lower.T


def cholesky(upper: Tensor, diagonal: Tensor) -> Tensor | None:
    """In its upper triangle, R with R.T @ R = upper + diag(diagonal). None unless that is definite."""
    lower = empty(upper, *upper.shape).copy_(upper.T)
    lower.diagonal().add_(diagonal)
    step = _BLOCK if upper.is_cpu and len(upper) > _SMALL_CHOLESKY else len(upper)
    for start in range(0, len(upper), step):
        panel = lower[start:, start : start + step]
        if start:
            multiply(lower[start:, :start], -lower[start : start + step, :start].T, panel, add=True)
        corner = panel[:step].contiguous()
        if not _factor_in_place(corner):
            return None
        panel[:step] = corner
        panel[step:] = torch.linalg.solve_triangular(corner.T, panel[step:], upper=True, left=False)
    return lower.T


def _factor_in_place(lower: Tensor) -> bool:
    if lower.is_cpu:
        array = lower.numpy().T
        return not lapack.get_lapack_funcs("potrf", [array])(array, clean=0, overwrite_a=1)[1]
    triangle, failed = torch.linalg.cholesky_ex(lower)
    lower.copy_(triangle)
    return not failed


def solve_factored(triangle: Tensor, right: Tensor) -> Tensor:
    """x with R.T @ R @ x = right."""
    halfway = torch.linalg.solve_triangular(triangle.T, right[:, None], upper=False)
    solution: Tensor = torch.linalg.solve_triangular(triangle, halfway, upper=True)
    return solution[:, 0]


def _ridge_triangle(columns: Tensor, ridge: float) -> Tensor:
    """The R of a QR factorization of ridge * identity stacked on columns.T, which it overwrites.

    Householder's method by blocks, in the form I - V T V^T of Schreiber and Van Loan (1989).
    """
    size = len(columns)
    if not columns.is_cpu:
        identity = torch.eye(size, dtype=columns.dtype, device=columns.device)
        whole: Tensor = torch.linalg.qr(torch.cat([columns.T, ridge * identity]), mode="r").R
        return whole
    triangle = empty(columns, size, size).zero_()
    factor = lapack.get_lapack_funcs("geqrt", [columns.numpy()])
    step = size if size < _SMALL else 2 * _BLOCK if size < 1600 else 4 * _BLOCK
    for start in range(0, size, step):
        panel, rest = columns[start : start + step], columns[start + step :]
        width, stop = len(panel), start + len(panel)
        stacked = torch.cat([ridge * torch.eye(width, dtype=panel.dtype), panel], 1).numpy().T
        inner = width if len(rest) else min(width, _BLOCK)
        factored, mixing = map(torch.from_numpy, factor(inner, stacked, overwrite_a=1)[:2])
        triangle[start:stop, start:stop] = factored[:width].triu()
        if len(rest):
            # The top of V is the identity, and the rest is still zero in those rows.
            reflectors = factored[width:]
            overlaps = multiply(rest, reflectors, rest.new_empty(len(rest), width))
            change = multiply(overlaps, -mixing.triu(), torch.empty_like(overlaps))
            triangle[start:stop, stop:] = change.T
            multiply(change, reflectors.T, rest, add=True)
    return triangle


def column_norms(matrix: Tensor) -> Tensor:
    """With a floor, so that scaling by them does not blow up a column that holds only rounding."""
    # Along the first axis, torch's own norm is several times slower.
    norms = torch.stack([part.square().sum(0) for part in torch.split(matrix, 2 * _BLOCK)]).sum(0).sqrt_()
    return norms.clamp_(min=max(float(norms.max()) * 1e-10, 1e-30))


class LeastSquares:
    """The x that minimizes |matrix @ x - right|^2 + |ridge * column norms * x|^2, by QR."""

    def __init__(self, matrix: Tensor, right: Tensor, ridge: float) -> None:
        self._matrix, self._norms = matrix, column_norms(matrix)
        columns = empty(matrix, len(self._norms) + 1, len(right))
        torch.div(matrix, self._norms, out=columns[:-1].T)
        columns[-1] = right
        triangle = _ridge_triangle(columns, ridge)
        del columns
        self._triangle = empty(matrix, len(self._norms), len(self._norms)).copy_(triangle[:-1, :-1])
        projected = triangle[:-1, -1:].clone()
        self.solution: Tensor = (
            torch.linalg.solve_triangular(self._triangle, projected, upper=True)[:, 0] / self._norms
        )
        self.gain = float(projected.square().sum())
        """By how much the solution lowers the sum of squares."""
        self.rest = float(triangle[-1, -1] ** 2)
        self._projected = projected[:, 0]

    def solve_again(self, right: Tensor) -> Tensor:
        """For another right side, without Q. It loses digits, which is no harm to a small correction."""
        return solve_factored(self._triangle, (right @ self._matrix) / self._norms) / self._norms

    def last_columns(self, count: int) -> tuple[Tensor, Tensor]:
        """The square problem for the last unknowns, when the others always take their best values."""
        return self._triangle[-count:, -count:] * self._norms[-count:], self._projected[-count:]

    def whitened(self, rows: Tensor) -> Tensor:
        """rows @ inverse(R). It turns rows of the matrix into rows of Q."""
        solved: Tensor = torch.linalg.solve_triangular(
            self._triangle, rows / self._norms, upper=True, left=False
        )
        return solved
