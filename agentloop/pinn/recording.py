"""The processor's counterpart of a CUDA graph: compiled kernels on buffers that stay, called from a list."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.assembly import Kernel, registers
from agentloop.pinn.elementary import is_elementary
from agentloop.pinn.engine import Engine
from agentloop.pinn.formula import Formula
from agentloop.pinn.kernels import DEPTH, pointwise_kernel, product_kernel

_HUGE, _LINE = 2**22, 64
_Argument = int | tuple[Tensor, int]
"""A number, or the address of a tensor plus an offset."""


def can_record(formula: Formula) -> bool:
    return all(map(is_elementary, formula.definitions.values()))


def empty(like: Tensor, *shape: int) -> Tensor:
    """NumPy asks for huge pages, so that a large matrix is several times cheaper to touch than torch's."""
    size = math.prod(shape) * like.element_size()
    if not like.is_cpu or size < _HUGE:
        return like.new_empty(shape)
    memory = torch.from_numpy(np.empty(size + _LINE, np.uint8))
    return memory[-memory.data_ptr() % _LINE :][:size].view(like.dtype).view(shape)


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
        return self._spare[shape].pop() if self._spare[shape] else empty(like, *shape)

    def release(self, jet: Tensor) -> None:
        self._spare[tuple(jet.shape)].append(jet)

    def _product(self, left: Tensor, right: Tensor, out: Tensor, start: Tensor | None = None) -> None:
        itemsize, lanes = out.element_size(), self._registers.size // out.element_size()
        (batch, rows, depth), columns = left.shape, right.shape[2]
        # The kernels check no bounds.
        assert (right.shape[:2], out.shape) == ((batch, depth), (batch, rows, columns))
        assert (left.dtype, right.dtype) == (out.dtype, out.dtype)
        assert columns == 1 or out.stride(2) == 1
        widest, first = self._most_vectors * lanes, 0
        while first < columns:
            # Full panels go as one batch. The last two share what is left, since a narrow one is slow.
            vectors = math.ceil((columns - first) / lanes)
            vectors = math.ceil(vectors / math.ceil(vectors / self._most_vectors))
            width = min(vectors * lanes, columns - first)
            panels = max(1, (columns - first) // widest - 1) if batch == 1 and width == widest else 1
            height = 1 if rows < 3 else 6 if vectors == self._most_vectors else 8
            lefts, rights, outs = map(_strides, (left, right, out))
            if panels > 1:
                lefts[0], rights[0], outs[0] = 0, width * rights[2], width * itemsize
            # In the order of `kernels.Product`.
            arguments: list[_Argument] = [
                batch * panels,
                rows,
                depth,
                width,
                (self._scratch, self._scratch.shape[1]),
            ]
            arguments += [
                (left, 0),
                *lefts,
                (right, first * rights[2]),
                *rights,
                (out, first * itemsize),
                *outs[:2],
            ]
            if start is None:
                arguments += [0, 0, 0, 0]
            else:
                arguments += [(start, first * itemsize), outs[0], _strides(start)[0], len(start)]
            self._note(product_kernel(height, vectors, itemsize, self._registers), arguments)
            first += panels * width

    def multiply(self, left: Tensor, right: Tensor, out: Tensor, start: Tensor | None = None) -> None:
        """out = left @ right, with the rows of `start` added to the first ones."""
        self._product(left[None], right[None], out[None], start)

    def affine(self, jet: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
        out = self._empty(jet, *jet.shape[:2], matrix.shape[1])
        start = None if bias is None else bias.expand(out.shape[1:])
        self.multiply(_rows(jet), matrix, _rows(out), start)
        return out

    def add_affine(self, jet: Tensor, matrix: Tensor, out: Tensor) -> None:
        self.multiply(_rows(jet), matrix, _rows(out), _rows(out))

    def add_outer(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        self.multiply(_rows(left).T, _rows(right), out, out)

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
