"""The catalogue as a conditional search space, for designers that know nothing of the problem's physics.

Every number can take its whole declared range. But a declared range is what the runtime accepts, up to 24
decades, and nobody would search it evenly. So a number has a *position* from -1 at its lower bound, through
0 at its default, to 1 at its upper bound, and its logarithm moves with a power of the position.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol, get_args, get_origin

from pydantic import BaseModel

from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec, Component, Metadata, Network, Stage
from agentloop.spec.catalogue import MOST_STAGES, NAMED_NUMBERS, SHARE, Parameter
from agentloop.spec.editing import nearest
from agentloop.spec.requirements import required_by
from agentloop.spec.wire import catalogue_for

_STAGES = Parameter("stages", 1, 1, MOST_STAGES, "", integer=True)
OPTIONAL = ("default", "tuned")


class Chooser(Protocol):
    """`path` is that of an effective field. `name` also tells apart the parameters of different kinds."""

    def word(self, path: str, options: Sequence[str]) -> str: ...

    def number(self, name: str, path: str, parameter: Parameter) -> float: ...


def span(parameter: Parameter) -> tuple[float, float]:
    """Of its positions."""
    return -float(parameter.low < parameter.default), float(parameter.high > parameter.default)


def _power(parameter: Parameter) -> int:
    # Counts have the narrower ranges, and decide how much of the budget a design uses.
    return 2 if parameter.integer else 3


def value_at(parameter: Parameter, position: float) -> float:
    default, bound = parameter.default, parameter.low if position < 0 else parameter.high
    way = abs(position) ** _power(parameter)
    value = default * (bound / default) ** way if parameter.low > 0 else default + (bound - default) * way
    # Three digits would round a momentum of 0.9995 up to its bound.
    return (
        nearest(parameter, value)
        if parameter.integer
        else min(max(float(f"{value:.5g}"), parameter.low), parameter.high)
    )


def position_of(parameter: Parameter, value: float) -> float:
    default, bound = parameter.default, parameter.low if value < parameter.default else parameter.high
    if value == default:
        return 0.0
    if parameter.low > 0:
        way = math.log(value / default) / math.log(bound / default)
    else:
        way = (value - default) / (bound - default)
    return math.copysign(min(way, 1) ** (1 / _power(parameter)), value - default)


class Space:
    def __init__(self, facts: ProblemFacts, denied: Sequence[str], activations: Sequence[str] = ()) -> None:
        self._catalogue = catalogue_for(facts, denied, activations)
        self._coordinates = [coordinate.name for coordinate in facts.coordinates]
        self._categories = list(dict.fromkeys(term.category for term in facts.terms))

    def draw(self, choose: Chooser) -> AlgorithmSpec:
        network = Network.model_validate(self._component("network", "network", choose, {}))
        rest = self._fields(AlgorithmSpec, "", choose, required_by(network))
        return AlgorithmSpec.model_validate({**dict(rest), "network": network})

    def _fields(
        self, record: type[BaseModel], prefix: str, choose: Chooser, fixed: Mapping[str, str]
    ) -> Iterator[tuple[str, Any]]:
        for name, field in record.model_fields.items():
            held: Any = field.annotation
            path = prefix + name
            if name in NAMED_NUMBERS:
                yield name, {} if path in fixed else self._named_numbers(name, choose)
            elif name == SHARE.name:
                yield name, choose.number(path, path, SHARE)
            elif get_origin(held) is Literal:
                yield name, fixed.get(path) or choose.word(path, get_args(held))
            elif get_origin(held) is tuple:
                stages = range(1 if path in fixed else int(choose.number(path, path, _STAGES)))
                yield name, [dict(self._fields(Stage, f"{path}.{i}.", choose, fixed)) for i in stages]
            elif not issubclass(held, Component | Metadata):
                yield name, dict(self._fields(held, f"{path}.", choose, fixed))
            elif held not in (Metadata, Network) and held.slot in self._catalogue:
                yield name, self._component(held.slot, path, choose, fixed)

    def _component(self, slot: str, path: str, choose: Chooser, fixed: Mapping[str, str]) -> dict[str, Any]:
        kinds = list(self._catalogue[slot])
        kind = fixed[path] if fixed.get(path) in kinds else choose.word(path, kinds)
        numbers = {
            p.name: choose.number(f"{path}.{kind}.{p.name}", f"{path}.{p.name}", p)
            for p in self._catalogue[slot][kind].parameters
        }
        return {"kind": kind, "params": numbers}

    def _named_numbers(self, field: str, choose: Chooser) -> dict[str, float]:
        paths = {
            n: f"{field}.{n}" for n in (self._categories if field == "loss_weights" else self._coordinates)
        }
        return {
            name: choose.number(f"{path}.value", path, NAMED_NUMBERS[field])
            for name, path in paths.items()
            if choose.word(path, OPTIONAL) == "tuned"
        }


class Retracing:
    """Makes the choices that lead to a design, and keeps those that affect its training."""

    def __init__(self, spec: AlgorithmSpec) -> None:
        self._fields = {**spec.effective, "stages": len(spec.stages)}
        self.words: dict[str, tuple[str, Sequence[str]]] = {}
        self.positions: dict[str, tuple[float, Parameter]] = {}

    def word(self, path: str, options: Sequence[str]) -> str:
        word = OPTIONAL[path in self._fields] if options == OPTIONAL else str(self._fields.get(path))
        if word not in options:
            return options[0]
        self.words[path] = word, options
        return word

    def number(self, name: str, path: str, parameter: Parameter) -> float:
        if path not in self._fields:
            return parameter.default
        value = min(max(float(self._fields[path]), parameter.low), parameter.high)
        self.positions[name] = position_of(parameter, value), parameter
        return value
