"""Mutations: what an expert would change after reading a parent's diagnostics, and some blind steps."""

import math
import random
from collections.abc import Iterator, Mapping

from agentloop.events.design import Member
from agentloop.events.jobs import Layer
from agentloop.llm.builtin.families import Idea, exact_where_possible, zoom_on
from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.budget import Budget
from agentloop.spec.catalogue import CATALOGUE
from agentloop.spec.editing import (
    Edits,
    balanced_degrees,
    component,
    edited,
    fits,
    largest,
    parameter_at,
    stage,
    swapped,
    with_enough_points,
)
from agentloop.spec.growth import finer_tensor
from agentloop.spec.modes import degrees
from agentloop.spec.size import size
from agentloop.spec.wire import catalogue_for

STUCK = 0.05
"""A physics score above which unknown constants may be in a wrong minimum."""


class Moves:
    def __init__(
        self,
        parent: Member,
        facts: ProblemFacts,
        budget: Budget,
        rng: random.Random,
        layers: Mapping[str, Layer],
    ) -> None:
        """`layers` are those that the best designs have found in the solution."""
        self._layers = layers
        self._spec, self._seen, self._metrics = parent.spec, parent.diagnostics, parent.metrics
        self._facts, self._budget, self._rng = facts, budget, rng
        # A solve costs the cube of the features. With much of the budget unused, take longer strides.
        room = (budget.work / max(parent.metrics.work, 1e-3)) ** (1 / (3 * len(facts.coordinates)))
        self._growth = rng.uniform(1.25, 1.9) * min(2, max(1, room / 2))

    def all(self) -> Iterator[Idea]:
        if self._spec.network.kind == "tensor":
            yield from (*self._tensor(), *self._zoom(), *self._blind())
            return
        yield from self._points_and_weights()
        yield from self._unknowns()
        if self._spec.network.has_layers:
            yield from (*self._trained_network(), *self._optimizers_and_row_weights())
        elif self._spec.network.kind == "separable":
            yield from self._separable()
        else:
            yield from self._subdomains()
            yield from self._solver()
            yield from self._zoom()
            if max(self._seen.unresolved.values(), default=1) > 1e-14:
                yield from self._more_features()
                yield from self._spectral() if self._seen.unresolved else self._other_features()
        yield from self._blind()

    def _idea(self, edits: Edits, promise: float, reason: str) -> Idea:
        return Idea(edited(self._spec, edits), promise, reason)

    def _times(self, path: str, low: float, high: float) -> dict[str, float]:
        """The number at a path, multiplied by a random factor."""
        value = float(self._spec.effective.get(path, 1.0))
        return {path: value * math.exp(self._rng.uniform(math.log(low), math.log(high)))}

    def _fits(self, spec: AlgorithmSpec) -> bool:
        return fits(spec, self._facts, self._budget)

    def _category(self) -> str:
        """Of the dominant term, which may be one that joins windows or subdomains."""
        joining = "initial" if self._seen.dominant_term == "handover" else "interface"
        return next((t.category for t in self._facts.terms if t.name == self._seen.dominant_term), joining)

    def _points_and_weights(self) -> Iterator[Idea]:
        if self._seen.generalization > 2.5:
            promise = 0.9 if self._seen.generalization > 6 else 0.65
            more = self._times("sampling.points", 1.3, 2)
            yield self._idea(more, promise, "The residual is far larger between the training points.")
            if "rounds" in self._spec.sampling.values and self._spec.network.kind != "linear":
                fresher = self._times("sampling.rounds", 2, 3)
                yield self._idea(
                    fresher, promise, "Fresh points more often stop it fitting the points alone."
                )
        category = self._category()
        if category not in ("equation", "data"):
            edits = self._times(f"loss_weights.{category}", 5, 100)
            if category in ("initial", "boundary"):
                edits |= self._times(f"sampling.{category}_points", 1.5, 3)
            yield self._idea(edits, 0.55, f"The {category} conditions dominate the residual.")
        elif category == "equation" and self._spec.loss_weights.get("boundary", 1) > 1:
            looser = self._times("loss_weights.boundary", 0.01, 0.1)
            yield self._idea(looser, 0.4, "The conditions are met at the equation's cost.")
        exact = exact_where_possible(self._facts, self._spec.windows > 1)
        if exact != self._spec.constraints.model_dump():
            promise = 0.6 if category in ("initial", "boundary") else 0.2
            yield self._idea({"constraints": exact}, promise, "Exact conditions remove competing losses.")

    def _unknowns(self) -> Iterator[Idea]:
        misfit = math.hypot(*(self._metrics.terms[t.name] for t in self._facts.terms if t.category == "data"))
        if misfit:
            violation = math.sqrt(max(0, self._metrics.physics**2 - misfit**2))
            yield self._idea(
                self._times("loss_weights.data", 5, 50), 0.6, "The measurements may count too little."
            )
            promise = 0.7 if violation > 0.1 * misfit else 0.2
            yield self._idea(
                self._times("loss_weights.data", 0.03, 0.3), promise, "Noise bends the equations."
            )
        if self._facts.unknown_constants and self._metrics.physics > STUCK:
            here = self._spec.physical_parameters["start"]
            for sign in (-1, 1):
                elsewhere = {"physical_parameters.start": here + sign * self._rng.uniform(0.5, 1.5)}
                yield self._idea(elsewhere, 1.0, "The constants may be caught in a wrong minimum.")
        if self._facts.unknown_functions:
            yield self._idea(self._times("physical_parameters.smoothing", 0.3, 3), 0.2, "Smooth the unknown.")
            yield self._idea(self._times("physical_parameters.degree", 1.2, 2), 0.3, "Resize the unknown.")

    def _solver(self) -> Iterator[Idea]:
        last = len(self._spec.stages) - 1
        if (
            self._facts.linear
            or self._seen.stages[-1].ended == "converged"
            or self._spec.stages[-1].has_share
        ):
            return
        more = self._times(f"stages.{last}.optimizer.iterations", 1.4, 2.5)
        yield self._idea(more, 0.6, "Newton's method had not converged.")
        damped = [stage("levenberg_marquardt"), stage("least_squares", iterations=3)]
        yield self._idea({"stages": damped}, 0.5, "Damped steps reach the basin where Newton's method works.")

    def _more_features(self) -> Iterator[Idea]:
        spec, last = self._spec, self._seen.stages[-1]
        amount = next((name for name in ("degree", "count") if name in spec.features.values), None)
        if amount is None:
            return
        saved = {}
        if last.ended == "converged" and not spec.stages[-1].has_share and self._budget.steps is None:
            # Solves that were not needed pay for features.
            path = f"stages.{len(spec.stages) - 1}.optimizer.iterations"
            saved[path] = min(float(spec.effective[path]), last.steps / spec.windows + 1)

        def make(factor: float) -> AlgorithmSpec:
            return with_enough_points(
                edited(spec, {**saved, f"features.{amount}": spec.features[amount] * factor}), self._facts
            )

        larger = largest(make, self._fits, 1, self._growth)
        yield Idea(
            larger,
            0.8 * min(1, 1.5 * larger.features[amount] / spec.features[amount] - 1.2),
            "More features.",
        )

    def _tensor(self) -> Iterator[Idea]:
        spec, facts, seen, last = self._spec, self._facts, self._seen, self._seen.stages[-1]
        for most, promise, evenly in ((6, 0.95, False), (2.5, 0.8, False), (1.5, 0.7, True)):
            finer = finer_tensor(spec, facts, self._budget, seen.unresolved, last.steps, most, evenly)
            gain = size(finer, facts).parameters * finer.windows / self._metrics.parameters - 1
            yield Idea(finer, promise * min(1, 0.2 + 2 * gain), "Refine where the coefficients fall least.")
        names = [c.name for c in facts.coordinates if c.role != "time"]
        if not (facts.can_march and facts.time):
            return
        time = facts.time.name
        if spec.windows == 1:
            shorter = {
                "training": component("training", "windows", count=8),
                **self._times(f"stretch.{time}", 0.3, 0.5),
            }
            yield self._idea(
                shorter, 0.8 if last.ended != "converged" else 0.3, "Short windows converge faster."
            )
            return
        more = self._times("training.count", 1.5, 2.2)
        if last.ended != "converged" and self._metrics.work > 0.8 * self._budget.work:
            cheaper = {p: n for name in names for p, n in self._times(f"stretch.{name}", 0.7, 0.85).items()}
            fewer = self._times("training.count", 0.6, 0.85)
            yield self._idea(cheaper | fewer, 0.9 if len(names) == 1 else 0.5, "It ran out of steps.")
        if last.ended != "converged":
            coarser = {
                path: n for name in names for path, n in self._times(f"stretch.{name}", 0.7, 0.85).items()
            }
            yield self._idea(more | coarser, 0.85, "Newton's method needs shorter windows.")
        in_time = degrees(spec, facts)[facts.coordinates.index(facts.time)]
        for change, edits in ((-1, more), (2, self._times("training.count", 0.5, 0.8))):
            traded = {f"stretch.{time}": max(2, in_time + change) / spec.features["degree"], **edits}
            yield self._idea(traded, 0.55, "Trade the degree in time against the windows.")
        if self._category() == "initial" and f"zoom.{time}" not in spec.effective:
            graded = {f"zoom.{time}": self._rng.uniform(5, 15), f"zoom_at.{time}": -1}
            yield self._idea(graded, 0.9, "A rough start changes fastest at first.")

    def _separable(self) -> Iterator[Idea]:
        tail = max(self._seen.unresolved.values())
        is_coarse = tail**2 > 1e-6 * self._metrics.physics**2
        longer, wider = self._times("features.degree", 1.25, 1.6), self._times("network.rank", 1.4, 2)
        yield self._idea(longer, 0.9 if is_coarse else 0.4, "The series are too short.")
        yield self._idea(wider, 0.6 if is_coarse else 0.85, "More products.")
        if self._seen.stages[-1].ended != "converged":
            yield self._idea(self._times("network.rank", 0.4, 0.75), 0.6, "Fewer products converge faster.")

    def _subdomains(self) -> Iterator[Idea]:
        spec = self._spec
        if not spec.is_divided:
            return
        for name in spec.subdomains:
            is_worst = self._seen.unresolved.get(name, 0) == max(self._seen.unresolved.values(), default=1)
            more = self._times(f"subdomains.{name}", 1.3, 2)
            yield self._idea(more, 0.7 if is_worst else 0.4, f"More subdomains along {name}.")
        if spec.layers:
            yield self._idea({"enrichment.count": spec.layers + 1}, 0.6, "Follow the corners more closely.")

    def _optimizers_and_row_weights(self) -> Iterator[Idea]:
        spec, last = self._spec, len(self._spec.stages) - 1
        kind = spec.stages[last].optimizer.kind
        if better := {"adam": "soap", "lbfgs": "ssbroyden", "levenberg_marquardt": "ssbroyden"}.get(kind):
            promise = 0.45 if kind == "levenberg_marquardt" else 0.75
            yield Idea(
                swapped(spec, f"stages.{last}.optimizer", better), promise, f"{better} may go further."
            )
        if spec.weighting.kind == "fixed" and self._seen.peak > 12:
            yield self._idea({"weighting": "residual"}, 0.45, "Weigh the rows that lag behind.")
        if self._facts.can_march and self._metrics.physics > STUCK:
            yield self._idea({"weighting": "causal"}, 0.6, "Solve early times before late ones.")
            if spec.constraints.initial == "soft" and spec.windows == 1:
                yield self._idea({"training": "windows"}, 0.5, "March through time.")
        for own in self._budget.activations:
            yield self._idea({"activation": own}, 0.6, "The user offers this activation.")
        if kind in ("adam", "soap"):
            yield self._idea({"activation.adaptive": 10}, 0.4, "Trained slopes sharpen features sooner.")
            if spec.network.kind == "mlp":
                yield Idea(swapped(spec, "network", "modified_mlp"), 0.4, "Gates ease first-order training.")
            if spec.features.kind == "none":
                scales = component(
                    "features", "multiscale", count=64, scale=2 * max(self._seen.roughness.values())
                )
                yield self._idea(
                    {"features": scales}, 0.5, "First-order steps learn high frequencies slowly."
                )

    def _zoom(self) -> Iterator[Idea]:
        for name, layer in self._layers.items():
            if f"zoom.{name}" not in self._spec.effective:
                yield self._idea(
                    zoom_on(name, layer, self._facts, self._rng),
                    0.7 if abs(layer.at) == 1 and not self._spec.is_divided else 0.95,
                    f"There is a thin layer along {name}.",
                )
        for name, end in self._seen.crowded.items():
            is_time = self._facts.time is not None and name == self._facts.time.name
            if f"zoom.{name}" not in self._spec.effective and name not in self._layers and not is_time:
                zoom = {f"zoom.{name}": self._rng.uniform(10, 40), f"zoom_at.{name}": end}
                promise = 1.0 if self._spec.is_divided else 0.55
                yield self._idea(
                    zoom, promise, "The residual gathers at a wall, as an unseen layer makes it."
                )
        for name in self._spec.zoom:
            for low, high, promise in ((2, 6, 0.7), (0.25, 0.6, 0.45)):
                yield self._idea(
                    self._times(f"zoom.{name}", low, high), promise, "Fit the zoom to the layer."
                )

    def _spectral(self) -> Iterator[Idea]:
        spec, facts = self._spec, self._facts
        names = [coordinate.name for coordinate in facts.coordinates]
        now = dict(zip(names, degrees(spec, facts), strict=True))
        ideal = dict(zip(names, balanced_degrees(spec, facts, self._seen.unresolved), strict=True))
        by_need = sorted(names, key=lambda name: now[name] / ideal[name])

        def resized(fixed: Edits, shape: dict[str, float], most: float) -> AlgorithmSpec:
            def make(factor: float) -> AlgorithmSpec:
                stretch = {
                    f"stretch.{name}": factor * n / spec.features["degree"] for name, n in shape.items()
                }
                return with_enough_points(edited(spec, {**fixed, **stretch}), facts)

            return largest(make, self._fits, 0.3, most)

        extremes = {name: ideal[name] for name in (by_need[0], by_need[-1])}
        if len(names) > 1 and not spec.is_divided:
            reason = f"Move resolution to {by_need[0]}, the least resolved."
            yield Idea(resized({}, extremes, self._growth), 0.85, reason)
        if facts.can_march and facts.time:
            time = facts.time.name
            coarse_in_time = by_need[0] == time or self._seen.stages[-1].ended != "converged"
            count = spec.windows * self._rng.uniform(1.5, 3) if spec.windows > 1 else self._rng.uniform(4, 12)
            windows = {"training": component("training", "windows", count=count)}
            shorter = resized(windows, {time: now[time]}, 1 if spec.windows > 1 else 0.5)
            yield Idea(
                shorter, 0.85 if coarse_in_time else 0.4, "Shorter windows resolve time for less work."
            )

    def _other_features(self) -> Iterator[Idea]:
        spec = self._spec
        if spec.enrichment.kind == "poles":
            more = self._times("enrichment.count", 1.2, 1.7) | self._times("enrichment.order", 1.2, 1.8)
            yield self._idea(more, 0.8, "More poles for the corners and holes.")
        for name in sorted(spec.features.values.keys() & {"scale", "width"}):
            for low, high in ((0.6, 0.85), (1.2, 1.7)):
                yield self._idea(
                    self._times(f"features.{name}", low, high), 0.55, f"Accuracy hangs on the {name}."
                )
        yield from self._stretch_by_roughness(0.45)

    def _stretch_by_roughness(self, promise: float) -> Iterator[Idea]:
        rough = self._seen.roughness
        need = {name: (value + 0.1) / self._spec.stretch.get(name, 1) for name, value in rough.items()}
        name = max(need, key=need.__getitem__)
        if need[name] > 1.5 * min(need.values()):
            yield self._idea(
                self._times(f"stretch.{name}", 1.3, 3), promise, f"It varies fastest along {name}."
            )

    def _trained_network(self) -> Iterator[Idea]:
        spec = self._spec
        if all(s.optimizer.kind != "levenberg_marquardt" for s in spec.stages):
            edits = {"stages": [stage("levenberg_marquardt")], "precision": "float64"}
            small = {"network.width": min(spec.network["width"], 16)}
            yield self._idea(edits | small, 0.9, "Gauss-Newton on a small network gains many digits.")
        if self._seen.peak > 12 and spec.sampling.kind != "adaptive":
            counts = {name: value for name, value in spec.sampling.values.items() if name != "rounds"}
            adaptive = {"sampling": component("sampling", "adaptive", **counts)}
            yield self._idea(adaptive, 0.8, "The residual is concentrated in one place.")
        if spec.sampling.kind == "adaptive":
            sharper = self._times("sampling.focus", 1.1, 1.5) | self._times("sampling.rounds", 1.3, 2.5)
            yield self._idea(
                sharper, 0.65 if self._seen.peak > 12 else 0.3, "Follow the residual more closely."
            )
        falling = self._seen.stages[-1].ended == "falling"
        deeper = {"network.depth": spec.network["depth"] + 1, **self._times("network.width", 0.75, 0.9)}
        yield self._idea(deeper, 0.6, "Depth makes sharp features from few parameters.")
        yield self._idea(self._times("network.width", 1.15, 1.5), 0.35 if falling else 0.65, "More capacity.")
        if falling:
            yield self._idea(
                self._times("network.width", 0.7, 0.9), 0.5, "It was still falling: buy more steps."
            )
        if self._seen.generalization < 1.5:
            yield self._idea(
                self._times("sampling.points", 0.55, 0.8), 0.5, "It has more points than it needs."
            )
        yield from self._stretch_by_roughness(0.45)

    def _blind(self) -> Iterator[Idea]:
        """Steps that know nothing but the declarations, so that every component can be reached."""
        fields, offered = (
            self._spec.effective,
            catalogue_for(self._facts, self._budget.denied, self._budget.activations),
        )
        paths = [
            p for p in fields if self._facts.unknown_functions or not p.startswith("physical_parameters")
        ]
        for path in self._rng.sample(paths, 4):
            slot = path.rpartition(".")[2]
            if parameter := parameter_at(self._spec, path):
                value = float(fields[path]) or parameter.high / 100
                yield self._idea({path: value * 2 ** self._rng.uniform(-1, 1)}, 0.2, f"Try another {path}.")
            elif slot in CATALOGUE and slot in offered:
                kind = self._rng.choice(list(offered[slot]))
                yield Idea(swapped(self._spec, path, kind), 0.15, f"Try {kind}.")
