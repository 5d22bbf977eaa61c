"""What the machinery around the trainings costs, and what it survives.

    python -m benchmarks.pipeline [calls] [overhead] [replay] [kills] [commands]

Designers and trainings are instant stand-ins. The log, the bus, the agents, the prompts and the policy are
the real ones.
"""

import argparse
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from agentloop import api
from agentloop.agents import calling
from agentloop.agents.process import ProcessWorker
from agentloop.api.replaying import Replay
from agentloop.events.design import Request
from agentloop.events.entry import entry_after
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.evolution.policy import PRESETS
from agentloop.llm.designer import ProviderError
from agentloop.report.summary import Summary
from benchmarks import lifelike
from tests.stand_ins import Stage, entries_of, erratic, start_event, write_log

ENDLESS = {"early_stop": False, "tolerance": 1e-300}
"""Each new best design is still estimated, as by default."""
USUAL_GENERATIONS = 8
PROGRAM = (sys.executable, "-m", "agentloop")


def seconds(
    work: Callable[[], object], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> float:
    def once() -> float:
        begun = clock()
        work()
        return clock() - begun

    return min(once() for _ in range(repeats))


def calls(scratch: Path, _: argparse.Namespace) -> None:
    Stage(call_delay=lambda: 1.0).search(scratch / "calls", **PRESETS["paper"] | {"generations": 1})
    times = {entry.type: entry.time for entry in entries_of(scratch / "calls")}
    took = times["designs_selected"] - times["generation_started"]
    print(f"20 calls of 1 s, from the generation's start to its selection: {took:.2f} s (target 2.5)")


def _lifelike(run: Path, generations: int) -> Summary:
    """Begin or extend a search of `wave` with the default settings and an LLM's prompts."""
    if not run.exists():
        lifelike.begin(run, generations=generations, **ENDLESS)
    return Stage(lifelike.reply, lifelike.run_job).resume(run, generations=generations)


def overhead(scratch: Path, _: argparse.Namespace) -> None:
    # The first run of a process pays for reading the task and building the validators.
    _lifelike(scratch / "warm", 2)
    costs = []
    for generations in (USUAL_GENERATIONS, 10 * USUAL_GENERATIONS):
        run = scratch / f"overhead {generations}"
        searching = seconds(partial(_lifelike, run, generations))
        replaying = seconds(partial(api.replay, run), repeats=3, clock=time.process_time)
        costs.append((len(entries_of(run)), searching, replaying))
    events, searching, _ = costs[0]
    print(
        f"overhead, with the stand-ins: {1e3 * searching / events:.2f} ms an event, over {events} (target 5)"
    )
    ratios = (f"{large / usual:.1f}" for usual, large in zip(*costs, strict=True))
    print("  ten times the generations: {} times the events, {} the search, {} the replay".format(*ratios))


def replay(scratch: Path, options: argparse.Namespace) -> None:
    usual = _lifelike(scratch / "usual", 2 * USUAL_GENERATIONS)
    run, generations, events = scratch / "long", 0, 0
    while events < options.events:
        generations += 1 + (options.events - events) * 2 * USUAL_GENERATIONS // usual.events
        events = _lifelike(run, generations).events
    # In a process of its own, as a user's is.
    before, begun = os.times(), time.perf_counter()
    printed = subprocess.run([*PROGRAM, "replay", run, "--json"], check=True, stdout=subprocess.PIPE).stdout
    wall, after, found = time.perf_counter() - begun, os.times(), Replay.model_validate_json(printed)
    processor = after.children_user + after.children_system - before.children_user - before.children_system
    assert not found.other_policies
    print(
        f"replay of {events:,} events, with {found.decisions:,} decisions and {found.prompts:,} prompts: "
        f"{wall:.1f} s, {processor:.1f} s of CPU (target 10 for 100,000)"
    )
    mix = Counter(entry.type for entry in read_entries(RunFolder(run)))
    print("  " + ", ".join(f"{kind} {count / events:.0%}" for kind, count in mix.most_common(8)))


def _victim(run: Path, seed: int, complaints: Connection) -> None:
    """Resume with real worker processes, and a provider that fails one call in three."""
    os.dup2(complaints.fileno(), sys.stderr.fileno())
    rng = random.Random(seed)

    def reply(request: Request) -> str:
        if rng.random() < 1 / 3:
            raise ProviderError("an outage", retry=rng.random() < 0.95)
        return erratic(request)

    calling.FIRST_BACKOFF = 0.005
    stage = Stage(reply, call_delay=lambda: rng.uniform(0, 0.05))
    backends = replace(stage.backends, worker=partial(ProcessWorker, runtime="tests.stand_ins"))
    api.resume(run, backends=backends, workers=1)


def _strike(run: Path, rng: random.Random) -> bool:
    """Resume the run, and say whether it was still alive to be killed."""
    context = multiprocessing.get_context("forkserver")
    committed, (complaints, stderr) = entries_of(run), context.Pipe(duplex=False)
    victim = context.Process(target=_victim, args=(run, rng.getrandbits(32), stderr))
    victim.start()
    stderr.close()
    # Timed from an event and not from the start, or most kills would meet a worker that is still loading.
    target = len(committed) + rng.randint(0, 30)
    while victim.is_alive() and not list(read_entries(RunFolder(run), target - 1)):
        victim.join(0.01)
    victim.join(rng.uniform(0, 0.02))
    victim.kill()
    victim.join()
    # The workers hold this pipe too, so it ends only when they are gone.
    with complaints:
        assert complaints.poll(30), "a worker outlived its parent"
        assert not (printed := os.read(complaints.fileno(), 4096)), printed.decode()
    assert victim.exitcode in (0, -signal.SIGKILL)
    assert entries_of(run)[: len(committed)] == committed
    return victim.exitcode != 0


def kills(scratch: Path, options: argparse.Namespace) -> None:
    multiprocessing.set_forkserver_preload(["benchmarks.lifelike", "agentloop.api.searching"])
    rng = random.Random(0)
    blows = faults = runs = 0
    while blows < options.kills or faults < options.kills:
        settings, runs = {"seed": runs, "generations": 4}, runs + 1
        calm = Stage(erratic).search(scratch / f"calm {runs}", **settings)
        run = write_log(scratch / f"killed {runs}", [entry_after(None, start_event(**settings), "user")])
        while (status := api.show(run).status) == "suspended":
            blows += _strike(run, rng)
        assert status == "finished"
        seen = Counter((entry.type, entry.key) for entry in entries_of(run))
        assert all(
            count == 1 for (kind, _), count in seen.items() if kind in ("call_answered", "job_finished")
        )
        assert api.replay(run).digest == calm.digest
        faults += sum(count for (kind, _), count in seen.items() if kind == "call_failed")
    print(f"{blows} kills and {faults} provider faults over {runs} runs: nothing lost, every digest the same")


def commands(scratch: Path, _: argparse.Namespace) -> None:
    run = scratch / "commands"
    Stage().search(run, **ENDLESS)
    for target, *arguments in ((0.5, "--help"), (1, "show", run), (1, "tail", run), (3, "replay", run)):
        command = partial(subprocess.run, [*PROGRAM, *arguments], check=True, capture_output=True)
        print(f"{arguments[0]}: {seconds(command, repeats=3):.2f} s (target {target})")

    real = scratch / "interrupted"
    with subprocess.Popen(
        [*PROGRAM, "search", "burgers", "--out", real], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as search:
        next(line for line in search.stderr if b"/train/" in line)
        os.kill(search.pid, signal.SIGINT)
        print(f"Ctrl-C during a real search, until its exit: {seconds(search.communicate):.2f} s (target 2)")


def main() -> None:
    parts = {part.__name__: part for part in (calls, overhead, replay, kills, commands)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--events", type=int, default=100_000, help="in the long log")
    parser.add_argument("--kills", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or parts:
            parts[name](Path(scratch), options)


if __name__ == "__main__":
    main()
