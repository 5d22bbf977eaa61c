"""Charts as data, and their drawing."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from agentloop.problem.model import Array

BLUE, ORANGE, GREEN, GREY, INK = "#2563c9", "#d9730d", "#14855c", "#9aa3b0", "#1c2430"
_DECADES = 4
"""The most that the colours of a magnitude span."""
_MOST = 1e100
"""On a logarithmic axis, whose ticks must not overflow."""
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "agentloop",
    "text.parse_math": False,
    "font.size": 8.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.formatter.limits": (-2, 4),
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e8ebf0",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 1.3,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1,
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("xtick.labelcolor", "ytick.labelcolor", "axes.labelcolor", "text.color"), INK),
}
Mark = Literal["line", "dashes", "dots", "joined", "steps", "star"]
_MARKS: dict[Mark, dict[str, Any]] = {
    "line": {"linewidth": 1.5},
    "dashes": {"linewidth": 1.1, "linestyle": (0, (3, 3))},
    "dots": {"linestyle": "", "marker": "o", "markersize": 3.5, "markeredgewidth": 0},
    "joined": {"linewidth": 1.5, "marker": "o", "markersize": 3},
    "steps": {"linewidth": 1.5, "marker": "o", "markersize": 3, "drawstyle": "steps-post"},
    "star": {"linestyle": "", "marker": "*", "markersize": 11, "markeredgewidth": 0},
}


class Series(NamedTuple):
    x: ArrayLike
    y: ArrayLike
    label: str = ""
    mark: Mark = "line"
    colour: str = BLUE


@dataclass(frozen=True)
class Lines:
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_y: bool = False
    x_kind: Literal["linear", "log", "whole"] = "linear"


@dataclass(frozen=True)
class Map:
    x_label: str
    y_label: str
    extent: tuple[float, float, float, float]
    values: Array
    """Rows along y and columns along x, with NaN outside the region; or one for each of the `points`."""
    is_magnitude: bool = False
    to_scale: bool = False
    points: Array | None = None


class Plot(NamedTuple):
    title: str
    chart: Lines | Map
    name: str = ""
    """Of the quantity, which is typeset after the title."""
    note: str = ""


def shades(count: int) -> list[str]:
    """For series that have an order, such as instants."""
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.85, count))
    return [matplotlib.colors.to_hex(colour) for colour in colours] if count > 1 else [BLUE]


def image(chart: Lines | Map) -> str:
    """The address of an SVG image that holds itself. As an image, it can run and fetch nothing."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, from its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        (figure, axes), svg = _blank(chart), io.BytesIO()
        if isinstance(chart, Lines):
            _draw_lines(axes, chart)
        else:
            _draw_map(figure, axes, chart)
        figure.savefig(
            svg, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    # A map goes in at the size of its grid, and the browser is left to smooth it.
    smooth = svg.getvalue().replace(b"image-rendering:crisp-edges;image-rendering:pixelated", b"")
    return f"data:image/svg+xml;base64,{base64.b64encode(smooth).decode()}"


def _blank(chart: Lines | Map) -> tuple[Figure, Axes]:
    """With margins that are fixed, in inches: a layout engine would draw each chart twice."""
    left, bottom, width, height, top = 0.66, 0.44, 3.12, 2.12, 0.34
    if isinstance(chart, Map):
        x_low, x_high, y_low, y_high = chart.extent
        left, width, top = 0.62, 2.55, 0.22
        height = min(2.24, width * (y_high - y_low) / (x_high - x_low) if chart.to_scale else np.inf)
    size = np.array([3.9, bottom + height + top])
    box = np.array([[left, bottom], [width, height]]) / size
    figure = Figure(tuple(size))
    return figure, figure.add_axes(tuple(box.ravel()), xlabel=chart.x_label, ylabel=chart.y_label)


def _label_powers(axis: Axis, ratio: float) -> None:
    axis.set_major_locator(LogLocator(subs=(1,) if ratio > 200 else (1, 2, 5), numticks=7))
    axis.set_major_formatter("{x:.0e}")
    axis.set_minor_locator(NullLocator())


def _placeable(values: ArrayLike, is_log: bool) -> Array:
    """With NaN for what has no place on the axis."""
    numbers = np.asarray(values, dtype=float)
    return np.where((numbers > 1 / _MOST) & (numbers < _MOST), numbers, np.nan) if is_log else numbers


def _draw_lines(axes: Axes, chart: Lines) -> None:
    xs = [_placeable(series.x, chart.x_kind == "log") for series in chart.series]
    ys = [_placeable(series.y, chart.log_y) for series in chart.series]
    named = {}
    for x, y, series in zip(xs, ys, chart.series, strict=True):
        (named[series.label],) = axes.plot(x, y, color=series.colour, **_MARKS[series.mark])
    named.pop("", None)
    for name, values, is_log in (("x", xs, chart.x_kind == "log"), ("y", ys, chart.log_y)):
        flat = np.concatenate(values)
        low, high = np.fmin.reduce(flat), np.fmax.reduce(flat)
        # A narrower range would hold too few round numbers, and reads as well on an even scale.
        if is_log and high > 4 * low:
            margin = max(1.2, (high / low) ** 0.06)
            axes.set(**{f"{name}lim": (low / margin, high * margin)})
            axes.set(**{f"{name}scale": "log"})
            _label_powers(getattr(axes, f"{name}axis"), high / low)
    if chart.x_kind == "whole":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.grid()
    if len(named) > 1:
        columns = len(named) if len(named) < 4 else -(-len(named) // 2)
        axes.legend(
            named.values(),
            named,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=columns,
            borderaxespad=0,
            borderpad=0.1,
            labelspacing=0.2,
        )


def _colours(chart: Map) -> tuple[str, Normalize]:
    known = chart.values[np.isfinite(chart.values)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    if chart.is_magnitude and high > 1 / _MOST:
        # Where a residual changes its sign it is as small as one likes, which would waste the colours.
        low = np.clip(np.quantile(known, 0.03), high / 10**_DECADES, high / 10)
        return "magma_r", LogNorm(low, high, clip=True)
    if min(-low, high) > 0.2 * max(-low, high):
        return "coolwarm", CenteredNorm()
    return "viridis", Normalize(low, high)


def _draw_map(figure: Figure, axes: Axes, chart: Map) -> None:
    colours, norm = _colours(chart)
    if chart.points is None:
        painted: Any = axes.imshow(
            chart.values, colours, norm, origin="lower", extent=chart.extent, interpolation="none"
        )
    else:
        # The largest are drawn last, so that none is hidden.
        order = np.argsort(chart.values)
        x, y = chart.points[order].T
        size = min(40, 9000 * figure.get_figheight() / len(order))
        painted = axes.scatter(
            x, y, size, chart.values[order], cmap=colours, norm=norm, lw=0, rasterized=True
        )
    axes.set(xlim=chart.extent[:2], ylim=chart.extent[2:], aspect="equal" if chart.to_scale else "auto")
    axes.locator_params(nbins=5)
    bar = figure.colorbar(painted, cax=axes.inset_axes((1.04, 0, 0.045, 1)))
    bar.outline.set_linewidth(0)
    bar.ax.yaxis.set_offset_position("left")
    if isinstance(norm, LogNorm):
        _label_powers(bar.ax.yaxis, bar.ax.get_ylim()[1] / bar.ax.get_ylim()[0])
