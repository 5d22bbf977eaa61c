"""A network on jets, with its own backward pass. Its parameters are one flat vector that others own."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import sympy
import torch
from torch import Tensor

from agentloop.pinn.activations import Activation, Z, activation_of
from agentloop.pinn.body import Tape
from agentloop.pinn.engine import EAGER, Engine
from agentloop.pinn.jets import ChainRule, Operation
from agentloop.spec.algorithm import AlgorithmSpec


@dataclass(frozen=True)
class Layer:
    sources: tuple[int]
    """What it reads: 0 is the network's input, and k the result of the k-th node."""
    inputs: int
    outputs: int
    start: int

    @property
    def biases(self) -> slice:
        return slice(self.weights.stop, self.weights.stop + self.outputs)

    @property
    def weights(self) -> slice:
        return slice(self.start, self.start + self.inputs * self.outputs)

    def matrix(self, parameters: Tensor) -> Tensor:
        return parameters[self.weights].view(self.outputs, self.inputs)


@dataclass(frozen=True)
class Pointwise:
    sources: tuple[int, ...]
    operation: Callable[[ChainRule], Operation]
    numbers: tuple[int, ...]
    """The positions of its trained numbers, which start at zero."""

    def operands(self, jets: Tape, parameters: Tensor) -> list[Tensor]:
        return [*(jets[source] for source in self.sources), *(parameters[at] for at in self.numbers)]


class Network:
    """A list of nodes. Its tape holds its input and the result of each node."""

    def __init__(self, spec: AlgorithmSpec, inputs: int, outputs: int) -> None:
        self._spec, self.inputs, self.size = spec, inputs, 0
        self._nodes: list[Layer | Pointwise] = []
        self._widths = [inputs]
        bounded = spec.output_transform.kind == "bounded"
        self.gain = spec.output_transform["limit" if bounded else "gain"]
        output = self._layer(
            _HIDDEN[spec.network.kind](self, int(spec.network.values.get("depth", 0))), outputs
        )
        if bounded:
            self._pointwise(lambda rule: rule.activation(Activation(sympy.tanh(Z / self.gain))), output)
        self.layers = [node for node in self._nodes if isinstance(node, Layer)]
        self.breadth = max(layer.inputs for layer in self.layers)
        self.last_layer, self.biases = self.layers[-1].start, self.layers[-1].biases
        self._last_readers = {source: node for node in self._nodes for source in node.sources}

    def _add(self, node: Layer | Pointwise, width: int, parameters: int) -> int:
        self._nodes.append(node)
        self._widths.append(width)
        self.size += parameters
        return len(self._nodes)

    def _layer(self, source: int, width: int) -> int:
        inputs = self._widths[source]
        return self._add(Layer((source,), inputs, width, self.size), width, (inputs + 1) * width)

    def _pointwise(self, operation: Callable[[ChainRule], Operation], *sources: int, trained: int = 0) -> int:
        numbers = tuple(range(self.size, self.size + trained))
        return self._add(Pointwise(sources, operation, numbers), self._widths[sources[0]], trained)

    def _hidden(self, source: int) -> int:
        """With an adaptive slope, that of Jagtap, Kawaguchi and Karniadakis (2020), one for the layer."""
        function = activation_of(self._spec.activation.kind)
        z = self._layer(source, self._spec.network.whole("width"))
        if pace := self._spec.activation.values.get("adaptive", 0):
            z = self._pointwise(lambda rule: rule.scaling(pace), z, trained=1)
        return self._pointwise(lambda rule: rule.activation(function), z)

    def _mlp(self, depth: int) -> int:
        x = 0
        for _ in range(depth):
            x = self._hidden(x)
        return x

    def _resmlp(self, depth: int) -> int:
        x = self._hidden(0)
        for _ in range(depth - 1):
            x = self._pointwise(attrgetter("addition"), self._hidden(x), x)
        return x

    def _gated_layer(self) -> Callable[[int], int]:
        """Hidden layers whose units each choose between two encodings of the network's input."""
        encodings = self._hidden(0), self._hidden(0)
        return lambda source: self._pointwise(attrgetter("gate"), self._hidden(source), *encodings)

    def _modified_mlp(self, depth: int) -> int:
        """Wang, Teng and Perdikaris (2021), section 2.6."""
        x, gated = 0, self._gated_layer()
        for _ in range(depth):
            x = gated(x)
        return x

    def _piratenet(self, depth: int) -> int:
        """Wang, Li, Chen and Perdikaris (2024), section 4, after a hidden layer that sets the width."""
        gated, x = self._gated_layer(), self._hidden(0)
        for _ in range(depth):
            x = self._pointwise(attrgetter("blend"), self._hidden(gated(gated(x))), x, trained=1)
        return x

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
            gain = rule["gain"] * (rule["first_gain"] if layer.sources == (0,) else 1)
            weights = rng.normal(0, gain / math.sqrt(fan[rule.kind]), layer.inputs * layer.outputs)
            parameters[layer.weights] = torch.from_numpy(weights)
            if layer is not self.layers[-1]:
                parameters[layer.biases] = torch.from_numpy(rng.uniform(-1, 1, layer.outputs) * rule["bias"])
        return parameters

    def embed(self, smaller: "Network", source: Tensor, target: Tensor) -> None:
        """New units listen to the old ones, and nothing listens to them yet."""
        for before, after in zip(smaller._nodes, self._nodes, strict=True):
            if isinstance(before, Layer) and isinstance(after, Layer):
                after.matrix(target)[: before.outputs] = 0
                after.matrix(target)[: before.outputs, : before.inputs] = before.matrix(source)
                target[after.biases][: before.outputs] = source[before.biases]
            elif isinstance(before, Pointwise) and isinstance(after, Pointwise):
                target[list(after.numbers)] = source[list(before.numbers)]

    def operations(self, rule: ChainRule) -> set[Operation]:
        return {node.operation(rule) for node in self._nodes if isinstance(node, Pointwise)}

    def forward(self, parameters: Tensor, jet: Tensor, rule: ChainRule, tape: Tape | None = None) -> Tensor:
        return self.push(EAGER, parameters, jet, rule, tape) * self.gain

    def add_gradient(
        self, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, out: Tensor
    ) -> None:
        self.pull(EAGER, parameters, tape, rule, seed * self.gain, out)

    write_jacobian = add_gradient

    def push(
        self, engine: Engine, parameters: Tensor, jet: Tensor, rule: ChainRule, tape: Tape | None
    ) -> Tensor:
        """The output before the gain."""
        jets: Tape = [] if tape is None else tape
        jets[:] = [jet]
        for node in self._nodes:
            if isinstance(node, Layer):
                jet = engine.affine(jets[node.sources[0]], node.matrix(parameters).T, parameters[node.biases])
            else:
                (jet,) = engine.pointwise(node.operation(rule).push, *node.operands(jets, parameters))
            jets.append(jet)
            for source in node.sources:
                if tape is None and source and self._last_readers[source] is node:
                    engine.release(jets[source])
                    jets[source] = None
        return jet

    def pull(
        self, engine: Engine, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, out: Tensor
    ) -> None:
        """Add the gradient of sum(seed * push) to a vector, or write it point by point as rows of a matrix.

        A narrower matrix gets the last layer only.
        """
        skipped = self.size - out.shape[-1]
        for start, left, right in self._factors(engine, parameters, tape, rule, seed, skipped):
            shape = left.shape[2], right.shape[2]
            part = out.narrow(-1, start - skipped, math.prod(shape)).view(*out.shape[:-1], *shape)
            (engine.add_outer if out.dim() == 1 else engine.write_outers)(left, right, part)

    def _factors(
        self, engine: Engine, parameters: Tensor, tape: Tape, rule: ChainRule, seed: Tensor, first: int
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Back to parameter `first`: each block's start, and two jets whose product is its gradient."""
        one = seed.new_ones(1, 1, 1)
        ones, adjoints = one.expand(1, seed.shape[1], 1), {len(self._nodes): seed}
        for index, node in reversed(list(enumerate(self._nodes, 1))):
            adjoint = adjoints.pop(index)
            if isinstance(node, Layer):
                (source,) = node.sources
                yield node.start, adjoint, tape[source]
                yield node.biases.start, ones, adjoint[:1]
                if source in adjoints:
                    engine.add_affine(adjoint, node.matrix(parameters), adjoints[source])
                elif source and node.start > first:
                    adjoints[source] = engine.affine(adjoint, node.matrix(parameters))
            else:
                pulled = engine.pointwise(
                    node.operation(rule).pull, *node.operands(tape, parameters), adjoint
                )
                for source, part in zip(node.sources, pulled, strict=False):
                    if source in adjoints:
                        engine.update(rule.addition.push, [adjoints[source]], part)
                        engine.release(part)
                    else:
                        adjoints[source] = part
                for start, terms in zip(node.numbers, pulled[len(node.sources) :], strict=True):
                    yield start, ones, engine.affine(terms, one[0].expand(terms.shape[2], 1))
                    engine.release(terms)
            if adjoint is not seed:
                engine.release(adjoint)
            if not adjoints:
                return


_HIDDEN: dict[str, Callable[[Network, int], int]] = {
    "linear": Network._mlp,
    "mlp": Network._mlp,
    "resmlp": Network._resmlp,
    "modified_mlp": Network._modified_mlp,
    "piratenet": Network._piratenet,
}
