"""The charts of a model that is a known formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from agentloop.report.page.charts import Lines, Map, Series, image
from agentloop.report.page.fields import Survey
from agentloop.report.page.inferred import inferred_plots
from tests.report.support import model_of, task_of

PLATE = """
fields = ["u"]
equations = ["u_xx + u_yy = 0"]
region = "box - hole"
domain = {x = [1, 5], y = [-1, 1]}
shapes.hole = {center = [2, 0.4], radius = 0.5}
conditions.boundary = "u = x*y"
"""
ROD = """
fields = ["u"]
equations = ["u_t = k*u_xx"]
data = ["data.csv"]
domain = {x = [0, 2], t = [0, 3]}
unknowns.k = {guess = 4, of = ["u"]}
conditions = {"t = 0" = "u = x", boundary = "u = x + t"}
reference.k = "1 + u"
reference.u = "x + t"
"""


def charts(task, formula, plots=Survey.plots):
    return {(plot.title, plot.note): plot.chart for plot in plots(Survey(task, model_of(task, formula)))}


def pixels(chart):
    """Where `imshow` puts each value, given an extent and its origin below."""
    edges = map(np.linspace, chart.extent[::2], chart.extent[1::2], np.add(chart.values.shape[::-1], 1))
    return np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges))


def test_maps_have_the_solution_its_residual_and_its_error_in_place_and_nothing_in_a_hole():
    task = task_of(PLATE + 'reference.u = "x*y"')
    solution, residual, error = charts(task, "x*y + x**3/100").values()
    size = task.magnitudes.size_of(task.statement.equations[0])
    for chart, formula in (
        (solution, lambda x, y: x * y + x**3 / 100),
        (residual, lambda x, y: 0.06 * x / size),
        (error, lambda x, y: x**3 / 100),
    ):
        x, y = pixels(chart)
        assert_allclose(
            chart.values, np.where(np.hypot(x - 2, y - 0.4) < 0.5, np.nan, formula(x, y)), atol=1e-12
        )


def test_a_reference_file_gives_the_error_at_its_own_points():
    task = task_of(PLATE + 'reference.file = "known.csv"', known="x,y,u\n4,0.5,2\n3,-1,-3\n5,1,5\n")
    error = charts(task, "x*y + x/100")["Error of", "at the points of the reference"]
    assert_allclose(error.points, [[4, 0.5], [3, -1], [5, 1]])
    assert_allclose(error.values, [0.04, 0.03, 0.05])


def test_a_time_that_runs_backwards_is_drawn_forwards():
    task = task_of("""
        fields = ["u"]
        equations = ["u_t + u_xx = 0"]
        domain = {t = [0, 3], x = [0, 1]}
        conditions = {"t = 3" = "u = x^2 - 6", boundary = "u = x^2 - 2*t"}
    """)
    drawn = charts(task, "x**2 - 2*t")
    x, t = pixels(solution := drawn["Solution", ""])
    assert (solution.x_label, solution.y_label, task.problem.coordinates[0].scale.size) == ("x", "t", -1.5)
    assert_allclose(solution.values, x**2 - 2 * t, atol=1e-12)
    for profile in drawn["Profiles of", ""].series:
        assert_allclose(profile.y, profile.x**2 - 2 * float(profile.label.removeprefix("t = ")), atol=1e-12)


def test_a_line_follows_a_thin_layer_to_the_end_of_its_range():
    task = task_of("""
        fields = ["u"]
        equations = ["1e-5*u_t + u^2 = 0"]
        domain.t = [0, 1]
        conditions."t = 0" = "u = 1"
    """)
    (line,) = charts(task, "1/(1 + t/1e-5)")["Solution", ""].series
    assert_allclose(line.y, 1 / (1 + line.x / 1e-5), atol=1e-9)
    assert line.y.max() > 0.99


@pytest.mark.parametrize(("formula", "through_the_middle"), [("a + b + c*d", True), ("(a + b + c)*d", False)])
def test_slices_say_where_they_are_and_leave_a_nodal_plane(formula, through_the_middle):
    task = task_of("""
        fields = ["u"]
        equations = ["u_aa + u_bb + u_cc + u_dd = 0"]
        region = "ball"
        domain = {a = [-1, 1], b = [-1, 1], c = [-1, 1], d = [-1, 1]}
        shapes.ball = {center = [0, 0, 0, 0], radius = 1}
        conditions.boundary = "u = a"
    """)
    slices = {note: chart for (title, note), chart in charts(task, formula).items() if title == "Solution"}
    assert len(slices) == 3
    for note, chart in slices.items():
        (a, b), (c, d) = pixels(chart), (float(part.partition("=")[2]) for part in note.split(","))
        beyond = a**2 + b**2 + c**2 + d**2 - 1
        # Within rounding of the outline, a point may count for either side.
        inside, clear = beyond < 0, np.abs(beyond) > 1e-4
        assert_allclose(chart.values[clear], np.where(inside, eval(formula), np.nan)[clear], atol=1e-12)
        assert (d == 0, inside.mean() > 0.2) == (through_the_middle, True)


def test_the_fit_has_a_curve_for_each_sensor_and_an_unknown_function_its_own_argument():
    rows = [(x, t, x + t + (-1) ** t / 10) for x in (0.5, 1.5) for t in range(4)]
    task = task_of(ROD, data="x,t,u\n" + "\n".join(",".join(map(str, row)) for row in rows))
    drawn = charts(task, "x + t", inferred_plots)
    inferred, reference = drawn["Inferred", ""].series
    assert_allclose(inferred.y, 4)
    assert_allclose(reference.y, 1 + reference.x)
    near, dots, far, _ = drawn["Fit to", "dots are measurements"].series
    assert (near.label, far.label) == ("x = 0.5", "x = 1.5")
    assert_allclose([near.y, far.y], [0.5 + near.x, 1.5 + far.x])
    assert_allclose(dots.y, [0.6, 1.4, 2.6, 3.4])
    assert_allclose(drawn["Misfit of", "8 measurements, root mean square 0.1"].series[1].y, [0.1, -0.1] * 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values", [(0, 0), (np.nan, np.nan), (np.inf, 0), (1e-300, 1e300), (1e-99, 1e99)], ids=str
)
def test_values_without_a_range_can_be_drawn(values):
    square = np.array([values, values], dtype=float)
    for chart in (
        Lines("温度", "$x^{", [Series([0, 1], values)], log_y=True),
        Map("x", "y", (0, 1, 0, 1), square, is_magnitude=True),
    ):
        assert image(chart).startswith("data:image/svg+xml")
