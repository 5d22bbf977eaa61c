"""A model: one network for each material in each time window, and the problem's unknowns."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Self

import numpy as np
import sympy
import torch
from torch import Tensor

from agentloop.pinn.body import Body
from agentloop.pinn.chart import Axis, pulled_back, to_local
from agentloop.pinn.features import FEATURES, Derivatives, Tensors, draw_features
from agentloop.pinn.jets import Orders
from agentloop.pinn.network import Network
from agentloop.pinn.poles import draw_poles, poles
from agentloop.pinn.prior import cosines
from agentloop.pinn.products import FullTensor, Separable
from agentloop.pinn.program import Program
from agentloop.problem.exact import exact_form
from agentloop.problem.facts import ProblemFacts
from agentloop.problem.model import Array, Problem
from agentloop.problem.partition import partitioned, whole
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.cost import LINEARIZED_PARAMETERS
from agentloop.spec.modes import modes, modes_by_axis, subdomains


class Constraint:
    """fields = lift + factor * network, which meets the `satisfied` terms whatever the network is."""

    def __init__(self, problem: Problem, initial: bool, boundary: bool) -> None:
        form = exact_form(problem, initial=initial, boundary=boundary)
        self.satisfied = form.satisfied
        self._symbols = [coordinate.symbol for coordinate in problem.coordinates]
        self._parts = [part[field] for part in (form.lift, form.factor) for field in problem.fields]
        self._program = cache(self._differentiate)

    def _differentiate(self, orders: Orders) -> Program:
        along = [symbol for symbol, order in zip(self._symbols, orders, strict=True) for _ in range(order)]
        return Program([sympy.diff(part, *along) if along else part for part in self._parts])

    def derivatives(self, points: Tensor) -> tuple[Derivatives, Derivatives]:
        """Of the lift and of the factor, with shape (points, fields)."""
        known = dict(zip(self._symbols, points.T, strict=True))

        @cache
        def both(orders: Orders) -> Sequence[Tensor]:
            columns = self._program(orders).bind(known, points)({})
            return torch.stack([column.expand(len(points)) for column in columns], 1).chunk(2, 1)

        return (lambda orders: both(orders)[0]), (lambda orders: both(orders)[1])


_constraint = cache(Constraint)


def divided(problem: Problem, facts: ProblemFacts, spec: AlgorithmSpec) -> Problem:
    """With a material for each of the design's subdomains."""
    return partitioned(whole(problem), tuple(subdomains(spec, facts)), spec.layers)


def _chart(problem: Problem, spec: AlgorithmSpec, low: Array, high: Array) -> list[Axis]:
    return [
        Axis(
            -1 if c.periodic else a,
            1 if c.periodic else b,
            spec.zoom.get(c.name, 1),
            spec.zoom_at.get(c.name, 0),
        )
        for c, a, b in zip(problem.coordinates, low, high, strict=True)
    ]


def _initial_level(problem: Problem, points: Array) -> Array:
    """The mean of each field's initial value. Newton's method is safer from there than from its mid-range."""
    start = np.where([coordinate.role == "time" for coordinate in problem.coordinates], -1.0, points)
    lift, _ = _constraint(whole(problem), True, False).derivatives(torch.tensor(start))
    return lift((0,) * start.shape[1]).mean(0).numpy()


class Model:
    """`parameters` has a row for each window: the materials' networks, the constants, the functions."""

    def __init__(
        self,
        problem: Problem,
        facts: ProblemFacts,
        spec: AlgorithmSpec,
        features: Sequence[Tensors],
        device: str = "cpu",
    ) -> None:
        self.problem = problem = divided(problem, facts, spec)
        self.facts, self.spec, self.features = facts, spec, features
        self.periodic = [coordinate.periodic for coordinate in problem.coordinates]
        self.time_axis = next((i for i, c in enumerate(problem.coordinates) if c.role == "time"), None)
        corner = np.ones(len(self.periodic))
        self.whole_chart = _chart(problem, spec, -corner, corner)
        time = self.whole_chart[self.time_axis or 0]
        self.edges = np.array([-1, *time.from_local(np.linspace(-1, 1, spec.windows + 1)[1:-1]), 1])
        exact = spec.constraints.initial == "exact", spec.constraints.boundary == "exact"
        self.constraint = _constraint(whole(problem), *exact) if any(exact) else None
        self.networks = [self._body(material) for material in range(len(features))]
        degree = spec.physical_parameters.whole("degree")
        self.function_modes = {
            function.name: torch.tensor(modes((degree,) * len(function.arguments), 2.0))
            for function in problem.unknown_functions
        }
        self.unknown_count = len(problem.unknown_constants) + sum(map(len, self.function_modes.values()))
        size = sum(network.size for network in self.networks) + self.unknown_count
        self.parameters = torch.zeros(spec.windows, size, dtype=getattr(torch, spec.precision), device=device)

    def _body(self, material: int) -> Body:
        spec, fields = self.spec, len(self.problem.fields)
        if not spec.network.is_product:
            origin = torch.zeros(1, len(self.periodic), dtype=torch.float64)
            return Network(spec, self.inputs(0, material, origin)((0,) * origin.shape[1]).shape[1], fields)
        lengths, gain = modes_by_axis(spec, self.facts), spec.output_transform["gain"]
        if spec.network.kind == "tensor":
            return FullTensor(lengths, self.periodic, fields, gain)
        return Separable(lengths, self.periodic, spec.network.whole("rank"), fields, gain)

    @classmethod
    def draw(
        cls, problem: Problem, facts: ProblemFacts, spec: AlgorithmSpec, rng: np.random.Generator, device: str
    ) -> Self:
        """An untrained model."""
        problem = divided(problem, facts, spec)
        cloud = problem.interior.sample(8192, lambda count, dimension: rng.random((count, dimension)))
        features = []
        for material, (low, high) in enumerate(problem.material_boxes):
            axes = _chart(problem, spec, low, high)
            inside = to_local(axes, cloud.coordinates[cloud.material == material])
            singular = to_local(axes, problem.singular_points)
            features.append(draw_features(spec, facts, inside, singular, rng))
            if spec.enrichment.kind == "poles":
                features[-1] |= draw_poles(problem, spec.enrichment, material)
        model = cls(problem, facts, spec, features, device)
        for network, columns in zip(model.networks, model.network_columns(), strict=True):
            model.parameters[:, columns] = network.initial_parameters(rng).to(model.parameters)
        if spec.network.is_linear and not model.constraint and not facts.linear:
            model.set_level(0, _initial_level(problem, cloud.coordinates))
        if any(term.integrands for term in problem.terms):
            # A condition on a norm has no gradient at zero.
            model.set_level(0, np.ones(len(problem.fields)))
        settings = spec.physical_parameters
        for index, constant in enumerate(problem.unknown_constants if settings["start"] else ()):
            shift = settings["start"] * (rng.uniform(-1, 1) if index else 1)
            model.split_unknowns(model.parameters)[constant.name].fill_(shift / settings["rate"])
        return model

    def set_level(self, window: int, level: Array) -> None:
        """Set the biases of the last layers, one for each field."""
        for network, columns in zip(self.networks, self.network_columns(), strict=True):
            self.parameters[window, columns][network.biases] = torch.from_numpy(level / network.gain)

    @property
    def is_large(self) -> bool:
        """Too large to linearize in more than its last layers."""
        return self.parameters.shape[1] > LINEARIZED_PARAMETERS

    @property
    def resolution(self) -> float:
        """Training ignores the directions in the parameters that do less than this, relatively."""
        return 1e-12 if self.spec.network.is_linear else 1e-6

    def window(self, index: int) -> tuple[float, float]:
        return float(self.edges[index]), float(self.edges[index + 1])

    def chart(self, window: int, material: int) -> list[Axis]:
        low, high = (corner.copy() for corner in self.problem.material_boxes[material])
        if self.spec.windows > 1:
            low[self.time_axis], high[self.time_axis] = self.window(window)
        return _chart(self.problem, self.spec, low, high)

    def inputs(self, window: int, material: int, points: Tensor) -> Derivatives:
        """The features of one piece."""
        axes, family = self.chart(window, material), FEATURES[self.spec.features.kind]
        local = torch.from_numpy(to_local(axes, points.numpy()))
        rescaled = pulled_back(axes, points, family(self.features[material], local, self.periodic))
        if self.spec.enrichment.kind != "poles":
            return rescaled
        extra = poles(self.features[material], points)
        return lambda orders: torch.cat([rescaled(orders), extra(orders)], 1)

    def network_columns(self, last_layer: bool = False) -> list[slice]:
        """Where each material's parameters lie, among all or among the last layers' alone."""
        columns = [slice(0, 0)]
        for network in self.networks:
            start = columns[-1].stop
            columns.append(slice(start, start + network.size - last_layer * network.last_layer))
        return columns[1:]

    def last_layer_index(self) -> Tensor:
        """The positions of the last layers and the unknowns among the parameters."""
        kept = torch.ones(self.parameters.shape[1], dtype=torch.bool)
        for network, columns in zip(self.networks, self.network_columns(), strict=True):
            kept[columns][: network.last_layer] = False
        return kept.nonzero()[:, 0].to(self.parameters.device)

    def split_unknowns(self, columns: Tensor) -> Mapping[str, Tensor]:
        """Views, by name, of the unknowns at the end of the last axis."""
        sizes = dict.fromkeys((constant.name for constant in self.problem.unknown_constants), 1)
        sizes |= {name: len(chosen) for name, chosen in self.function_modes.items()}
        tail = columns[..., columns.shape[-1] - self.unknown_count :]
        return dict(zip(sizes, tail.split_with_sizes(list(sizes.values()), -1), strict=True)) if sizes else {}

    def function_basis(self, name: str, arguments: Tensor) -> Derivatives:
        return cosines(self.function_modes[name], arguments)
