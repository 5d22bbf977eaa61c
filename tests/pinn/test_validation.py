import math

import numpy as np
import pytest

from agentloop.pinn.validation import validate
from tests.pinn.problems import spectral, train, untrained

OUTFLOW = """
    fields = ["u"]
    equations = ["u_x = exp(60*(x - 1))"]
    domain = { x = [-1, 1] }
    conditions = { "x = -1" = "u = 0" }
"""


@pytest.mark.parametrize("slope", [0, 0.3, 5])
def test_physics_is_the_residual_over_the_spread_of_the_fields(slope):
    model = untrained(OUTFLOW, **spectral(1, 10))
    model.parameters[0, 0] = slope
    judged = validate(model)
    # A line through [-1, 1] has the standard deviation of a uniform distribution.
    spread = np.clip(slope / math.sqrt(3), 0.02, 1)
    assert judged.physics == pytest.approx(math.hypot(*judged.terms.values()) / spread, rel=1e-2)


def test_a_residual_that_gathers_at_one_end_is_reported():
    assert train(OUTFLOW, **spectral(1, 40))[0].diagnostics.crowded == {"x": 1}
    even = OUTFLOW.replace("exp(60*(x - 1))", "sin(20*x)")
    assert train(even, **spectral(1, 40))[0].diagnostics.crowded == {}
