"""Measures how large a law's terms are when the fields have a given size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from sympy import Symbol

from agentloop.problem.frame import Probes
from agentloop.problem.model import Array, Indices, Jet, Points
from agentloop.problem.places import Part
from agentloop.problem.statement import Law, Statement
from agentloop.problem.symbolic import evaluator, partial, symbols_in

_POINTS = 512


@dataclass(frozen=True)
class State:
    """Fields that vary by `sizes` about `offsets`, with `wavenumbers` in radians per scaled unit."""

    offsets: Mapping[str, float]
    sizes: Mapping[str, float]
    wavenumbers: Array

    def at_rest(self) -> "State":
        return replace(self, sizes=dict.fromkeys(self.sizes, 0.0))

    def resized(self, field: str, size: float) -> "State":
        return replace(self, sizes={**self.sizes, field: size})


class Gauge:
    def __init__(self, statement: Statement, law: Law) -> None:
        self.law, self.frame, self.jets = law, statement.frame, statement.field_jets(law)
        self.fields = list(dict.fromkeys(jet.function for jet in self.jets))
        self.points = law.place.probe(_POINTS)
        self.part = law.place if isinstance(law.place, Part) else None
        if law.category == "boundary" and law.pointwise.has(*statement.calculus.indicators):
            # What a flux does depends on all the materials that it crosses, not on the one it enters.
            inside = statement.interior.probe(_POINTS)
            rows = np.linspace(0, len(inside.material) - 1, max(len(self.points.material), 64)).astype(int)
            own = np.arange(len(rows)) % len(self.points.material)
            inputs = {symbol: values[own] for symbol, values in self.points.inputs.items()}
            inputs |= {symbol: values[rows] for symbol, values in inside.inputs.items()}
            self.points = replace(
                self.points,
                coordinates=self.points.coordinates[own],
                material=inside.material[rows],
                inputs=inputs,
            )
        guesses = {unknown.name: unknown.guess for unknown in statement.unknowns}
        self.guesses: dict[Symbol, float] = {}
        for symbol in symbols_in(law.pointwise):
            jet = Jet.of(symbol) or Jet(symbol.name, ())
            if jet.function in guesses:
                self.guesses[symbol] = 0.0 if any(jet.orders) else guesses[jet.function]
        self.variables = [*(jet.symbol for jet in self.jets), *self.guesses]
        self.slopes = [partial(law.pointwise, symbol) for symbol in self.variables]
        symbols = [*self.frame.symbols, *self.points.inputs, *self.variables]
        self._evaluate = evaluator([law.pointwise, *self.slopes], symbols)
        self._phases = 2 * Probes()(len(self.points.material) + 1, len(self.jets))[1:].T - 1
        self._materials = [self.points.material == each for each in np.unique(self.points.material)]

    def unit(self, jet: Jet, wavenumbers: Array) -> float:
        """The size of a derivative of a field of size one, in the user's units."""
        return float(np.prod((wavenumbers / np.abs(self.frame.sizes)) ** jet.orders))

    def values(self, state: State, phases: Array | None = None) -> list[Array]:
        """The jets in a state; at each point they are at another phase of their variation."""
        return [
            (0 if any(jet.orders) else state.offsets[jet.function])
            + state.sizes[jet.function] * self.unit(jet, state.wavenumbers) * phase
            for jet, phase in zip(self.jets, self._phases if phases is None else phases, strict=True)
        ]

    def evaluate(
        self, jets: list[Array], rows: Indices | None = None, coordinates: Array | None = None
    ) -> list[Array]:
        """The residual and its slopes: at the probes, or at `coordinates` with the inputs of `rows`."""
        user = self.frame.user(self.points.coordinates if coordinates is None else coordinates)
        inputs = (values if rows is None else values[rows] for values in self.points.inputs.values())
        return self._evaluate(*np.moveaxis(user, -1, 0), *inputs, *jets, *self.guesses.values())

    def evaluate_at(self, points: Points, jets: list[Array]) -> list[Array]:
        """The same at other points of the law's place."""
        inputs = (points.inputs[symbol] for symbol in self.points.inputs)
        return self._evaluate(*self.frame.user(points.coordinates).T, *inputs, *jets, *self.guesses.values())

    def mean(self, values: Array) -> float:
        """Over the place, by measure: a small material has more than its share of the probes."""
        pieces = [piece for piece in (self.part.pieces if self.part else []) if piece.material is not None]
        masks = [(self.points.material == piece.material, piece.measure) for piece in pieces]
        parts = [(values[mask].mean(), measure) for mask, measure in masks if mask.any()]
        means, measures = zip(*parts or [(values.mean(), 1.0)], strict=True)
        return float(np.average(means, weights=measures))

    def forcing(self, state: State) -> Array:
        """What is left of the law when the fields are uniform at their offsets, without rounding's share."""
        jets = self.values(state.at_rest())
        residual, *slopes = self.evaluate(jets)
        rounding = 1e-13 * sum(np.abs(slope * jet) for slope, jet in zip(slopes, jets, strict=False))
        return np.where(np.isfinite(residual) & ~(np.abs(residual) <= rounding), residual, 0.0)

    def gains(self, state: State) -> dict[Symbol, float]:
        """The typical modulus of the slope in each variable."""
        slopes = self.evaluate(self.values(state))[1:]
        return {symbol: self._typical(slope) for symbol, slope in zip(self.variables, slopes, strict=True)}

    def terms(self, state: State, wavenumbers: Array | None = None) -> dict[Jet, float]:
        """The typical size of the term of each jet. Of an interface's two sides the weaker sets the flux."""
        gains, terms = self.gains(state), dict[Jet, float]()
        for jet in self.jets:
            unit = self.unit(jet, state.wavenumbers if wavenumbers is None else wavenumbers)
            size, inner = gains[jet.symbol] * unit * state.sizes[jet.function], replace(jet, outer=False)
            terms[inner] = (
                min(size, terms[inner]) if size and terms.get(inner) else size or terms.get(inner, 0.0)
            )
        return terms

    def _typical(self, values: Array) -> float:
        levels, shares = [], []
        for mask in self._materials:
            moduli = np.sort(np.abs(values[mask & np.isfinite(values)]))
            if len(moduli) and (level := moduli[3 * len(moduli) // 4] or moduli.mean()):
                levels.append(level)
                shares.append(mask.sum())
        if len(levels) < 2:
            return float(sum(levels))
        # Layers along a line act in series; in more dimensions something flows around the weak ones.
        if len(self.frame.space) == 1:
            return float(1 / np.average(1 / np.array(levels), weights=shares))
        return float(np.exp(np.average(np.log(levels), weights=shares)))
