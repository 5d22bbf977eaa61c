"""A solution as a `torch.export` program, from points to outputs in the user's units."""

import io
import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agentloop.pinn.features import FEATURES, chebyshev_modes, fourier_modes
from agentloop.pinn.jets import Channels, chain_rule
from agentloop.pinn.locating import material_of
from agentloop.pinn.model import Model
from agentloop.pinn.poles import poles
from agentloop.pinn.products import AxisInputs
from agentloop.pinn.program import Program
from agentloop.pinn.solution import Solution
from agentloop.pinn.threads import on_threads
from agentloop.pinn.tracing import recorded
from agentloop.problem.frame import Probes
from agentloop.problem.model import Jet
from agentloop.spec.modes import modes_by_axis

BLOCK = 64
"""Points that share one copy of their piece's parameters."""


def _modes(periodic: bool, count: int, x: Tensor) -> Tensor:
    if periodic:
        return nn.functional.pad(fourier_modes(x, count - 2, 0), (1, 0))
    return chebyshev_modes(x, count - 1, 0)


def _network(model: Model, material: int, points: Tensor, box: Tensor, parameters: Tensor) -> Tensor:
    """The network of one piece. Its box and its parameters are data, so one graph serves many pieces."""
    channels = Channels.covering(points.shape[1], ())
    axes, (value,) = model.chart(0, material), channels.partials
    bounds: Any = box.unbind(1)
    local = torch.stack(
        [
            replace(axis, low=low, high=high).local(x)
            for axis, (low, high), x in zip(axes, bounds, points.T, strict=True)
        ],
        1,
    )
    inputs: Tensor | AxisInputs
    if model.spec.network.is_product:
        along = zip(model.periodic, modes_by_axis(model.spec, model.facts), local.T, strict=True)
        inputs = AxisInputs(channels, [{0: _modes(*each).to(parameters)} for each in along])
    else:
        features = model.features[material]
        families = [FEATURES[model.spec.features.kind](features, local, model.periodic)]
        families += [poles(features, points)] if model.spec.enrichment.kind == "poles" else []
        inputs = torch.cat([family(value) for family in families], 1).to(parameters)[None]
    return model.networks[material].forward(parameters, inputs, chain_rule(channels))[0].double()


def _outputs(model: Model, names: Sequence[str], points: Tensor, fields: Tensor) -> Tensor:
    """From what the networks give to the fields and the unknown functions, in the user's units."""
    problem, value = model.problem, (0,) * points.shape[1]
    if model.constraint:
        lift, factor = model.constraint.derivatives(points)
        fields = lift(value) + factor(value) * fields
    known = {coordinate.symbol: x for coordinate, x in zip(problem.coordinates, points.T, strict=True)}
    known |= {Jet(name, value).symbol: u for name, u in zip(problem.fields, fields.T, strict=True)}
    unknowns = model.split_unknowns(model.parameters[0].double() * model.spec.physical_parameters["rate"])
    for function in problem.unknown_functions:
        arguments = torch.stack([known[argument] for argument in function.arguments], 1)
        jet = Jet(function.name, (0,) * len(function.arguments))
        known[jet.symbol] = model.function_basis(jet.function, arguments)(jet.orders) @ unknowns[jet.function]
    return torch.stack(Program([problem.outputs[name] for name in names]).bind(known, points)({}), 1)


class _Pieces(nn.Module):
    """The pieces, in every window, of materials that have the same features."""

    members: Tensor
    boxes: Tensor
    weights: Tensor

    def __init__(self, model: Model, materials: Sequence[int]) -> None:
        super().__init__()
        pieces, columns = (
            list(itertools.product(range(model.spec.windows), materials)),
            model.network_columns(),
        )
        members = torch.full((model.spec.windows, len(model.networks)), len(pieces))
        members[:, materials] = torch.arange(len(pieces)).view(-1, len(materials))
        boxes = [[(axis.low, axis.high) for axis in model.chart(*piece)] for piece in pieces]
        self.register_buffer("members", members.flatten())
        self.register_buffer("boxes", torch.tensor(boxes, dtype=torch.float64).mT.contiguous())
        self.register_buffer("weights", torch.stack([model.parameters[w, columns[m]] for w, m in pieces]))
        middle, own = self.boxes[0].mean(0), (self.boxes[0], self.weights[0])
        self.network = recorded(partial(_network, model, materials[0]), [middle], own)
        if len(pieces) > 1:
            self.network = recorded(torch.vmap(self.network), [middle.repeat(BLOCK, 1), *own])

    def alone(self, points: Tensor) -> Tensor:
        values: Tensor = self.network(points, self.boxes[0], self.weights[0])
        return values

    def forward(self, points: Tensor, piece: Tensor) -> Tensor:
        """Zero for the points of other materials. The rest are dealt into blocks, each of one piece."""
        count, member = len(self.boxes), self.members[piece]
        own = (member < count)[:, None]
        sizes = member.new_zeros(count + 1).index_add(0, member, torch.ones_like(member))
        rank = member.argsort().argsort() - (sizes.cumsum(0) - sizes)[member]
        blocks = (sizes[:count] + BLOCK - 1) // BLOCK
        starts = torch.cat([blocks.new_zeros(1), blocks.cumsum(0)])
        # Spare blocks: one takes the strangers, and with two the trace needs no case for a single block.
        used = starts[-1].item()
        torch._check(used >= 0)  # type: ignore[no-untyped-call]
        owner = (torch.searchsorted(starts, torch.arange(used + 2), right=True) - 1).clamp(max=count - 1)
        places = starts[member] + rank // BLOCK * own[:, 0], rank % BLOCK
        # Empty places hold the middle of their box, where nothing overflows.
        middles = self.boxes.mean(1)
        dealt = middles[owner][:, None].repeat(1, BLOCK, 1).index_put(places, points.where(own, middles[-1]))
        if count == 1:
            values = torch.unflatten(self.alone(dealt.flatten(0, 1)), 0, (dealt.shape[0], BLOCK))
        else:
            values = self.network(dealt, self.boxes[owner], self.weights[owner])
        return torch.where(own, values[places], 0)


class _Exported(nn.Module):
    offsets: Tensor
    sizes: Tensor
    edges: Tensor

    def __init__(self, solution: Solution) -> None:
        super().__init__()
        model, region = solution.model, solution.task.statement.region
        self._material_of = partial(material_of, model.problem, region)
        self._materials, self._time_axis = len(model.networks), model.time_axis or 0
        for name, array in (("offsets", region.frame.offsets), ("sizes", region.frame.sizes)):
            self.register_buffer(name, torch.tensor(array))
        self.register_buffer("edges", torch.tensor(model.edges[1:-1], dtype=torch.float64))
        alike: dict[tuple[bytes, ...], list[int]] = {}
        for material, features in enumerate(model.features):
            alike.setdefault(tuple(t.numpy().tobytes() for t in features.values()), []).append(material)
        self.groups = nn.ModuleList(_Pieces(model, materials) for materials in alike.values())
        rows = [self.offsets.new_zeros(len(names)) for names in (model.periodic, model.problem.fields)]
        self.outputs = recorded(partial(_outputs, model, solution.outputs), rows)

    def forward(self, points: Tensor) -> Tensor:
        scaled = (points - self.offsets) / self.sizes
        groups: Any = self.groups
        if self._materials == 1 and not len(self.edges):
            fields = groups[0].alone(scaled)
        else:
            piece = self._material_of(scaled.detach())
            if len(self.edges):
                piece = piece + self._materials * torch.bucketize(scaled[:, self._time_axis] + 0, self.edges)
            fields = sum(group(scaled, piece) for group in groups)
        outputs: Tensor = self.outputs(scaled, fields)
        return outputs


def exported(solution: Solution) -> bytes:
    """A file for `torch.export.load`. It maps shape (points, coordinates) to (points, outputs)."""
    frame = solution.task.statement.frame
    points = frame.user(solution.model.problem.interior.sample(50, Probes()).coordinates)
    example, expected = torch.tensor(points), solution.evaluate(points)[0]
    with on_threads(1):
        any_count = ({0: torch.export.Dim.DYNAMIC},)
        program = torch.export.export(_Exported(solution), (example,), dynamic_shapes=any_count)
        found = program.module()(example).numpy()
    # Loose, since large weights amplify rounding. It is there for a component that the trace got wrong.
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    for node in program.graph.nodes:
        # These hold paths of this machine.
        node.meta.pop("stack_trace", None)
        node.meta.pop("from_node", None)
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()
