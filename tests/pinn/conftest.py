import pytest
import torch
from threadpoolctl import ThreadpoolController


@pytest.fixture(scope="session")
def thread_pools():
    return ThreadpoolController()


@pytest.fixture(autouse=True)
def one_thread(thread_pools):
    """As in a worker. On a busy machine, threads that wait for each other slow small steps fifty times."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with thread_pools.limit(limits=1):
        yield
