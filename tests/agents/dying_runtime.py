"""The real runtime, whose first training is killed once it is under way.

Run as a program, it is the command line with this runtime on Ray.
"""

import os
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

NAME = "tests.agents.dying_runtime"


def run_job(*arguments, progress, **options):
    from agentloop.pinn import jobs

    def report_or_die(fraction):
        progress(fraction)
        with suppress(FileExistsError):
            (Path.home() / "killed").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)

    return jobs.run_job(*arguments, progress=report_or_die, **options)


if __name__ == "__main__":
    from agentloop.agents import cluster
    from agentloop.cli import main

    cluster.RayWorker = partial(cluster.RayWorker, runtime=NAME)
    sys.exit(main())
