"""Small tasks to vary, and an oracle that puts a formula into a scaled residual with plain SymPy."""

import functools
from pathlib import Path

import numpy as np
import sympy

from agentloop.problem.files import read_task
from agentloop.problem.model import Jet
from agentloop.problem.source import TaskSource
from agentloop.problem.symbolic import evaluator
from agentloop.problem.task import load

TASKS = Path(__file__).parent / "tasks"

HEAT = """
fields = ["u"]
equations = ["u_t = D*u_xx"]
[domain]
x = [0, 1]
t = [0, 1]
[constants]
D = 0.1
[conditions]
"x = 0" = "u = 0"
"x = 1" = "u = 0"
"t = 0" = "u = sin(pi*x)"
"""

PLATE = """
fields = ["u"]
equations = ["u_xx + u_yy = 1"]
[domain]
x = [0, 2]
y = [0, 1]
[conditions]
"boundary" = "u = 0"
"""


def source(text, **files):
    return TaskSource(file_name="task.toml", text=text, files={f"{n}.csv": t for n, t in files.items()})


def task_of(text, **files):
    return load(source(text, **files))


@functools.cache
def named(name):
    path = TASKS / f"{name}.toml"
    return load(read_task(path if path.exists() else name))


def edited(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def uniform(seed=0):
    generator = np.random.default_rng(seed)
    return lambda count, dimension: generator.random((count, dimension))


def term(task, name):
    return next(each for each in task.problem.terms if each.name == name)


def in_user_units(task, points):
    scales = [coordinate.scale for coordinate in task.problem.coordinates]
    return np.array([each.offset for each in scales]) + points * [each.size for each in scales]


def values_at(expr, problem, points, scaled_field):
    """`scaled_field(field, material)` is a formula of the scaled coordinates."""
    symbols = [coordinate.symbol for coordinate in problem.coordinates]
    values = dict(zip(symbols, points.coordinates.T, strict=True)) | dict(points.inputs)
    for symbol in expr.free_symbols:
        if jet := Jet.of(symbol):
            materials = points.outer_material if jet.outer else points.material
            values[symbol] = np.zeros(len(materials))
            for material in np.unique(materials):
                formula = sympy.S(scaled_field(jet.function, material))
                for along, order in zip(symbols, jet.orders, strict=True):
                    formula = formula.diff(along, order) if order else formula
                here = materials == material
                values[symbol][here] = evaluator([formula], symbols)(*points.coordinates[here].T)[0]
    return evaluator([expr], list(values))(*values.values())[0]
