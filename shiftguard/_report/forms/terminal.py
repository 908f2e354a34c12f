"""The summary in a terminal: its plain text, wrapped and in colour.

It reaches Rich as `Text`, which Rich never reads as markup.
"""

from __future__ import annotations

import re
import textwrap

from rich.console import Console
from rich.text import Text

from shiftguard._report.forms.plain_text import text_lines
from shiftguard._report.wording.escaping import Code
from shiftguard._report.wording.outline import Summary

_STATES = {
    "green": "pass",
    "yellow": "reweight|silent|waiting|notice",
    "magenta": "update",
    "red": "block|error|timed out|rejected|unreadable",
    "blue": "allowed|promoted",
}
#: The headline, the title of each section, and the labels that a reader must not miss.
_BOLD = r"(?m)\A.*|(?<=\n\n)\w.*(?=\n  )|^(Next|Notice):"
#: What stands before a line's running text: its indent, a bullet, or a table's other columns.
_LEAD = re.compile(r"(.*  )?(- )?")


def show(summary: Summary, console: Console) -> None:
    text = Text("\n".join(_wrapped(line, console.width) for line in text_lines(summary)))
    text.highlight_regex(_BOLD, "bold")
    text.highlight_regex("`[^`]+`", "cyan")
    for colour, states in _STATES.items():
        text.highlight_regex(rf"\A(?i:{states})", f"reverse {colour}")  # The badge.
        text.highlight_regex(rf"(?<=  )({states})(?=  |\n)", colour)  # A cell of a table.
    console.print(text, soft_wrap=True)


def _wrapped(line: str, width: int) -> str:
    lead = len(line) - len(_LEAD.sub("", line, count=1))
    if isinstance(line, Code) or lead > 0.75 * width:  # Or there is no room for the text.
        return line
    return textwrap.fill(line, width, subsequent_indent=" " * lead, break_on_hyphens=False)
