"""Every component of a design, declared once.

The wire schema, the catalogue in the prompts, the builtin designer's moves and the reference page all
come from here. A default never changes: fingerprints leave defaults out.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Parameter:
    name: str
    default: float
    low: float
    high: float
    description: str
    integer: bool = False


@dataclass(frozen=True)
class Declaration:
    kind: str
    description: str
    parameters: tuple[Parameter, ...] = ()

    def parameter(self, name: str) -> Parameter | None:
        return next((parameter for parameter in self.parameters if parameter.name == name), None)


def _count(name: str, default: int, low: int, high: int, description: str) -> Parameter:
    return Parameter(name, default, low, high, description, integer=True)


def _slot(*declarations: Declaration) -> dict[str, Declaration]:
    return {declaration.kind: declaration for declaration in declarations}


OWN_ACTIVATION = re.compile(r"[a-z]\w{0,19} ?=[ -~]{1,150}", re.ASCII)
"""The kind of a user's activation is `name = formula`, so a design that uses it needs nothing beside it."""


class _Activations(dict[str, Declaration]):
    """It lists the catalogue's own kinds, and can also declare a user's."""

    def __missing__(self, kind: str) -> Declaration:
        return Declaration(kind, "the user's own; try it", _SLOPE)

    def __contains__(self, kind: object) -> bool:
        return super().__contains__(kind) or bool(OWN_ACTIVATION.fullmatch(str(kind)))


_LAYERS = (_count("depth", 4, 1, 16, "hidden layers"), _count("width", 64, 2, 1024, "units a layer"))
_WAVES = (
    _count("count", 256, 2, 8000, "features"),
    Parameter("scale", 4, 0.01, 1000, "frequency"),
)
_GAINS = (
    Parameter("gain", 1, 0.01, 10, "multiplies the weights"),
    Parameter("first_gain", 1, 0.01, 100, "also multiplies the first layer"),
    Parameter("bias", 0, 0, 100, "hidden biases are uniform up to this"),
)
_SLOPE = (Parameter("adaptive", 0, 0, 100, "pace of a trained slope a layer"),)
_POINTS = (
    _count("points", 1024, 8, 200_000, "inside the region, per window"),
    _count("boundary_points", 64, 2, 20_000, "per face or outline"),
    _count("initial_points", 64, 2, 20_000, "at the start of time"),
)
_MOMENTS = (
    Parameter("learning_rate", 1e-3, 1e-7, 1, "step size"),
    Parameter("beta1", 0.9, 0, 0.9999, "momentum"),
    Parameter("beta2", 0.999, 0.5, 0.999999, "variance decay"),
)
_UPDATES = _count("updates", 20, 1, 10_000, "per stage")
_ROUNDS = _count("rounds", 1, 1, 1000, "draws per stage")

CATALOGUE: dict[str, dict[str, Declaration]] = {
    "features": _slot(
        Declaration("none", "the coordinates themselves"),
        Declaration("fourier", "fixed sine-cosine pairs, normal frequencies", _WAVES),
        Declaration("sine", "fixed sines, frequencies uniform up to scale", _WAVES),
        Declaration(
            "multiscale",
            "fixed sines, as many in each octave below scale",
            (*_WAVES, Parameter("octaves", 4, 0.5, 16, "range")),
        ),
        Declaration(
            "gaussian",
            "fixed local bumps, finer at singular points; suits odd shapes",
            (
                _count("count", 500, 2, 8000, "features"),
                Parameter("width", 2.5, 0.3, 20, "in spacings between centres"),
            ),
        ),
        Declaration(
            "spectral",
            "products of Chebyshev polynomials (degree/2 harmonics if periodic)",
            (
                _count("degree", 16, 1, 2000, "along a coordinate, times its stretch"),
                Parameter("norm", 2, 0.5, 100, "keeps degrees within this p-norm ball; 100 keeps all"),
            ),
        ),
    ),
    "enrichment": _slot(
        Declaration("none", "no further features"),
        Declaration(
            "poles",
            "adds rational features at the corners and holes of a plane region; needs graded points",
            (_count("count", 16, 2, 60, "poles a corner"), _count("order", 12, 0, 60, "powers a hole")),
        ),
        Declaration(
            "layers",
            "ever smaller subdomains at each singular point",
            (_count("count", 2, 1, 12, "each a quarter the size"),),
        ),
    ),
    "network": _slot(
        Declaration("mlp", "fully connected", _LAYERS),
        Declaration("resmlp", "an MLP with a skip around each layer after the first", _LAYERS),
        Declaration("modified_mlp", "an MLP whose layers mix two encodings of the input", _LAYERS),
        Declaration("piratenet", "gated blocks of three layers, which start as the identity", _LAYERS),
        Declaration("linear", "one linear layer on the features"),
        Declaration(
            "separable",
            "a sum of products of one spectral series per coordinate",
            (_count("rank", 4, 1, 200, "products"),),
        ),
        Declaration("tensor", "all spectral products, even 1e5; needs a box, graded points, newton_krylov"),
    ),
    "activation": _Activations(
        _slot(
            Declaration("tanh", "suits fronts", _SLOPE),
            Declaration("sin", "suits waves", _SLOPE),
            Declaration("swish", "x*sigmoid(x)", _SLOPE),
            Declaration("gelu", "x*Phi(x)", _SLOPE),
        )
    ),
    "initialization": _slot(
        Declaration("xavier", "variance 2/(in+out)", _GAINS),
        Declaration("lecun", "variance 1/in", _GAINS),
        Declaration("he", "variance 2/in", _GAINS),
    ),
    "output_transform": _slot(
        Declaration("linear", "gain*y", (Parameter("gain", 1, 1e-3, 1e3, "size of the output"),)),
        Declaration("bounded", "limit*tanh(y/limit)", (Parameter("limit", 2, 0.1, 100, "scaled bound"),)),
    ),
    "weighting": _slot(
        Declaration("fixed", "the weights as given"),
        Declaration("gradient", "evens out the terms' sensitivities, at each draw"),
        Declaration(
            "residual",
            "rows count more where the residual stays large",
            (_UPDATES, Parameter("memory", 0.7, 0, 0.999, "of earlier residuals")),
        ),
        Declaration(
            "causal",
            "times count less until those before them are solved",
            (_UPDATES, Parameter("strictness", 100, 0.01, 1e12, "over the loss that is good enough")),
        ),
    ),
    "sampling": _slot(
        Declaration("uniform", "random points", (*_POINTS, _ROUNDS)),
        Declaration("sobol", "low-discrepancy points", (*_POINTS, _ROUNDS)),
        Declaration("graded", "a grid, denser at faces, which it also covers; suits fixed features", _POINTS),
        Declaration(
            "adaptive",
            "redraws points where the residual is large",
            (
                *_POINTS,
                _count("rounds", 10, 2, 1000, "draws per stage"),
                Parameter("focus", 0.5, 0.05, 0.95, "share that follows the residual"),
            ),
        ),
    ),
    "optimizer": _slot(
        Declaration(
            "adam",
            "cheap steps, low accuracy",
            _MOMENTS,
        ),
        Declaration(
            "soap",
            "adam in each layer's eigenbasis; more digits",
            (
                *_MOMENTS,
                _count("refresh", 10, 1, 1000, "steps a basis"),
            ),
        ),
        Declaration("lbfgs", "quasi-Newton", (_count("history", 50, 1, 500, "pairs kept"),)),
        Declaration("ssbroyden", "self-scaled dense quasi-Newton; accurate, with cheap steps"),
        Declaration(
            "levenberg_marquardt",
            "damped Gauss-Newton; very accurate for up to about 2,000 parameters",
            (Parameter("damping", 1e-2, 1e-14, 1e4, "at the start, relative"),),
        ),
        Declaration(
            "least_squares",
            "solves for the last layer by QR; Newton steps if nonlinear",
            (
                _count("iterations", 1, 1, 200, "solves per window; share is ignored"),
                Parameter("ridge", 1e-14, 1e-18, 1, "relative regularization"),
            ),
        ),
        Declaration(
            "newton_krylov",
            "matrix-free Gauss-Newton, for tensor alone",
            (Parameter("tolerance", 1e-3, 1e-12, 1, "stops at this relative gain"),),
        ),
    ),
    "schedule": _slot(
        Declaration("constant", "for adam and soap, as are the others"),
        Declaration("cosine", "half a cosine", (Parameter("final", 0.01, 1e-6, 1, "last/first rate"),)),
        Declaration("exponential", "even decay", (Parameter("final", 0.01, 1e-6, 1, "last/first rate"),)),
        Declaration(
            "step",
            "equal drops",
            (_count("drops", 3, 1, 50, "how many"), Parameter("factor", 0.3, 0.01, 1, "of each")),
        ),
    ),
    "physical_parameters": _slot(
        Declaration(
            "trainable",
            "the task's unknowns, trained with the network",
            (
                Parameter("rate", 1, 1e-3, 1e3, "their step, relative to the network's"),
                Parameter("start", 0, -10, 10, "moves constants off their guesses, by about this many sizes"),
                _count("degree", 16, 0, 200, "cosine modes per argument of an unknown function"),
                Parameter(
                    "smoothing", 1, 1e-6, 1e6, "multiplies the roughness penalty that the data suggest"
                ),
            ),
        ),
    ),
    "training": _slot(
        Declaration("whole", "all times at once"),
        Declaration(
            "windows",
            "one model per time window, in turn",
            (_count("count", 4, 2, 2000, "windows"),),
        ),
    ),
}


def catalogue_with(activations: Iterable[str]) -> dict[str, dict[str, Declaration]]:
    listed = CATALOGUE["activation"]
    return CATALOGUE | {"activation": {kind: listed[kind] for kind in (*listed, *activations)}}


NAMED_NUMBERS = {
    parameter.name: parameter
    for parameter in (
        Parameter("stretch", 1, 1e-3, 1e3, "by coordinate; multiplies frequency, degree and grid density"),
        Parameter(
            "zoom", 1, 1, 1e8, "by coordinate; magnifies a thin layer, about 1/its width; grades windows"
        ),
        Parameter("zoom_at", 0, -1, 1, "by coordinate; the layer's scaled position"),
        _count("subdomains", 1, 1, 200, "by coordinate; boxes with a network each, cut at singular points"),
        Parameter("loss_weights", 1, 1e-12, 1e12, "by term or category"),
    )
}
"""The fields of a design that give a number to each of some names from the problem."""
SHARE = Parameter("share", 1, 1e-4, 1e4, "a stage's part of the budget, relative to the others'")
MOST_STAGES = 4
