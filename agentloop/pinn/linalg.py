"""Dense algebra by the fastest route on each device. On a CPU, torch lacks the structured routines."""

import numpy as np
import torch
from scipy.linalg import blas, lapack
from torch import Tensor


def gram(matrix: Tensor) -> Tensor:
    """matrix.T @ matrix. Only the upper triangle is sure to be filled: that halves the work."""
    if not matrix.is_cpu:
        return matrix.T @ matrix
    array = matrix.numpy()
    rank_update = blas.get_blas_funcs("syrk", [array])
    product = (
        rank_update(1.0, array.T, lower=1)
        if matrix.is_contiguous()
        else rank_update(1.0, array, trans=1, lower=1)
    )
    return torch.from_numpy(product.T)


def cholesky(upper: Tensor, diagonal: Tensor) -> Tensor | None:
    """The triangle R with R.T @ R = upper + diag(diagonal), or None if that is not positive definite."""
    damped = upper.clone()
    damped.diagonal().add_(diagonal)
    if not damped.is_cpu:
        triangle, failed = torch.linalg.cholesky_ex(damped, upper=True)
        return None if failed else triangle
    array = damped.numpy().T
    _, failed = lapack.get_lapack_funcs("potrf", [array])(array, lower=1, clean=0, overwrite_a=1)
    return None if failed else damped


def solve_factored(triangle: Tensor, right: Tensor) -> Tensor:
    """x with R.T @ R @ x = right."""
    halfway = torch.linalg.solve_triangular(triangle.T, right[:, None], upper=False)
    solution: Tensor = torch.linalg.solve_triangular(triangle, halfway, upper=True)
    return solution[:, 0]


def ridge_triangle(matrix: Tensor, ridge: float) -> Tensor:
    """The R of a QR factorization of `matrix` stacked on ridge * identity."""
    size = matrix.shape[1]
    if not matrix.is_cpu:
        identity = torch.eye(size, dtype=matrix.dtype, device=matrix.device)
        triangle: Tensor = torch.linalg.qr(torch.cat([matrix, ridge * identity]), mode="r").R
        return triangle
    array = matrix.numpy()
    top = np.zeros((size, size), dtype=array.dtype, order="F")
    np.fill_diagonal(top, ridge)
    factor = lapack.get_lapack_funcs("tpqrt", [array])
    return torch.from_numpy(factor(0, min(size, 48), top, array, overwrite_a=1)[0])


def column_norms(matrix: Tensor) -> Tensor:
    """With a floor, so that scaling by them does not blow up a column that holds only rounding."""
    norms: Tensor = torch.linalg.vector_norm(matrix, dim=0)
    return norms.clamp_(min=max(float(norms.max()) * 1e-10, 1e-30))


class LeastSquares:
    """The x that minimizes |matrix @ x - right|^2 + |ridge * column norms * x|^2, by QR."""

    def __init__(self, matrix: Tensor, right: Tensor, ridge: float) -> None:
        self._matrix, self._norms = matrix, column_norms(matrix)
        joined = matrix.new_empty(len(self._norms) + 1, len(right)).T
        torch.div(matrix, self._norms, out=joined[:, :-1])
        joined[:, -1] = right
        triangle = ridge_triangle(joined, ridge)
        self._triangle, projected = triangle[:-1, :-1].contiguous(), triangle[:-1, -1:]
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
