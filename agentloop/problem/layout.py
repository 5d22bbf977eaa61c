"""Reads the geometry of a task: its coordinates, shapes and region, and the addresses of its places."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from agentloop.problem.facts import Role
from agentloop.problem.frame import TOLERANCE, Frame, Mask
from agentloop.problem.model import Array, Coordinate, Scale
from agentloop.problem.notation import Diff, Inner, Integral, Outer
from agentloop.problem.origin import Origin, did_you_mean
from agentloop.problem.places import Part, Side
from agentloop.problem.region import Region, Test
from agentloop.problem.scope import Scope
from agentloop.problem.shapes import Ball, Combination, Plane, Polygon, Shape
from agentloop.problem.symbolic import evaluator, partial, symbols_in
from agentloop.problem.syntax import Node, parse, spelled

_PLACE_FORMS = 'Write a place as "x = 0", "x = 0, y < 0.5", the name of a shape, "boundary" or "domain".'
_RESERVED = ("box", "boundary", "domain")


@dataclass(frozen=True, eq=False)
class Address:
    """A place as written, in the user's units."""

    origin: Origin
    base: str | None
    """The name of a shape, "boundary" or "domain"."""
    fixed: Mapping[int, float]
    tests: tuple[sympy.Basic, ...]


def read_address(scope: Scope, text: str) -> Address:
    origin = scope.origin("conditions", text)
    base, fixed, tests = None, {}, []
    items = [each for item in parse(origin, as_list=True).children for each in _conjuncts(item)]
    for item in items:
        if item.kind == "or" and any("=" in child.operators for child in item.children):
            raise origin.error('planes joined by "or"', "Give each its own line under [conditions].")
        if item.kind == "name" and base is None:
            known = scope.shapes | {"boundary": "boundary", "domain": "domain"}
            if spelled(item.text) not in known:
                raise origin.error(f'unknown place "{item.text}"', did_you_mean(item.text, known.values()))
            base = known[spelled(item.text)]
        elif item.operators == ("=",):
            left, right = item.children
            if right.kind == "name" and spelled(right.text) in scope.axes:
                left, right = right, left
            axis = scope.axis(left.text, origin) if left.kind == "name" else None
            value = scope.value(right, origin)
            if axis is None or axis in fixed or not value.is_Number:
                advice = "Fix each coordinate once, to a constant; give a slanted or curved side as a shape."
                raise origin.error("not a plane", advice)
            fixed[axis] = float(value)
        elif item.kind in ("comparison", "or", "not"):
            tests += sympy.And.make_args(scope.test(item, origin))
        else:
            raise origin.error("not a place", _PLACE_FORMS)
    has_operator = any(test.has(Diff, Inner, Outer, Integral) for test in tests)
    if has_operator or not set(symbols_in(*tests)) <= set(scope.coordinates):
        raise origin.error("a place that depends on more than coordinates and constants", _PLACE_FORMS)
    return Address(origin, base, fixed, tuple(sorted(tests, key=sympy.default_sort_key)))


def _conjuncts(node: Node) -> tuple[Node, ...]:
    return node.children if node.kind == "and" else (node,)


def read_frame(scope: Scope, differentiated: Collection[int], addresses: Sequence[Address]) -> Frame:
    document = scope.document
    time = scope.axes.get("t") if document.time is None else None
    if document.time:
        time = scope.axis(document.time, scope.origin("time"))
    periodic = [scope.axis(name, scope.origin("periodic")) for name in document.periodic]
    coordinates = []
    for axis, (name, bounds) in enumerate(document.domain.items()):
        low, high = (scope.constant(scope.origin(f"domain.{name}", bound)) for bound in bounds)
        if not high - low > 1e-9 * max(abs(low), abs(high)):
            raise scope.origin(f"domain.{name}").error(
                f"the range from {low:g} to {high:g} is empty, or too narrow for so large an offset",
                "Write [low, high]. Time runs from the end that carries the conditions.",
            )
        role: Role = "parameter" if axis not in differentiated else "time" if axis == time else "space"
        middle, half = (low + high) / 2, (high - low) / 2
        instants = [(address.fixed[axis] - middle) / half for address in addresses if axis in address.fixed]
        if role == "time" and instants and min(instants) > -1 + TOLERANCE and max(instants) > 1 - TOLERANCE:
            half = -half
        coordinates.append(
            Coordinate(name, scope.coordinates[axis], Scale(middle, half), role, axis in periodic)
        )
    return Frame(tuple(coordinates))


def read_shapes(scope: Scope, frame: Frame) -> dict[str, Shape]:
    return {name: _read_shape(scope, frame, name) for name in scope.document.shapes}


def _read_shape(scope: Scope, frame: Frame, name: str) -> Shape:
    entry, origin = scope.document.shapes[name], scope.origin(f"shapes.{name}")
    if name in _RESERVED:
        raise origin.error(f'"{name}" has a meaning of its own', "Rename the shape.")
    if (entry.polygon is None) == (entry.center is None) or (entry.center is None) != (entry.radius is None):
        advice = "Write { polygon = [[x, y], ...] } or { center = [x, y], radius = r }."
        raise origin.error("neither a polygon nor a ball", advice)
    dimension = len(entry.center) if entry.center else 2
    axes = list(frame.space[:dimension])
    if len(axes) < dimension:
        advice = "A coordinate is space if it is not time and something is differentiated along it."
        raise origin.error(f"a shape in {dimension} coordinates, but space has {len(axes)}", advice)

    def position(texts: Sequence[str]) -> Array:
        values = [scope.constant(scope.origin(origin.key, text)) for text in texts]
        return np.array([frame.position(axis, value) for axis, value in zip(axes, values, strict=True)])

    if entry.center and entry.radius is not None:
        radius = scope.constant(scope.origin(origin.key, entry.radius))
        if radius <= 0:
            raise origin.error("the radius is not positive")
        return Ball(axes, position(entry.center), radius / frame.sizes[axes])
    vertices = np.array([position(vertex) for vertex in entry.polygon or []]).reshape(-1, 2)
    polygon = Polygon(axes, vertices[(vertices != np.roll(vertices, -1, axis=0)).any(axis=1)])
    if not polygon.is_simple:
        raise origin.error("a polygon that is flat or crosses itself", "List its corners in order around it.")
    return polygon


def read_solid(scope: Scope, shapes: Mapping[str, Shape]) -> Combination:
    origin = scope.origin("region", scope.document.region)

    def solid(node: Node) -> Shape | Combination | None:
        if node.kind == "name":
            if node.text != "box" and spelled(node.text) not in scope.shapes:
                raise origin.error(f'unknown shape "{node.text}"', did_you_mean(node.text, ["box", *shapes]))
            return None if node.text == "box" else shapes[scope.shapes[spelled(node.text)]]
        if node.kind not in ("sum", "product") or not set(node.operators) <= set("+-&"):
            raise origin.error("not a region", 'Join shapes with +, - and &, as in "box - hole".')
        return Combination(tuple(map(solid, node.children)), node.operators)

    return Combination((solid(parse(origin)),))


def test_of(test: sympy.Basic, frame: Frame) -> Test:
    evaluate = evaluator([test], frame.symbols)
    return lambda points: evaluate(*frame.user(points).T)[0] > 0


def limits_of(address: Address, frame: Frame) -> tuple[Array, Array, list[Test]]:
    """The box to which an address confines its place, and the tests that a box cannot express."""
    low, high, filters = -np.ones(len(frame)), np.ones(len(frame)), []
    for test in address.tests:
        used = symbols_in(test)
        excess = test.gts - test.lts if test.is_Relational and len(used) == 1 else None
        if excess is None or not (slope := partial(excess, used[0])).is_Number or slope == 0:
            filters.append(test_of(test, frame))
            continue
        axis = frame.symbols.index(used[0])
        bound = frame.position(axis, float(-excess.xreplace({used[0]: sympy.S.Zero}) / slope))
        if slope * frame.sizes[axis] > 0:
            low[axis] = max(low[axis], bound)
        else:
            high[axis] = min(high[axis], bound)
        # Only a side that lies along the bound can tell < from <=.
        if address.base not in (None, "domain") and test.rel_op in "<>":
            filters.append(outside_of(Plane(axis, bound).touches))
    for axis, value in address.fixed.items():
        position = frame.position(axis, value)
        low[axis], high[axis] = max(low[axis], position), min(high[axis], position)
    return low, high, filters


def outside_of(test: Test) -> Test:
    def outside(points: Array) -> Mask:
        return ~test(points)

    return outside


def surface_of(address: Address, frame: Frame, shapes: Mapping[str, Shape], two_sided: bool) -> Shape | None:
    """The surface that an address names; a line, a point or a part of the inside has none."""
    if address.base and address.base in shapes:
        return shapes[address.base]
    across = [axis for axis in address.fixed if axis in frame.space]
    if not across and two_sided and frame.time in address.fixed and frame.time is not None:
        across = [frame.time]
    if len(across) != 1:
        return None
    axis = across[0]
    return Plane(axis, frame.position(axis, address.fixed[axis]), float(np.sign(frame.sizes[axis])))


def part_at(
    address: Address,
    region: Region,
    side: Side,
    shapes: Sequence[Shape] = (),
    filters: Sequence[Test] = (),
) -> Part:
    low, high, own = limits_of(address, region.frame)
    return confined(Part(region, low, high, side, tuple(shapes), (*own, *filters)))


def confined(part: Part) -> Part:
    """The part with its box flattened onto its plane, if it has one."""
    if not (plane := part.plane):
        return part
    low, high = part.low.copy(), part.high.copy()
    low[plane.axis], high[plane.axis] = (
        max(low[plane.axis], plane.position),
        min(high[plane.axis], plane.position),
    )
    return Part(part.region, low, high, part.side, part.shapes, part.filters)
