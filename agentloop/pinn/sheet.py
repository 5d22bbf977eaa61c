"""Expressions of a model at fixed points: their values, their gradient and their Jacobian."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy
import torch
from torch import Tensor

from agentloop.pinn.form import NODE_SHARE, QUADRATURE_WEIGHT, Form, form
from agentloop.pinn.model import Model
from agentloop.pinn.probe import Probe
from agentloop.pinn.program import Values
from agentloop.problem.model import Array, Points
from agentloop.problem.places import selected

_NUMBERS_PER_CHUNK = 1_000_000


class Sheet:
    def __init__(self, model: Model, prepared: Form, points: Points, window: int | None = None) -> None:
        self._model, self._form = model, prepared
        self._count = len(points.coordinates)
        self._nodes = 1 if points.weights is None else points.weights.shape[1]
        sides = {False: points.material}
        if any(outer for outer, _, _ in prepared.fields.values()) and points.outer_material is not None:
            sides[True] = points.outer_material
        self._probes = {
            outer: Probe(model, prepared.channels, points.coordinates, material, window)
            for outer, material in sides.items()
        }
        arrays = {c.symbol: points.coordinates[:, i] for i, c in enumerate(model.problem.coordinates)}
        arrays |= points.inputs
        if points.weights is not None:
            arrays |= {QUADRATURE_WEIGHT: points.weights.ravel(), NODE_SHARE: np.array(1 / self._nodes)}
        known = {symbol: torch.tensor(array) for symbol, array in arrays.items()}
        like = model.parameters
        self._integrands = prepared.integrands.bind(known, like)
        self._residuals = prepared.residuals.bind(known, like)
        self._partials = prepared.partials.bind(known, like)
        self._bases = {
            jet.symbol: self._basis(jet.symbol, known).to(like)
            for jet in prepared.functions
            if all(argument in known for argument in prepared.arguments_of(jet))
        }
        self._moving = [jet.symbol for jet in prepared.functions if jet.symbol not in self._bases]
        self._values: dict[sympy.Symbol, Tensor] = (
            {s: known[s].to(like) for s in known} if self._moving else {}
        )
        self._names = {jet.symbol: jet.function for jet in prepared.functions} | prepared.constants
        self._slopes: list[Tensor] | None = None
        self.stays_on_device = not (self._moving or prepared.looks_up)

    def _basis(self, symbol: sympy.Symbol, values: Values) -> Tensor:
        jet = next(jet for jet in self._form.functions if jet.symbol == symbol)
        arguments = torch.stack([values[argument] for argument in self._form.arguments_of(jet)], 1)
        return self._model.function_basis(jet.function, arguments)(jet.orders)

    def evaluate(self, record: bool = False) -> list[Tensor]:
        """Each expression at each point, or for an integral at each set of nodes."""
        values = self._values
        jets = {outer: probe.evaluate(record) for outer, probe in self._probes.items()}
        for symbol, (outer, channel, column) in self._form.fields.items():
            values[symbol] = jets[outer][channel, :, column]
        self._bases |= {symbol: self._basis(symbol, values) for symbol in self._moving}
        unknowns = self._model.split_unknowns(self._model.parameters[0])
        for symbol, name in self._names.items():
            value = self._bases[symbol] @ unknowns[name] if symbol in self._bases else unknowns[name][0]
            values[symbol] = value * self._model.spec.physical_parameters["rate"]
        for symbol, weighted in zip(self._form.integral_symbols, self._integrands(values), strict=True):
            values[symbol] = weighted.view(-1, self._nodes).sum(1).repeat_interleave(self._nodes)
        self._slopes = None
        return [
            residual.expand(self._count)[:: self._nodes if is_integral else 1]
            for residual, is_integral in zip(self._residuals(values), self._form.is_integral, strict=True)
        ]

    def _seeds(self, weights: dict[int, Tensor]) -> tuple[dict[bool, Tensor], list[tuple[str, Tensor]]]:
        """The adjoints of the fields' jets, and the unknowns' rows, for a weighted sum of expressions."""
        if self._slopes is None:
            self._slopes = self._partials(self._values)
        shape = len(self._form.channels), self._count, len(self._model.problem.fields)
        seeds = {outer: self._model.parameters.new_zeros(shape) for outer in self._probes}
        unknowns = []
        for (index, symbol), slope in zip(self._form.partial_keys, self._slopes, strict=True):
            if (weight := weights.get(index)) is None:
                continue
            if self._form.is_integral[index]:
                weight = weight.repeat_interleave(self._nodes)
            if symbol in self._form.fields:
                outer, channel, column = self._form.fields[symbol]
                seeds[outer][channel, :, column].addcmul_(weight, slope)
            else:
                rows = (weight * slope * self._model.spec.physical_parameters["rate"])[:, None]
                unknowns.append((self._names[symbol], rows * self._bases.get(symbol, 1)))
        return seeds, unknowns

    def add_gradient(self, weights: dict[int, Tensor], out: Tensor) -> None:
        """Add the gradient of the sum of weights[i] * expression i, as last evaluated with `record`."""
        seeds, unknowns = self._seeds(weights)
        for outer, probe in self._probes.items():
            probe.add_gradient(seeds[outer], out)
        for name, rows in unknowns:
            self._model.split_unknowns(out)[name].add_(rows.sum(0))

    def write_jacobian(self, index: int, weight: Tensor, out: Tensor, last_layer: bool) -> None:
        """Fill `out` with the Jacobian of weight * expression `index`."""
        rows = out.new_empty(self._count, out.shape[1]) if self._form.is_integral[index] else out
        if len(self._model.networks) > 1 or self._model.unknown_count:
            rows.zero_()
        seeds, unknowns = self._seeds({index: weight})
        self._probes[False].write_jacobian(seeds[False], rows, last_layer)
        if True in self._probes:
            far = torch.zeros_like(rows)
            self._probes[True].write_jacobian(seeds[True], far, last_layer)
            rows += far
        for name, part in unknowns:
            self._model.split_unknowns(rows)[name].add_(part)
        if rows is not out:
            torch.sum(rows.view(len(out), self._nodes, -1), 1, out=out)

    def jacobian_blocks(self, index: int, weight: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """The same in the last layers, by piece, where there is no integral and no unknown."""
        seeds, _ = self._seeds({index: weight})
        for outer, probe in self._probes.items():
            yield from probe.jacobian_blocks(seeds[outer], last_layer=True)


def evaluate_form(model: Model, prepared: Form, points: Points, window: int | None = None) -> list[Array]:
    """Evaluate once, in chunks that stay in the processor's cache and bound the memory."""
    if points.weights is not None:
        return [v.double().cpu().numpy() for v in Sheet(model, prepared, points, window).evaluate()]
    widest = max(network.breadth for network in model.networks)
    chunk = max(64, _NUMBERS_PER_CHUNK // (widest * len(prepared.channels)))
    # In order of time, a chunk meets few windows.
    order = np.argsort(points.coordinates[:, model.time_axis or 0], kind="stable")
    results = np.empty((len(prepared.is_integral), len(order)))
    for start in range(0, len(order), chunk):
        rows = order[start : start + chunk]
        results[:, rows] = torch.stack(
            Sheet(model, prepared, selected(points, rows), window).evaluate()
        ).cpu()
    return list(results)


def evaluate(
    model: Model, expressions: Sequence[sympy.Expr], points: Points, window: int | None = None
) -> list[Array]:
    return evaluate_form(model, form(model.problem, tuple(expressions), ()), points, window)
