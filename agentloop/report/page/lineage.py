"""The lineage as a graph: a row for each training, with its dot further left the lower its score."""

import math
from typing import NamedTuple

from agentloop.report.descent import Family, ancestry
from agentloop.report.page.chronicle import Chronicle
from agentloop.report.summary import Best, TrainingSummary


class Edge(NamedTuple):
    parent_x: float
    rows_up: int


class Node(NamedTuple):
    training: TrainingSummary
    x: float
    """In percent of the graph's width."""
    edges: tuple[Edge, ...]
    """To the better parent first."""
    is_ancestor: bool
    """Of the best design, or that design itself."""
    rival: TrainingSummary | None
    """What it set out to beat: its better parent, or else the best design before its generation."""


def graph(chronicle: Chronicle, family: Family, best: Best) -> list[Node]:
    logs = {name: math.log10(t.score) for name, t in family.items() if 0 < t.score < math.inf}
    low, high = min(logs.values(), default=0), max(logs.values(), default=0)
    x = {
        name: round(100 * (logs.get(name, high if t.score else low) - low) / (high - low), 2)
        if high > low
        else 50
        for name, t in family.items()
    }
    row = {name: index for index, name in enumerate(family)}
    ancestors = {training.fingerprint for training in ancestry(best.fingerprint, family)}
    return [
        Node(
            training,
            x[name],
            tuple(Edge(x[parent], row[name] - row[parent]) for parent in training.parents),
            name in ancestors,
            family.get(next(iter(training.parents), chronicle.leaders.get(training.generation - 1, ""))),
        )
        for name, training in family.items()
    ]
