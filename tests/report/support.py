import sympy

from agentloop.problem.model import Jet
from agentloop.problem.source import TaskSource
from agentloop.problem.symbolic import evaluate, jets_in
from agentloop.problem.task import load


def task_of(text, **files):
    return load(TaskSource(file_name="task.toml", text=text, files={f"{k}.csv": v for k, v in files.items()}))


def model_of(task, formula):
    """Stands for a trained model whose one field is this formula, and whose unknowns are at their guesses."""
    problem = task.problem
    ((field, scale),) = problem.fields.items()
    user = {c.name: c.scale.offset + c.scale.size * c.symbol for c in problem.coordinates}
    scaled = (sympy.sympify(formula, locals=user) - scale.offset) / scale.size
    symbols = [c.symbol for c in problem.coordinates]

    def value(jet: Jet):
        return sympy.diff(scaled, *zip(symbols, jet.orders, strict=True)) if jet.function == field else 0

    def model(expressions, points):
        known = dict(zip(symbols, points.coordinates.T, strict=True)) | dict(points.inputs)
        guesses = {unknown.symbol: 0 for unknown in problem.unknown_constants}
        return [
            evaluate(each.subs({jet.symbol: value(jet) for jet in jets_in(each)} | guesses), known)
            + 0 * points.coordinates[:, 0]
            for each in expressions
        ]

    return model
