"""The command line. Nothing but argparse loads until a command runs, so that help is instant."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from shiftguard._cli.arguments import complain, parser
from shiftguard._errors import ShiftguardError

CRASHED = 1
WRONG_CALL = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    try:
        from shiftguard._cli import commands

        return int(getattr(commands, arguments.command)(arguments))
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    except ShiftguardError as error:
        complain(str(error))
        return WRONG_CALL
    except Exception as error:
        if os.environ.get("SHIFTGUARD_DEBUG"):
            raise
        complain(f"{type(error).__name__}: {error}\nSet SHIFTGUARD_DEBUG=1 to see where.")
        return CRASHED
