"""The commands that set runs side by side: their flags, and what they print."""

import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentloop import api
from agentloop.report.plain import plain, plain_json

if TYPE_CHECKING:
    from agentloop.report.comparison import Comparison


def add_studies(add_parser: Callable[..., ArgumentParser]) -> None:
    def command(name: str, description: str, out: str) -> Callable[..., object]:
        add = add_parser(
            name, help=description, description=description, argument_default=SUPPRESS
        ).add_argument
        add("--out", type=Path, metavar="DIR", help=out)
        add("--references", type=Path, metavar="DIR", help="score TASK by DIR/TASK.fine.csv or DIR/TASK.csv")
        add("--json", action="store_true", default=False, help="print JSON")
        return add

    add = command(
        "study",
        "run tasks x arms x seeds at matched budgets, and compare the arms",
        "for the runs, the tables and the plot (default: traces/STUDY)",
    )
    add("file", metavar="STUDY.toml", type=Path)
    add(
        "--task",
        action="append",
        dest="tasks",
        metavar="TASK",
        help="in place of the file's; may be repeated",
    )
    add("--no-train", action="store_false", dest="train", help="only score and tabulate what is there")
    add("--workers", type=int, help="trainings at a time on the CPU (default: the cores)")
    add("--device", help="cpu (the default), cuda, cuda:N or auto")
    add("--llm", metavar="PROVIDER:MODEL", help="for the arms that name no designer")
    add("--base-url", metavar="URL", help="the address of the provider's server")
    add("--max-cost", type=float, metavar="USD", help="a hard cap for each run")
    add("--max-tokens", type=int, help="a hard cap for each run")

    add = command("compare", "set runs side by side", "also write the tables and the plot there")
    add("runs", metavar="RUN", type=Path, nargs="+")


def _print(comparison: "Comparison", json: bool) -> None:
    from agentloop.report.comparison_tables import markdown

    print(plain_json(comparison.model_dump_json()) if json else markdown(comparison))


def study(json: bool, **arguments: Any) -> int:
    folder, comparison, unfinished = api.study(progress=sys.stderr, **arguments)
    _print(comparison, json)
    print(plain(f"The tables and the plot are in {folder}."), file=sys.stderr)
    if unfinished:
        print(f"agentloop: {unfinished} runs have not ended. To go on, run the study again.", file=sys.stderr)
    return int(unfinished > 0 and arguments.get("train", True))


def compare(json: bool, **arguments: Any) -> int:
    _print(api.compare(**arguments), json)
    return 0
