"""The passes through one body on fixed inputs: compiled for hidden layers on a CPU, else plain torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from agentloop.pinn.body import Body, Tape
from agentloop.pinn.jets import ChainRule
from agentloop.pinn.network import Network
from agentloop.pinn.recording import Recording, can_record

_CHUNK_BYTES, _LEAST_ROWS = 400_000, 1536
_EAGER = ContextVar("eager", default=False)


@contextmanager
def eager() -> Iterator[None]:
    """What is built in this block uses torch operations alone, as on a GPU, so that torch can trace it."""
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
    """By chunks of points, so that each layer finds the jet of the one before in the cache."""

    _body: Network

    def __init__(self, body: Network, inputs: Tensor, rule: ChainRule) -> None:
        channels, points, _ = inputs.shape
        rows = max(_LEAST_ROWS, _CHUNK_BYTES // (body.layers[-1].inputs * inputs.element_size()))
        parts = inputs.tensor_split(min(points, max(1, channels * points // rows)), 1)
        super().__init__(body, [part.contiguous() for part in parts], rule)
        self._sizes = [part.shape[1] for part in parts]
        self._seeds = [inputs.new_empty(channels, size, body.layers[-1].outputs) for size in self._sizes]
        self._tape = [[] for _ in parts]
        self._forward: dict[bool, tuple[Recording, list[Tensor]]] = {}
        self._backward: dict[tuple[int, ...], Recording] = {}

    def forward(self, parameters: Tensor, record: bool) -> Tensor:
        if record not in self._forward:
            recording = Recording(parameters)
            self._forward[record] = (
                recording,
                [
                    self._body.push(recording, parameters, inputs, self._rule, tape if record else None)
                    for inputs, tape in zip(self._inputs, self._tape, strict=True)
                ],
            )
        recording, outputs = self._forward[record]
        recording.play(parameters)
        output = torch.cat(outputs, 1)
        return output if self._body.gain == 1 else output.mul_(self._body.gain)

    def backward(self, parameters: Tensor, seed: Tensor, out: Tensor) -> None:
        if (layout := (*out.shape, *out.stride())) not in self._backward:
            recording = self._backward[layout] = Recording(parameters, out)
            targets = [out] * len(self._sizes) if out.dim() == 1 else out.split_with_sizes(self._sizes)
            # The last chunk is the likeliest to be in a cache still.
            for tape, part, target in reversed(list(zip(self._tape, self._seeds, targets, strict=True))):
                self._body.pull(recording, parameters, tape, self._rule, part, target)
        seed = seed if self._body.gain == 1 else seed * self._body.gain
        torch.split_with_sizes_copy(seed, self._sizes, 1, out=self._seeds)
        self._backward[layout].play(parameters, out)


def passes(body: Body, inputs: Any, rule: ChainRule) -> Passes:
    if (
        isinstance(body, Network)
        and len(body.layers) > 1
        and compiles(inputs)
        and all(can_record(operation.pull) for operation in body.operations(rule))
    ):
        return _RecordedPasses(body, inputs, rule)
    return Passes(body, inputs, rule)
