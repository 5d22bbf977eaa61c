"""What an inverse problem found: its unknown functions of one argument, and its fit to the measurements."""

from collections.abc import Iterator

import numpy as np

from agentloop.problem.frame import Probes
from agentloop.problem.model import Jet, Points, UnknownFunction
from agentloop.problem.notation import MEASURED
from agentloop.report.page.charts import GREY, INK, Lines, Plot, Series, shades
from agentloop.report.page.fields import LINE_POINTS, Cut, Survey, thinned

_MOST_SENSORS = 6


def inferred_plots(survey: Survey) -> Iterator[Plot]:
    for function in survey.task.problem.unknown_functions:
        if len(function.arguments) == 1:
            yield _function(survey, function)
    for term in survey.task.problem.terms:
        if term.category == "data":
            measurements = term.place.sample(term.place.fixed_points or 0, Probes())
            yield from _fit(survey, term.name.removeprefix("data:"), measurements)


def _function(survey: Survey, function: UnknownFunction) -> Plot:
    """Over the values that its argument takes in the region. Beyond them nothing is known of it."""
    problem, (symbol,) = survey.task.problem, function.arguments
    argument = jet.function if (jet := Jet.of(symbol)) else symbol.name
    wanted = [problem.express(argument), problem.outputs[function.name]]
    probes = survey.task.statement.undivided.probe(LINE_POINTS).coordinates
    x, y = survey.values(wanted, probes)
    series = [Series(np.sort(x), y[np.argsort(x)], "inferred")]
    points, truth = survey.truth(probes)
    if function.name in truth:
        x = truth[argument] if argument in truth else survey.values(wanted, points)[0]
        series.append(Series(np.sort(x), truth[function.name][np.argsort(x)], "reference", "dashes", INK))
    return Plot("Inferred", Lines(argument, "", series), function.name)


def _fit(survey: Survey, name: str, measurements: Points) -> Iterator[Plot]:
    """Along the coordinate that the measurements cover best, if the others only tell a few sensors apart."""
    frame, points, quantity = survey.frame, measurements.coordinates, [survey.task.problem.express(name)]
    measured, (fitted,) = measurements.inputs[MEASURED], survey.evaluate(quantity, measurements)
    along = int(np.argmax([len(np.unique(column)) for column in points.T]))
    note = f"{len(points):,} measurements, root mean square {np.sqrt(np.mean((measured - fitted) ** 2)):.3g}"
    others = np.where(np.arange(len(frame)) == along, 0, points)
    sensors, sensor_of = np.unique(others, axis=0, return_inverse=True)
    x, misfit = frame.user(points)[:, along], measured - fitted
    misfits = [Series([x.min(), x.max()], [0, 0], colour=GREY)]

    if len(sensors) <= _MOST_SENSORS:
        fits = []
        for index, (sensor, colour) in enumerate(zip(sensors, shades(len(sensors)), strict=True)):
            rows = np.flatnonzero(sensor_of.ravel() == index)
            rows, line = rows[thinned(len(rows) * len(sensors))], Cut((along,), sensor).grid(LINE_POINTS)
            label = frame.point_name(np.where(np.arange(len(frame)) == along, np.nan, sensor))
            fits.append(
                Series(frame.user(line)[:, along], survey.values(quantity, line)[0], label, "line", colour)
            )
            fits.append(Series(x[rows], measured[rows], "", "dots", colour))
            misfits.append(Series(x[rows], misfit[rows], "", "dots", colour))
        yield Plot("Fit to", Lines(survey.axis_name(along), "", fits), name, "dots are measurements")
    else:
        kept, ends = thinned(len(x)), [measured.min(), measured.max()]
        fits = [Series(ends, ends, colour=GREY), Series(measured[kept], fitted[kept], mark="dots")]
        misfits.append(Series(x[kept], misfit[kept], mark="dots"))
        yield Plot("Fit to", Lines("measured", "fitted", fits), name, "the line is a perfect fit")
    yield Plot("Misfit of", Lines(survey.axis_name(along), "measured less fitted", misfits), name, note)
