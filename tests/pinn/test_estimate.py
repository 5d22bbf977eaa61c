import numpy as np
import pytest

from agentloop.events.jobs import EstimateJob
from agentloop.pinn import storage
from agentloop.pinn.jobs import run_job
from agentloop.pinn.validation import validate
from agentloop.problem.task import load
from tests.pinn.problems import TASKS, component, source, spectral, stage, train

TIMES = np.linspace(0.05, 2, 40)
DECAY = """
    fields = ["u"]
    equations = ["u_t = -k*u"]
    data = ["decay.csv"]
    domain = { t = [0, 2] }
    unknowns = { k = { guess = 1, positive = true } }
    conditions = { "t = 0" = "u = 1" }
"""


def judged(task, degrees, dimension=2, **fields):
    """The first degree gives the model, and the others its peers."""
    task = source(task) if isinstance(task, str) else task
    trained = [train(task, **spectral(n, (n + 5) ** dimension, iterations=20, **fields)) for n in degrees]
    models = {result.model: weights for result, weights in trained}
    first, *peers = models
    return trained[0][0], run_job(task, EstimateJob(model=first, peers=peers), models)[0]


def measured(values, sigma=None, task=DECAY):
    rows = "".join(f"{t},{u}{f',{sigma}' * bool(sigma)}\n" for t, u in zip(TIMES, values, strict=True))
    return source(task, **{"decay.csv": f"t,u{',sigma(u)' * bool(sigma)}\n{rows}"})


@pytest.mark.parametrize(("degree", "verdict"), [(2, "not_solved"), (7, "converged"), (11, "converged")])
def test_the_estimate_is_within_a_factor_of_ten_of_the_error(degree, verdict):
    trained, estimated = judged("wave", [degree, degree - 1, max(1, degree - 2)])
    assert 0.1 < estimated.error_estimate / trained.metrics.relative_l2 < 10
    assert estimated.verdict == verdict
    assert "largest near x = " in estimated.explanation
    assert ("--effort" in estimated.explanation) == (verdict != "converged")


def test_a_resonance_is_not_converged_though_zero_has_no_residual():
    resonant = """
        fields = ["u"]
        equations = ["u_xx + pi^2*u = 0"]
        domain = { x = [0, 1] }
        conditions = { boundary = "u = 0" }
    """
    trained, estimated = judged(resonant, [24, 20], 1)
    assert trained.metrics.physics < 1e-12
    assert (estimated.verdict, "many solutions" in estimated.explanation) == ("not_solved", True)
    assert judged(resonant.replace("pi^2*u", "9*u + 1"), [24, 20], 1)[1].verdict == "converged"


@pytest.mark.parametrize(("outflow", "verdict"), [(1, "converged"), (1.001, "not_solved")])
def test_fluxes_that_do_not_balance_are_not_converged(outflow, verdict):
    pipe = f"""
        fields = ["u"]
        equations = ["u_xx = 0"]
        domain = {{ x = [0, 1] }}
        conditions = {{ "x = 0" = ["u_x = 1", "u = 0"], "x = 1" = "u_x = {outflow}" }}
    """
    assert judged(pipe, [12, 10, 8], 1)[1].verdict == verdict


@pytest.mark.parametrize("sigma", [None, 0.01])
def test_a_constant_has_the_uncertainty_of_its_least_squares_fit(sigma):
    exact = np.exp(-1.5 * TIMES)
    task = measured(exact + np.random.default_rng(0).normal(0, 0.01, len(TIMES)), sigma)
    trained, estimated = judged(task, [14, 12], 1, loss_weights={"data": 1e-3})
    deviation = 0.01 / np.linalg.norm(TIMES * exact)
    assert estimated.uncertainties["k"] == pytest.approx(deviation, rel=0.3)
    assert trained.unknowns["k"] == pytest.approx(1.5, abs=3 * deviation)
    assert (estimated.verdict, estimated.at_noise) == ("converged", True)


@pytest.mark.parametrize("sigma", [None, 0.01])
def test_measurements_that_no_constant_fits_are_not_converged(sigma):
    _, estimated = judged(measured(1 / (1 + 3 * TIMES), sigma), [14, 12], 1, loss_weights={"data": 1e-3})
    assert estimated.verdict != "converged"
    assert "by more than noise" in estimated.explanation


def test_constants_that_occur_only_as_a_product_are_named():
    product = DECAY.replace("-k*u", "-k*a*u").replace("{ k =", "{ a = { guess = 2 }, k =")
    _, estimated = judged(measured(np.exp(-1.5 * TIMES), task=product), [14, 12], 1)
    assert (estimated.verdict, estimated.inseparable) == ("not_solved", (("a", "k"),))


def test_an_unknown_function_of_the_field_is_recovered():
    trained, estimated = judged(
        TASKS["rate"].replace('u = "1/(1 + t)"', 'k = "u", u = "1/(1 + t)"'),
        [24, 20],
        1,
        physical_parameters=component("trainable", degree=12),
    )
    assert trained.metrics.relative_l2 < 1e-4
    assert estimated.verdict == "converged"


def test_a_solution_that_leaves_its_table_is_not_solved():
    heated = """
        fields = ["T"]
        equations = ["diff(k*T_x, x) + 80 = 0"]
        domain = { x = [0, 1] }
        functions = { k = { table = "k.csv", of = ["T"] } }
        conditions = { boundary = "T = 1" }
    """
    _, estimated = judged(source(heated, **{"k.csv": "T,k\n0,1\n1,1\n2,1\n"}), [12, 10], 1)
    assert estimated.verdict == "not_solved"
    assert "k.csv" in estimated.explanation


@pytest.mark.parametrize(
    "design",
    [
        spectral(24, 40, precision="float32"),
        {"network": component("mlp", depth=1, width=16), "stages": [stage("levenberg_marquardt")]},
    ],
)
def test_many_solutions_are_seen_whatever_the_model(design):
    task = source("""
        fields = ["u"]
        equations = ["u_xx + pi^2*u = sin(2*pi*x)"]
        domain = { x = [0, 1] }
        conditions = { boundary = "u = 0" }
    """)
    trained, weights = train(task, work=0.5, **design)
    estimated, _ = run_job(task, EstimateJob(model=trained.model, peers=()), {trained.model: weights})
    assert trained.metrics.physics < 1e-4
    assert "many solutions" in estimated.explanation


def test_a_function_that_defies_its_prior_does_not_score_as_if_it_obeyed():
    times = np.linspace(0, 2, 60)
    noisy = np.exp(-times - 0.5 * times**2) + np.random.default_rng(0).normal(0, 0.01, 60)
    rows = "".join(f"{t},{u}\n" for t, u in zip(times, noisy, strict=True))
    given = source(TASKS["rate"].replace('of = ["u"]', 'of = ["t"]'), **{"decay.csv": "t,u\n" + rows})
    fine = component("trainable", degree=60)
    design = spectral(60, 120, iterations=12, loss_weights={"data": 0.03}, physical_parameters=fine)
    _, weights = train(given, **design)
    task = load(given)
    model = storage.load(task.problem, task.facts, weights).model
    smooth = validate(model).physics
    # Too small to matter to any residual.
    model.parameters[0, -1] += 1e-3
    assert validate(model).physics > 2 * smooth
