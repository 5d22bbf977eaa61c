"""Roots of a function of one variable."""

from collections.abc import Callable

import numpy as np

from agentloop.problem.model import Array


def sign_changes(function: Callable[[Array], Array], grid: Array) -> Array:
    """Where the function changes sign between neighbours of an increasing grid, bisected to rounding."""
    values = function(grid)
    is_negative, is_finite = values < 0, np.isfinite(values)
    (changes,) = np.nonzero((is_negative[1:] != is_negative[:-1]) & is_finite[1:] & is_finite[:-1])
    low, high = grid[changes], grid[changes + 1]
    for _ in range(56 if len(changes) else 0):
        middle = (low + high) / 2
        is_like_low = (function(middle) < 0) == is_negative[changes]
        low, high = np.where(is_like_low, middle, low), np.where(is_like_low, high, middle)
    return np.where(is_negative[changes], high, low)
