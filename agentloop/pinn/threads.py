"""How many threads torch and the BLAS libraries use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with _thread_pools().limit(limits=count):
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def computing(threads: int = 1) -> Iterator[None]:
    """Without autograd, and with NaN as a value like any other.

    One thread is the default: beside a search that has every core, two mostly wait for each other.
    """
    with on_threads(threads), torch.inference_mode(), np.errstate(all="ignore"):
        yield
