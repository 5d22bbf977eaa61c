"""Finds the offset and size of each field, and the size of each unknown and residual, by dominant balance.

Every step compares terms of one law with each other, or values of one field with each other. So nothing
depends on the units, on the origin of a scale of temperature, or on a factor in front of an equation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from agentloop.problem.corners import Corner
from agentloop.problem.frequencies import Frequencies, exponents, formula_frequencies, rate, rounded
from agentloop.problem.gauge import Gauge, State
from agentloop.problem.model import Array, Jet, Scale
from agentloop.problem.pilot import pilot_ranges
from agentloop.problem.roots import sign_changes
from agentloop.problem.sketch import corrected
from agentloop.problem.statement import Law, Statement, Unknown

QUARTER_WAVE = np.pi / 4
"""The wavenumber of the lowest mode that is held at one end only."""
_PASSES = 3


class Magnitudes:
    def __init__(self, statement: Statement, clashes: Sequence[Corner]) -> None:
        self.statement, self.frame, self.fields = statement, statement.frame, statement.fields
        self.gauges = {law: Gauge(statement, law) for law in statement.laws}
        self.equations = [self.gauges[law] for law in statement.equations]
        self.conditions = [self.gauges[law] for law in statement.conditions if not law.is_inequality]
        self._clashing = [law for corner in clashes for law in corner.laws]
        self._owned = self._owned_equations()
        nothing, floor = dict.fromkeys(self.fields, 0.0), np.full(len(self.frame), QUARTER_WAVE)
        self.state = State(nothing, nothing, floor)

        ranges = {field: self._given_range(field) for field in self.fields}
        offsets = {field: sum(ends) / 2 for field, ends in ranges.items()}
        marched = pilot_ranges(statement, self.equations, self.conditions, offsets)
        # Measurements know better than a march with guessed coefficients.
        measured = [field for gauge in self.conditions if not gauge.part for field in gauge.fields]
        ranges |= {field: ends for field, ends in marched.items() if field not in measured}
        spreads = {field: (high - low) / 2 for field, (low, high) in ranges.items()}
        self.state = State({field: sum(ends) / 2 for field, ends in ranges.items()}, spreads, floor)

        self._sources = {
            gauge: formula_frequencies(gauge, self.state) for gauge in self.equations + self.conditions
        }
        self._given = Frequencies(*np.max(list(self._sources.values()), axis=0))
        self._lowest = {field: self._lowest_mode(field) for field in self.fields}
        self._drivers: dict[str, set[str]] = {field: set() for field in self.fields}
        for _ in range(_PASSES):
            self._update_wavenumbers()
            for field in self.fields:
                size = (
                    spreads[field]
                    if field in marched and spreads[field]
                    else self._size(field, spreads[field])
                )
                self.state = self.state.resized(field, size)
        self.is_forced = any(self.state.sizes.values())
        for field in self.fields:
            size = self.state.sizes[field] or self._size_by_association(field)
            self.state = self.state.resized(field, size or abs(self.state.offsets[field]) or 1.0)
        if self.is_forced and not marched:
            self.state = corrected(statement, self.gauges, self.state)
        self._update_wavenumbers()

    @property
    def scales(self) -> dict[str, Scale]:
        return {field: Scale(self.state.offsets[field], self.state.sizes[field]) for field in self.fields}

    @cached_property
    def fastest(self) -> Array:
        coefficients = [
            formula_frequencies(each, self.state, of_coefficients=True) for each in self.equations
        ]
        fastest = np.max([self._given.fastest, *(each.fastest for each in coefficients)], axis=0)
        fastest = np.maximum(
            fastest, self._rates(np.maximum(fastest, self.state.wavenumbers), fastest=True)[1]
        )
        return rounded(np.maximum(fastest, self._or_free(np.zeros(len(self.frame)))))

    def size_of(self, law: Law) -> float:
        """The law's largest typical term."""
        gauge = self.gauges.get(law) or Gauge(self.statement, law)
        if largest := max(gauge.terms(self.state).values(), default=0.0):
            return largest
        sizes = {unknown.name: self.unknown_size(unknown) for unknown in self.statement.unknowns}
        gains = gauge.gains(self.state)
        terms = [
            gains[symbol] * sizes[(Jet.of(symbol) or Jet(symbol.name, ())).function]
            for symbol in gauge.guesses
        ]
        return max(terms, default=0.0) or float(np.abs(gauge.forcing(self.state)).max()) or 1.0

    def unknown_size(self, unknown: Unknown) -> float:
        """The guess, for a coefficient; for a source or a level, the change that rivals the fields."""
        sizes, is_coefficient = [], False
        for gauge in self.equations + self.conditions:
            if unknown.symbol in gauge.guesses:
                slope = gauge.slopes[gauge.variables.index(unknown.symbol)]
                is_coefficient |= slope.has(*(jet.symbol for jet in gauge.jets))
                gain, terms = gauge.gains(self.state)[unknown.symbol], gauge.terms(self.state).values()
                sizes += [max(terms) / gain] if gain and any(terms) else []
        if unknown.positive or (is_coefficient and unknown.guess):
            return abs(unknown.guess)
        return min(sizes, default=abs(unknown.guess) or 1.0)

    def _gives_values(self, gauge: Gauge) -> bool:
        if len(gauge.jets) != 1 or any(gauge.jets[0].orders) or gauge.law.integrands:
            return False
        return not gauge.slopes[0].has(gauge.variables[0])

    def _given_range(self, field: str) -> tuple[float, float]:
        """Of the values that conditions and data give; or else the level at which the laws are at rest."""
        own = [gauge for gauge in self.conditions if gauge.fields == [field]]
        giving = [gauge for gauge in own if self._gives_values(gauge)]
        if len(given := self._levels(giving, field)):
            walls = self._levels([gauge for gauge in giving if gauge.law.category == "boundary"], field)
            # Walls at one value set the level, so that their conditions stay homogeneous.
            if len(walls) > 1 and np.ptp(walls) <= 1e-9 * np.ptp(given):
                reach = np.abs(given - walls[0]).max()
                return float(walls[0] - reach), float(walls[0] + reach)
            return float(given.min()), float(given.max())
        for gauges in (own, [gauge for gauge in self.equations if gauge.fields == [field]]):
            if len(levels := self._levels(gauges, field)):
                middle = float(levels.min() + levels.max()) / 2
                return middle, middle
        return 0.0, 0.0

    def _levels(self, gauges: Sequence[Gauge], field: str) -> Array:
        """The uniform values of a field that satisfy these laws, point by point."""
        levels = [np.empty(0)]
        for gauge in gauges:
            is_value = np.array([not any(jet.orders) for jet in gauge.jets])
            if is_value.sum() != 1:
                continue
            index = int(is_value.argmax())
            if not gauge.slopes[index].has(gauge.variables[index]):
                residual, *slopes = gauge.evaluate(gauge.values(self.state))
                with np.errstate(all="ignore"):
                    levels.append(-residual / slopes[index])
                continue

            def residual_at(value: Array, gauge: Gauge = gauge, is_value: Array = is_value) -> Array:
                first = np.zeros(1, dtype=int)
                return gauge.evaluate(
                    list(np.outer(is_value, value)), first, gauge.points.coordinates[first]
                )[0]

            # Of radiation's two roots the upper one is the temperature.
            decades = np.geomspace(1e-30, 1e30, 601)
            levels.append(sign_changes(residual_at, np.concatenate([-decades[::-1], [0], decades]))[-1:])
        values = np.concatenate(levels)
        return values[np.isfinite(values)]

    def _owned_equations(self) -> dict[str, list[Gauge]]:
        """For each field, the equations that hold its highest derivative: in time first, then unmixed."""
        time = self.frame.time

        def rank(gauge: Gauge, field: str) -> tuple[int, ...]:
            orders = (jet.orders for jet in gauge.jets if jet.function == field)
            ranks = ((0 if time is None else each[time], sum(each), max(each)) for each in orders)
            return max(ranks, default=(-1, 0, 0))

        best = {field: max(rank(gauge, field) for gauge in self.equations) for field in self.fields}
        owned = {
            field: [
                gauge
                for gauge in self.equations
                if field in gauge.fields and rank(gauge, field) == best[field]
            ]
            for field in self.fields
        }
        taken = [gauge for field in self.fields if any(best[field]) for gauge in owned[field]]
        for field in self.fields:
            if not any(best[field]):
                owned[field] = [gauge for gauge in owned[field] if gauge not in taken] or owned[field]
        return owned

    def _lowest_mode(self, field: str) -> Array:
        """Each end that holds the field adds a quarter wave; a leaky one (a small Biot number) less."""
        ends, supports = np.zeros((len(self.frame), 2)), np.zeros(len(self.frame))
        for gauge in self.conditions:
            if gauge.fields != [field] or not (part := gauge.part) or not part.shapes or len(part.fixed) > 1:
                continue
            if any(jet.outer for jet in gauge.jets):
                continue
            terms = gauge.terms(
                self.state.resized(field, self.state.sizes[field] or 1.0), np.ones(len(self.frame))
            )
            held = sum(size for jet, size in terms.items() if not any(jet.orders))
            firmness = np.sqrt(held / sum(terms.values())) if held else 0.0
            if part.plane and part.side == "interface":
                supports[part.plane.axis] += 2 * firmness
                continue
            sides = [int(part.plane.position > 0)] if part.plane else [0, 1]
            index = np.ix_(part.shapes[0].axes, sides)
            ends[index] = np.maximum(ends[index], firmness)
        lowest: Array = QUARTER_WAVE * (ends.sum(axis=1) + supports)
        if self.frame.time is not None:
            lowest[self.frame.time] = QUARTER_WAVE
        return lowest

    def _update_wavenumbers(self) -> None:
        floor = np.maximum(np.max(list(self._lowest.values()), axis=0), QUARTER_WAVE)
        self._oscillation, self._rate = self._rates(np.maximum(self._given.typical, floor), fastest=False)
        self._found = np.maximum(self._given.typical, self._rate)
        self.state = replace(self.state, wavenumbers=np.maximum(self._found, floor))

    def _rates(self, wavenumbers: Array, *, fastest: bool) -> Array:
        """The rates that the equations add along each coordinate: of oscillation, and of any change."""
        rates, time = np.zeros((2, len(self.frame))), self.frame.time
        if time is not None:
            roots = exponents(self.equations, self.fields, self.state, time, wavenumbers)
            rates[:, time] = rate(roots, is_time=True)
        for axis in self.frame.space:
            across = np.zeros(len(self.frame))
            if time is not None:
                # Waves and layers enter from a boundary only if something happens there.
                driving = [gauge for gauge in self.conditions if self._drives(gauge, axis)]
                if not driving:
                    continue
                across[time] = max(QUARTER_WAVE, *(self._sources[gauge][fastest][time] for gauge in driving))
            rates[:, axis] = rate(
                exponents(self.equations, self.fields, self.state, axis, across), is_time=False
            )
        return rates

    def _drives(self, gauge: Gauge, axis: int) -> bool:
        if (
            gauge.law.category != "boundary"
            or not gauge.part
            or not any(axis in s.axes for s in gauge.part.shapes)
        ):
            return False
        if not self._gives_values(gauge):
            return bool(gauge.forcing(self.state).any())
        return gauge.law in self._clashing or gauge.law.residual.has(self.frame.symbols[self.frame.time or 0])

    def _size(self, field: str, spread: float) -> float:
        sizes = [self._size_in_equation(gauge, field) for gauge in self._owned[field]]
        own, driver = max(sizes, key=lambda each: each[0], default=(0.0, None))
        # An equation that is no field's own, such as continuity, caps what the others ask.
        constraints = [
            self._size_in_equation(gauge, field)[0]
            for gauge in self.equations
            if field in gauge.fields and not any(gauge in owned for owned in self._owned.values())
        ]
        drivers = {driver, *self._drivers[driver]} if driver else set()
        # A reaction does not exceed the action. Without this, sizes would grow around a loop of couplings.
        reactions = [
            self._size_of_reaction(gauge, field)
            for each in drivers
            for gauge in self._owned[each]
            if own and field in gauge.fields and gauge not in self._owned[field]
        ]
        by_equations = min((size for size in (own, *constraints, *reactions) if size), default=0.0)
        forced = [
            gauge for gauge in self.conditions if self._binds(gauge, field) and not self._gives_values(gauge)
        ]
        by_conditions = max([spread, *(self._size_in_condition(gauge, field) for gauge in forced)])
        self._drivers[field] = drivers if by_equations > by_conditions else set()
        return max(by_equations, by_conditions)

    def _size_of_reaction(self, gauge: Gauge, field: str) -> float:
        others = [size for jet, size in gauge.terms(self.state).items() if jet.function != field]
        return self._balance(gauge, field, max(others), self.state.wavenumbers)

    def _binds(self, gauge: Gauge, field: str) -> bool:
        """Whether the field has the condition's highest derivative across its place."""
        axes = gauge.part.fixed if gauge.part and gauge.part.fixed else range(len(self.frame))
        orders = [(sum(jet.orders[axis] for axis in axes), jet.function) for jet in gauge.jets]
        return bool(orders) and (max(orders)[0], field) in orders

    def _size_in_equation(self, gauge: Gauge, field: str) -> tuple[float, str | None]:
        """The size, and the field that drives it if no source does."""
        forcing, lowest = gauge.forcing(self.state), self._lowest[field]
        # In a system a field's stiffness may come through the others, and shows only as a frequency.
        slowest = np.maximum(lowest, self._oscillation if len(gauge.fields) > 1 else 0)
        mean, bulk = abs(gauge.mean(forcing)), gauge.mean(np.abs(forcing))
        # A concentrated source acts by its total, however high its peak.
        peak = min(float(np.abs(forcing).max()), 10 * bulk)
        by_source = max(
            self._balance(gauge, field, peak, np.maximum(slowest, self._sources[gauge].typical)),
            # The mean of an oscillating source is the sampling's error, not a source.
            self._balance(gauge, field, mean if mean > 0.3 * bulk else 0.0, slowest),
        )
        others = [(size, jet) for jet, size in gauge.terms(self.state).items() if jet.function != field]
        if not others:
            return by_source, None
        coupling, jet = max(others)
        # A field driven by another's slope varies along that coordinate as the other does.
        driven = np.maximum(np.maximum(lowest, self._found), self.state.wavenumbers * np.sign(jet.orders))
        by_coupling = self._balance(gauge, field, coupling, driven)
        if field in self._drivers[jet.function]:  # Its own echo does not make a field larger.
            return max(by_source, min(by_coupling, self.state.sizes[field])), None
        return (by_coupling, jet.function) if by_coupling > by_source else (by_source, None)

    def _size_in_condition(self, gauge: Gauge, field: str) -> float:
        wavenumbers = np.maximum(self._lowest[field], self._rate)
        forcing = np.abs(gauge.forcing(self.state))
        if any(sum(jet.orders) > 1 for jet in gauge.jets):
            return self._balance(gauge, field, float(forcing.max()), self._or_free(wavenumbers))
        # A flux into a body that barely leaks piles up: the depth that it fills counts twice. That goes for
        # its mean over the whole face, while the peak of a patch only has to spread.
        piled = self._or_free(np.minimum(wavenumbers, wavenumbers**2 / QUARTER_WAVE))
        part = gauge.part
        share = float(np.prod([width / 2 for width in part.high - part.low if width])) if part else 1.0
        return max(
            self._balance(gauge, field, float(forcing.mean()) * share, piled),
            self._balance(gauge, field, float(forcing.max()), np.maximum(piled, QUARTER_WAVE)),
        )

    def _or_free(self, wavenumbers: Array) -> Array:
        """Where nothing holds a field, its lowest mode that is not uniform."""
        return np.where(wavenumbers > 0, wavenumbers, np.where(self.frame.periodic, np.pi, np.pi / 2))

    def _size_by_association(self, field: str) -> float:
        """For a field that nothing drives in its own equations: the size at which it matters in any law."""
        sizes = []
        for gauge in self.equations + self.conditions:
            if field in gauge.fields:
                largest = max(gauge.terms(self.state).values())
                sizes.append(self._balance(gauge, field, largest, self.state.wavenumbers))
        return min((size for size in sizes if size), default=0.0)

    def _balance(self, gauge: Gauge, field: str, forcing: float, wavenumbers: Array) -> float:
        """The size at which the field's terms together match a forcing."""
        if not forcing:
            return 0.0

        def response(size: float) -> float:
            terms = gauge.terms(self.state.resized(field, size), wavenumbers)
            return sum(term for jet, term in terms.items() if jet.function == field)

        tiny = 1e-40
        if not response(1.0) and not response(tiny):
            floored = self._or_free(wavenumbers)
            return self._balance(gauge, field, forcing, floored) if (floored != wavenumbers).any() else 0.0
        linear = min(forcing * tiny / (response(tiny) or 1e-300), 1 / tiny)
        if linear < 1 / tiny and 0 < response(linear) <= forcing * (1 + 1e-9):
            return linear
        low, high = tiny, linear
        for _ in range(40):
            middle = float(np.sqrt(low * high))
            low, high = (
                (middle, high) if 0 < response(middle) < forcing or middle < tiny**0.5 else (low, middle)
            )
        return high if high < 0.5 / tiny else 0.0
