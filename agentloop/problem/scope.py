"""What the names of a task mean: syntax trees become SymPy expressions in the user's units."""

import graphlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import sympy
from sympy import Expr, Symbol

from agentloop.errors import InputError
from agentloop.problem import limits
from agentloop.problem.document import Document, TableEntry
from agentloop.problem.lookup import Table
from agentloop.problem.model import Jet
from agentloop.problem.notation import (
    NORMAL,
    Diff,
    Inner,
    Integral,
    Outer,
    guarded,
    inside_symbol,
    is_on,
    normal_symbol,
    not_a_number,
)
from agentloop.problem.origin import Origin, closest, did_you_mean
from agentloop.problem.source import TaskSource
from agentloop.problem.symbolic import NUMPY, number, raised
from agentloop.problem.syntax import Node, is_name, parse, spelled

_ELEMENTARY = (
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
    "exp",
    "log",
    "erf",
    "erfc",
)
_FUNCTIONS = {name: getattr(sympy, name) for name in (*_ELEMENTARY, "atan2")} | {
    "abs": sympy.Abs,
    "sign": sympy.sign,
    "min": sympy.Min,
    "max": sympy.Max,
}
_USAGE = {name: f"{name}(x)" for name in (*_FUNCTIONS, "sqrt", "inner", "outer", "jump", "integral")} | {
    "atan2": "atan2(y, x)",
    "min": "min(a, b)",
    "max": "max(a, b)",
    "where": "where(x < a, k1, k2)",
    "diff": "diff(k*u_x, x) or diff(w, x, 4)",
}
_ARITIES = {
    "atan2": range(2, 3),
    "where": range(3, 4),
    "diff": range(2, 4),
    "min": range(2, 9),
    "max": range(2, 9),
}
_COMPARISONS = {"<": sympy.Lt, "<=": sympy.Le, ">": sympy.Gt, ">=": sympy.Ge}

_INSTEAD = {
    "ln": 'The natural logarithm is "log".',
    "log10": "Write log(x)/log(10).",
    "sech": "Write 1/cosh(x).",
    **dict.fromkeys(("heaviside", "step", "if"), "Write where(x > a, 1, 0)."),
    **dict.fromkeys(("laplacian", "grad", "div", "curl"), "Write out its derivatives, as in u_xx + u_yy."),
}


class Scope:
    def __init__(self, document: Document, source: TaskSource) -> None:
        self.document, self.source = document, source
        self.coordinates = tuple(Symbol(name, real=True) for name in document.domain)
        self.axes = {spelled(name): axis for axis, name in enumerate(document.domain)}
        self.shapes = {spelled(name): name for name in document.shapes}
        self.declared: dict[str, tuple[str, str]] = {}
        """The kind of each name, and how it was written, by its spelled form."""
        self._declare()
        self.values: dict[str, Expr] = {spelled(symbol.name): symbol for symbol in self.coordinates}
        for field in document.fields:
            self.values[spelled(field)] = Jet(field, (0,) * len(self.coordinates)).symbol
        self.arguments: dict[str, tuple[Symbol, ...]] = {}
        self._define_unknowns()
        self._define_constants_and_functions()

    def origin(self, key: str, text: str = "") -> Origin:
        return Origin(self.source.file_name, key, text)

    def __getitem__(self, name: str) -> Expr:
        return self.values[spelled(name)]

    def expression(self, origin: Origin) -> Expr:
        return self.value(parse(origin), origin)

    def constant(self, origin: Origin) -> float:
        value = self.expression(origin)
        if not value.is_Number:
            raise origin.error("a value that is not constant", "Use only numbers and [constants] here.")
        return float(value)

    def relations(self, origin: Origin) -> list[tuple[Expr, bool]]:
        """Each expression that must vanish, or (if flagged) must not be negative."""
        node = parse(origin)
        if node.kind == "and":
            raise origin.error('"and" between conditions', 'Give them as a list: ["u = 0", "v = 0"].')
        if node.kind != "comparison":
            return [(self.value(node, origin), False)]
        sides = [self.value(child, origin) for child in node.children]
        return [
            (guarded(right - left if operator[0] == "<" else left - right, origin), operator != "=")
            for (left, right), operator in zip(itertools.pairwise(sides), node.operators, strict=True)
        ]

    def axis(self, name: str, origin: Origin) -> int:
        if spelled(name) not in self.axes:
            raise origin.error(f'"{name}" is not a coordinate', did_you_mean(name, self.document.domain))
        return self.axes[spelled(name)]

    def value(self, node: Node, origin: Origin) -> Expr:
        return self._checked(self._value, node, origin)

    def test(self, node: Node, origin: Origin) -> sympy.Basic:
        return self._checked(self._test, node, origin)

    def _checked(self, build: Callable[[Node, Origin], Expr], node: Node, origin: Origin) -> Expr:
        try:
            return guarded(build(node, origin), origin)
        except (TypeError, ValueError, ArithmeticError, NotImplementedError):
            # These are the ways in which SymPy refuses to compare or combine what is not a real number.
            raise not_a_number(origin) from None

    def _declare(self) -> None:
        document = self.document
        sections = [
            ("domain", "coordinate", document.domain),
            ("fields", "field", document.fields),
            ("constants", "constant", document.constants),
            ("functions", "function", document.functions),
            ("unknowns", "unknown", document.unknowns),
        ]
        for section, kind, names in sections:
            for name in names:
                origin = self.origin(f"{section}.{name}")
                if not is_name(name):
                    raise origin.error(
                        f'"{name}" is not a name', "Use letters, digits and _, a letter first."
                    )
                if earlier := self.declared.get(spelled(name)):
                    raise origin.error(f'"{name}" is already the {earlier[0]} "{earlier[1]}"', "Rename one.")
                self.declared[spelled(name)] = (kind, name)
        fields = {spelled(field) for field in document.fields}
        for section, _, names in sections:
            for name in names:
                for base, _ in self._readings(spelled(name)):
                    if base in fields:
                        raise self.origin(f"{section}.{name}").error(
                            f'"{name}" also reads as a derivative of "{base}"',
                            f'Rename it, for example to "{name.replace("_", "")}".',
                        )

    def _readings(self, name: str) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The ways to read a name as a declared one, an underscore, and a run of coordinates."""
        suffixes = {"n": NORMAL} | self.axes
        for split in (index for index, letter in enumerate(name) if letter == "_"):
            if name[:split] not in self.declared:
                continue
            # Two readings of a remainder are enough to show an ambiguity, and keep this linear.
            runs: dict[int, list[tuple[int, ...]]] = {split + 1: [()]}
            for start in range(split + 1, len(name)):
                for run, (suffix, axis) in itertools.product(runs.pop(start, [])[:2], suffixes.items()):
                    if name.startswith(suffix, start):
                        runs.setdefault(start + len(suffix), []).append((*run, axis))
            yield from ((name[:split], run) for run in runs.get(len(name), []) if run)

    def _define_unknowns(self) -> None:
        variables = dict(self.values)
        for name, entry in self.document.unknowns.items():
            for argument in entry.of:
                if spelled(argument) not in variables or entry.of.count(argument) > 1:
                    raise self.origin(f"unknowns.{name}.of").error(
                        f'cannot depend on "{argument}"', "List coordinates and fields, each once."
                    )
            if entry.of:
                self.arguments[name] = tuple(variables[spelled(argument)] for argument in entry.of)
            value = Jet(name, (0,) * len(entry.of)).symbol if entry.of else Symbol(name, real=True)
            self.values[spelled(name)] = value

    def _define_constants_and_functions(self) -> None:
        definitions: dict[str, tuple[Origin, Node, str | TableEntry]] = {}
        document = self.document
        for section, entries in (("constants", document.constants), ("functions", document.functions)):
            for name, entry in entries.items():
                text = entry if isinstance(entry, str) else ", ".join(entry.of)
                origin = self.origin(f"{section}.{name}", text)
                definitions[spelled(name)] = (
                    origin,
                    parse(origin, as_list=not isinstance(entry, str)),
                    entry,
                )
        needs = {
            name: [
                base for used in node.names() for base in self._bases(spelled(used)) if base in definitions
            ]
            for name, (_, node, _) in definitions.items()
        }
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            raise definitions[cycle[0]][0].error(f"a circular definition ({' needs '.join(cycle)})") from None
        for key in order:
            (origin, node, entry), (kind, name) = definitions[key], self.declared[key]
            if isinstance(entry, TableEntry):
                table = Table(name, entry.of, entry.table, self.source.files[entry.table])
                arguments = [self.value(child, origin) for child in node.children]
                value = table.function((0,) * len(arguments))(*arguments)
            else:
                value = self.value(node, origin)
            if kind == "constant" and not value.is_Number:
                raise origin.error("a constant that varies", f'Move "{name}" to [functions].')
            self.values[key] = value

    def _bases(self, name: str) -> list[str]:
        return [name] if name in self.declared else [base for base, _ in self._readings(name)]

    def _value(self, node: Node, origin: Origin) -> Expr:
        if node.kind == "number":
            return number(float(node.text))
        if node.kind == "name":
            return self._name(node.text, origin)
        if node.kind == "call":
            return self._call(node, origin)
        if node.kind not in ("negative", "power", "sum", "product") or "&" in node.operators:
            raise origin.error("a comparison where a value belongs", "Write where(x < a and y < b, 1, 0).")
        first, *rest = (self.value(child, origin) for child in node.children)
        if node.kind == "negative":
            return -first
        if node.kind == "power":
            return _power(first, rest[0], origin)
        if node.kind == "sum":
            signed = (term if sign == "+" else -term for sign, term in zip(node.operators, rest, strict=True))
            return _apply(sympy.Add, first, *signed)
        factors = (
            factor if by == "*" else 1 / factor for by, factor in zip(node.operators, rest, strict=True)
        )
        return _apply(sympy.Mul, first, *factors)

    def _name(self, written: str, origin: Origin) -> Expr:
        name = spelled(written)
        if name in self.values:
            return self.values[name]
        if name == "pi":
            return number(np.pi)
        readings = [
            (base, run)
            for base, run in self._readings(name)
            if self.declared[base][0] in ("field", "function")
        ] or [(base, run) for base, run in self._readings(name) if self.declared[base][1] in self.arguments]
        if len(readings) > 1:
            raise origin.error(f'"{written}" reads as more than one derivative', "Write it with diff(u, x).")
        if readings:
            value = self.values[readings[0][0]]
            for axis in readings[0][1]:
                value = guarded(self._derivative(value, axis), origin)
            return value
        if name.startswith("n_") and name[2:] in self.axes:
            return normal_symbol(self.axes[name[2:]])
        raise self._unknown_name(written, origin)

    def _unknown_name(self, written: str, origin: Origin) -> InputError:
        name, declare = spelled(written), f'declare "{written}" under [constants].'
        base = name.rpartition("_")[0]
        if name in _USAGE:
            advice = f"Write {_USAGE[name]}, or {declare}"
        elif name in self.shapes:
            advice = f"It is a shape: write where({written}, 1, 0)."
        elif name in ("inf", "nan"):
            advice = "Numbers must be finite. End an unbounded domain where the solution has died out."
        elif name[0] == "d" and self.declared.get(name.lstrip("d2"), ("",))[0] == "field":
            slopes = ", ".join(f"{name.lstrip('d2')}_{axis}" for axis in self.axes)
            advice = f"Write derivatives as {slopes}, or {declare}"
        elif name == "e":
            advice = f"Write exp(x) for e^x, or {declare}"
        elif self.declared.get(base, ("",))[0] == "field":
            coordinates = ", ".join(self.document.domain)
            advice = f'Derivatives of "{base}" are along {coordinates}. If it is not one, {declare}'
        elif match := closest(base, self.document.fields) if base and base not in self.declared else None:
            advice = f'Did you mean "{match}{name[len(base) :]}"? If not, {declare}'
        elif match := closest(name, self.declared):
            advice = 'Did you mean the {} "{}"? If not, '.format(*self.declared[match]) + declare
        else:
            advice = "Write products with *, or " + declare
        return origin.error(f'unknown name "{written}"', advice)

    def _derivative(self, value: Expr, axis: int) -> Expr:
        jet = Jet.of(value) if value.is_Symbol else None
        if jet and axis != NORMAL and jet.function not in self.arguments:
            return raised(jet, axis).symbol
        return Diff(value, axis)

    def _call(self, node: Node, origin: Origin) -> Expr:
        name, children = node.text, node.children
        if name not in _USAGE:
            if self._bases(spelled(name)):
                advice = f'Write "{name}" without arguments, or "{name}*(...)" for a product.'
                raise origin.error(f'"{name}" is called like a function', advice)
            advice = _INSTEAD.get(name.lower()) or did_you_mean(name, _USAGE)
            raise origin.error(f'unknown function "{name}"', advice)
        if len(children) not in _ARITIES.get(name, range(1, 2)):
            raise origin.error(f"{name} with {len(children)} arguments", f"Write {_USAGE[name]}.")
        if name == "where":
            test = self.test(children[0], origin)
            return sympy.Piecewise(
                (self.value(children[1], origin), test), (self.value(children[2], origin), True)
            )
        value = self.value(children[0], origin)
        if name == "diff":
            if len(children) == 3 and children[2].kind == "name" and spelled(children[2].text) in self.axes:
                advice = f"Write diff(diff(u, {children[1].text}), {children[2].text})."
                raise origin.error("diff along two coordinates at once", advice)
            order = float(self.value(children[2], origin)) if len(children) == 3 else 1.0
            if children[1].kind != "name" or order < 1 or not order.is_integer():
                raise origin.error("diff needs a coordinate and a whole order", f"Write {_USAGE[name]}.")
            for _ in range(min(int(order), limits.DERIVATIVE_ORDER + 1)):
                value = self._derivative(value, self.axis(children[1].text, origin))
            return value
        if name == "sqrt":
            return _power(value, sympy.S.Half, origin)
        if name == "jump":
            return Outer(value) - Inner(value)
        if name in ("inner", "outer", "integral"):
            return {"inner": Inner, "outer": Outer, "integral": Integral}[name](value)
        # Written piecewise, a sign is seen as the jump that it is, and a modulus has no imaginary part.
        if name == "sign" and not value.is_Number:
            return sympy.Piecewise((1, value > 0), (-1, value < 0), (0, True))
        if name == "abs" and not value.is_extended_real:
            return sympy.Piecewise((value, value > 0), (-value, True))
        return _apply(_FUNCTIONS[name], value, *(self.value(child, origin) for child in children[1:]))

    def _test(self, node: Node, origin: Origin) -> sympy.Basic:
        if node.kind in ("and", "or", "not"):
            combine = {"and": sympy.And, "or": sympy.Or, "not": sympy.Not}[node.kind]
            return combine(*(self.test(child, origin) for child in node.children))
        if node.kind == "name":
            if spelled(node.text) not in self.shapes:
                advice = did_you_mean(node.text, self.document.shapes) or "Declare it under [shapes]."
                raise origin.error(f'"{node.text}" is not a shape', advice)
            return is_on(inside_symbol(self.shapes[spelled(node.text)]))
        if node.kind != "comparison" or "=" in node.operators:
            raise origin.error(
                "a test that is neither an inequality nor a shape", "Compare with <, <=, > or >=."
            )
        sides = [self.value(child, origin) for child in node.children]
        pairs = zip(node.operators, itertools.pairwise(sides), strict=True)
        return sympy.And(*(_COMPARISONS[operator](*pair) for operator, pair in pairs))


def _apply(function: type, *arguments: Expr) -> Expr:
    """Constants are folded in floating point, where even 9^9^9^9 takes no time."""
    if all(argument.is_Number for argument in arguments):
        with np.errstate(all="ignore"):
            return number(NUMPY[function](*(np.float64(float(argument)) for argument in arguments)))
    return function(*arguments)


def _power(base: Expr, exponent: Expr, origin: Origin) -> Expr:
    if exponent.is_Number and not base.is_Number:
        if abs(exponent) > limits.EXPONENT:
            raise origin.error(f"an exponent above {limits.EXPONENT}")
        if (2 * float(exponent)).is_integer():
            exponent = sympy.Rational(int(2 * float(exponent)), 2)
    return _apply(sympy.Pow, base, exponent)
