"""The compiled kernels, and the algebra built on them, against torch and LAPACK."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import sympy
import torch

from agentloop.pinn import linalg, passes, recording
from agentloop.pinn.activations import ACTIVATIONS, activation_of
from agentloop.pinn.assembly import Registers
from agentloop.pinn.formula import Formula
from agentloop.pinn.points import Sampler
from agentloop.pinn.recording import Recording
from agentloop.pinn.trainer import draw_system
from tests.pinn.problems import component, untrained

PRECISIONS = [torch.float32, torch.float64]


@pytest.mark.parametrize("registers", [Registers(64, 32), Registers(32, 16), Registers(16, 16)])
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_a_product_of_any_shape_and_layout_is_exact_and_stays_in_its_bounds(dtype, registers, monkeypatch):
    monkeypatch.setattr(recording, "registers", lambda: registers)

    def integers(rows, columns, transposed=False):
        values = torch.randint(-3, 4, (rows, columns)).to(dtype)
        return values.T.contiguous().T if transposed else values

    shapes = itertools.product([1, 7, 25], [1, 300], [1, 17, 64, 100, 261], [False, True], [False, True])
    for rows, depth, columns, *layouts in shapes:
        left, right = integers(rows, depth, layouts[0]), integers(depth, columns, layouts[1])
        start, frame = (
            integers(rows // 2 + 1, columns),
            torch.full((rows + 9, columns + 20), 0.5, dtype=dtype),
        )
        expected = frame.clone()
        expected[1 : rows + 1, 1 : columns + 1] = left @ right
        expected[1 : len(start) + 1, 1 : columns + 1] += start
        engine = Recording()
        engine.multiply(left, right, frame[1 : rows + 1, 1 : columns + 1], start)
        engine.play()
        assert torch.equal(frame, expected)


@pytest.mark.parametrize("name", ["exp", "tanh", "sin", "cos", "erf", "atan", "log", "sqrt"])
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_an_elementary_function_is_accurate_to_rounding(name, dtype):
    x, reach = sympy.Symbol("x"), 50 if name == "exp" else 3000
    values = torch.cat([torch.linspace(-reach, reach, 5001), torch.randn(5000), torch.tensor([torch.nan])])
    values, engine = values.to(dtype), Recording()
    (result,) = engine.pointwise(Formula([(x,)], [[getattr(sympy, name)(x)]], {}), values[None])
    engine.play()
    eps = torch.finfo(dtype).eps
    expected = getattr(torch, name)(values.double())
    absolute = 0 if name == "exp" else 2 * eps
    torch.testing.assert_close(result[0].double(), expected, rtol=2 * eps, atol=absolute, equal_nan=True)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_the_slopes_of_an_activation_are_finite_far_out(name, dtype):
    x, engine = sympy.Symbol("x", real=True), Recording()
    formula = Formula([(x,)], [[ACTIVATIONS[name].slope(k, x) for k in range(4)]], {})
    values = torch.tensor([[-2000, -100, 100, 2000]], dtype=dtype)
    (slopes,) = engine.pointwise(formula, values)
    engine.play()
    torch.testing.assert_close(slopes, formula(values)[0])


def derivatives(model):
    system = draw_system(model, 0, Sampler(model, 0, np.random.default_rng(0)))
    results = []
    for _ in range(2):
        residuals = system.residuals(record=True)
        results += [residuals, system.pull_back(residuals), system.jacobian(), system.jacobian(True)]
        system.parameters.mul_(2)
    system.parameters.div_(4)
    return results


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("network", "precision"), [("mlp", "float32"), ("piratenet", "float64")])
def test_compiled_passes_by_chunks_and_threads_agree_with_plain_torch(
    network, precision, threads, monkeypatch
):
    for name, value in {"_CHUNK_BYTES": 1, "_LEAST_ROWS": 30, "_THREAD_WORK": 1}.items():
        monkeypatch.setattr(passes, name, value)
    torch.set_num_threads(threads)
    model = untrained(
        "wave",
        network=component(network, depth=2, width=19),
        activation=component("tanh", adaptive=0.5),
        sampling=component("sobol", points=53, boundary_points=2),
        precision=precision,
    )
    with passes.eager():
        plain = derivatives(model)
    for result, again, expected in zip(derivatives(model), derivatives(model), plain, strict=True):
        assert torch.equal(result, again)
        assert (result - expected).norm() < 1e3 * torch.finfo(result.dtype).eps * expected.norm()


X = sympy.Symbol("x")


@pytest.mark.parametrize(
    ("expression", "plain"),
    [
        (sympy.log(1 + sympy.exp(X)), lambda z: torch.log1p(z.exp())),
        (sympy.Max(X, 0) ** 3, lambda z: z.relu() ** 3),
    ],
)
def test_an_added_activation_works_whether_or_not_it_compiles(expression, plain):
    kind = f"own = {expression.subs(X, sympy.Symbol('z'))}".lower()
    z = torch.linspace(-2, 2, 8, dtype=torch.float64, requires_grad=True)
    expected = [plain(z), *torch.autograd.grad(plain(z).sum(), z)]
    torch.testing.assert_close(activation_of(kind)(z.detach(), 1), expected)
    model = untrained("wave", activation=kind, sampling=component("sobol", points=16))
    with passes.eager():
        expected = derivatives(model)
    torch.testing.assert_close(derivatives(model), expected)


@pytest.mark.parametrize("shape", [(50, 20), (400, 257), (220, 833)])
def test_the_normal_equations_by_blocks(shape):
    matrix, right = torch.randn(shape, dtype=torch.float64), torch.randn(shape[1], dtype=torch.float64)
    product = linalg.gram(matrix)
    torch.testing.assert_close(product.triu(), (matrix.T @ matrix).triu())
    solution = linalg.solve_factored(linalg.cholesky(product, torch.tensor(0.5)), right)
    torch.testing.assert_close(matrix.T @ (matrix @ solution) + solution / 2, right)
    product[-1, -1] = -1
    assert linalg.cholesky(product, torch.tensor(0.5)) is None


@pytest.mark.parametrize("shape", [(500, 255), (500, 256), (200, 300)])
def test_least_squares_by_blocks_keeps_the_last_digits_of_an_ill_conditioned_fit(shape):
    x = torch.linspace(-1, 1, shape[0], dtype=torch.float64)
    matrix = torch.sin(20 * torch.rand(shape[1]) * x[:, None] + 7 * torch.rand(shape[1]))
    fit = linalg.LeastSquares(matrix, x.exp(), 1e-15)
    assert (matrix @ fit.solution - x.exp()).abs().max() < 1e-12
    stacked = torch.cat([matrix, torch.diag(0.1 * matrix.norm(dim=0))])
    expected = scipy.linalg.lstsq(stacked, np.r_[x.exp().numpy(), np.zeros(shape[1])])[0]
    np.testing.assert_allclose(linalg.LeastSquares(matrix, x.exp(), 0.1).solution, expected, atol=1e-12)
