"""SOAP, the gated networks in training, and the step that a GPU captures."""

import itertools
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agentloop.events.jobs import JobFailed
from agentloop.pinn import first_order
from agentloop.pinn.jets import Channels, chain_rule
from agentloop.pinn.model import Model
from agentloop.pinn.network import Network
from agentloop.pinn.optimizers import OPTIMIZERS
from agentloop.pinn.passes import eager
from agentloop.pinn.points import Sampler
from agentloop.pinn.system import System
from agentloop.pinn.trainer import draw_system
from agentloop.problem.task import load
from agentloop.spec.algorithm import AlgorithmSpec, Stage
from tests.pinn.problems import TASKS, component, source, stage, train, untrained

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
FEW = component("sobol", points=64, boundary_points=8, initial_points=8)
GATED = {"network": component("piratenet", depth=1, width=4), "activation": component("gelu", adaptive=2)}
SEPARABLE = {"network": component("separable", rank=3), "features": component("spectral", degree=6)}
TABULATED = """
    fields = ["u"]
    equations = ["u_t = -k*u"]
    domain = { t = [0, 2] }
    functions = { k = { table = "k.csv", of = ["ARGUMENT"] } }
    conditions = { "t = 0" = "u = 1" }
"""


def system_on(device, task, **fields):
    model = untrained(task, sampling=FEW, **fields)
    moved = Model(model.problem, model.facts, model.spec, model.features, device)
    moved.parameters.copy_(model.parameters)
    return draw_system(moved, 0, Sampler(moved, 0, np.random.default_rng(0)))


def losses(system, optimizer, count, **settings):
    cosine = Stage(optimizer=component(optimizer, learning_rate=0.01, **settings), schedule="cosine")
    steps = OPTIMIZERS[optimizer](cosine, count, system.parameters).run(system)
    return torch.stack([step.loss for step in itertools.islice(steps, count)])


def test_soap_takes_the_steps_of_a_plain_version():
    # At this width no moment has two zero eigenvalues, so that its eigenvectors are unique but for signs.
    ours, plain = (system_on("cpu", "wave", network=component("mlp", depth=2, width=2)) for _ in range(2))
    losses(ours, "soap", 12, refresh=4, beta2=0.95)
    x, states = plain.parameters.numpy(), {}
    layers = plain.model.networks[0].layers
    for t in range(12):
        gradient = plain.pull_back(2 * plain.residuals(record=True)).numpy()
        rate = 0.01 * (0.01 + 0.99 * (1 + np.cos(np.pi * t / 12)) / 2)
        for layer, is_matrix in itertools.product(layers, (True, False)):
            span = layer.weights if is_matrix else layer.biases
            g = gradient[span].reshape(layer.outputs, -1)
            fresh = [g @ g.T, g.T @ g]
            if not t:
                bases = [np.linalg.eigh(a)[1][:, ::-1] if is_matrix else np.eye(len(a)) for a in fresh]
                states[span.start] = 0 * g, 0 * g, [0.05 * a for a in fresh], bases
            m, v, moments, bases = states[span.start]
            for side in (0, 1) if is_matrix and t and t % 4 == 0 else ():
                order = np.argsort(-np.diag(bases[side].T @ moments[side] @ bases[side]))
                v, bases[side] = v.take(order, side), np.linalg.qr(moments[side] @ bases[side][:, order]).Q
            left, right = bases
            m, v = 0.9 * m + 0.1 * g, 0.95 * v + 0.05 * (left.T @ g @ right) ** 2
            turned = left.T @ m @ right / (1 - 0.9 ** (t + 1)) / (np.sqrt(v / (1 - 0.95 ** (t + 1))) + 1e-8)
            x[span] -= rate * (left @ turned @ right.T).ravel()
            moments = [0.95 * old + 0.05 * new for old, new in zip(moments, fresh, strict=True)]
            states[span.start] = m, v, moments, bases
    torch.testing.assert_close(ours.parameters, plain.parameters, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("task", "fields"),
    [
        ("wave", {"network": component("modified_mlp", depth=2, width=12), "precision": "float32"}),
        ("wave", SEPARABLE),
        ("system", GATED),
    ],
)
def test_soap_gets_further_than_adam(task, fields):
    adam, soap = (losses(system_on("cpu", task, **fields), name, 300)[-1] for name in ("adam", "soap"))
    assert soap < adam / 2


def test_soap_finds_an_unknown_constant():
    task = TASKS["rate"].replace('of = ["u"], guess = 1', "guess = 2").replace("-k*u", "-k*u^2")
    small = {"network": component("mlp", depth=2, width=8), "sampling": FEW}
    result, _ = train(
        task, steps=500, stages=[stage("soap", learning_rate=0.02) | {"schedule": "cosine"}], **small
    )
    assert result.unknowns["k"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("kind", ["modified_mlp", "piratenet"])
def test_a_widened_network_is_the_same_function(kind):
    def network(width):
        fields = {
            "network": component(kind, depth=2, width=width),
            "activation": component("sin", adaptive=2),
        }
        return Network(AlgorithmSpec.model_validate(fields), 2, 3)

    rng, small, large = np.random.default_rng(0), network(3), network(5)
    before, after = (torch.from_numpy(rng.normal(size=each.size)) for each in (small, large))
    large.embed(small, before, after)
    inputs = torch.from_numpy(rng.normal(size=(3, 4, 2))), chain_rule(Channels.covering(2, [(2, 0)]))
    torch.testing.assert_close(large.forward(after, *inputs), small.forward(before, *inputs))


def test_the_blocks_of_a_piratenet_start_as_the_identity():
    network = Network(
        AlgorithmSpec.model_validate({"network": component("piratenet", depth=2, width=5)}), 2, 1
    )
    parameters, x = network.initial_parameters(np.random.default_rng(0)), torch.eye(2, dtype=torch.float64)
    projection, output = (network.layers[index].matrix(parameters) for index in (2, -1))
    values = network.forward(parameters, x[None], chain_rule(Channels.covering(2, [])))[0]
    torch.testing.assert_close(values, torch.tanh(x @ projection.T) @ output.T)


class Operations(TorchDispatchMode):
    """Notes each operation with its plain numbers. On the meta device, reading a value back raises."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        leaves = tree_leaves([args, kwargs, result])
        assert all(leaf.is_meta for leaf in leaves if isinstance(leaf, torch.Tensor)), function
        self.seen.append((function, [leaf for leaf in leaves if isinstance(leaf, int | float)]))
        return result


@pytest.mark.parametrize(
    ("task", "fields", "optimizer"),
    [
        *((task, {}, "adam") for task in TASKS if task != "rate"),
        ("wave", GATED | {"constraints": {"initial": "exact"}, "output_transform": "bounded"}, "soap"),
        ("wave", SEPARABLE, "soap"),
    ],
)
def test_every_captured_step_is_the_same_operations_on_the_device_alone(task, fields, optimizer, monkeypatch):
    traces = []

    def repeated(step, device):
        calls = itertools.count()

        def traced():
            if not next(calls):
                return step()
            with Operations() as operations:
                result = step()
            traces.append(operations.seen)
            return result

        return traced

    monkeypatch.setattr(first_order, "repeated", repeated)
    losses(system_on("meta", task, **fields), optimizer, 3)
    assert traces[0] == traces[1] != []


def test_a_step_that_needs_the_host_is_not_captured():
    assert not system_on("cpu", "rate").stays_on_device
    for argument, stays in (("u", False), ("t", True)):
        table = f"{argument},k\n-1,1\n0,2\n1,2.5\n3,4\n"
        task = load(source(TABULATED.replace("ARGUMENT", argument), **{"k.csv": table}))
        model = Model.draw(task.problem, task.facts, AlgorithmSpec(), np.random.default_rng(0), "cpu")
        assert draw_system(model, 0, Sampler(model, 0, np.random.default_rng(0))).stays_on_device == stays


def test_plain_torch_trains_as_the_compiled_kernels_do():
    with eager():
        expected = losses(system_on("cpu", "wave", **GATED), "adam", 20)
    torch.testing.assert_close(losses(system_on("cpu", "wave", **GATED), "adam", 20), expected)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_a_cuda_graph_trains_as_plain_steps_do(task, optimizer, monkeypatch):
    captured = losses(system_on("cuda", task, **GATED), optimizer, 25)
    monkeypatch.setattr(first_order, "repeated", lambda step, device: step)
    torch.testing.assert_close(captured, losses(system_on("cuda", task, **GATED), optimizer, 25))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def test_running_out_of_memory_costs_one_design_and_frees_its_tensors(device, monkeypatch):
    held, freed = [], []

    def exhaust(system, vector):
        held.append(weakref.ref(system))
        raise torch.OutOfMemoryError

    design = {"steps": 5, "device": device, "sampling": FEW, "stages": [stage("adam")]}
    with monkeypatch.context() as patch:
        patch.setattr(System, "pull_back", exhaust)
        patch.setattr(torch.cuda, "empty_cache", lambda: freed.append(held[0]() is None))
        assert train("wave", **design) == (JobFailed(reason="it ran out of memory"), None)
    assert freed == [True]
    assert train("wave", **design)[0].metrics.steps == 5
