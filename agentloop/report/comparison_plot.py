"""Best-so-far error against work: a panel for each task, and a line for each arm."""

import io
import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from agentloop.report.comparison import Comparison, bounded_log, has_ended
from agentloop.report.comparison_rows import Row
from agentloop.report.plain import one_line

_COLUMNS = 3
_DASHES = ("-", "--", "-.", ":")


def quartiles(rows: Sequence[Row]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Over runs, wherever one of them changes, from when all have a model. An ended run stays level."""
    curves = [np.array(row.best_so_far).T for row in rows]
    work = np.unique(np.concatenate([spent for spent, _ in curves]))
    work = work[work >= max(spent[0] for spent, _ in curves)]
    logs = [list(map(bounded_log, best[np.searchsorted(spent, work, "right") - 1])) for spent, best in curves]
    return work, 10 ** np.quantile(logs, (0.25, 0.5, 0.75), axis=0)


@matplotlib.rc_context({"text.parse_math": False})
def plot(comparison: Comparison) -> bytes:
    """As PNG."""
    tasks, arms = comparison.references, list(dict.fromkeys(row.arm for row in comparison.rows))
    columns, lines = min(len(tasks), _COLUMNS), math.ceil(len(tasks) / _COLUMNS)
    figure = Figure(figsize=(max(7, 4.2 * columns), 3.4 * lines + 1), layout="constrained")
    handles = {}
    for place, (task, reference) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(lines, columns, place)
        axes.set(title=one_line(task, 40), xlabel="work", yscale="log")
        axes.set_ylabel("relative L2 error" if reference else "physics residual")
        # The usual labels of a logarithmic axis are mathematics, which is switched off.
        axes.yaxis.set_major_formatter("{x:.0e}")
        axes.yaxis.set_minor_formatter("")
        for index, arm in enumerate(arms):
            rows = [row for row in comparison.rows if (row.task, row.arm) == (task, arm) and has_ended(row)]
            if rows := [row for row in rows if row.best_so_far]:
                work, (low, median, high) = quartiles(rows)
                colour = f"C{index}"
                (handles[arm],) = axes.step(work, median, _DASHES[index % 4], where="post", color=colour)
                axes.fill_between(work, low, high, step="post", color=colour, alpha=0.12, linewidth=0)
                final = 10 ** np.median([bounded_log(row.final) for row in rows])
                axes.plot(np.median([row.work for row in rows]), final, "o", color=colour, fillstyle="none")
        # Whole decades, which are what has labels.
        bottom, top = np.log10(axes.get_ylim())
        axes.set_ylim(10 ** np.floor(bottom), 10 ** np.ceil(top))
    figure.suptitle("Best so far: median and quartiles over seeds. A ring is the final model.", size="medium")
    if handles:
        names = [one_line(arm, 60) for arm in handles]
        figure.legend(handles.values(), names, loc="outside lower center", ncols=columns + 1, frameon=False)
    figure.savefig(image := io.BytesIO(), format="png", dpi=130)
    return image.getvalue()
