"""The command line. Nothing but argparse loads until a command runs, so that help is instant."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext

from shiftguard._cli.arguments import complain, parser
from shiftguard._core.errors import ShiftguardError

CRASHED = 1
WRONG_CALL = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    values = vars(arguments).get("values", True)
    try:
        from shiftguard._cli import commands, screen
        from shiftguard._report.privacy import errors_without_values

        with warnings.catch_warnings(), nullcontext() if values else errors_without_values():
            warnings.showwarning = lambda text, *_, **__: screen.warn(str(text), values=values)
            return getattr(commands, arguments.command)(arguments) or 0
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    except ShiftguardError as error:
        names = [
            *(vars(arguments).get("ignore") or ()),
            *(vars(arguments).get("categorical") or ()),
        ]
        is_list = any("," in name and name in str(error) for name in names)
        complain(f"{error}\nFor several columns, repeat the option." if is_list else str(error))
        return WRONG_CALL
    except Exception as error:
        if os.environ.get("SHIFTGUARD_DEBUG"):
            raise
        complain(f"{type(error).__name__}: {error}\nSet SHIFTGUARD_DEBUG=1 to see where.")
        return CRASHED
