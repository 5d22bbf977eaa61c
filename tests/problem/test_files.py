import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import PchipInterpolator

from agentloop.errors import InputError
from agentloop.problem.files import read_task
from agentloop.problem.lookup import Table
from agentloop.problem.tables import read_points, read_table
from agentloop.problem.task import load
from tests.problem.support import HEAT, TASKS, edited, named, task_of, term, uniform


def test_a_source_holds_its_files():
    source = read_task(TASKS / "inverse_polymer_ageing.toml")
    assert list(source.files) == ["inverse_polymer_ageing.data.csv"]


def test_reading_a_task_imports_no_algebra():
    code = (
        "import sys; from agentloop.problem.files import read_task; read_task('wave');"
        "print({'sympy', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_windows_file_gives_the_same_problem(tmp_path):
    (tmp_path / "task.toml").write_bytes(HEAT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load(read_task(tmp_path / "task.toml")).facts == task_of(HEAT).facts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAT.encode("utf-16"), "UTF-8"),
        (edited(HEAT, "D = 0.1", "\N{GREEK SMALL LETTER NU} = 0.1").encode(), "quote the name"),
        (edited(HEAT, "D = 0.1", "D = 2*pi").encode(), "The line is: D = 2"),
        (edited(HEAT, "equations", "equation").encode(), 'Did you mean "equations"'),
        (edited(HEAT, "x = [0, 1]", "x = 1").encode(), "domain.x"),
        (edited(HEAT, "D = 0.1", "D = true").encode(), "constants.D"),
        (f'{HEAT}periodic = ["x"]'.encode(), "Move it above"),
        (f'data = ["gone.csv"]{HEAT}'.encode(), r"data\[0\]"),
        (b"#" * 300_000, "limit"),
        (b"a = " + b"[" * 5000, "nested"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "task.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_task(tmp_path / "task.toml")


def test_a_misspelt_shipped_task():
    with pytest.raises(InputError, match='Did you mean "wave"'):
        read_task("waves")


@pytest.mark.parametrize(
    "text",
    [
        "x,u\n0.5,-1.25\n2,3e-3",
        "\N{ZERO WIDTH NO-BREAK SPACE}x;u\r\n0,5;-1,25\r\n2;3E-03\r\n",
        "Run 4, probe x\n\n X , U ,note\n0.5,-1.25,fine\n,,\n\n2,0.003\n",
        "u\tid\tx\n\N{MINUS SIGN}1.25\ta\t0.5\n0.003\tb\t2\n",
        'sep=,\n"x","u",\n"0,5","-1,25",\n"2","0,003",\n',
        "x,u,note\n0.5,-1.25,\n,,probe moved\n2,0.003,\n",
        "# x u\n0.5   -1.25\n2 0.003\n",
    ],
)
def test_points_as_people_save_them(tmp_path, text):
    (tmp_path / "points.csv").write_bytes(text.encode())
    chunks = list(read_points(tmp_path / "points.csv", ["x", "u"], chunk=1))
    assert_array_equal(chunks, [[[0.5, -1.25]], [[2, 0.003]]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x (mm),u\n1,2", 'no column is named "x"'),
        ('x,u,note\n1,2,"5 inch\n3,4,', "quotation mark that is not closed"),
        ("x,u\n0,5,1,5", "line 2: 4 cells"),
        ("x,u\n1,2\n,3", 'line 3: the column "x" has no value'),
        ("x,u\nm,K\n1,2", 'line 2: "m"'),
        ("x,u\n1,inf", "not a number"),
        ("x,u\n1,2\n#DIV/0!,3", "line 3"),
        ("x;u\n1.234;0,5", "one decimal mark"),
        ('x,u\n1,"1,234"', "decimals or thousands"),
        ("x,u,u\n1,2,3", "two columns"),
        ("x,u\n", "no rows"),
    ],
)
def test_an_ambiguous_table_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_table("table.csv", text, ["x"], ["u"])


@pytest.mark.parametrize("column", ["v (mol)", "V [m/s]", "v in mol", "sigma_u", "sigma(u) [K]"])
def test_a_wanted_column_under_a_near_name_is_not_dropped(column):
    optional = ["u", "v", "sigma(u)"]
    with pytest.raises(InputError, match="seems to be meant as"):
        read_table("seen.csv", f"x,u,{column}\n1,2,3", ["x"], optional)
    assert read_table("seen.csv", f"x,u,v,sigma(u),{column}\n1,2,3,4,5", ["x"], optional).columns["v"] == 3


def test_letter_case_tells_temperature_from_time():
    columns = read_table("table.csv", "T,X,t\n1,2,3", ["x", "t"], ["T"]).columns
    assert {name: values[0] for name, values in columns.items()} == {"x": 2, "t": 3, "T": 1}


def test_measurements_skip_empty_cells_and_scale_their_noise():
    task = named("unknown_conductivity")
    temperature, flux = term(task, "data:T"), term(task, "data:flux")
    assert (temperature.place.fixed_points, flux.place.fixed_points, flux.noise) == (3, 1, None)
    assert_allclose(temperature.noise * task.problem.fields["T"].size, [0.5, 0.5, 1])
    assert_allclose(flux.place.sample(99, uniform()).coordinates, [[0]], atol=1e-15)


def test_a_table_is_a_monotone_cubic_that_goes_on_straight():
    knots, values = np.array([0, 1, 1.5, 4]), np.array([1, 1.1, 5, 5.5])
    text = "k,T\n" + "\n".join(f"{k},{T}" for T, k in zip(knots[::-1], values[::-1], strict=True))
    table, oracle, inside = (
        Table("k", ["T"], "k.csv", text),
        PchipInterpolator(knots, values),
        np.linspace(0.01, 3.99),
    )
    for order in range(3):
        assert_allclose(table.function((order,))._imp_(inside), oracle(inside, order), atol=1e-12)
    assert table.function((0,))._imp_(6) == pytest.approx(5.5 + 2 * oracle(4, 1))


def test_a_table_of_two_arguments_reproduces_a_bilinear_function():
    text = "a,b,k\n" + "\n".join(f"{a},{b},{1 + a * b}" for a in (0, 1, 3) for b in (1, 2, 5))
    table = Table("k", ["a", "b"], "k.csv", text)
    assert table.function((0, 0))._imp_(2.5, 1.5) == pytest.approx(4.75)
    assert table.function((1, 0))._imp_(2.5, 1.5) == pytest.approx(1.5)
    with pytest.raises(InputError, match="every combination"):
        Table("k", ["a", "b"], "k.csv", text.rpartition("\n")[0])
