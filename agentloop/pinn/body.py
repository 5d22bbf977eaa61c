"""What a model asks of the network of one piece. Its parameters are one flat vector that others own."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor

from agentloop.pinn.jets import ChainRule

Tape = list[Any]
"""What a forward pass keeps for the way back."""


class Body(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def gain(self) -> float: ...

    @property
    def last_layer(self) -> int:
        """Where the parameters of the output layer start."""

    @property
    def biases(self) -> slice:
        """The parameters that add a constant to each field."""

    @property
    def breadth(self) -> int:
        """The most numbers that one channel of one point takes on its way through."""

    def initial_parameters(self, rng: np.random.Generator) -> Tensor: ...

    def embed(self, smaller: Any, source: Tensor, target: Tensor) -> None:
        """Change initial parameters `target` to give the same function as a smaller body of this kind."""

    def forward(self, parameters: Tensor, inputs: Any, rule: ChainRule, tape: Tape | None = None) -> Tensor:
        """The jet of the fields, with shape (channels, points, fields)."""

    def add_gradient(
        self, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, out: Tensor
    ) -> None:
        """Add the gradient of sum(seed * output) to `out`."""

    def write_jacobian(
        self, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, out: Tensor
    ) -> None:
        """Write that gradient point by point, as rows. A narrower `out` gets the last layer only."""
