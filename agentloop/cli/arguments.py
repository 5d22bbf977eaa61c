"""The commands and their flags. A flag that is not given is absent, so that presets and files can fill it."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from agentloop.cli.method import add_budget, add_method

_AGENTS = ("proposal", "mutation", "crossover", "reflection")
"""Not imported from `events`, which would load pydantic for `--help`."""
_SUBJECTS: dict[str, dict[str, Any]] = {
    "task": {"metavar": "TASK", "help": "a task file, or the name of a shipped task"},
    "run": {"metavar": "RUN", "type": Path, "help": "a run's folder"},
    "runs": {"metavar": "RUN", "type": Path, "nargs": "+", "help": "the first is the yardstick"},
    "file": {"metavar": "STUDY.toml", "type": Path, "help": "the tasks, the arms and the seeds"},
}


def _device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu (the default), cuda, cuda:N or auto")
    parser.add_argument("--ray", metavar="ADDRESS", help="train on this Ray cluster: HOST:PORT, or auto")


def _machine(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, help="trainings at a time on the CPU (default: the cores)")
    _device(parser)


def _designer(add: Callable[..., object], llm: str, capped: str) -> None:
    add("--llm", metavar="PROVIDER:MODEL", help=llm)
    add("--base-url", metavar="URL", help="the address of the provider's server")
    add("--max-cost", type=float, metavar="USD", help=f"a hard cap for {capped}")
    add("--max-tokens", type=int, help=f"a hard cap for {capped}, on input and output together")


def _scoring(parser: ArgumentParser, out: str) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help=out)
    parser.add_argument(
        "--references", type=Path, metavar="DIR", help="score TASK by DIR/TASK.fine.csv or DIR/TASK.csv"
    )


def _operation(parser: ArgumentParser) -> None:
    parser.add_argument("--generations", type=int, help="the most generations in all")
    _machine(parser)
    parser.add_argument("--settings", type=Path, dest="settings_file", metavar="FILE", help="flags, as TOML")
    add = parser.add_argument_group("designers").add_argument
    _designer(add, "default: builtin, which is rule-based and needs no key", "the whole run")
    for agent in _AGENTS:
        add(f"--{agent}-llm", metavar="PROVIDER:MODEL", help=f"for the {agent} agent alone")
    add("--concurrency", type=int, help="calls at a time (default 20)")


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="agentloop",
        description="LLM agents evolve physics-informed neural networks for your differential equation.",
        epilog="Start with: agentloop search wave",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, subject: str, description: str, *, json: bool = True) -> ArgumentParser:
        sub = commands.add_parser(name, help=description, description=description, argument_default=SUPPRESS)
        sub.add_argument(subject, **_SUBJECTS[subject])
        if json:
            sub.add_argument("--json", action="store_true", default=False, help="print JSON")
        return sub

    command("check", "task", "print the problem as understood, and its mistakes", json=False)

    search = command("search", "task", "evolve designs, and solve the problem")
    add_method(search)
    _operation(search)

    train = command("train", "task", "train one design")
    train.add_argument("spec", metavar="SPEC.json", type=Path, help="the design")
    add_budget(train)
    _device(train)
    train.add_argument("--threads", type=int, help="default 1")

    command("show", "run", "print the result, the leaderboard and the lineage")

    predict = command("predict", "run", "evaluate the solution at the points of a CSV file", json=False)
    predict.add_argument("points", metavar="POINTS.csv", type=Path, help="with a column for each coordinate")
    predict.add_argument(
        "--expr", action="append", dest="expressions", metavar="EXPR", help="adds a column, such as u_x"
    )
    predict.add_argument("--training", metavar="FINGERPRINT", help="use this training, not the final model")

    report = command("report", "run", "write plots, lineage and prompts to one HTML file", json=False)
    report.add_argument("--out", type=Path, metavar="FILE.html", help="default: report.html in the run")

    export = command("export", "run", "write the model for PyTorch and the fields for ParaView", json=False)
    export.add_argument("--out", type=Path, metavar="FOLDER", help="default: export in the run")
    export.add_argument("--grid", type=int, metavar="N", help="points along each side")
    export.add_argument("--frames", type=int, metavar="N", help="times, beyond two coordinates (default 21)")
    export.add_argument(
        "--expr", action="append", dest="expressions", metavar="EXPR", help="adds a field, such as u_x"
    )

    tail = command("tail", "run", "print the structured trace")
    tail.add_argument("--follow", "-f", action="store_true", help="go on until the run stops")
    tail.add_argument(
        "--type", action="append", dest="types", metavar="TYPE", help="only events of this type"
    )
    tail.add_argument("--agent", action="append", dest="agents", metavar="AGENT", help="only this agent's")

    _operation(command("resume", "run", "go on from the log, or extend a finished run"))

    replay = command("replay", "run", "verify a run from its log")
    replay.add_argument("--retrain", action="store_true", help="also train again, and compare bit for bit")

    fork = command("fork", "run", "copy a run up to a generation, and go on with other settings")
    fork.add_argument("--at", type=int, required=True, metavar="GENERATION", help="the last to keep, from 0")
    add_method(fork)
    _operation(fork)

    study = command("study", "file", "run tasks x arms x seeds at matched budgets, and compare the arms")
    _scoring(study, "for the runs, the tables and the plot (default: traces/STUDY)")
    add = study.add_argument
    add("--task", action="append", dest="tasks", metavar="TASK", help="replaces the file's; may be repeated")
    add("--no-train", action="store_false", dest="train", help="only score and tabulate what is there")
    _machine(study)
    _designer(add, "for the arms that name no designer", "each run")

    compare = command("compare", "runs", "set runs side by side")
    _scoring(compare, "also write the tables and the plot there")
    return parser


def parse(argv: Sequence[str] | None) -> tuple[str, dict[str, Any]]:
    """The command, and the keyword arguments of its function in `api`."""
    arguments = vars(_parser().parse_args(argv))
    if own := {
        agent: {"llm": arguments.pop(f"{agent}_llm")} for agent in _AGENTS if f"{agent}_llm" in arguments
    }:
        arguments["agents"] = own
    return arguments.pop("command"), arguments
