"""Turns the data files into laws: the measured quantity minus its measurement."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from agentloop.problem.calculus import Calculus, has_normal
from agentloop.problem.model import Array, Points
from agentloop.problem.notation import MEASURED, Inner, Integral, Outer
from agentloop.problem.origin import Origin
from agentloop.problem.places import Measured, selected
from agentloop.problem.region import Region
from agentloop.problem.scope import Scope
from agentloop.problem.statement import Law
from agentloop.problem.symbolic import jets_in
from agentloop.problem.tables import Rows, read_table

_POSITION_ROUNDING = 2e-3
"""A sensor on the boundary is often written down with three digits."""


def read_measurements(scope: Scope, calculus: Calculus, region: Region) -> Iterator[Law]:
    document = scope.document
    unknowns = [scope[name] for name in document.unknowns]
    quantities = [
        name
        for name in (*document.fields, *scope.arguments, *document.functions)
        if jets_in(scope[name]) or scope[name].has(*unknowns)
    ]
    for index, file in enumerate(document.data):
        origin = scope.origin(f"data[{index}]")
        optional = [*quantities, *(f"sigma({name})" for name in quantities)]
        rows = read_table(file, scope.source.files[file], list(document.domain), optional)
        measured = [
            name for name in quantities if name in rows.columns and np.isfinite(rows.columns[name]).any()
        ]
        if not measured:
            advice = f"Name a column after one of {', '.join(quantities)}, without units."
            raise origin.error(f"{file} has no measurements", advice)
        points = _located(rows, region, origin, file)
        for name in measured:
            value = calculus.expand(scope[name], origin)
            if scope[name].has(Inner, Outer, Integral) or has_normal(value, region.frame):
                advice = "Write it without normals, jumps and integrals."
                raise origin.error(f'"{name}" cannot be measured at a point', advice)
            present = np.isfinite(rows.columns[name])
            place = selected(replace(points, inputs={**points.inputs, MEASURED: rows.columns[name]}), present)
            yield Law(
                f"data:{name}",
                "data",
                f"{present.sum()} measurements of {name}",
                origin,
                Measured(place, region.frame.time),
                value - MEASURED,
                noise=_noise(rows, name, origin, file),
            )


def _located(rows: Rows, region: Region, origin: Origin, file: str) -> Points:
    frame = region.frame
    coordinates = frame.scaled(np.column_stack([rows.columns[each.name] for each in frame.coordinates]))
    moved, inside = region.nudged(coordinates, _POSITION_ROUNDING)
    if not inside.all():
        first = int(inside.argmin())
        raise origin.error(
            f"{(~inside).sum()} of the {len(inside)} measurements lie outside the region, the first on line "
            f"{rows.lines[first]} of {file}, at {frame.point_name(coordinates[first])}",
            "Give the coordinates in the units of [domain], or delete those rows.",
        )
    return Points(coordinates, region.material(moved), inputs=region.inputs(moved))


def _noise(rows: Rows, name: str, origin: Origin, file: str) -> Array | None:
    present = np.isfinite(rows.columns[name])
    noise = rows.columns.get(f"sigma({name})", np.full(len(present), np.nan))[present]
    if np.isnan(noise).all():
        return None
    if not (noise > 0).all():
        line = rows.lines[present][(noise > 0).argmin()]
        raise origin.error(
            f"sigma({name}) is empty or not positive on line {line} of {file}",
            "Give every measurement a standard deviation, or leave the column out.",
        )
    return noise
