"""Run the program as a user would, and read what it left."""

import subprocess
import sys
from pathlib import Path

from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries

SMALL_SEARCH = ("search", "wave", "--trainings", 1, "--workers", 1, "--no-polish", "--json")


def agentloop(*arguments):
    command = [Path(sys.executable).with_name("agentloop"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def events(run, *kinds):
    logged = (entry.event() for entry in read_entries(RunFolder(run)))
    return [event for event in logged if isinstance(event, kinds)]
