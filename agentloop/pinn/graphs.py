"""A step as a CUDA graph: on a GPU, small networks spend their time on launching kernels."""

from collections.abc import Callable, Iterator
from functools import cache

import torch
from torch import Tensor

_WARM_UP = 3
"""Steps that run plainly first, so that constants and the libraries' workspaces exist before the capture."""
_side_stream = cache(torch.cuda.Stream)
"""One for each device, since cuBLAS keeps a workspace for every stream that it has seen."""


def repeated(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`step` must read nothing back to the host, and may change between calls only through its tensors."""
    return _replays(step, device).__next__ if device.type == "cuda" else step


def _replays(step: Callable[[], Tensor], device: torch.device) -> Iterator[Tensor]:
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    for _ in range(_WARM_UP):
        side.wait_stream(main)
        with torch.cuda.stream(side):
            result = step()
        main.wait_stream(side)
        yield result
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=side):
        result = step()
    while True:
        graph.replay()
        yield result.clone()
