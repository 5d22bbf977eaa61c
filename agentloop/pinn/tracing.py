"""Turning the runtime's own code into a graph of torch operations, for any number of points.

That code reads numbers out of its tensors and sizes its arrays with `len`, and a symbolic trace allows
neither. So it is recorded on real tensors, for two counts. The records differ only in sizes that are linear
in the count, and two values fix each line.
"""

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_flatten, tree_unflatten

TRACING = ContextVar("tracing", default=False)
"""Whatever would go through NumPy, or take its shape from the points' values, then goes another way."""
_COUNT = 2
"""The smaller of the two. Torch takes short cuts for a count of one."""
_FOR_VMAP: dict[Any, Any] = {torch.ops.aten.clamp_.default: torch.ops.aten.clamp.default}


def recorded(
    function: Callable[..., Tensor], rows: Sequence[Tensor], shared: Sequence[Tensor] = ()
) -> fx.GraphModule:
    """The function takes stacks of tensors like each of `rows`, and then the `shared` ones."""
    from torch.fx.experimental.proxy_tensor import make_fx

    fewer, more = ([*(torch.stack([row] * count) for row in rows), *shared] for count in (_COUNT, _COUNT + 1))
    record = make_fx(lambda arguments: function(*arguments), _error_on_data_dependent_ops=False)
    token = TRACING.set(True)
    try:
        # What the runtime caches on first use must not be part of a record.
        function(*fewer)
        return _merged(record(fewer), record(more), fewer)
    finally:
        TRACING.reset(token)


def _merged(first: fx.GraphModule, second: fx.GraphModule, examples: Sequence[Tensor]) -> fx.GraphModule:
    """Whatever depends neither on the inputs nor on their count becomes a constant."""
    interpreter = fx.Interpreter(first, garbage_collect_values=False)
    interpreter.run(examples)
    root, graph = torch.nn.Module(), fx.Graph()
    inputs = [graph.placeholder(f"input_{index}") for index in range(len(examples))]
    count = graph.call_method("size", (inputs[0], 0))
    copies = dict(zip(first.graph.find_nodes(op="placeholder"), inputs, strict=True))
    varying = set(copies)

    def differs(one: Any, other: Any) -> bool:
        return isinstance(one, int) and one != other

    def general(one: Any, other: Any) -> Any:
        if differs(one, other):
            scaled = graph.call_function(operator.mul, (count, other - one))
            return graph.call_function(operator.add, (scaled, one - _COUNT * (other - one)))
        if isinstance(one, fx.Node) and one not in copies:
            root.register_buffer(name := f"constant_{len(copies)}", interpreter.env[one].contiguous().clone())
            copies[one] = graph.get_attr(name)
        return copies[one] if isinstance(one, fx.Node) else one

    for node, twin in zip(first.graph.nodes, second.graph.nodes, strict=True):
        (ones, shape), (others, _) = (tree_flatten((each.args, dict(each.kwargs))) for each in (node, twin))
        if varying.intersection(node.all_input_nodes) or any(map(differs, ones, others)):
            arguments, named = tree_unflatten(map(general, ones, others), shape)
            if node.op == "output":
                graph.output(arguments[0][0])
            else:
                copies[node] = graph.call_function(_FOR_VMAP.get(node.target, node.target), arguments, named)
                varying.add(node)
    return fx.GraphModule(root, graph)
