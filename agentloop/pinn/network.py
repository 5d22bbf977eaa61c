"""A network on jets, with its own backward pass. Its parameters are one flat vector that others own."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.activations import ACTIVATIONS
from agentloop.pinn.body import Tape
from agentloop.pinn.jets import ChainRule, Slopes
from agentloop.pinn.linalg import dense
from agentloop.spec.algorithm import AlgorithmSpec


@dataclass(frozen=True)
class Layer:
    inputs: int
    outputs: int
    start: int
    activation: Slopes | None
    skip: bool

    @property
    def biases(self) -> slice:
        return slice(self.weights.stop, self.weights.stop + self.outputs)

    @property
    def weights(self) -> slice:
        return slice(self.start, self.start + self.inputs * self.outputs)

    def matrix(self, parameters: Tensor) -> Tensor:
        return parameters[self.weights].view(self.outputs, self.inputs)


class Network:
    """Its tape holds, for each layer: its input, its affine output, and the activation's slopes there."""

    def __init__(self, spec: AlgorithmSpec, inputs: int, outputs: int) -> None:
        self._spec = spec
        kind = spec.network.kind
        hidden = [] if kind == "linear" else [spec.network.whole("width")] * spec.network.whole("depth")
        bounded = spec.output_transform.kind == "bounded"
        self.gain = spec.output_transform["limit" if bounded else "gain"]
        activations = [ACTIVATIONS[spec.activation.kind]] * len(hidden)
        self.layers: list[Layer] = []
        self.size = 0
        for index, ((fan_in, fan_out), activation) in enumerate(
            zip(
                itertools.pairwise([inputs, *hidden, outputs]),
                [*activations, self._squash if bounded else None],
                strict=True,
            )
        ):
            skip = kind == "resmlp" and 0 < index < len(hidden)
            self.layers.append(Layer(fan_in, fan_out, self.size, activation, skip))
            self.size = self.layers[-1].biases.stop
        self.inputs, self.breadth = inputs, max(layer.inputs for layer in self.layers)
        self.last_layer, self.biases = self.layers[-1].start, self.layers[-1].biases

    def _squash(self, z: Tensor, order: int) -> list[Tensor]:
        return [slope / self.gain**k for k, slope in enumerate(ACTIVATIONS["tanh"](z / self.gain, order))]

    def initial_parameters(self, rng: np.random.Generator) -> Tensor:
        parameters = torch.zeros(self.size, dtype=torch.float64)
        if len(self.layers) == 1:
            return parameters
        rule = self._spec.initialization
        for layer in self.layers:
            fan = {
                "xavier": (layer.inputs + layer.outputs) / 2,
                "lecun": layer.inputs,
                "he": layer.inputs / 2,
            }
            gain = rule["gain"] * (rule["first_gain"] if layer.start == 0 else 1)
            weights = rng.normal(0, gain / math.sqrt(fan[rule.kind]), layer.inputs * layer.outputs)
            parameters[layer.weights] = torch.from_numpy(weights)
            if layer is not self.layers[-1]:
                parameters[layer.biases] = torch.from_numpy(rng.uniform(-1, 1, layer.outputs) * rule["bias"])
        return parameters

    def embed(self, smaller: "Network", source: Tensor, target: Tensor) -> None:
        """New units listen to the old ones, and nothing listens to them yet."""
        for before, after in zip(smaller.layers, self.layers, strict=True):
            after.matrix(target)[: before.outputs] = 0
            after.matrix(target)[: before.outputs, : before.inputs] = before.matrix(source)
            target[after.biases][: before.outputs] = source[before.biases]

    def forward(self, parameters: Tensor, jet: Tensor, rule: ChainRule, tape: Tape | None = None) -> Tensor:
        for layer in self.layers:
            affine = dense(jet, layer.matrix(parameters))
            affine[0] += parameters[layer.biases]
            slopes = layer.activation(affine[0], rule.order + (tape is not None)) if layer.activation else []
            if tape is not None:
                tape.append((jet, affine, slopes))
            output = rule.push(slopes, affine) if slopes else affine
            jet = output.add_(jet) if layer.skip else output
        return jet * self.gain

    def _adjoints(
        self, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor
    ) -> Iterator[tuple[Layer, Tensor, Tensor]]:
        """From the last layer to the first: the layer, its input, and the adjoint of its affine output."""
        adjoint = seed * self.gain
        for layer, (jet, affine, slopes) in zip(reversed(self.layers), reversed(tape), strict=True):
            pulled = rule.pull(slopes, affine, adjoint) if slopes else adjoint
            yield layer, jet, pulled
            if layer.start:
                through = dense(pulled, layer.matrix(parameters).T)
                adjoint = through.add_(adjoint) if layer.skip else through

    def add_gradient(
        self, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, out: Tensor
    ) -> None:
        """Add the gradient of sum(seed * output) to `out`."""
        for layer, jet, adjoint in self._adjoints(parameters, tape, rule, seed):
            layer.matrix(out).add_(dense(adjoint.flatten(0, 1).T, jet.flatten(0, 1).T))
            out[layer.biases] += adjoint[0].sum(0)

    def write_jacobian(
        self, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, out: Tensor
    ) -> None:
        """Write that gradient point by point, as rows. A narrower `out` gets the last layers only."""
        skipped = self.size - out.shape[1]
        for layer, jet, adjoint in self._adjoints(parameters, tape, rule, seed):
            start, stop = layer.start - skipped, layer.weights.stop - skipped
            rows = out[:, start:stop].view(len(out), layer.outputs, layer.inputs)
            rows.copy_(torch.bmm(adjoint.permute(1, 2, 0).contiguous(), jet.transpose(0, 1)))
            out[:, stop : stop + layer.outputs] = adjoint[0]
            if start == 0:
                return
