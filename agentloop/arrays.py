"""Numbers as a user's program hands them over."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentloop.errors import InputError


def real_array(given: ArrayLike, name: str) -> NDArray[np.float64]:
    """What is masked becomes NaN. NumPy itself would drop a mask or an imaginary part, and count dates."""
    try:
        array: Any = np.ma.asarray(given)
        if array.dtype.kind in "iufO":
            return np.asarray(array.astype(np.float64).filled(np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of real numbers: {error}") from None
    raise InputError(f"{name} is not an array of real numbers: it holds {array.dtype}.")
