"""A runtime whose jobs meet the fate that their task's name gives, and a program that sends each to Ray."""

import json
import sys
import time

import anyio

from agentloop.agents import cluster
from agentloop.agents.executor import WorkerLostError
from agentloop.agents.journal import SuspensionError
from agentloop.events.jobs import EstimateJob, JobFailed
from agentloop.events.settings import Operations
from agentloop.problem.source import TaskSource

NAME = "tests.agents.cluster_faults"


def run_job(source, job, models, *, progress, **_):
    progress(0.25)
    if source.file_name == "raises":
        raise FileNotFoundError(2, "No such file", "/a/path")
    if source.file_name == "hangs":
        time.sleep(600)
    return JobFailed(reason=source.file_name), models[job.model][::-1]


async def attempt(fate, runtime=NAME):
    worker, told = cluster.RayWorker(Operations(), runtime, patience=2), []
    source, job = TaskSource(file_name=fate, text=""), EstimateJob(model="m", peers=())
    try:
        result, weights = await worker.run(source, job, {"m": b"ab" * 10**6}, told.append)
    except (WorkerLostError, SuspensionError) as error:
        return f"{type(error).__name__}: {error}"
    return [result.reason, weights == b"ba" * 10**6, told]


async def main():
    cluster.join(sys.argv[1], "auto")
    # The cluster has two cores, so the third job runs only if the first two gave theirs back.
    found = [await attempt(fate) for fate in ("raises", "hangs", "ends")]
    found.append(await attempt("ends", "no_such_runtime"))
    cluster._code_hash = lambda: "another"
    found.append(await attempt("ends"))
    print(json.dumps(found), file=sys.stderr)


if __name__ == "__main__":
    anyio.run(main)
