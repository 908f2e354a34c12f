"""Compare the names of columns as a person would."""

from __future__ import annotations

import unicodedata


def folded(name: object) -> str:
    """A column's name without what saving it may change: case, padding and Unicode form."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()
