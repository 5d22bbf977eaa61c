"""The passes through one body on fixed inputs: compiled for hidden layers on a CPU, else plain torch."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from agentloop.pinn.body import Body, Tape
from agentloop.pinn.jets import ChainRule
from agentloop.pinn.network import Network
from agentloop.pinn.recording import Recording, can_record

_CHUNK_BYTES, _LEAST_ROWS = 400_000, 1536
_THREAD_WORK = 50_000_000
"""The fewest multiplications in a pass that repay the start of a thread."""
_EAGER = ContextVar("eager", default=False)


@contextmanager
def eager() -> Iterator[None]:
    """What is built in this block uses torch operations alone, as on a GPU. Tests hold the kernels to it."""
    token = _EAGER.set(True)
    try:
        yield
    finally:
        _EAGER.reset(token)


def compiles(like: Tensor) -> bool:
    return like.is_cpu and not _EAGER.get()


class Passes:
    def __init__(self, body: Body, inputs: Any, rule: ChainRule) -> None:
        self._body, self._inputs, self._rule = body, inputs, rule
        self._tape: Tape = []

    def forward(self, parameters: Tensor, record: bool) -> Tensor:
        self._tape = []
        return self._body.forward(parameters, self._inputs, self._rule, self._tape if record else None)

    def backward(self, parameters: Tensor, seed: Tensor, out: Tensor) -> None:
        """Add the gradient of sum(seed * output) to a vector, or write it point by point to a matrix."""
        way = self._body.add_gradient if out.dim() == 1 else self._body.write_jacobian
        way(parameters, self._tape, self._rule, seed, out)


class _RecordedPasses(Passes):
    """By chunks of points, so that each layer finds the jet of the one before in the cache.

    Each thread has a recording of its own, and always the same chunks.
    """

    _body: Network

    def __init__(self, body: Network, inputs: Tensor, rule: ChainRule) -> None:
        (channels, points, _), last = inputs.shape, body.layers[-1]
        rows = max(_LEAST_ROWS, _CHUNK_BYTES // (last.inputs * inputs.element_size()))
        self._threads = max(1, min(torch.get_num_threads(), channels * points * body.size // _THREAD_WORK))
        chunks = self._threads * max(1, channels * points // (rows * self._threads))
        if body.inputs > 4 * last.inputs:
            # Chunks are copies, which would double the memory and gain nothing.
            chunks = self._threads
        parts = inputs.tensor_split(min(points, chunks), 1)
        super().__init__(body, [part.contiguous() for part in parts], rule)
        self._sizes = [part.shape[1] for part in parts]
        self._seeds = [inputs.new_empty(channels, size, last.outputs) for size in self._sizes]
        self._gradients = [inputs.new_zeros(body.size) for _ in range(self._threads - 1)]
        self._tape = [[] for _ in parts]
        self._forward: dict[bool, tuple[list[Recording], list[Tensor]]] = {}
        self._backward: dict[tuple[int, ...], list[Recording]] = {}

    def forward(self, parameters: Tensor, record: bool) -> Tensor:
        if record not in self._forward:
            recordings = [Recording(parameters) for _ in range(self._threads)]
            outputs = [
                self._body.push(recording, parameters, inputs, self._rule, tape if record else None)
                for recording, inputs, tape in zip(cycle(recordings), self._inputs, self._tape)
            ]
            self._forward[record] = recordings, outputs
        recordings, outputs = self._forward[record]
        _play(recordings, parameters)
        output = torch.cat(outputs, 1)
        return output if self._body.gain == 1 else output.mul_(self._body.gain)

    def backward(self, parameters: Tensor, seed: Tensor, out: Tensor) -> None:
        if (layout := (*out.shape, *out.stride())) not in self._backward:
            recordings = self._backward[layout] = [Recording(parameters, out) for _ in range(self._threads)]
            targets = cycle([out, *self._gradients]) if out.dim() == 1 else out.split_with_sizes(self._sizes)
            chunks = list(zip(cycle(recordings), self._tape, self._seeds, targets))
            # The last chunk is the likeliest to be in a cache still.
            for recording, tape, part, target in reversed(chunks):
                self._body.pull(recording, parameters, tape, self._rule, part, target)
        seed = seed if self._body.gain == 1 else seed * self._body.gain
        torch.split_with_sizes_copy(seed, self._sizes, 1, out=self._seeds)
        _play(self._backward[layout], parameters, out)
        for gradient in self._gradients if out.dim() == 1 else ():
            out += gradient
            gradient.zero_()


def _play(recordings: list[Recording], *movable: Tensor) -> None:
    if len(recordings) == 1:
        recordings[0].play(*movable)
    else:
        with ThreadPoolExecutor(len(recordings)) as pool:
            list(pool.map(lambda recording: recording.play(*movable), recordings))


def passes(body: Body, inputs: Any, rule: ChainRule) -> Passes:
    if (
        isinstance(body, Network)
        and len(body.layers) > 1
        and compiles(inputs)
        and all(can_record(operation.pull) for operation in body.operations(rule))
    ):
        return _RecordedPasses(body, inputs, rule)
    return Passes(body, inputs, rule)
