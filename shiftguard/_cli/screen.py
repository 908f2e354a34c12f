"""Results go to standard output, and all else to standard error."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from shiftguard._core.files import redact
from shiftguard._core.phrases import without_cells
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.outline import Summary

#: In a step of the progress, the name of a period, which is a value of the time column.
_PERIOD_NAME = re.compile(r"(?<=\d): .*| \d{4}-\d\d(?:[-T :]\d\d)*")
#: The width of the progress bar, in characters.
_BAR = 30


def write(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # A reader such as `head` has had enough. The exit code must still tell the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def write_json(content: object) -> None:
    write(json.dumps(content, indent=2, allow_nan=False))


def write_summary(summary: Summary, *, as_markdown: bool = False) -> None:
    if as_markdown:
        from shiftguard._report.forms.markdown import markdown

        write(markdown(summary).rstrip())
    elif sys.stdout.isatty() or os.environ.get("FORCE_COLOR"):
        from shiftguard._report.forms.terminal import show

        show(summary, Console(width=min(Console().width, 110)))
    else:
        from shiftguard._report.forms.plain_text import plain_text

        write(plain_text(summary))


def note(text: str) -> None:
    print(printable(redact(text)), file=sys.stderr, flush=True)


def warn(text: str, *, values: bool) -> None:
    note(f"shiftguard: warning: {text if values else without_cells(text)}")


@contextmanager
def progress(*, quiet: bool, values: bool = True) -> Iterator[Callable[[str], None]]:
    """A line per step in a log. In a terminal a spinner, with a bar where the steps are counted."""

    def said(step: str) -> str:
        return printable(redact(step if values else _PERIOD_NAME.sub(" …", step)))

    if quiet:
        yield lambda step: None
    elif sys.stderr.isatty():
        with Console(stderr=True).status("starting") as status:
            yield lambda step: status.update(_with_bar(said(step)))
    else:
        yield lambda step: note(f"shiftguard: {said(step)}")


def _with_bar(step: str) -> Text:
    count = re.match(r"\w+ (\d+) of (\d+)", step)
    if count is None:
        return Text(step)
    done = _BAR * (int(count[1]) - 1) // int(count[2])
    return Text.assemble(("#" * done, "green"), ("-" * (_BAR - done), "dim"), " ", step)
