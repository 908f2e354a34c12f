"""Users' text, made fit to show in any medium.

In a sentence, names and values stand in `backticks`. Renderers escape the text on both sides of
a backtick, so a value that holds one can only change a font.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from html import escape

from markupsafe import Markup

_CODE_SPAN = re.compile(r"`([^`]+)`")
#: A relative or a web address. Any other scheme, such as `javascript:`, could run something.
_SAFE_LINK = re.compile(r"https?://|[\w.%~+-]*(?:[/?#]|$)")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)")
_JOINERS = "\u200c\u200d"  # Part of ordinary spelling in several scripts.


class Code(str):
    """Text that is one name, value or rule from end to end, whatever it holds."""


def printable(text: str, limit: int = 2_000) -> str:
    """One line of bounded length, with control and direction characters spelled out."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(
        each if each.isprintable() or each in _JOINERS else ascii(each)[1:-1] for each in text
    )


def code(value: object, limit: int = 80) -> Code:
    return Code(printable(str(value), limit) or '""')


def safe_link(address: str | None) -> str | None:
    return address if address and _SAFE_LINK.match(address) else None


def as_html(text: str) -> Markup:
    """The text with its names set as code, and its dates marked to be kept on one line."""
    parts = (
        f"<code>{escape(part)}</code>" if is_code else _DATE.sub(r"<time>\1</time>", escape(part))
        for part, is_code in pieces(text)
    )
    return Markup("".join(parts))


def pieces(text: str) -> Iterator[tuple[str, bool]]:
    """The text's printable parts, each with whether it is code."""
    if isinstance(text, Code):
        yield str(text), True
        return
    for position, part in enumerate(_CODE_SPAN.split(printable(text))):
        if part:
            yield part, position % 2 == 1
