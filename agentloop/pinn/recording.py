"""The processor's counterpart of a CUDA graph: compiled kernels on buffers that stay, called from a list."""

import ctypes
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from agentloop.pinn.assembly import Kernel, registers
from agentloop.pinn.elementary import is_elementary
from agentloop.pinn.engine import Engine
from agentloop.pinn.formula import Formula
from agentloop.pinn.kernels import DEPTH, pointwise_kernel, product_kernel

_Argument = int | tuple[Tensor, int]
"""A number, or the address of a tensor plus an offset."""


def can_record(formula: Formula) -> bool:
    return all(map(is_elementary, formula.definitions.values()))


def _strides(tensor: Tensor) -> list[int]:
    return [stride * tensor.element_size() for stride in tensor.stride()]


class Recording(Engine):
    """Computes nothing until it is played. Its jets, and the planes of its operands, are contiguous."""

    def __init__(self, *movable: Tensor) -> None:
        """Each time it plays, it takes tensors like the `movable` ones in their place."""
        self._registers = registers()
        self._calls: list[tuple[Kernel, int]] = []
        self._kept: list[object] = []
        self._spare: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        self._storages = [tensor.untyped_storage().data_ptr() for tensor in movable]
        self._addresses = [tensor.data_ptr() for tensor in movable]
        self._mentions: list[list[tuple[ctypes.Array[ctypes.c_int64], int]]] = [[] for _ in movable]
        self._most_vectors = self._registers.count // 8
        self._scratch = torch.empty(DEPTH + 1, self._most_vectors * self._registers.size, dtype=torch.uint8)
        self._scratch[0] = 0

    def play(self, *movable: Tensor) -> None:
        for index, tensor in enumerate(movable):
            if shift := tensor.data_ptr() - self._addresses[index]:
                self._addresses[index] += shift
                for words, position in self._mentions[index]:
                    words[position] += shift
        for kernel, words_at in self._calls:
            kernel(words_at)

    def _note(self, kernel: Kernel, arguments: Sequence[_Argument]) -> None:
        words = (ctypes.c_int64 * len(arguments))()
        for position, argument in enumerate(arguments):
            if isinstance(argument, int):
                words[position] = argument
                continue
            tensor, offset = argument
            words[position] = tensor.data_ptr() + offset
            if (storage := tensor.untyped_storage().data_ptr()) in self._storages:
                self._mentions[self._storages.index(storage)].append((words, position))
            else:
                self._kept.append(tensor)
        self._kept.append(words)
        self._calls.append((kernel, ctypes.addressof(words)))

    def _empty(self, like: Tensor, *shape: int) -> Tensor:
        return self._spare[shape].pop() if self._spare[shape] else like.new_empty(shape)

    def release(self, jet: Tensor) -> None:
        self._spare[tuple(jet.shape)].append(jet)

    def _product(self, left: Tensor, right: Tensor, out: Tensor, start: Tensor | None = None) -> None:
        """out = left @ right, for batches of matrices. The rows of `start` are added to the first ones."""
        itemsize, lanes = out.element_size(), self._registers.size // out.element_size()
        (batch, rows, depth), columns = left.shape, right.shape[2]
        # The kernels check no bounds.
        assert (right.shape[:2], out.shape) == ((batch, depth), (batch, rows, columns))
        assert (left.dtype, right.dtype) == (out.dtype, out.dtype)
        assert columns == 1 or out.stride(2) == 1
        vectors = math.ceil(columns / lanes)
        panels = math.ceil(vectors / self._most_vectors)
        for low, high in itertools.pairwise(vectors * k // panels for k in range(panels + 1)):
            height = 1 if rows < 3 else 6 if high - low == self._most_vectors else 8
            first = low * lanes
            added: list[_Argument] = [0, 0, 0]
            if start is not None:
                added = [(start, first * itemsize), _strides(start)[0], len(start)]
            self._note(
                product_kernel(height, high - low, itemsize, self._registers),
                [
                    *(batch, rows, depth, min(columns, high * lanes) - first, (self._scratch[1], 0)),
                    *((left, 0), *_strides(left)),
                    *((right, first * _strides(right)[2]), *_strides(right)),
                    *((out, first * itemsize), *_strides(out)[:2]),
                    *added,
                ],
            )

    def affine(self, jet: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
        out = self._empty(jet, *jet.shape[:2], matrix.shape[1])
        start = None if bias is None else bias.expand(out.shape[1:])
        self._product(_rows(jet)[None], matrix[None], _rows(out)[None], start)
        return out

    def add_affine(self, jet: Tensor, matrix: Tensor, out: Tensor) -> None:
        self._product(_rows(jet)[None], matrix[None], _rows(out)[None], _rows(out))

    def add_outer(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        self._product(_rows(left).T[None], _rows(right)[None], out[None], out)

    def write_outers(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        self._product(left.permute(1, 2, 0), right.transpose(0, 1), out)

    def _pointwise(self, formula: Formula, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        arguments: list[_Argument] = [results[0][0].numel()]
        for tensor in (*operands, *results):
            assert tensor.is_contiguous()
            assert not tensor.dim() or tensor.shape[1:] == results[0].shape[1:]
            planes = len(tensor) if tensor.dim() else 1
            arguments += [(tensor, plane * tensor.nbytes // planes) for plane in range(planes)]
        self._note(pointwise_kernel(formula, results[0].element_size(), self._registers), arguments)

    def pointwise(self, formula: Formula, *operands: Tensor) -> list[Tensor]:
        results = [
            self._empty(operands[0], len(result), *operands[0].shape[1:]) for result in formula.results
        ]
        self._pointwise(formula, operands, results)
        return results

    def update(self, formula: Formula, state: Sequence[Tensor], *operands: Tensor) -> None:
        self._pointwise(formula, [*state, *operands], state)


def _rows(jet: Tensor) -> Tensor:
    """Always a view: a copy would be made once, and not at each play."""
    return jet.view(-1, jet.shape[2])
