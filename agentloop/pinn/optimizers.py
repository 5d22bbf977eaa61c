"""The optimizers that work on any `System`, by name."""

from collections.abc import Callable

from torch import Tensor

from agentloop.pinn.first_order import Adam, Soap
from agentloop.pinn.gauss_newton import LastLayer, LevenbergMarquardt
from agentloop.pinn.quasi_newton import Lbfgs, SelfScaledBroyden
from agentloop.pinn.stepping import Optimizer
from agentloop.spec.algorithm import Stage

OPTIMIZERS: dict[str, Callable[[Stage, int, Tensor], Optimizer]] = {
    "adam": Adam,
    "soap": Soap,
    "lbfgs": Lbfgs,
    "ssbroyden": SelfScaledBroyden,
    "levenberg_marquardt": LevenbergMarquardt,
    "least_squares": LastLayer,
}
