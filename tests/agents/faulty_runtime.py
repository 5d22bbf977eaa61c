"""A runtime for real worker processes, whose first designs meet the fate that the environment names.

Run as a program, it is the command line with this runtime and the stand-in designer.
"""

import os
import signal
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentloop import api
from agentloop.agents.process import ProcessWorker
from agentloop.cli import main
from tests import stand_ins

NAME = "tests.agents.faulty_runtime"


def run_job(source, job, models, *, progress, **_):
    notes = Path(os.environ["NOTES"])
    (notes / f"pid-{os.getpid()}").touch()
    print("libraries print")
    fate = os.environ.get("FATE")
    if fate == "slow":
        time.sleep(float(os.environ["SECONDS_A_JOB"]))
    elif str(getattr(job, "seed", None)) == os.environ.get("DOOMED_SEED"):
        if fate == "killed once" and not (notes / "killed").exists():
            (notes / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        elif fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fate == "raises":
            raise FileNotFoundError(2, "No such file", str(notes))
        elif fate == "hangs":
            time.sleep(600)
        elif fate == "plods":
            for _ in range(30):
                time.sleep(0.1)
                progress(0.5)
    return stand_ins.run_job(source, job, models)


def backends(runtime=NAME, **options):
    return replace(stand_ins.Stage().backends, worker=partial(ProcessWorker, runtime=runtime, **options))


if __name__ == "__main__":
    api.resume = partial(api.resume, backends=backends())
    sys.exit(main())
