"""Counts conditions against the order of the equations."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from agentloop.problem import layout
from agentloop.problem.frequencies import structural_degree
from agentloop.problem.magnitudes import Magnitudes
from agentloop.problem.model import Array
from agentloop.problem.places import Part
from agentloop.problem.shapes import Plane, Shape
from agentloop.problem.statement import Law, Statement
from agentloop.problem.symbolic import on_side, partial

Finding = tuple[Literal["error", "warning"], str]


def floats(field: str, laws: Sequence[Law], statement: Statement) -> bool:
    """Whether a constant can be added to the field without any of the laws noticing."""
    value = statement.value_of(field)
    if any(value in unknown.arguments for unknown in statement.unknowns):
        return False
    return all(partial(law.pointwise.xreplace({on_side(value, True): value}), value) == 0 for law in laws)


class Count:
    """A system needs at least its structural degree of conditions along a coordinate.

    It can take at most the sum of its fields' orders, which is more where a constraint ties them together.
    """

    def __init__(self, statement: Statement, magnitudes: Magnitudes) -> None:
        self.statement, self.frame, self.magnitudes = statement, statement.frame, magnitudes
        self.origin = statement.scope.origin("conditions")
        self.has_data = any(law.category == "data" for law in statement.conditions)
        self.binding = [
            (law, law.place)
            for law in statement.conditions
            if isinstance(law.place, Part) and law.category in ("initial", "boundary", "integral")
            if statement.field_jets(law)
        ]
        self.constants = sum(not unknown.arguments for unknown in statement.unknowns)

    def findings(self) -> Iterator[Finding]:
        frame = self.frame
        axes = [axis for axis in range(len(frame)) if self.statement.order(axis)]
        if any(self._least(axis) is None for axis in axes):
            return
        yield from self._unstarted()
        if len(axes) == 1 and not frame.periodic[axes[0]] and set(frame.space) <= set(axes):
            yield from self._ordinary(axes[0])
            return
        for axis in axes:
            if frame.periodic[axis]:
                yield from self._on_seam(axis)
            else:
                yield from self._initial(axis) if axis == frame.time else self._across(axis)
        yield from self._on_shapes()

    def _least(self, axis: int) -> int | None:
        return structural_degree(self.magnitudes.equations, self.statement.fields, axis)

    def _most(self, axis: int) -> int:
        return sum(self.statement.order(axis, field) for field in self.statement.fields)

    def _too_few(self, where: str, given: int, needed: int, advice: str) -> Iterator[Finding]:
        if given < needed and not self.has_data:
            problem = f"too few conditions {where}: {given} given, {needed} needed"
            yield "error", self.origin.message(problem, f"{advice} Measurements can stand in for conditions.")

    def _too_many(self, where: str, given: int, allowed: int) -> Iterator[Finding]:
        if given > allowed and not any(unknown.arguments for unknown in self.statement.unknowns):
            problem = f"too many conditions {where}: {given} given, and the equations take {allowed}"
            advice = "Remove one, or declare under [unknowns] what the extra one should determine."
            yield "error", self.origin.message(problem, advice)

    def _is_singular(self, axis: int, end: float) -> bool:
        return any((face.axis, face.position) == (axis, end) for face in self.statement.singular_faces)

    def _ordinary(self, axis: int) -> Iterator[Finding]:
        """All conditions count alike, wherever they stand, and each unknown constant takes one more."""
        statement, where = self.statement, f"along {self.frame.coordinates[axis].name}"
        given = sum(
            1 if law.integrands or part.plane else max(len(_ends(part, axis)), 1)
            for law, part in self.binding
        )
        singular = [end for end in (-1.0, 1.0) if self._is_singular(axis, end)]
        least = self._least(axis) or 0
        # Regularity stands in for half of the conditions, and to spell it out does no harm.
        needed = least - len(singular) * -(-least // 2) + self.constants
        advice = "Each order of derivative takes one, and so does each unknown constant."
        yield from self._too_few(where, given, needed, advice)
        pins = sum(
            floats(field, statement.equations, statement) and self._is_pinned_once(field)
            for field in statement.fields
        )
        yield from self._too_many(
            where, given, self._most(axis) + self.constants + pins + len(singular) * (least // 2)
        )

    def _is_pinned_once(self, field: str) -> bool:
        return sum(not floats(field, [law], self.statement) for law, _ in self.binding) == 1

    def _initial(self, axis: int) -> Iterator[Finding]:
        name, points = self.frame.coordinates[axis].name, self.statement.interior.probe(128).coordinates
        instants = [
            part
            for law, part in self.binding
            if part.fixed == [axis] and not part.shapes and not law.integrands
        ]
        counts = self._counts([(part, part.low[axis]) for part in instants], points, axis)
        start = self.frame.plane_name(axis, -1)
        advice = f'Give each field, and its derivatives in {name} below the highest, on "{start}".'
        yield from self._too_few(f"in {name}", int(counts.min()), self._least(axis) or 0, advice)
        yield from self._too_many(f"in {name}", int(counts.max()), self._most(axis) + self.constants)

    def _unstarted(self) -> Iterator[Finding]:
        """The count can be right while one field has another's initial value as well as its own."""
        time = self.frame.time
        if time is None or self.has_data or self._least(time) != self._most(time):
            return
        starting = [law for law, part in self.binding if part.fixed == [time]]
        started = {jet.function for law in starting for jet in law.jets}
        for field in self.statement.fields if len(starting) >= self._most(time) else ():
            if self.statement.order(time, field) and field not in started:
                advice = "Unless the others fix it through the equations, give its initial value."
                yield "warning", self.origin.message(f'no condition in time names "{field}"', advice)

    def _on_seam(self, axis: int) -> Iterator[Finding]:
        name = self.frame.coordinates[axis].name
        for law, part in [] if self.statement.unknowns else self.binding:
            if (
                part.face
                and part.face[0] == axis
                and not law.integrands
                and not _only_pins(law, self.statement)
            ):
                advice = f"Repeating takes the place of conditions along {name}. Remove one of the two."
                yield "warning", law.origin.message(f"a condition at an end of the periodic {name}", advice)

    def _inflow(self, axis: int) -> float | None:
        """The end at which one transported field enters, if it is the same everywhere and at all times."""
        statement, time = self.statement, self.frame.time
        if time is None or len(statement.fields) > 1 or not statement.can_march:
            return None
        gauge = self.magnitudes.equations[0]
        if any(sum(jet.orders) > 1 for jet in gauge.jets) or any(
            s.has(*gauge.variables) for s in gauge.slopes
        ):
            return None
        slopes = zip(gauge.jets, gauge.evaluate(gauge.values(self.magnitudes.state))[1:], strict=False)
        rates = [slope for jet, slope in slopes if jet.orders[axis] or jet.orders[time]]
        signs = np.unique(np.sign(np.prod(rates, axis=0) * self.frame.sizes[time]))
        return -float(signs[0]) if len(rates) == 2 and len(signs) == 1 and abs(signs[0]) == 1 else None

    def _counts(self, parts: Sequence[tuple[Part, float]], points: Array, axis: int) -> Array:
        counts = np.zeros(len(points))
        for part, position in parts:
            counts += part.holds(np.where(np.arange(len(self.frame)) == axis, position, points))
        return counts

    def _on(self, shapes: Sequence[Shape], flat: Sequence[Plane] = ()) -> tuple[Array, Array]:
        """Points of the boundary that these shapes form, and how many conditions hold at each."""
        ones, filters = np.ones(len(self.frame)), tuple(layout.outside_of(face.touches) for face in flat)
        part = layout.confined(Part(self.statement.region, -ones, ones, "boundary", tuple(shapes), filters))
        points = part.probe(256).coordinates if part.pieces else np.empty((0, len(ones)))
        lasting = [
            place for law, place in self.binding if place.dimension == part.dimension and not law.integrands
        ]
        counts = sum(
            (place.holds(points).astype(float) for place in lasting if place.shapes), np.zeros(len(points))
        )
        return points, counts

    def _judge(self, points: Array, counts: Array, needed: int, allowed: int) -> Iterator[Finding]:
        if not len(points):
            return
        spatial = np.where([axis in self.frame.space for axis in range(len(self.frame))], points, np.nan)
        order = np.argsort(counts, kind="stable")
        # A lone probe on the seam between two places belongs to both, or to neither.
        few, many = order[min(1, len(order) - 1)], order[-min(2, len(order))]
        advice = 'Name that part of the boundary, or cover all that is left with "boundary".'
        where = f"on the boundary at {self.frame.point_name(spatial[few])}"
        yield from self._too_few(where, int(counts[few]), needed, advice)
        where = f"on the boundary at {self.frame.point_name(spatial[many])}"
        yield from self._too_many(where, int(counts[many]), allowed + self.constants)

    def _per_face(self, axis: int) -> int:
        """How many each end needs: a field of first order may have its conditions at either end."""
        halves = sum(self.statement.order(axis, field) // 2 for field in self.statement.fields)
        return min(halves, (self._least(axis) or 0) // 2)

    def _across(self, axis: int) -> Iterator[Finding]:
        statement, name = self.statement, self.frame.coordinates[axis].name
        faces = {end: self._on([Plane(axis, end)]) for end in (-1.0, 1.0) if not self._is_singular(axis, end)}
        allowed = sum(-(-statement.order(axis, field) // 2) for field in statement.fields)
        allowed += any(
            statement.order(axis, field) % 2 and statement.order(axis, field) > 1
            for field in statement.fields
        )
        # A global condition, such as a given flow rate, or an unknown can take the place of a local one.
        is_plain = not any(law.integrands for law, _ in self.binding if not _only_pins(law, statement))
        for points, counts in faces.values():
            yield from self._judge(points, counts, self._per_face(axis) * is_plain, allowed)
        if len(faces) < 2 or not statement.region.is_box or not is_plain:
            return
        given, least = sum(int(counts.max()) for _, counts in faces.values()), self._least(axis) or 0
        if given >= 2 * self._per_face(axis):
            # Where a speed varies, characteristics may leave by both ends, and then none is needed.
            is_certain = all(slope.is_Number for gauge in self.magnitudes.equations for slope in gauge.slopes)
            advice = f'Give one where the flow enters, or add periodic = ["{name}"].'
            for _, message in self._too_few(f"along {name}", given, least, advice):
                yield "error" if is_certain else "warning", message
        if given and (inflow := self._inflow(axis)) and not faces[inflow][1].any():
            where = f"at {self.frame.plane_name(axis, inflow)}, where the flow enters"
            yield from self._too_few(where, 0, 1, "Move the condition there from the end where it leaves.")
        if given > least + self.constants and all(counts.max() <= allowed for _, counts in faces.values()):
            for _, message in self._too_many(f"along {name}", given, least):
                yield "warning", message

    def _on_shapes(self) -> Iterator[Finding]:
        statement, space = self.statement, self.frame.space
        if not (shapes := statement.region.solid.shapes):
            return
        faces = [Plane(axis, end) for axis in space for end in (-1.0, 1.0)]
        axes = sorted({axis for shape in shapes for axis in shape.axes})
        allowed = sum(
            -(-max(statement.order(axis, field) for axis in axes) // 2) for field in statement.fields
        )
        yield from self._judge(*self._on(shapes, faces), min(map(self._per_face, axes)), allowed)


def _only_pins(law: Law, statement: Statement) -> bool:
    """Whether all that a condition can do is fix the level of fields that would otherwise float."""
    others = [each for each in statement.laws if each is not law]
    return all(floats(jet.function, others, statement) for jet in statement.field_jets(law))


def _ends(part: Part, axis: int) -> Array:
    return np.unique(part.probe(16).coordinates[:, axis]) if part.shapes else np.zeros(1)
