"""The symbolic preparation of the expressions that share a place: their channels and their partials."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import sympy

from agentloop.pinn.jets import Channels, Orders
from agentloop.pinn.program import Program
from agentloop.problem.model import Jet, Problem, Term
from agentloop.problem.symbolic import jets_in, on_side, raised

QUADRATURE_WEIGHT = sympy.Symbol("quadrature weight", real=True)
NODE_SHARE = sympy.Symbol("node share", real=True)
Integrands = tuple[tuple[sympy.Symbol, sympy.Expr], ...]


def _combination(
    expressions: Sequence[sympy.Expr], jets: Sequence[Jet], chosen: Sequence[Orders]
) -> tuple[tuple[Orders, float], ...]:
    """The weights, if every field's `chosen` derivatives occur only in one and the same weighted sum."""
    found: set[tuple[float, ...]] = set()
    for expression in expressions:
        for name in sorted({jet.function for jet in jets}):
            slopes = [expression.diff(Jet(name, orders).symbol) for orders in chosen]
            if any(slope != 0 for slope in slopes):
                ratios = [slope / slopes[0] for slope in slopes]
                if not all(ratio.is_number and ratio.is_real for ratio in ratios):
                    return ()
                found.add(tuple(map(float, ratios)))
    # Ratios that differ by rounding alone are the same.
    if len({tuple(f"{ratio:.14g}" for ratio in ratios) for ratios in found}) != 1:
        return ()
    return tuple(zip(chosen, min(found), strict=True))


def _channels(dimension: int, expressions: Sequence[sympy.Expr], jets: Sequence[Jet]) -> Channels:
    needed = sorted({jet.orders for jet in jets})
    tops = [a for a in needed if not any(a != b and all(map(int.__le__, a, b)) for b in needed)]
    highest = [orders for orders in tops if sum(orders) == max(map(sum, tops))]
    for chosen in (tops, highest):
        one_sided = not any(jet.outer for jet in jets)
        if one_sided and len(chosen) > 1 and (combined := _combination(expressions, jets, chosen)):
            return Channels.covering(dimension, [o for o in needed if o not in chosen], combined)
    return Channels.covering(dimension, needed)


class Form:
    def __init__(self, problem: Problem, residuals: tuple[sympy.Expr, ...], integrands: Integrands) -> None:
        fields = list(problem.fields)
        pointwise = [*residuals, *(integrand for _, integrand in integrands)]
        jets = jets_in(*pointwise)
        self.arguments = {function.name: function.arguments for function in problem.unknown_functions}
        of_functions = [jet for jet in jets if jet.function in self.arguments]
        argument_jets = jets_in(*(a for jet in of_functions for a in self.arguments[jet.function]))
        of_fields = sorted({*argument_jets, *(jet for jet in jets if jet.function in fields)})
        of_fields += [
            Jet(field.function, field.orders, outer=True)
            for field in argument_jets
            if any(jet.outer for jet in of_functions)
        ]
        self.channels = _channels(len(problem.coordinates), pointwise, of_fields)

        # The first derivative of a combination stands for the whole sum, and the others for zero.
        summed = [orders for orders, _ in self.channels.combined]
        dropped = {jet.symbol: sympy.S.Zero for jet in of_fields if jet.orders in summed[1:]}
        order = [*self.channels.partials, *summed[:1]]
        self.fields: Mapping[sympy.Symbol, tuple[bool, int, int]] = {
            jet.symbol: (jet.outer, order.index(jet.orders), fields.index(jet.function))
            for jet in of_fields
            if jet.symbol not in dropped
        }
        """Each field symbol's side, channel and column."""
        self.constants = {constant.symbol: constant.name for constant in problem.unknown_constants}
        residuals = tuple(residual.xreplace(dropped) for residual in residuals)
        integrands = tuple((symbol, integrand.xreplace(dropped)) for symbol, integrand in integrands)

        def partial(expression: sympy.Expr, variable: sympy.Symbol) -> sympy.Expr:
            total = expression.diff(variable)
            for jet in of_functions:
                for axis, argument in enumerate(self.arguments_of(jet)):
                    if argument == variable:
                        total += expression.diff(jet.symbol) * raised(jet, axis).symbol
            return total

        def node_partial(residual: sympy.Expr, variable: sympy.Symbol) -> sympy.Expr:
            """For an integral, one node's part of the partial."""
            if not residual.has(*(symbol for symbol, _ in integrands)):
                return partial(residual, variable)
            through = sum(residual.diff(symbol) * partial(inner, variable) for symbol, inner in integrands)
            return NODE_SHARE * partial(residual, variable) + QUADRATURE_WEIGHT * through

        variables = [*self.fields, *self.constants, *(jet.symbol for jet in of_functions)]
        partials = {
            (index, variable): slope
            for index, residual in enumerate(residuals)
            for variable in variables
            if (slope := node_partial(residual, variable)) != 0
        }
        self.partial_keys = list(partials)
        self.functions = [j for j in jets_in(*pointwise, *partials.values()) if j.function in self.arguments]
        self.integral_symbols = [symbol for symbol, _ in integrands]
        self.is_integral = [residual.has(*self.integral_symbols) for residual in residuals]
        self.looks_up = any(
            hasattr(call, "_imp_") and call.has(*variables, *self.integral_symbols)
            for expression in pointwise
            for call in expression.atoms(sympy.Function)
        )
        """Whether a table, which is on the host, is read at values that change in training."""
        self.integrands = Program([QUADRATURE_WEIGHT * integrand for _, integrand in integrands])
        self.residuals = Program(residuals)
        self.partials = Program(list(partials.values()))

    def arguments_of(self, function: Jet) -> list[sympy.Symbol]:
        """The symbols at which an unknown function is taken, on its own side of an interface."""
        return [on_side(symbol, function.outer) for symbol in self.arguments[function.function]]


form = lru_cache(maxsize=256)(Form)


def form_of(problem: Problem, terms: Sequence[Term]) -> Form:
    integrands = tuple(pair for term in terms for pair in term.integrands.items())
    return form(problem, tuple(term.residual for term in terms), integrands)
