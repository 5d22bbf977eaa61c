"""A trained model as safetensors bytes. Opening them runs nothing but this package."""

import math
from dataclasses import dataclass

import numpy as np
import orjson
import safetensors.torch
import torch

from agentloop.errors import InputError
from agentloop.events.jobs import Diagnostics
from agentloop.pinn.model import Model, divided
from agentloop.pinn.sheet import evaluate
from agentloop.pinn.validation import even_points
from agentloop.problem.facts import ProblemFacts
from agentloop.problem.model import Array, Problem
from agentloop.record import Record
from agentloop.spec.algorithm import AlgorithmSpec


class _Header(Record):
    spec: AlgorithmSpec
    terms: dict[str, float]
    diagnostics: Diagnostics


@dataclass(frozen=True)
class Stored:
    model: Model
    terms: dict[str, float]
    """The root mean square of each residual."""
    diagnostics: Diagnostics

    def _size(self, of_data: bool) -> float:
        measured = {term.name for term in self.model.problem.terms if term.category == "data"}
        return math.hypot(*(size for name, size in self.terms.items() if (name in measured) == of_data))

    @property
    def residual(self) -> float:
        """Of the equations and conditions, and never below rounding."""
        return self._size(of_data=False) + 1e-15

    @property
    def misfit(self) -> float:
        return self._size(of_data=True)


def _outputs(model: Model, coordinates: Array) -> Array:
    problem = model.problem
    return np.array(evaluate(model, list(problem.outputs.values()), problem.locate(coordinates)[0]))


def save(stored: Stored) -> bytes:
    model = stored.model
    header = _Header(spec=model.spec, terms=stored.terms, diagnostics=stored.diagnostics)
    witnesses = even_points(model.problem).coordinates[::512]
    tensors = {
        "header": torch.frombuffer(bytearray(header.model_dump_json().encode()), dtype=torch.uint8),
        "parameters": model.parameters.cpu(),
        "witness.points": torch.tensor(witnesses),
        "witness.outputs": torch.from_numpy(_outputs(model, witnesses)),
    }
    for material, features in enumerate(model.features):
        tensors |= {f"features.{material}.{name}": tensor for name, tensor in features.items()}
    return safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})


def load(problem: Problem, facts: ProblemFacts, content: bytes, device: str = "cpu") -> Stored:
    """Weights mean something only with the problem's scales, so a few stored outputs must come out again."""
    tensors = safetensors.torch.load(content)
    header = _Header.model_validate(orjson.loads(tensors["header"].numpy().tobytes()))
    features = [
        {
            name.rpartition(".")[2]: t
            for name, t in tensors.items()
            if name.startswith(f"features.{material}.")
        }
        for material in range(len(divided(problem, facts, header.spec).material_boxes))
    ]
    model = Model(problem, facts, header.spec, features, device)
    model.parameters.copy_(tensors["parameters"])
    expected = tensors["witness.outputs"].numpy()
    tolerance = 1e-3 * np.abs(np.nan_to_num(expected)).max(axis=1, keepdims=True) + 1e-6 * max(
        abs(scale.size) for scale in problem.fields.values()
    )
    if (np.abs(_outputs(model, tensors["witness.points"].numpy()) - expected) > tolerance).any():
        raise InputError("These weights do not give the values that were stored with them for this task.")
    return Stored(model, header.terms, header.diagnostics)
