import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from agentloop.problem.notation import normal_symbol
from tests.problem.support import HEAT, PLATE, edited, in_user_units, named, task_of, term, uniform


def shaped(region, shapes, conditions='"boundary" = "u = 0"'):
    return task_of(
        f'region = "{region}"' + edited(PLATE, '"boundary" = "u = 0"', f"{conditions}\n[shapes]\n{shapes}")
    )


DISCS = "a = { center = [0.8, 0.5], radius = 0.4 }\nb = { center = [1.2, 0.5], radius = 0.4 }"
LENS = 2 * 0.16 * np.arccos(0.5) - 0.2 * np.sqrt(0.48)


def crowded(count, dimension):
    return np.sin(np.pi / 2 * np.random.default_rng(count).random((count, dimension))) ** 2


@pytest.mark.parametrize("draw", [uniform(), crowded])
@pytest.mark.parametrize("name", ["l_shape_with_hole", "fibre", "twisted_triangle", "polar_disc", "wave"])
def test_every_place_gives_as_many_points_as_asked_in_the_region(name, draw):
    problem = named(name).problem
    for each in problem.terms:
        points = each.place.sample(300, draw)
        assert len(points.coordinates) == len(points.material) == 300
        assert problem.locate(points.coordinates)[1].all()


@pytest.mark.parametrize(
    ("region", "area"),
    [("a + b", 0.32 * np.pi - LENS), ("a & b", LENS), ("box - (a - b)", 2 - 0.16 * np.pi + LENS)],
)
def test_normals_obey_the_divergence_theorem(region, area):
    # The integral of x n_x + y n_y over the boundary is twice the area.
    task = shaped(region, DISCS, '"boundary" = "integral(u) = 0"\n"domain" = "integral(u) = 0"')
    outline, inside = (term(task, f"{name}:integral").place for name in ("boundary", "domain"))
    points = outline.sample(4000, uniform())
    normals = np.column_stack([points.inputs[normal_symbol(axis)] for axis in (0, 1)])
    flux = (in_user_units(task, points.coordinates) * normals).sum(axis=1)
    assert outline.measure * points.weights[0] @ flux == pytest.approx(2 * area, rel=1e-7)
    assert inside.measure == pytest.approx(area, rel=1e-7)


def test_the_boundary_is_what_no_other_place_names():
    task = named("l_shape_with_hole")
    points = term(task, "boundary:u_n").place.sample(200, uniform())
    x, y = in_user_units(task, points.coordinates).T
    on_step = np.isclose(y, 0.5) & (x > 0.5)
    assert (on_step | (np.isclose(x, 0.5) & (y > 0.5))).all()
    assert_allclose(points.inputs[normal_symbol(1)], on_step)
    assert_allclose(in_user_units(task, task.problem.singular_points), [[0.5, 0.5]])


def test_the_normal_of_a_hole_points_into_it():
    task = shaped("box - a", DISCS, '"a" = "u_n = 0"\n"boundary" = "u = 0"')
    points = term(task, "a:u_n").place.sample(50, uniform())
    normals = np.column_stack([points.inputs[normal_symbol(axis)] for axis in (0, 1)])
    assert_allclose(in_user_units(task, points.coordinates) + 0.4 * normals, np.tile([0.8, 0.5], (50, 1)))


def test_a_narrow_part_of_a_face_is_taken_from_the_boundary_and_a_point_is_not():
    task = task_of(PLATE + '"x = 0, 0.5 < y < 0.5001" = "u_n = 1"\n"x = 2, y = 0.5" = "u = 0"')
    assert term(task, "x=0:u").place.box is None
    assert_array_equal(term(task, "x=2:u").place.box, [[1, -1], [1, 1]])
    assert term(task, "x=2,y=0.5:u").place.fixed_points == 1
    assert len(term(task, "x=0:u").place.at(np.array([[-1, 1e-4], [-1, 0.5], [0, 0.5]])).material) == 1
    assert task.facts.singular_points == 2


def test_a_small_material_gets_a_fair_share_and_its_own_box():
    task = named("fibre")
    points = task.problem.interior.sample(1000, uniform())
    in_fibre = np.linalg.norm(in_user_units(task, points.coordinates), axis=1) < 0.05
    (material,) = set(points.material[in_fibre])
    assert 150 < in_fibre.sum() == (points.material == material).sum()
    assert_allclose(task.problem.material_boxes[material], [[-0.05, -0.1], [0.05, 0.1]])
    on_outline = term(task, "fibre:flux").place.sample(20, uniform())
    assert (on_outline.material == material).all()
    assert (on_outline.outer_material != material).all()


def test_windows_confine_time():
    task = named("wave")
    times = task.problem.interior.sample(100, uniform(), (0.0, 0.5)).coordinates[:, 1]
    assert len(times) == 100
    assert 0 <= times.min() < times.max() <= 0.5
    start = term(task, "t=0:u").place
    assert start is term(task, "t=0:u_t").place
    assert [len(start.sample(9, uniform(), window).material) for window in ((-1, 0), (0, 1))] == [9, 0]


def test_an_integral_holds_at_every_time_with_gauss_accuracy():
    task = task_of(HEAT + '"domain" = "integral(u) = t"')
    place = term(task, "domain:integral").place
    points = place.sample(400, uniform())
    x, t = (column.reshape(points.weights.shape) for column in in_user_units(task, points.coordinates).T)
    assert len(np.unique(t)) == len(t) > 1
    assert_allclose(
        place.measure * (points.weights * np.exp(x + t)).sum(axis=1), (np.e - 1) * np.exp(t[:, 0]), rtol=1e-14
    )


def test_a_singular_face_is_neither_boundary_nor_sampled():
    task = named("heated_sphere")
    assert [each.name for each in task.problem.terms] == ["equation", "r=0.005:T_n"]
    assert_array_equal(task.problem.interior.at(np.array([[-1.0], [0.0], [1.0]])).coordinates, [[0], [1]])


def test_a_terminal_value_turns_time_around():
    task = named("option_price")
    assert task.problem.coordinates[1].scale.size == -1
    assert term(task, "t=2:V").category == "initial"
    assert task.facts.can_march


def test_locate_tells_the_closure_from_the_outside():
    problem = named("l_shape_with_hole").problem
    user = np.array([[0, 0], [1, 0.5], [0.5, 0.5], [0.375, 0.3], [0.25, 0.3], [0.6, 0.6], [-0.001, 0]])
    assert problem.locate(2 * user - 1)[1].tolist() == [True] * 4 + [False] * 3


def test_crossing_bars_make_four_re_entrant_corners():
    bars = (
        "a = { polygon = [[0, 0.4], [2, 0.4], [2, 0.6], [0, 0.6]] }\n"
        "b = { polygon = [[0.9, 0], [1.1, 0], [1.1, 1], [0.9, 1]] }"
    )
    task = shaped("a + b", bars)
    corners = sorted(in_user_units(task, task.problem.singular_points).round(6).tolist())
    assert corners == [[0.9, 0.4], [0.9, 0.6], [1.1, 0.4], [1.1, 0.6]]
