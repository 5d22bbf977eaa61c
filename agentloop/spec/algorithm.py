"""AlgorithmSpec: one complete design, validated against the catalogue."""

import difflib
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StrictFloat, model_validator

from agentloop.record import Record
from agentloop.spec.catalogue import CATALOGUE, MOST_STAGES, NAMED_NUMBERS, SHARE, Declaration, Parameter


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown {what} {name!r}.{hint} Known: {', '.join(names) or 'none'}."


def _from_pairs(numbers: Any) -> Any:
    """Read the wire's list of names and values as a mapping."""
    if not isinstance(numbers, list):
        return numbers
    named: dict[str, Any] = {}
    for pair in numbers:
        if not (
            isinstance(pair, dict) and pair.keys() == {"name", "value"} and isinstance(pair["name"], str)
        ):
            raise ValueError('each entry must be {"name": ..., "value": ...}')
        if named.setdefault(pair["name"], pair["value"]) != pair["value"]:
            raise ValueError(f"{pair['name']!r} is given two values")
    return named


def _lower(word: Any) -> Any:
    return word.lower() if isinstance(word, str) else word


def _check(parameter: Parameter, name: str, value: float) -> None:
    if not parameter.low <= value <= parameter.high:
        raise ValueError(f"{name} = {value:g} is outside [{parameter.low:g}, {parameter.high:g}]")
    if parameter.integer and value != int(value):
        raise ValueError(f"{name} = {value:g} must be a whole number")


Numbers = Annotated[dict[str, StrictFloat], BeforeValidator(_from_pairs)]
Mode = Annotated[Literal["soft", "exact"], BeforeValidator(_lower)]


class Component(Record):
    """A kind from one slot of the catalogue. A parameter of another kind in that slot is ignored."""

    slot: ClassVar[str]
    kind: Annotated[str, BeforeValidator(_lower)]
    params: Numbers = {}

    @model_validator(mode="before")
    @classmethod
    def _from_bare_kind(cls, given: Any) -> Any:
        return {"kind": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _declared(self) -> Self:
        kinds = CATALOGUE[self.slot]
        if self.kind not in kinds:
            raise ValueError(unknown_name(self.slot, self.kind, kinds))
        for name, value in self.params.items():
            if parameter := self.declaration.parameter(name):
                _check(parameter, name, value)
            elif not any(other.parameter(name) for other in kinds.values()):
                raise ValueError(unknown_name(f"{self.kind} parameter", name, self.values))
        return self

    @property
    def declaration(self) -> Declaration:
        return CATALOGUE[self.slot][self.kind]

    @property
    def values(self) -> dict[str, float]:
        """The parameters that this kind uses, with defaults filled in."""
        return {p.name: float(self.params.get(p.name, p.default)) for p in self.declaration.parameters}

    def __getitem__(self, name: str) -> float:
        return self.values[name]

    def whole(self, name: str) -> int:
        return int(self[name])


class Features(Component):
    slot = "features"


class Enrichment(Component):
    slot = "enrichment"


class Network(Component):
    slot = "network"

    @property
    def has_layers(self) -> bool:
        return "depth" in self.values

    @property
    def is_linear(self) -> bool:
        return self.kind in ("linear", "tensor")

    @property
    def is_product(self) -> bool:
        """It takes the modes of each coordinate apart, and multiplies them itself."""
        return self.kind in ("separable", "tensor")


class Activation(Component):
    slot = "activation"


class Initialization(Component):
    slot = "initialization"


class OutputTransform(Component):
    slot = "output_transform"


class Weighting(Component):
    slot = "weighting"


class Sampling(Component):
    slot = "sampling"


class Optimizer(Component):
    slot = "optimizer"


class Schedule(Component):
    slot = "schedule"


class PhysicalParameters(Component):
    slot = "physical_parameters"


class Training(Component):
    slot = "training"


class Stage(Record):
    optimizer: Optimizer
    schedule: Schedule = Schedule(kind="constant")
    share: StrictFloat = SHARE.default

    @property
    def has_share(self) -> bool:
        """Whether it takes a part of the budget, and not a fixed number of steps."""
        return self.optimizer.kind != "least_squares"


class Constraints(Record):
    """`exact` builds every condition of that category that allows it into the output."""

    initial: Mode = "soft"
    boundary: Mode = "soft"


class Metadata(Record):
    """Lineage and rationale. They change neither the training nor the fingerprint."""

    name: str = ""
    generation: int | None = None
    parents: tuple[str, ...] = ()
    rationale: str = ""


class AlgorithmSpec(Record):
    features: Features = Features(kind="none")
    enrichment: Enrichment = Enrichment(kind="none")
    stretch: Numbers = {}
    zoom: Numbers = {}
    zoom_at: Numbers = {}
    subdomains: Numbers = {}
    network: Network = Network(kind="mlp")
    activation: Activation = Activation(kind="tanh")
    initialization: Initialization = Initialization(kind="xavier")
    output_transform: OutputTransform = OutputTransform(kind="linear")
    constraints: Constraints = Constraints()
    loss_weights: Numbers = {}
    """By term or by category; a term's weight is the product of the two."""
    weighting: Weighting = Weighting(kind="fixed")
    sampling: Sampling = Sampling(kind="sobol")
    stages: tuple[Stage, ...] = Field(
        default=(Stage(optimizer=Optimizer(kind="adam")),), min_length=1, max_length=MOST_STAGES
    )
    physical_parameters: PhysicalParameters = PhysicalParameters(kind="trainable")
    training: Training = Training(kind="whole")
    precision: Annotated[Literal["float32", "float64"], BeforeValidator(_lower)] = "float64"
    metadata: Metadata = Metadata()

    @model_validator(mode="after")
    def _in_bounds(self) -> Self:
        for field, parameter in NAMED_NUMBERS.items():
            for name, value in getattr(self, field).items():
                _check(parameter, f"{field}.{name}", value)
        for index, stage in enumerate(self.stages):
            if stage.has_share:
                _check(SHARE, f"stages.{index}.share", stage.share)
        return self

    @property
    def windows(self) -> int:
        return self.training.whole("count") if self.training.kind == "windows" else 1

    @property
    def layers(self) -> int:
        return self.enrichment.whole("count") if self.enrichment.kind == "layers" else 0

    @property
    def is_divided(self) -> bool:
        return self.layers > 0 or max(self.subdomains.values(), default=1) > 1

    @cached_property
    def effective(self) -> dict[str, str | float]:
        """Everything that affects training, by dotted path. A component's kind stands at its own path."""
        fields: dict[str, str | float] = {}

        def add(path: str, component: Component) -> None:
            fields[path] = component.kind
            fields.update({f"{path}.{name}": value + 0.0 for name, value in component.values.items()})

        ignored = () if self.network.has_layers else ("activation", "initialization")
        for name in type(self).model_fields:
            if isinstance(component := getattr(self, name), Component) and name not in ignored:
                add(name, component)
        if self.network.is_product:
            fields.pop("features.norm", None)
        shares = [stage.share for stage in self.stages if stage.has_share]
        for index, stage in enumerate(self.stages):
            add(f"stages.{index}.optimizer", stage.optimizer)
            if "learning_rate" in stage.optimizer.values:
                add(f"stages.{index}.schedule", stage.schedule)
            if stage.has_share and len(shares) > 1:
                fields[f"stages.{index}.share"] = float(f"{stage.share / sum(shares):.12g}")
        for field, parameter in NAMED_NUMBERS.items():
            for name, value in sorted(getattr(self, field).items()):
                if value != parameter.default and (field != "zoom_at" or f"zoom.{name}" in fields):
                    fields[f"{field}.{name}"] = value
        fields["constraints.initial"] = self.constraints.initial
        fields["constraints.boundary"] = self.constraints.boundary
        fields["precision"] = self.precision
        return fields

    def replace(self, **fields: Any) -> Self:
        """Return a validated copy. Unlike `model_copy`, it does not carry over the cached `effective`."""
        return type(self).model_validate(
            {name: getattr(self, name) for name in type(self).model_fields} | fields
        )
