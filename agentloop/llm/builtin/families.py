"""Free proposals: one family of designs for each slot, sized from the problem's structure and the budget."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentloop.events.jobs import Layer
from agentloop.problem.facts import ProblemFacts
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.applicability import has_plain_boxes
from agentloop.spec.budget import TRAINING_WORK, Budget
from agentloop.spec.editing import (
    Edits,
    component,
    edited,
    fits,
    largest,
    permitted,
    stage,
    with_enough_points,
)
from agentloop.spec.modes import GRID_DIMENSIONS, divisible


@dataclass(frozen=True)
class Idea:
    spec: AlgorithmSpec
    promise: float
    """The predicted improvement."""
    reason: str


def exact_where_possible(facts: ProblemFacts, windows: bool = False) -> dict[str, str]:
    possible = {term.category for term in facts.terms if term.can_be_exact} - (
        {"initial"} if windows else set()
    )
    return {category: "exact" if category in possible else "soft" for category in ("initial", "boundary")}


def zoom_on(name: str, layer: Layer, facts: ProblemFacts, rng: random.Random) -> dict[str, float]:
    # A grid already crowds towards the walls, but windows do not crowd towards the start.
    at_wall = abs(layer.at) == 1 and not (facts.time and facts.time.name == name)
    zoom = 1 + rng.uniform(0.7, 2) * (0.1 if at_wall else 1) / layer.width
    return {f"zoom.{name}": zoom, f"zoom_at.{name}": layer.at}


def _iterations(facts: ProblemFacts, windows: int) -> int:
    """Newton steps to allow. All are charged, so they are few unless they are cheap."""
    if facts.linear:
        return 1
    enough = (12 if windows > 1 else 40) if len(facts.coordinates) == 1 else 6 if windows > 1 else 9
    return enough * (2 if facts.unknown_functions else 1)


class Families:
    def __init__(
        self, facts: ProblemFacts, budget: Budget, rng: random.Random, layers: Mapping[str, Layer]
    ) -> None:
        """`layers` are those that the search has found in the solution so far."""
        if facts.time and facts.time.singular_at == -1:
            # A sudden start spreads as the root of the time.
            sudden = {
                c.name: Layer(at=c.singular_at, width=1e-4 if c.role == "time" else 1e-2)
                for c in facts.coordinates
                if c.singular_at is not None and not c.periodic
            }
            layers = {**layers, **sudden}
        self._facts, self._rng, self._steps = facts, rng, budget.steps
        self._zooms = {
            k: v for name, layer in layers.items() for k, v in zoom_on(name, layer, facts, rng).items()
        }
        self._budget = (
            budget
            if budget.steps is None
            else budget.model_copy(update={"work": TRAINING_WORK, "steps": None})
        )
        self._dimension = len(facts.coordinates)
        self._has_data = any(term.category == "data" for term in facts.terms)
        self._frequencies = [max(1.0, coordinate.frequency) for coordinate in facts.coordinates]
        self._smooth = facts.is_box and not facts.singular_points and not layers

    def applicable(self) -> list[Callable[[], Idea]]:
        """The likeliest first, since generation zero does not ask for all."""
        facts, on_grid = self._facts, self._dimension <= GRID_DIMENSIONS
        has_tensor = has_plain_boxes(facts) and 1 < self._dimension <= GRID_DIMENSIONS + 1
        space = sum(c.role == "space" and not c.periodic for c in facts.coordinates)
        can_divide = facts.materials == 1 and all(term.category != "integral" for term in facts.terms)
        families = {
            self.spectral: True,
            self.tanh_network: True,
            self.tensor: has_tensor,
            self.marching: facts.can_march and not has_tensor,
            self.rational: facts.is_plane,
            self.separable: self._dimension > 2,
            self.elements: on_grid and space > 1 and can_divide and not self._has_data,
            self.bumps: on_grid,
        }
        fitting = [family for family, applies in families.items() if applies]
        usual = [*fitting, self.sine_network, self.random_sines, self.quasi_newton, self.deep_network]
        # The user may have denied all that is likely.
        return usual + [self.separable, self.tensor] * bool(self._budget.denied)

    def _about(self, value: float, spread: float = 1.15) -> float:
        return float(value * spread ** self._rng.uniform(-1, 1))

    def _stretch(self, sizes: Sequence[float], unit: float) -> dict[str, float]:
        return {
            f"stretch.{c.name}": size / unit for c, size in zip(self._facts.coordinates, sizes, strict=True)
        }

    def _common(self, inner_points: float) -> dict[str, Any]:
        on_face = min(
            2 * inner_points,
            max(48, (2.5 if self._facts.is_box else 6) * inner_points ** (1 - 1 / self._dimension)),
        )
        edits: dict[str, Any] = {"sampling.boundary_points": on_face, "sampling.initial_points": 2 * on_face}
        if self._facts.unknown_functions:
            arguments = max(self._facts.unknown_functions.values())
            edits["physical_parameters.degree"] = {1: 40, 2: 14}.get(arguments, 6)
        if self._has_data:
            # Noise must not buy a better fit with a wrong equation.
            edits["loss_weights.data"] = self._about(0.03, 3)
        return edits

    def _fixed(self, make: Callable[[float], dict[str, Any]], high: float, windows: int = 1) -> AlgorithmSpec:
        """Fixed features and a linear layer, as large as `high` or the budget allows."""
        iterations = _iterations(self._facts, windows)
        base = AlgorithmSpec.model_validate(
            {
                "network": "linear",
                "sampling": "graded",
                "stages": [stage("least_squares", iterations=iterations)],
                "training": component("training", "windows", count=windows) if windows > 1 else "whole",
            }
        )

        # A solve has no trouble with stiff weights, and conditions that give way spoil everything downstream.
        present = {term.category for term in self._facts.terms} & {"initial", "boundary", "interface"}
        if not self._has_data:
            base = edited(base, {f"loss_weights.{category}": 100 for category in sorted(present)})

        def sized(factor: float) -> AlgorithmSpec:
            spec = with_enough_points(edited(base, make(factor)), self._facts)
            return permitted(
                edited(spec, self._common(spec.sampling["points"])),
                self._budget.denied,
                self._budget.activations,
            )

        spec = largest(sized, lambda design: fits(design, self._facts, self._budget), 0.02, high)
        if self._steps is None:
            return spec
        # The solves come first, and cheap steps spend the rest of an exact count.
        solves = stage("least_squares", iterations=max(1, min(iterations, self._steps // (2 * windows))))
        return edited(spec, {"stages": [solves, stage("lbfgs")] if self._steps > 1 else [solves]})

    def _polynomials(
        self,
        wanted: Callable[[float], list[float]],
        high: float,
        windows: int = 1,
        norm: float = 0,
        **others: Any,
    ) -> AlgorithmSpec:
        usual = 100 if windows > 1 or self._dimension == 1 else 3 if self._dimension <= GRID_DIMENSIONS else 1

        def make(factor: float) -> dict[str, Any]:
            sizes = wanted(factor)
            degree = max(1, round(max(sizes)))
            features = component("features", "spectral", degree=degree, norm=norm or usual)
            stretch = self._stretch(sizes, features["params"]["degree"])
            return {"features": features, **stretch, **self._zooms, **others}

        return self._fixed(make, high, windows)

    def _degrees(self) -> list[float]:
        """About enough for full precision, if the solution is as smooth as its data."""
        return [self._about(1.4 * frequency + 22, 1.05) for frequency in self._frequencies]

    def spectral(self) -> Idea:
        wanted = self._degrees()
        high = 1 if self._facts.linear and self._smooth else 2 if self._dimension > 1 else 4
        spec = self._polynomials(lambda factor: [factor * degree for degree in wanted], high)
        return Idea(spec, 0.9 if self._smooth else 0.6, "A smooth solution suits a spectral basis.")

    def rational(self) -> Idea:
        wanted, poles = self._degrees(), component("enrichment", "poles", count=self._about(20))
        spec = self._polynomials(lambda factor: [factor * degree for degree in wanted], 1.2, enrichment=poles)
        # No condition can be met inside the last pole, and to insist on it there would bend the equations.
        spec = edited(spec, {f"loss_weights.{name}": 1 for name in spec.loss_weights if name != "data"})
        return Idea(spec, 0.7 if self._smooth else 1.0, "Poles take up what corners and holes do.")

    def marching(self) -> Idea:
        roles = [coordinate.role for coordinate in self._facts.coordinates]
        pace, wanted = self._frequencies[roles.index("time")], self._degrees()
        in_time = {1: 20, 2: 9}.get(self._dimension, 6)
        windows = round(self._about(max({1: 24, 2: 12}.get(self._dimension, 6), min(pace, 200))))

        def sizes(factor: float) -> list[float]:
            return [in_time if role == "time" else factor * n for role, n in zip(roles, wanted, strict=True)]

        spec = self._polynomials(sizes, 1.2 if self._facts.linear and self._smooth else 3, windows)
        return Idea(spec, 0.85, "Short windows keep each solve small and respect causality.")

    def tensor(self) -> Idea:
        facts, wanted = self._facts, self._degrees()
        is_plain = facts.linear and self._smooth
        pace = max(1.0, facts.time.frequency) if facts.time else 0
        marches = facts.can_march and not (is_plain and pace < 30)
        # Beyond one coordinate of space, a low degree in time is the cheaper way to short steps.
        in_time, windows = (7, 30 + 4 * pace) if self._dimension == 2 else (2, 20 + 15 * pace)
        in_time, windows = (12, max(2, pace / 3)) if is_plain else (in_time, windows)
        base = AlgorithmSpec.model_validate(
            {
                "network": "tensor",
                "features": component("features", "spectral", degree=100),
                "sampling": component("sampling", "graded", points=8),
                "stages": [stage("newton_krylov", tolerance=1e-3 if self._dimension == 2 else 1e-2)],
                "training": component("training", "windows", count=self._about(windows))
                if marches
                else "whole",
                "loss_weights": {"initial": 100.0}
                if any(t.category == "initial" for t in facts.terms)
                else {},
            }
        )

        def sized(factor: float) -> AlgorithmSpec:
            sizes = [
                in_time if marches and coordinate.role == "time" else round(factor * degree)
                for coordinate, degree in zip(facts.coordinates, wanted, strict=True)
            ]
            fewer = (
                {"training.count": base.windows * (factor / high) ** 0.3}
                if marches and self._dimension == 2
                else {}
            )
            return edited(base, {**self._stretch(sizes, 100), **self._zooms, **fewer})

        # A window that runs out of steps spoils the rest, so the steps come before the degrees.
        least = 200 if not marches else 70 if self._dimension == 2 else 12
        # A nonlinear evolution makes scales far finer than its data, and along one line they are cheap.
        high = 1.1 if is_plain else (6 if self._zooms else 12) if self._dimension == 2 and marches else 2.5
        spec = largest(sized, lambda design: fits(design, facts, self._budget, least), 0.2, high)
        suits = self._smooth or facts.can_march
        promise = (1.0 if facts.time or len(facts.fields) == 1 else 0.5) if suits else 0.4
        return Idea(spec, promise, "On a box, sums along each coordinate afford a far finer basis.")

    def separable(self) -> Idea:
        degrees = [self._about(1.2 * frequency + 9) for frequency in self._frequencies]
        edits = {
            "features": component("features", "spectral", degree=max(degrees)),
            "network": "separable",
            "constraints": {},
            "sampling": "sobol",
            **self._stretch(degrees, max(degrees)),
        }
        spec = self._trained(edits, "network.rank", 1, self._dimension + 1, least_steps=120)
        promise = 1.0 if self._dimension > GRID_DIMENSIONS else 0.5
        return Idea(spec, promise, "A few products of series escape the cost of many dimensions.")

    def elements(self) -> Idea:
        facts = self._facts
        parts = 4 if self._dimension == 2 else 2
        edits: dict[str, Any] = {
            "subdomains": dict.fromkeys(divisible(facts), parts),
            "loss_weights": {"boundary": 1.0 if facts.singular_points else 10.0, "interface": 10.0},
        }
        if facts.singular_points:
            edits["enrichment"] = component("enrichment", "layers", count=3)
        if all(term.category != "boundary" for term in facts.terms):
            del edits["loss_weights"]["boundary"]
        spec = self._polynomials(lambda factor: [factor * 18] * self._dimension, 1, norm=2, **edits)
        promise = 0.95 if not self._smooth and not facts.linear else 0.5
        return Idea(spec, promise, "Subdomains follow corners and layers, and their solve is sparse.")

    def bumps(self) -> Idea:
        width, count = self._about(2.2), self._about({1: 100, 2: 2000}.get(self._dimension, 4000))
        spec = self._fixed(
            lambda factor: {"features": component("features", "gaussian", count=count * factor, width=width)},
            1,
        )
        return Idea(spec, 0.2 if self._smooth else 0.7, "Local features follow shapes and corners.")

    def random_sines(self) -> Idea:
        sizes = [self._about(1.3 * frequency + 6 / self._dimension) for frequency in self._frequencies]
        count = self._about(200 if self._dimension == 1 else 1200)

        def make(factor: float) -> dict[str, Any]:
            features = component("features", "sine", count=count * factor, scale=max(sizes))
            return {"features": features, "sampling": "sobol", **self._stretch(sizes, max(sizes))}

        promise = 0.7 if self._facts.linear and self._smooth else 0.3
        return Idea(self._fixed(make, 1), promise, "Random sines span the frequencies in the data.")

    def _trained(self, edits: Edits, size: str, low: int, high: int, least_steps: int) -> AlgorithmSpec:
        """As large in the number at `size` as leaves its optimizer enough steps."""
        points = self._about({1: 512, 2: 1500}.get(self._dimension, 2000)) / len(self._facts.fields) ** 0.5
        base = AlgorithmSpec.model_validate(
            {"constraints": exact_where_possible(self._facts), "stages": [stage("levenberg_marquardt")]}
        )
        base = edited(base, edits)

        def sized(amount: float) -> AlgorithmSpec:
            count = points * min(1, amount / low / 4)
            spec = edited(base, {size: amount, "sampling.points": count, **self._common(count)})
            return permitted(spec, self._budget.denied, self._budget.activations)

        return largest(sized, lambda design: fits(design, self._facts, self._budget, least_steps), low, high)

    def _layered(self, depth: int, edits: Edits, kind: str = "mlp", least_steps: int = 250) -> AlgorithmSpec:
        network = {"network": component("network", kind, depth=depth), **edits}
        return self._trained(network, "network.width", 3, 16 if self._dimension == 1 else 200, least_steps)

    def tanh_network(self) -> Idea:
        start = component("initialization", "xavier", bias=0.3)
        spec = self._layered(3, {"sampling": "adaptive", "initialization": start})
        return Idea(spec, 0.8, "A small tanh network with Gauss-Newton steps can form fronts.")

    def sine_network(self) -> Idea:
        typical = math.prod(self._frequencies) ** (1 / self._dimension)
        start = component("initialization", "lecun", first_gain=self._about(typical), bias=math.pi)
        edits = {"activation": "sin", "initialization": start, **self._stretch(self._frequencies, typical)}
        spec = self._layered(2, {**edits, "sampling": component("sampling", "sobol", rounds=4)})
        return Idea(spec, 0.5, "Trained sines find the solution's own frequencies.")

    def quasi_newton(self) -> Idea:
        edits = {"sampling": "adaptive", "stages": [stage("ssbroyden")]}
        spec = self._layered(3, edits, least_steps=4000)
        return Idea(spec, 0.45, "Self-scaled quasi-Newton steps are cheap, and reach many digits.")

    def deep_network(self) -> Idea:
        warm_up = {**stage("soap", 0.2, learning_rate=self._about(1e-2)), "schedule": "cosine"}
        stages = [warm_up, stage("levenberg_marquardt")][-(self._steps or 2) :]
        kind = self._rng.choice(["resmlp", "modified_mlp", "piratenet"])
        spec = self._layered(
            1 if kind == "piratenet" else 3, {"sampling": "adaptive", "stages": stages}, kind, 1000
        )
        return Idea(spec, 0.35, "First-order steps find the shape, and Gauss-Newton the digits.")
