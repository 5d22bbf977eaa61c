"""A user's own activation, read from a formula in the language of tasks."""

import numpy as np
import sympy

from agentloop.problem.document import Document
from agentloop.problem.notation import Diff, Inner, Integral, Outer
from agentloop.problem.origin import Origin
from agentloop.problem.scope import Scope
from agentloop.problem.source import TaskSource
from agentloop.problem.symbolic import evaluate
from agentloop.problem.syntax import parse

_REACH = 10


def read_activation(kind: str) -> sympy.Expr:
    """From `name = formula`, in which the variable is z."""
    name, _, formula = (part.strip() for part in kind.partition("="))
    origin = Origin("activations", name, formula)
    line = Document.model_construct(fields=[], equations=[], domain={"z": ("-1", "1")})
    scope = Scope(line, TaskSource(file_name="", text=""))
    if strangers := set(parse(origin).names()) - {"z", "pi"}:
        raise origin.error(f'unknown name "{min(strangers)}"', "The variable of an activation is z.")
    function, (z,) = scope.expression(origin), scope.coordinates
    if not function.has(z) or function.has(Diff, Inner, Outer, Integral):
        raise origin.error("not a plain function of z", 'For example: "mish = z*tanh(log(1 + exp(z)))".')
    with np.errstate(all="ignore"):
        if not np.isfinite(evaluate(function, {z: np.linspace(-_REACH, _REACH, 201)})).all():
            raise origin.error(f"not finite for every z from {-_REACH} to {_REACH}")
    return function
