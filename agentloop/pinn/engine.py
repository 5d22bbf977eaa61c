"""The few operations that a network is made of. Jets have the shape (channels, points, units)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from agentloop.pinn.formula import Formula


class Engine:
    """Runs them as plain torch operations, on any device."""

    def affine(self, jet: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
        """jet @ matrix, with the bias added to the value."""
        product = jet @ matrix
        if bias is not None:
            product[0] += bias
        return product

    def add_affine(self, jet: Tensor, matrix: Tensor, out: Tensor) -> None:
        out.flatten(0, 1).addmm_(jet.flatten(0, 1), matrix)

    def add_outer(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        """out[i, j] += the sum over channels and points of left[c, p, i] * right[c, p, j]"""
        out.addmm_(left.flatten(0, 1).T, right.flatten(0, 1))

    def write_outers(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        """out[p, i, j] = the sum over channels of left[c, p, i] * right[c, p, j]"""
        out.copy_(torch.bmm(left.permute(1, 2, 0).contiguous(), right.transpose(0, 1)))

    def pointwise(self, formula: Formula, *operands: Tensor) -> list[Tensor]:
        return formula(*operands)

    def update(self, formula: Formula, state: Sequence[Tensor], *operands: Tensor) -> None:
        """Replace the `state`, which is the formula's first operands, by its results."""
        for tensor, result in zip(state, formula(*state, *operands), strict=True):
            tensor.copy_(result)

    def release(self, jet: Tensor) -> None:
        """Nothing reads this result of the engine again."""


EAGER = Engine()
