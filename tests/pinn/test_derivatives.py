"""Jets, gradients and Jacobians against nested autograd and finite differences."""

import numpy as np
import pytest
import sympy
import torch

from agentloop.pinn.activations import ACTIVATIONS
from agentloop.pinn.jets import Channels, chain_rule
from agentloop.pinn.network import Network
from agentloop.pinn.passes import Passes, passes
from agentloop.pinn.points import Sampler
from agentloop.pinn.probe import Probe
from agentloop.pinn.program import Program
from agentloop.pinn.trainer import draw_system
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.catalogue import CATALOGUE
from tests.pinn.problems import TASKS, component, untrained

PLAIN = {
    "tanh": torch.tanh,
    "sin": torch.sin,
    "swish": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
}
CHANNELS = [
    Channels.covering(2, []),
    Channels.covering(2, [(4, 0), (2, 2), (0, 1)]),
    Channels.covering(2, [(1, 0)], (((0, 1), 1.0), ((3, 0), -0.3))),
    Channels.covering(2, [], (((2, 0), 1.0), ((0, 2), -4.0))),
]


def nested(function, points, orders):
    values = function(points)
    for axis, order in enumerate(orders):
        for _ in range(order):
            columns = [torch.autograd.grad(column.sum(), points, create_graph=True)[0] for column in values.T]
            values = torch.stack([column[:, axis] for column in columns], 1)
    return values


def test_every_declared_activation_has_an_oracle():
    assert set(PLAIN) == set(ACTIVATIONS) == set(CATALOGUE["activation"])


def plain_network(kind, function, pace, parameters, x):
    """Depth 2, width 4 and two outputs, as in the papers. It reads the parameters in order."""
    numbers = iter(parameters)

    def take(*shape):
        return torch.stack([next(numbers) for _ in range(np.prod(shape))]).view(shape)

    def affine(x, width):
        return x @ take(width, x.shape[1]).T + take(width)

    def hidden(x):
        z = affine(x, 4)
        return function((1 + pace * take(1)) * z if pace else z)

    def gated(x):
        z = hidden(x)
        return z * u + (1 - z) * v

    if kind in ("modified_mlp", "piratenet"):
        u, v = hidden(x), hidden(x)
    x = gated(gated(x)) if kind == "modified_mlp" else hidden(x)
    if kind in ("mlp", "resmlp"):
        x = hidden(x) + (x if kind == "resmlp" else 0)
    for _ in range(2 if kind == "piratenet" else 0):
        h, alpha = hidden(gated(gated(x))), take(1)
        x = alpha * h + (1 - alpha) * x
    y = affine(x, 2)
    assert next(numbers, None) is None
    return y


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize(
    ("kind", "activation", "pace", "bounded"),
    [
        ("mlp", "tanh", 0, False),
        ("mlp", "gelu", 3, False),
        ("resmlp", "swish", 0, True),
        ("modified_mlp", "sin", 0, False),
        ("piratenet", "tanh", 0.5, True),
    ],
)
def test_jets_and_their_adjoint_match_nested_autograd(kind, activation, pace, bounded, channels):
    spec = AlgorithmSpec.model_validate(
        {
            "network": component(kind, depth=2, width=4),
            "activation": component(activation, adaptive=pace),
            "output_transform": component("bounded", limit=1.5) if bounded else component("linear", gain=2),
        }
    )
    network = Network(spec, 2, 2)
    generator = torch.Generator().manual_seed(0)
    parameters = (0.6 * torch.randn(network.size, dtype=torch.float64, generator=generator)).requires_grad_()
    points = torch.rand(3, 2, dtype=torch.float64, generator=generator).requires_grad_()
    seed = torch.randn(len(channels), 3, 2, dtype=torch.float64, generator=generator)

    def plain(x):
        y = plain_network(kind, PLAIN[activation], pace, parameters, x)
        return 1.5 * torch.tanh(y / 1.5) if bounded else 2 * y

    expected = torch.stack([sum(w * nested(plain, points, o) for o, w in sums) for sums in channels.sums])
    rows = [
        torch.autograd.grad(row, parameters, retain_graph=True)[0] for row in (expected * seed).sum((0, 2))
    ]

    def identity(orders):
        return (
            points.detach()
            if not sum(orders)
            else torch.tensor(orders).double().expand(3, 2) * (sum(orders) == 1)
        )

    flat = parameters.detach()
    for way in (Passes, passes):
        through = way(network, channels.stack(identity), chain_rule(channels))
        for record in (False, True):
            torch.testing.assert_close(through.forward(flat, record), expected, rtol=1e-11, atol=1e-11)
        jacobian, gradient = flat.new_empty(3, network.size), torch.zeros_like(flat)
        through.backward(flat, seed, jacobian)
        through.backward(flat, seed, gradient)
        torch.testing.assert_close(jacobian, torch.stack(rows))
        torch.testing.assert_close(gradient, torch.stack(rows).sum(0))
    assert type(through) is not Passes


@pytest.mark.parametrize("features", CATALOGUE["features"])
@pytest.mark.parametrize(
    ("task", "fields"),
    [
        ("wave", {"constraints": {"initial": "exact", "boundary": "exact"}}),
        ("wave", {"zoom": {"x": 9, "t": 3}, "zoom_at": {"x": 0.3}}),
        ("robin", {"enrichment": component("poles", count=4), "sampling": "graded"}),
        ("ring", {"training": component("windows", count=3)}),
    ],
)
def test_derivatives_of_a_whole_model_match_finite_differences(features, task, fields):
    model = untrained(task, features=component(features, count=30, degree=5), stretch={"x": 1.3}, **fields)
    points = np.random.default_rng(0).uniform(-0.9, 0.9, (20, 2))
    material = np.zeros(20, dtype=int)
    channels = Channels.covering(2, [(3, 0), (1, 1), (0, 2)])

    def jet(at, channels=channels):
        return Probe(model, channels, at, material, None).evaluate(False).numpy()

    for index, orders in enumerate(channels.partials[1:], 1):
        step = np.eye(2, dtype=int)[np.flatnonzero(orders)[0]]
        lower = channels.partials.index(tuple(orders - step))
        slope = (jet(points + 1e-6 * step) - jet(points - 1e-6 * step))[lower] / 2e-6
        np.testing.assert_allclose(jet(points)[index], slope, atol=1e-6 * np.abs(slope).max())
    parts = dict(zip(channels.partials, jet(points), strict=True))
    combined = jet(points, Channels.covering(2, [], (((3, 0), 1.0), ((0, 2), -2.0))))[-1]
    np.testing.assert_allclose(combined, parts[3, 0] - 2 * parts[0, 2], atol=1e-9 * np.abs(combined).max())


@pytest.mark.parametrize("features", CATALOGUE["features"])
def test_a_periodic_model_repeats_with_its_derivatives(features):
    model = untrained("ring", features=component(features, count=30, degree=5))
    ends = Probe(
        model, Channels.covering(2, [(2, 0)]), np.array([[-1, 0.3], [1, 0.3]]), np.zeros(2, int), None
    )
    jet = ends.evaluate(False)
    assert jet.abs().min() > 1e-6
    torch.testing.assert_close(jet[:, 0], jet[:, 1])


@pytest.mark.parametrize("task", TASKS)
def test_the_jacobian_and_gradient_of_all_residuals_match_finite_differences(task):
    model = untrained(
        task,
        sampling=component("sobol", points=16, boundary_points=4, initial_points=4),
        physical_parameters=component("trainable", degree=3, rate=0.5, smoothing=0.1),
    )
    system = draw_system(model, 0, Sampler(model, 0, np.random.default_rng(0)))
    residuals = system.residuals(record=True)
    jacobian = system.jacobian()
    torch.testing.assert_close(system.pull_back(residuals), residuals @ jacobian)
    torch.testing.assert_close(system.jacobian(last_layer=True), jacobian[:, model.last_layer_index()])
    direction = torch.randn(
        jacobian.shape[1], dtype=torch.float64, generator=torch.Generator().manual_seed(1)
    )
    system.parameters += 1e-6 * direction
    ahead = system.residuals()
    system.parameters -= 2e-6 * direction
    torch.testing.assert_close(
        jacobian @ direction, (ahead - system.residuals()) / 2e-6, atol=1e-6, rtol=1e-5
    )


def test_a_program_agrees_with_sympy_on_every_function_of_the_format_and_its_derivative():
    x, y = sympy.symbols("x y", real=True)
    names = "sin cos tan sinh cosh tanh asin acos atan exp log sqrt Abs sign erf erfc"
    expressions = [getattr(sympy, name)(x * y) for name in names.split()]
    expressions += [sympy.atan2(x, y), sympy.Min(x, y), sympy.Max(x, y), x**y, sympy.pi / 3 * x**-2]
    expressions += [sympy.Piecewise((x, (x < y) & (y > 0.5)), (x * y, (x > 1) | (y < 0.5)), (2, True))]
    expressions += [expression.diff(x) for expression in expressions]
    like = torch.tensor([0.3], dtype=torch.float64)
    values = Program(expressions).bind({y: torch.tensor([0.7], dtype=torch.float64)}, like)({x: like})
    expected = [float(expression.subs({x: 0.3, y: 0.7})) for expression in expressions]
    np.testing.assert_allclose([float(value) for value in values], expected, rtol=1e-14)
