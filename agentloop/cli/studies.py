"""The commands that set runs side by side: their flags, and what they print."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentloop import api


def add_studies(add_parser: Callable[..., ArgumentParser]) -> None:
    def command(name: str, description: str) -> ArgumentParser:
        return add_parser(name, help=description, description=description, argument_default=SUPPRESS)

    study = command("study", "run tasks x arms x seeds at matched budgets, and compare the arms")
    study.add_argument("file", metavar="STUDY.toml", type=Path)
    compare = command("compare", "set runs side by side")
    compare.add_argument("runs", metavar="RUN", type=Path, nargs="+")


def study(**arguments: Any) -> int:
    api.study(**arguments)
    return 0


def compare(**arguments: Any) -> int:
    api.compare(**arguments)
    return 0
