"""The command line. It loads nothing heavy until its arguments are parsed."""

import os
import sys
from collections.abc import Sequence

from agentloop.cli.arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 2 for bad input, and 1 for anything else."""
    command, arguments = parse(argv)
    try:
        from agentloop.cli.commands import run_command

        status = run_command(command, arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        print("agentloop: interrupted.", file=sys.stderr)
        return 1
