"""Unknown functions: their basis, and how smooth the measurements say that they are.

A function is a cosine series on [-2, 2], twice its range, so that its ends are as free as its middle. A
penalty that grows with frequency makes it a Gaussian process of the Matern family.
"""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.features import FEATURES, Derivatives

_FUNDAMENTAL = math.pi / 4
_LENGTHS = np.geomspace(0.05, 3, 12)
_STRENGTHS = np.geomspace(1e-10, 1, 31)
_POWERS = (1.5, 5.0)


def cosines(modes: Tensor, arguments: Tensor) -> Derivatives:
    """The products of cos(k pi (x + 2) / 4) over the arguments, for each row k of `modes`."""
    factors = [
        FEATURES["sine"](
            {"frequencies": _FUNDAMENTAL * k[:, None], "phases": (k + 1) * (math.pi / 2)}, x[:, None], []
        )
        for k, x in zip(modes.to(arguments).T, arguments.T, strict=True)
    ]
    return lambda orders: torch.stack([f((order,)) for f, order in zip(factors, orders, strict=True)]).prod(0)


def roughness_penalty(frequencies: Tensor, length: float, power: float) -> Tensor:
    """For modes of these whole-number frequencies. The constant is all but free."""
    penalty: Tensor = (1 + (length * _FUNDAMENTAL * frequencies) ** 2 / (2 * power)) ** power
    return torch.where(frequencies > 0, penalty, 0.1)


def likeliest_penalty(
    triangle: Tensor, target: Tensor, rest: float, frequencies: Tensor, count: int
) -> Tensor:
    """The penalty p with the largest marginal likelihood, the noise being unknown.

    The coefficients c minimize |triangle @ c - target|^2 + rest + |p * c|^2, from `count` measurements.
    """
    strengths = torch.from_numpy(_STRENGTHS).to(triangle)[:, None]
    candidates = []
    for length, power in itertools.product(_LENGTHS, _POWERS):
        shape = roughness_penalty(frequencies, length, power)
        directions, gains, _ = torch.linalg.svd(triangle / shape)
        spread = 1 + (gains / strengths) ** 2
        misfit = rest + ((target @ directions) ** 2 / spread).sum(1)
        surprise = count * misfit.log() + spread.log().sum(1)
        candidates.append((float(surprise.min()), shape * strengths[surprise.argmin()]))
    return torch.as_tensor(min(candidates, key=lambda candidate: candidate[0])[1])
