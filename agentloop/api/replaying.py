"""Verifying a run from its log."""

import itertools
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson
from pydantic import ValidationError

from agentloop import children
from agentloop.agents.coordinator import read_reply
from agentloop.api.reading import collector_paused
from agentloop.errors import InputError
from agentloop.events.entry import DECISION_TYPES, DamagedLogError, Entry, encode
from agentloop.events.folder import RunFolder
from agentloop.events.jobs import Trained
from agentloop.events.log import length, read_entries
from agentloop.events.types import CallSent, Event, JobFinished, RunOpened
from agentloop.evolution import policy
from agentloop.evolution.decisions import decide
from agentloop.evolution.fold import Fold, check_link
from agentloop.evolution.state import State
from agentloop.llm.prompts import PromptKit, render
from agentloop.record import Record

if TYPE_CHECKING:
    from agentloop.api.hosting import Backends

SHARED_FROM = 20_000
"""Events. A log this long is verified by two processes."""


class Replay(Record):
    """What was found to agree. A difference is raised as `DamagedLogError`, which names its event."""

    digest: str
    events: int
    ended: bool
    """If not, the run is under way or suspended, or its log was cut short: the chain cannot tell."""
    decisions: int
    prompts: int
    models: int
    retrained: int
    other_policies: tuple[str, ...]
    """Under these, the chain was checked and the run rebuilt, but no decision or prompt was recomputed."""


class Done(NamedTuple):
    entry: Entry
    state: State
    event: JobFinished


def replay(run: str | Path, *, retrain: bool = False, backends: "Backends | None" = None) -> Replay:
    """Recompute every decision and prompt from the recorded results. With `retrain`, every job too."""
    folder = RunFolder(Path(run))
    events = length(folder)
    if events < SHARED_FROM or retrain:
        return _verify(folder, retrain=retrain, backends=backends)
    # A second process takes the later part. It must first fold the earlier one, so its part is the smaller.
    split = round(0.62 * events)
    command = children.command(__name__, str(folder.path), str(split))
    with subprocess.Popen(command, env=children.environment(), stdout=subprocess.PIPE) as second:
        try:
            early, printed = _verify(folder, until=split), second.communicate()[0]
        finally:
            second.kill()
    # It prints nothing if it finds a difference. Going over its part again raises that here.
    late = Replay.model_validate_json(printed) if printed else _verify(folder, after=split)
    counts = ("decisions", "prompts", "models")
    return late.model_copy(update={name: getattr(early, name) + getattr(late, name) for name in counts})


@collector_paused()
def _verify(
    folder: RunFolder,
    after: int = 0,
    until: int | None = None,
    retrain: bool = False,
    backends: "Backends | None" = None,
) -> Replay:
    """Fold the log up to `until`, and check the events that come `after` a position."""
    entries = itertools.islice(read_entries(folder), until)
    fold = Fold(next(entries, None))
    decisions = prompts = models = 0
    other_policies: dict[str, None] = {}
    kit: PromptKit | None = None
    jobs: list[Done] = []
    for entry in entries:
        if kit and entry.seq > after and entry.type in DECISION_TYPES:
            fold.add(entry, _recomputed(entry, fold))
            decisions += 1
            continue
        event = fold.add(entry)
        if isinstance(event, RunOpened):
            kit = _kit(entry, event) if event.policy == policy.policy_version() else None
            other_policies |= {} if kit else {event.policy: None}
        elif entry.seq <= after:
            continue
        elif isinstance(event, CallSent) and kit and event.prompt:
            if render(kit, fold.state.calls[event.key].request) != event.prompt:
                raise DamagedLogError(entry, "holds another prompt than its request gives")
            prompts += 1
        elif isinstance(event, JobFinished):
            if isinstance(event.result, Trained):
                _check_model(entry, folder, event.result.model)
                models += 1
            if retrain:
                jobs.append(Done(entry, fold.state, event))
    return Replay(
        digest=fold.digest.hexdigest(),
        events=fold.last.seq,
        ended=fold.state.ending is not None,
        decisions=decisions,
        prompts=prompts,
        models=models,
        retrained=_retrain(folder, jobs, backends) if retrain else 0,
        other_policies=tuple(other_policies),
    )


def _kit(entry: Entry, event: RunOpened) -> PromptKit:
    try:
        return PromptKit.model_validate(event.prompt_kit)
    except ValidationError as error:
        raise DamagedLogError(entry, "holds no prompt kit") from error


def _recomputed(entry: Entry, fold: Fold) -> Event:
    expected = decide(fold.state, read_reply)
    # Equal text is the usual case, and saves decoding the entry.
    if expected and encode(expected) == entry.payload:
        return expected
    check_link(entry, fold.last)
    if expected is None:
        raise DamagedLogError(entry, "was decided when no decision was due")
    _compare(entry, entry.event(), expected, "the policy decides")
    return expected


def _compare(entry: Entry, logged: Event, expected: Event, source: str) -> None:
    if encode(logged) != encode(expected):
        path, ours, theirs = _first_difference(orjson.loads(encode(logged)), orjson.loads(encode(expected)))
        raise DamagedLogError(
            entry, f"differs in {path[1:]}: the log has {ours!r:.120}, {source} {theirs!r:.120}"
        )


def _first_difference(logged: Any, expected: Any, path: str = "") -> tuple[str, Any, Any]:
    if isinstance(logged, list) and isinstance(expected, list):
        logged, expected = dict(enumerate(logged)), dict(enumerate(expected))
    if isinstance(logged, dict) and isinstance(expected, dict):
        # A model's hash differs whenever anything does, and says least.
        for name in sorted(logged | expected, key=lambda name: name == "model"):
            if logged.get(name) != expected.get(name):
                return _first_difference(logged.get(name), expected.get(name), f"{path}.{name}")
    return path, logged, expected


def _check_model(entry: Entry, folder: RunFolder, model: str) -> None:
    try:
        folder.load_model(model)
    except InputError as error:
        raise DamagedLogError(entry, f"lacks its model: {error}") from error


def _retrain(folder: RunFolder, jobs: list[Done], backends: "Backends | None") -> int:
    """Run each job that succeeded again, with the device and the threads that it had."""
    from agentloop.api.hosting import DEFAULT_BACKENDS
    from agentloop.api.retraining import run_again

    succeeded = [job for job in jobs if job.event.result.kind != "failed"]
    results = run_again(
        folder, [(job.state, job.event.key) for job in succeeded], backends or DEFAULT_BACKENDS
    )
    for job, result in zip(succeeded, results, strict=True):
        _compare(
            job.entry, job.event, JobFinished(key=job.event.key, result=result), "running it again gives"
        )
    return len(succeeded)


if __name__ == "__main__":
    with suppress(DamagedLogError, InputError):
        print(_verify(RunFolder(Path(sys.argv[1])), after=int(sys.argv[2])).model_dump_json())
