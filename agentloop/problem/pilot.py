"""The ranges of the fields of an ordinary initial-value problem, from a rough march.

No balance of terms foresees that an epidemic grows from one case to a million. A few hundred implicit steps
do, to the factor of two that scaling needs. Nothing but each field's least and greatest value is kept.
"""

from collections.abc import Sequence

import numpy as np

from agentloop.problem.gauge import Gauge
from agentloop.problem.model import Array, Jet
from agentloop.problem.statement import Statement
from agentloop.problem.symbolic import evaluator, raised

_STEPS = 256
_IMPLICITNESS = 0.502
"""Just past the trapezoidal rule: stiff modes fade, and an orbit does not spiral into its centre."""


def pilot_ranges(
    statement: Statement, equations: Sequence[Gauge], conditions: Sequence[Gauge], offsets: dict[str, float]
) -> dict[str, tuple[float, float]]:
    """Empty unless the problem is of that kind."""
    frame = statement.frame
    axes = [axis for axis, coordinate in enumerate(frame.coordinates) if coordinate.role != "parameter"]
    if len(axes) != 1 or len(equations) != len(statement.fields):
        return {}
    (axis,) = axes
    values = [Jet(field, (0,) * len(frame)) for field in statement.fields]
    jets = [raised(jet, axis, by) for jet in values for by in range(statement.order(axis, jet.function) + 1)]
    initial = [
        gauge
        for gauge in conditions
        if gauge.part and gauge.part.high[axis] == -1 and gauge.jets and set(gauge.jets) <= set(jets)
    ]
    if not initial or len(initial) + len(equations) != len(jets):
        return {}
    lower = [index for index, jet in enumerate(jets) if raised(jet, axis) in jets]
    first, following = _System(statement, [*equations, *initial], jets), _System(statement, equations, jets)
    points = statement.interior.probe(8 if len(frame) > 1 else 1).coordinates
    times = (
        2 * np.concatenate([np.geomspace(1e-8, 1 / _STEPS, 24)[:-1], np.arange(1, _STEPS + 1) / _STEPS]) - 1
    )
    state = np.tile([0.0 if any(jet.orders) else offsets[jet.function] for jet in jets], (len(points), 1))
    identity, trajectory = np.eye(len(jets)), []
    with np.errstate(all="ignore"):
        try:
            points[:, axis] = times[0]
            for _ in range(6):
                state = state - _solve(*first.linearised(points, state))
            for time, step in zip(times[1:], np.diff(times) * frame.sizes[axis], strict=True):
                points[:, axis] = time
                stepping = identity[lower] - step * _IMPLICITNESS * identity[np.add(lower, 1)]
                target = state[:, lower] + step * (1 - _IMPLICITNESS) * state[:, np.add(lower, 1)]
                for _ in range(2):
                    matrix, residual = following.linearised(points, state)
                    matrix = np.concatenate([matrix, np.tile(stepping, (len(points), 1, 1))], axis=1)
                    state = state - _solve(matrix, np.hstack([residual, state @ stepping.T - target]))
                trajectory.append(state[:, [jets.index(jet) for jet in values]])
        except np.linalg.LinAlgError:
            return {}
    path = np.array(trajectory)
    spans = np.ptp(path, axis=(0, 1))
    # A march that blew up, or that leaps across its whole range late on, has lost the solution.
    if not np.isfinite(path).all() or (np.abs(np.diff(path[-_STEPS // 2 :], axis=0)) > 0.9 * spans).any():
        return {}
    ends = zip(statement.fields, path.min(axis=(0, 1)), path.max(axis=(0, 1)), strict=True)
    return {field: (float(low), float(high)) for field, low, high in ends if high - low > 1e-12 * abs(high)}


def _solve(matrix: Array, residual: Array) -> Array:
    return np.linalg.solve(matrix, residual[..., None])[..., 0].astype(float)


class _System:
    def __init__(self, statement: Statement, gauges: Sequence[Gauge], jets: Sequence[Jet]) -> None:
        self.region, self.shape = statement.region, (len(gauges), len(jets))
        self.guesses = {symbol: guess for gauge in gauges for symbol, guess in gauge.guesses.items()}
        entries = {
            (row, jets.index(jet)): slope
            for row, gauge in enumerate(gauges)
            for jet, slope in zip(gauge.jets, gauge.slopes, strict=False)
        }
        self.rows, self.columns = np.transpose(list(entries))
        symbols = [
            *statement.frame.symbols,
            *self.region.indicators,
            *(jet.symbol for jet in jets),
            *self.guesses,
        ]
        self.evaluate = evaluator([*(gauge.law.pointwise for gauge in gauges), *entries.values()], symbols)

    def linearised(self, points: Array, state: Array) -> tuple[Array, Array]:
        known = [*self.region.frame.user(points).T, *self.region.inputs(points).values()]
        values = np.transpose(self.evaluate(*known, *state.T, *self.guesses.values()))
        matrix = np.zeros((len(points), *self.shape))
        matrix[:, self.rows, self.columns] = values[:, self.shape[0] :]
        return matrix, values[:, : self.shape[0]]
