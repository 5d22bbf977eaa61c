"""The same problem in other units reaches the same accuracy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from agentloop.pinn.solution import Solution
from tests.pinn.problems import source, spectral, train


def error(metre, kelvin_at_zero, factor):
    """Of a cooling slab on a basis too coarse to be exact, relative to the temperature's variation."""
    task = f"""
        fields = ["T"]
        equations = ["{factor}*T_t = {factor}*alpha*T_xx"]
        domain = {{ x = [0, "L"], t = [0, 30] }}
        constants = {{ L = {0.02 * metre}, alpha = {4e-6 * metre**2}, T0 = {293.15 - kelvin_at_zero} }}
        conditions = {{ "t = 0" = "T = T0 + 5*sin(pi*x/L)", boundary = "T = T0" }}
    """
    x, t = np.random.default_rng(0).random((2, 200)) * [[0.02], [30]]
    rise = 5 * np.sin(np.pi * x / 0.02) * np.exp(-4e-6 * (np.pi / 0.02) ** 2 * t)
    values, _ = Solution(source(task), train(task, **spectral(10, 200))[1]).evaluate(np.c_[x * metre, t])
    return np.sqrt(np.mean((values[:, 0] + kelvin_at_zero - 293.15 - rise) ** 2)) / rise.std()


@settings(derandomize=True, max_examples=8, deadline=None)
@given(st.sampled_from([1e3, 1e6, 1e-3]), st.sampled_from([0, 273.15]), st.sampled_from([1, 1e9, 1e-9]))
def test_units_offsets_and_factors_do_not_change_the_error(metre, kelvin_at_zero, factor):
    plain = error(1, 0, 1)
    assert 1e-9 < plain < 1e-4
    assert abs(error(metre, kelvin_at_zero, factor) / plain - 1) < 0.01
