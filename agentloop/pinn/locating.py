"""`Problem.locate` in torch, as far as an exported program needs it: each point's material."""

import numpy as np
import torch
from torch import Tensor

from agentloop.pinn.program import Program
from agentloop.problem.frame import TOLERANCE
from agentloop.problem.model import Problem
from agentloop.problem.partition import Partitioned
from agentloop.problem.region import NUDGE, ROUNDING, Region
from agentloop.problem.shapes import Ball, Combination, Level, Plane, Polygon, Shape


def material_of(problem: Problem, region: Region, points: Tensor) -> Tensor:
    if isinstance(problem, Partitioned):
        low, high = torch.tensor(np.array(problem.material_boxes)).unbind(1)
        return torch.maximum(low - points[:, None], points[:, None] - high).amax(2).argmin(1)
    if region.materials == 1:
        return torch.zeros_like(points[:, 0], dtype=torch.long)
    moved = _nudged(region, points)
    sides = torch.stack([1 - 2 * _contains(divider, moved).double() for divider in region.dividers], 1)
    return (sides @ torch.tensor(region.signatures.T.copy())).argmax(1)


def _nudged(region: Region, points: Tensor) -> Tensor:
    """The first step serves every point that is not on the outline, so only the rest try the others."""
    steps = torch.tensor(np.vstack([distance * region.directions for distance in (NUDGE, ROUNDING)]))
    moved = (points + steps[0]).clamp(TOLERANCE - 1, 1 - TOLERANCE)
    if not region.solid.shapes:
        return moved
    pending = (~_contains(region.solid, moved)).nonzero()[:, 0]
    trials = (points[pending][:, None] + steps).clamp(TOLERANCE - 1, 1 - TOLERANCE)
    first = _contains(region.solid, trials).long().argmax(1)
    return moved.index_put((pending,), (points[pending] + steps[first]).clamp(TOLERANCE - 1, 1 - TOLERANCE))


def _contains(solid: Shape | Combination | None, points: Tensor) -> Tensor:
    match solid:
        case None:
            return torch.ones_like(points[..., 0], dtype=torch.bool)
        case Combination():
            inside, *others = (_contains(operand, points) for operand in solid.operands)
            for operator, other in zip(solid.operators, others, strict=True):
                inside = (
                    inside | other if operator == "+" else inside & (other if operator == "&" else ~other)
                )
            return inside
        case Plane():
            return solid.direction * (points[..., solid.axis] - solid.position) < 0
        case Ball():
            relative = (points[..., solid.axes] - torch.tensor(solid.center)) / torch.tensor(solid.radii)
            return relative.square().sum(-1) < 1
        case Polygon():
            x, y = (points[..., axis, None] for axis in solid.axes)
            start, edges = torch.tensor(solid.vertices.T.copy()), torch.tensor(solid.edges.T.copy())
            spanned = (start[1] > y) != (start[1].roll(-1) > y)
            return (spanned & (start[0] + (y - start[1]) * (edges[0] / edges[1]) > x)).sum(-1) % 2 == 1
        case Level():
            user = torch.tensor(solid.frame.offsets) + torch.tensor(solid.frame.sizes) * points
            known = dict(zip(solid.frame.symbols, user.unbind(-1), strict=True))
            return Program([solid.formula]).bind(known, points)({})[0] < 0
    raise NotImplementedError(f"a {type(solid).__name__} cannot be exported")
