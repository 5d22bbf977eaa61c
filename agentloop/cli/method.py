"""The flags that shape the result of a search."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

_MECHANISMS = {
    "memory": "tell designers the lessons and the directive",
    "deduplication": "reject a design that was tried before",
    "crossover": "cross two distinct parents",
    "elitism": "the best designs always survive",
    "diversity": "favour distant designs, in selection and in survival",
}


def add_budget(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--effort", type=float, help="scales the counted work of each design (default 1)")
    either.add_argument("--steps", type=int, help="exactly this many optimizer evaluations for each design")
    parser.add_argument("--seed", type=int, help="default 0")
    parser.add_argument("--out", type=Path, metavar="RUN", help="the folder of the new run")


def add_method(parser: ArgumentParser) -> None:
    add_budget(parser)
    add = parser.add_argument_group("method").add_argument
    add("--preset", metavar="paper", help="the paper's protocol; other flags override it")
    add("--trainings", type=int, help="successful trainings in each generation")
    add("--objective", help="auto (the default), physics, mse or pareto")
    add("--max-residual", type=float, help="designs with a larger equation residual rank last")
    add("--tolerance", type=float, help="stop once the estimated error is below this (default 1e-11)")
    add("--early-stop", action=BooleanOptionalAction, help="stop on a plateau, or at the noise in the data")
    add("--polish", action=BooleanOptionalAction, help="train the winner further")
    add(
        "--start",
        action="append",
        type=Path,
        metavar="SPEC.json|RUN",
        help="a design, or a run's winner, for generation zero; may be repeated",
    )
    own = 'offers your own, such as "mish = z*tanh(log(1 + exp(z)))"'
    add("--activation", action="append", dest="activations", metavar="NAME=FORMULA", help=own)
    kinds = "such as sin,network.mlp or trained-networks"
    add("--allow", action="append", metavar="KINDS", help=f"only these kinds of their slots, {kinds}")
    add("--deny", action="append", metavar="KINDS", help="no design may use these kinds")

    add = parser.add_argument_group("baselines and ablations").add_argument
    add("--baseline", choices=("random", "tpe", "independent"), help="this search, in place of evolution")
    for name, mechanism in _MECHANISMS.items():
        add(f"--{name}", action=BooleanOptionalAction, help=mechanism)
