"""What the machinery around the trainings costs, and what it survives.

    python -m benchmarks.pipeline [calls] [overhead] [replay] [kills] [commands]

Designers and trainings are the tests' instant stand-ins. The log, the bus, the agents, the prompts and the
policy are the real ones.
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
from pathlib import Path

from agentloop import api
from agentloop.agents import calling
from agentloop.agents.process import ProcessWorker
from agentloop.events.design import Request
from agentloop.events.entry import entry_after
from agentloop.evolution.policy import PRESETS
from agentloop.llm.designer import ProviderError
from tests.stand_ins import Stage, entries_of, erratic, start_event, write_log

ENDLESS = {"early_stop": False, "tolerance": None}
USUAL_GENERATIONS = 8
DESIGNERS = {"without prompts": False, "with prompts": True}


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    def once() -> float:
        begun = time.perf_counter()
        work()
        return time.perf_counter() - begun

    return min(once() for _ in range(repeats))


def calls(scratch: Path, _: argparse.Namespace) -> None:
    Stage(call_delay=lambda: 1.0).search(scratch / "calls", **PRESETS["paper"] | {"generations": 1})
    times = {entry.type: entry.time for entry in entries_of(scratch / "calls")}
    took = times["designs_selected"] - times["generation_started"]
    print(f"20 calls of 1 s, from the generation's start to its selection: {took:.2f} s (target 2.5)")


def overhead(scratch: Path, _: argparse.Namespace) -> None:
    for name, llm in DESIGNERS.items():
        costs = []
        for generations in (USUAL_GENERATIONS, 10 * USUAL_GENERATIONS):
            run = scratch / f"overhead {name} {generations}"
            searching = seconds(partial(Stage(llm=llm).search, run, generations=generations, **ENDLESS))
            costs.append((len(entries_of(run)), searching, seconds(partial(api.replay, run), repeats=3)))
        events, searching, _ = costs[0]
        print(f"overhead {name}: {1e3 * searching / events:.2f} ms an event, over {events} (target 5)")
        ratios = (f"{large / usual:.1f}" for usual, large in zip(*costs, strict=True))
        print(
            "  ten times the generations: {} times the events, {} the search, {} the replay".format(*ratios)
        )


def replay(scratch: Path, options: argparse.Namespace) -> None:
    for name, llm in DESIGNERS.items():
        usual = Stage(llm=llm).search(scratch / f"usual {name}", generations=USUAL_GENERATIONS, **ENDLESS)
        run, generations = scratch / f"long {name}", options.events * USUAL_GENERATIONS // usual.events
        summary = Stage(llm=llm).search(run, generations=generations, **ENDLESS)
        while summary.events < options.events:
            generations += 1 + generations * (options.events - summary.events) // summary.events
            summary = Stage(llm=llm).resume(run, generations=generations)
        took = seconds(partial(api.replay, run))
        print(f"replay of {summary.events:,} events {name}: {took:.1f} s (target 10 for 100,000)")


def _victim(run: Path, seed: int, ready: "multiprocessing.synchronize.Event") -> None:
    """Resume with real worker processes, and a provider that fails one call in five."""
    rng = random.Random(seed)

    def reply(request: Request) -> str:
        if rng.random() < 0.2:
            raise ProviderError("an outage", retry=rng.random() < 0.95)
        return erratic(request)

    calling.FIRST_BACKOFF = 0.005
    stage = Stage(reply, call_delay=lambda: rng.uniform(0, 0.05))
    backends = replace(stage.backends, worker=partial(ProcessWorker, runtime="tests.stand_ins"))
    ready.set()
    api.resume(run, backends=backends, workers=1)


def kills(scratch: Path, options: argparse.Namespace) -> None:
    rng, context = random.Random(0), multiprocessing.get_context("spawn")
    blows = faults = runs = 0
    while blows < options.kills:
        settings, runs = {"seed": runs, "generations": 4}, runs + 1
        calm = Stage(erratic).search(scratch / f"calm {runs}", **settings)
        run = write_log(scratch / f"killed {runs}", [entry_after(None, start_event(**settings), "user")])
        while api.show(run).status != "finished":
            committed, ready = entries_of(run), context.Event()
            victim = context.Process(target=_victim, args=(run, rng.getrandbits(32), ready))
            victim.start()
            ready.wait()
            victim.join(rng.expovariate(1 / 0.4))
            blows += victim.is_alive()
            victim.kill()
            victim.join()
            assert entries_of(run)[: len(committed)] == committed
        seen = Counter((entry.type, entry.key) for entry in entries_of(run))
        assert all(
            count == 1 for (kind, _), count in seen.items() if kind in ("call_answered", "job_finished")
        )
        assert api.replay(run).digest == calm.digest
        faults += sum(count for (kind, _), count in seen.items() if kind == "call_failed")
    print(f"{blows} kills and {faults} provider faults over {runs} runs: nothing lost, every digest the same")


def commands(scratch: Path, _: argparse.Namespace) -> None:
    run, program = scratch / "commands", [sys.executable, "-m", "agentloop"]
    Stage().search(run, **ENDLESS)
    for target, *arguments in ((0.5, "--help"), (1, "show", run), (1, "tail", run), (3, "replay", run)):
        command = partial(subprocess.run, [*program, *arguments], check=True, capture_output=True)
        print(f"{arguments[0]}: {seconds(command, repeats=3):.2f} s (target {target})")

    real = scratch / "interrupted"
    with subprocess.Popen(
        [*program, "search", "burgers", "--out", real], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL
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
