"""Name a past state of a Delta or an Iceberg table, after a `#` in its location."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from shiftguard._core.errors import InputError

_WANTED = re.compile(r"(.*)#(version|snapshot|as_of)=([^/#]*?)(?:&schema=(\d+))?", re.DOTALL)


@dataclass(frozen=True)
class Wanted:
    """With neither field, the table as it is now."""

    #: Delta's version, or the id of Iceberg's snapshot.
    number: int | None = None
    time: datetime | None = None
    #: The id of the Iceberg schema to read in, if not the snapshot's own.
    schema: int | None = None


def split_wanted(text: str) -> tuple[str, Wanted]:
    """The location without its `#version=7` or the like, and the state that this asks for."""
    match = _WANTED.fullmatch(text)
    if match is None:
        return text, Wanted()
    place, word, value, schema = match.groups()
    try:
        if word != "as_of":
            number = int(value if value.strip().isdigit() else "")  # No sign is allowed.
            return place, Wanted(number=number, schema=int(schema) if schema else None)
        time = datetime.fromisoformat(value.strip())
        return place, Wanted(time=time if time.tzinfo else time.replace(tzinfo=UTC))
    except ValueError:
        example = "a time such as 2025-06-01T00:00Z" if word == "as_of" else "a whole number"
        raise InputError(f"#{word}= takes {example}, and was given {value!r}.") from None
