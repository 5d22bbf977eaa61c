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
    _body: Network

    def __init__(self, body: Network, inputs: Tensor, rule: ChainRule) -> None:
        super().__init__(body, inputs, rule)
        self._seed = inputs.new_empty(*inputs.shape[:2], body.layers[-1].outputs)
        self._forward: dict[bool, tuple[Recording, Tensor]] = {}
        self._backward: dict[tuple[int, ...], Recording] = {}

    def forward(self, parameters: Tensor, record: bool) -> Tensor:
        if record not in self._forward:
            recording, tape = Recording(parameters), self._tape if record else None
            self._forward[record] = (
                recording,
                self._body.push(recording, parameters, self._inputs, self._rule, tape),
            )
        recording, output = self._forward[record]
        recording.play(parameters)
        return output * self._body.gain

    def backward(self, parameters: Tensor, seed: Tensor, out: Tensor) -> None:
        if (layout := (*out.shape, *out.stride())) not in self._backward:
            self._backward[layout] = Recording(parameters, out)
            self._body.pull(self._backward[layout], parameters, self._tape, self._rule, self._seed, out)
        torch.mul(seed, self._body.gain, out=self._seed)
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
