"""The training problem of a `tensor` network: residuals on a product grid, and their linearization."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy
import torch
from torch import Tensor

from agentloop.pinn.form import Form, form_of
from agentloop.pinn.grid import Grid, Line, onto_grid, outer
from agentloop.pinn.handover import state_terms
from agentloop.pinn.jets import Orders
from agentloop.pinn.model import Model
from agentloop.pinn.points import by_place
from agentloop.pinn.products import Tables, mode_tables
from agentloop.problem.model import Box, Jet, Term
from agentloop.spec.cost import RefusedDesignError
from agentloop.spec.layout import loss_weight

Jets = Sequence[dict[Orders, Tensor]]
"""By field and derivative, on the whole grid."""


class Slope(NamedTuple):
    """How one term depends on one derivative of one field."""

    field: int
    orders: Orders
    values: Tensor


@dataclass
class Patch:
    """The rows of one term."""

    term: Term
    nodes: tuple[slice, ...]
    shares: Tensor
    strength: float
    """The square root of its loss weight."""
    is_wall: bool
    """It is a face. A point or an edge touches every mode, so to stiffen it would hide all else."""
    target: Tensor | float = 0.0


class _Sheet:
    """The terms of one place."""

    def __init__(self, model: Model, prepared: Form, lines: Sequence[Line], nodes: tuple[slice, ...]) -> None:
        self._form, self._nodes = prepared, nodes
        positions = (line.nodes[part] for line, part in zip(lines, nodes, strict=True))
        known = {
            coordinate.symbol: x.view(-1, *[1] * (len(lines) - 1 - axis))
            for axis, (coordinate, x) in enumerate(zip(model.problem.coordinates, positions, strict=True))
        }
        self._residuals = prepared.residuals.bind(known, model.parameters)
        self._partials = prepared.partials.bind(known, model.parameters)
        gain, sums = model.networks[0].gain, prepared.channels.sums
        self.parts = {
            symbol: (field, [(orders, gain * weight) for orders, weight in sums[channel]])
            for symbol, (_, channel, field) in prepared.fields.items()
        }
        self._values: dict[sympy.Symbol, Tensor] = {}

    def evaluate(self, jets: Jets) -> list[Tensor]:
        for symbol, (field, ((first, weight), *rest)) in self.parts.items():
            self._values[symbol] = total = jets[field][first][self._nodes] * weight
            for orders, weight in rest:
                total.add_(jets[field][orders][self._nodes], alpha=weight)
        return self._residuals(self._values)

    def slopes(self) -> list[list[Slope]]:
        """By term, where it was last evaluated."""
        found: list[list[Slope]] = [[] for _ in self._form.is_integral]
        for (index, symbol), values in zip(
            self._form.partial_keys, self._partials(self._values), strict=True
        ):
            field, weighted = self.parts[symbol]
            found[index] += [Slope(field, orders, values * weight) for orders, weight in weighted]
        return found


def places(model: Model) -> list[tuple[list[Term], Box]]:
    """The problem's terms by place, each with its box."""
    found = []
    coordinates = {coordinate.symbol for coordinate in model.problem.coordinates}
    for terms in by_place(model.problem.terms):
        others = (s for term in terms for s in term.residual.free_symbols - coordinates if not Jet.of(s))
        if (box := terms[0].place.box) is None or next(others, None) is not None:
            raise RefusedDesignError(f"a tensor cannot take {terms[0].name}, which is not on a plain box")
        found.append((terms, box))
    return found


class GridSystem:
    def __init__(
        self, model: Model, window: int, grid: Grid, placed: Sequence[tuple[list[Term], Box]]
    ) -> None:
        self.model, self.parameters, self.lines = model, model.parameters[window], grid.lines(window)
        self.patches: list[Patch] = []
        self._sheets: list[_Sheet] = []
        start, end = model.window(window)
        # A jump at the start of a window does the harm of a residual spread over all of it.
        self._pace = 2 / (end - start)
        for terms, (low, high) in placed:
            self._add(terms, tuple(map(Line.between, self.lines, low, high)))
        if window:
            self._take_over(window - 1)
        self.wanted = self._derivatives(self._sheets)
        """For each field, the derivatives that any term takes."""

    def _add(self, terms: Sequence[Term], nodes: tuple[slice, ...]) -> None:
        if any(part.start == part.stop for part in nodes):
            return
        self._sheets.append(_Sheet(self.model, form_of(self.model.problem, terms), self.lines, nodes))
        shares = outer(list(map(Line.shares, self.lines, nodes)))
        fixed = {axis for axis, line in enumerate(self.lines) if nodes[axis].start < line.inside.start}
        pace = self._pace if self.model.time_axis in fixed else 1
        is_wall = len(fixed - {self.model.time_axis}) == 1
        self.patches += [
            Patch(term, nodes, shares, pace * np.sqrt(loss_weight(self.model.spec, term)), is_wall)
            for term in terms
        ]

    def _take_over(self, earlier: int) -> None:
        """Ask the state at this window's start to be that at the end of the last."""
        model, time, terms = self.model, self.model.time_axis, state_terms(self.model)
        assert time is not None
        self._add(
            terms, tuple(slice(0, 1) if a == time else line.inside for a, line in enumerate(self.lines))
        )
        tables = [line.tables for line in self.lines]
        axis, joint = model.chart(earlier, 0)[time], self.lines[time].nodes[:1]
        at_end = mode_tables(axis, False, tables[time][0].shape[1], joint, tables[time])
        tables[time] = {order: table.to(self.parameters) for order, table in at_end.items()}
        jets = self._jets(model.parameters[earlier], tables, self._derivatives(self._sheets[-1:]))
        for patch, target in zip(self.patches[-len(terms) :], self._sheets[-1].evaluate(jets), strict=True):
            patch.target = target

    def _derivatives(self, sheets: Sequence[_Sheet]) -> list[list[Orders]]:
        parts = [part for sheet in sheets for part in sheet.parts.values()]
        return [
            sorted({orders for field, weighted in parts if field == column for orders, _ in weighted})
            for column in range(len(self.model.problem.fields))
        ]

    @staticmethod
    def _jets(parameters: Tensor, tables: Tables, wanted: Sequence[Sequence[Orders]]) -> Jets:
        by_field = zip(parameters.view(len(wanted), -1), wanted, strict=True)
        return [onto_grid(coefficients, tables, orders) for coefficients, orders in by_field]

    def residuals(self) -> list[Tensor]:
        """By patch, before its strength."""
        jets = self._jets(self.parameters, [line.tables for line in self.lines], self.wanted)
        values = (value for sheet in self._sheets for value in sheet.evaluate(jets))
        return [
            (value - patch.target) * patch.shares for patch, value in zip(self.patches, values, strict=True)
        ]

    def slopes(self) -> list[list[Slope]]:
        """By patch, at the last `residuals`, before shares and strengths."""
        return [slopes for sheet in self._sheets for slopes in sheet.slopes()]

    def losses(self) -> tuple[float, float]:
        """The whole loss, and the mean square of the equations without the design's weights."""
        squares = torch.stack([rows.square().sum() for rows in self.residuals()]).tolist()
        pairs = list(zip(self.patches, squares, strict=True))
        return (
            sum(square * patch.strength**2 for patch, square in pairs),
            sum(square for patch, square in pairs if patch.term.category == "equation"),
        )
