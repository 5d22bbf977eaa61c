"""Each command calls `api` and prints: results to stdout, everything else to stderr."""

import csv
import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentloop import api
from agentloop.agents.journal import SuspensionError
from agentloop.errors import InputError
from agentloop.events.entry import DamagedLogError
from agentloop.events.folder import StorageError
from agentloop.record import Record
from agentloop.report.plain import fitted, plain, plain_json
from agentloop.report.result import full_report, outcome, trains_one_design
from agentloop.report.summary import Summary

if TYPE_CHECKING:
    from agentloop.report.comparison import Comparison

_LISTED_OUTSIDE = 10


def run_command(command: str, arguments: dict[str, Any]) -> int:
    try:
        return _COMMANDS[command](**arguments)
    except (InputError, DamagedLogError, StorageError, SuspensionError) as error:
        _note(f"agentloop: {error}")
        return 2 if isinstance(error, InputError) else 1


def _note(text: str) -> None:
    print(plain(text), file=sys.stderr)


def _print_json(value: Record) -> None:
    print(plain_json(value.model_dump_json()))


def _check(task: str) -> int:
    report = api.check(task)
    print(plain("\n".join(report.understood)))
    for warning in report.warnings:
        print(plain(f"Warning: {warning}"))
    if report.errors:
        raise InputError("\n".join(report.errors))
    return 0


def _narrated(work: Callable[..., Any], **arguments: Any) -> Any:
    # Ray prints its notices to stdout.
    with redirect_stdout(sys.stderr):
        return work(progress=sys.stderr, **arguments)


def _writing(name: str) -> Callable[..., int]:
    def command(json: bool, **arguments: Any) -> int:
        folder, summary = _narrated(getattr(api, name), signals=True, **arguments)
        if json:
            _print_json(summary)
        else:
            print(fitted(outcome(summary), sys.stdout))
        if summary.status != "finished" and json:
            _note(f"agentloop: {summary.status}. {summary.reason}")
        if folder:
            _note(_next_step(folder, summary, arguments))
        return 0 if summary.status == "finished" else 1

    return command


def _next_step(folder: Path, summary: Summary, arguments: dict[str, Any]) -> str:
    run, status = shlex.quote(str(folder)), summary.status
    if status == "finished":
        uses = {
            f"report {run}": "plots, lineage and prompts, as one HTML file",
            f"predict {run} POINTS.csv": "the solution at your points",
            f"export {run}": "for ParaView, or for PyTorch alone",
        }
        width = max(map(len, uses))
        return "\n  ".join(("Next:", *(f"agentloop {line:{width}}  # {use}" for line, use in uses.items())))
    if status == "failed" and trains_one_design(summary):
        return "Change the design or its budget, and train again."
    if status == "failed":
        return (
            f"To give another designer a chance: agentloop resume {run} --llm PROVIDER:MODEL\n"
            "If no design fits the budget, search again with a higher --effort or more --steps."
        )
    # An address in a log is not trusted with a key, so the command gives it again.
    repeated = {"--base-url": arguments.get("base_url"), "--settings": arguments.get("settings_file")}
    repeated["--ray"] = arguments.get("ray")
    flags = [f" {flag} {shlex.quote(str(value))}" for flag, value in repeated.items() if value]
    return f"To go on: agentloop resume {run}{''.join(flags)}"


def _show(run: Path, json: bool) -> int:
    summary = api.show(run)
    if json:
        _print_json(summary)
    else:
        print(fitted(full_report(summary), sys.stdout))
    return 0


def _tail(json: bool, **arguments: Any) -> int:
    from agentloop.report.trace import Trace

    trace = Trace(sys.stdout, as_json=json)
    for entry in api.tail(**arguments):
        trace.write(entry)
    return 0


def _replay(json: bool, **arguments: Any) -> int:
    found = api.replay(**arguments)
    if found.other_policies:
        _note(
            f"Another policy ({', '.join(found.other_policies)}) decided this run, or part of it. "
            "There the chain was checked and the run rebuilt, but decisions and prompts were not recomputed."
        )
    if not found.ended:
        _note(f"The log stops at event {found.events}, before the end of its run.")
    if json:
        _print_json(found)
    else:
        print(
            f"The run replays: {found.events} events, {found.decisions} decisions, {found.prompts} prompts, "
            f"{found.models} models and {found.retrained} jobs run again agree.\nDigest: {found.digest}"
        )
    return 0


def _predict(**arguments: Any) -> int:
    table = csv.writer(sys.stdout, lineterminator="\n")
    count = outside = 0
    listed: list[int] = []
    for columns, rows, inside in api.predict(**arguments):
        if count == 0:
            table.writerow(map(plain, columns))
        table.writerows(rows.tolist())
        beyond = (~inside).nonzero()[0] + count + 1
        listed += beyond[: _LISTED_OUTSIDE - len(listed)].tolist()
        count, outside = count + len(rows), outside + len(beyond)
    if outside:
        _note(
            f"Warning: {outside} of {count} points lie outside the region, where the values mean nothing: "
            f"points {', '.join(map(str, listed))}{', ...' * (outside > len(listed))}"
        )
    return 0


def _saving(name: str) -> Callable[..., int]:
    def command(**arguments: Any) -> int:
        print(plain(str(getattr(api, name)(**arguments))))
        return 0

    return command


def _print_comparison(comparison: "Comparison", json: bool) -> None:
    from agentloop.report.comparison_tables import markdown

    if json:
        _print_json(comparison)
    else:
        print(markdown(comparison))


def _study(json: bool, **arguments: Any) -> int:
    folder, comparison, unfinished = _narrated(api.study, **arguments)
    _print_comparison(comparison, json)
    _note(f"The tables and the plot are in {folder}.")
    if unfinished:
        _note(f"agentloop: {unfinished} runs have not ended. To go on, run the study again.")
    return int(unfinished > 0 and arguments.get("train", True))


def _compare(json: bool, **arguments: Any) -> int:
    _print_comparison(api.compare(**arguments), json)
    return 0


_COMMANDS: dict[str, Callable[..., int]] = {
    "check": _check,
    "show": _show,
    "tail": _tail,
    "replay": _replay,
    "predict": _predict,
    **{name: _saving(name) for name in ("report", "export")},
    "study": _study,
    "compare": _compare,
    **{name: _writing(name) for name in ("search", "train", "resume", "fork")},
}
