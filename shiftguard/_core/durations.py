"""Lengths of time as users write them, and as messages say them.

Weeks and months follow the calendar, so they are kept apart from steps of a fixed number of
seconds.
"""

from __future__ import annotations

import re
from datetime import timedelta
from numbers import Integral

from shiftguard._core.errors import InputError
from shiftguard._core.phrases import counted

DAY = 86_400.0
HOUR = 3600.0
_SECONDS = {
    "month": 30.436875 * DAY,
    "week": 7 * DAY,
    "day": DAY,
    "hour": HOUR,
    "minute": 60.0,
    "second": 1.0,
}
#: Each unit's spellings, in capitals, and its length in one of NumPy's units.
_UNITS = {
    ("S", "SEC", "SECOND"): (1, "s"),
    ("MIN", "MINUTE"): (60, "s"),
    ("H", "HOUR"): (3600, "s"),
    ("D", "DAY"): (86_400, "s"),
    ("W", "WEEK"): (1, "W"),
    ("M", "MS", "ME", "MO", "MONTH"): (1, "M"),
    ("Q", "QS", "QE", "QUARTER"): (3, "M"),
    ("Y", "YS", "YE", "YEAR"): (12, "M"),
}
#: A count, and what it counts: rows, seconds ("s"), calendar weeks ("W") or calendar months ("M").
Step = tuple[int, str]


def parse_every(every: object) -> Step:
    if isinstance(every, timedelta) and every >= timedelta(seconds=1):
        return int(every.total_seconds()), "s"
    text = str(every) if isinstance(every, str | Integral) else ""
    # A lower-case m or ms could mean minutes or milliseconds as well as months.
    match = re.fullmatch(r"\s*([0-9]{0,9})\s*([A-Za-z]*)\s*", text)
    if match and any(match.groups()) and match[2] not in ("m", "ms") and int(match[1] or 1) > 0:
        count = int(match[1] or 1)
        unit = match[2].upper()
        if unit in ("", "ROWS"):
            return count, "rows"
        for spellings, (length, base) in _UNITS.items():
            if unit in spellings or unit.removesuffix("S") in spellings:
                return count * length, base
    raise InputError(
        f"every={every!r} must be a number of rows, or a period such as '30min', '12h', '7D', "
        "'W' (weeks from Monday), 'M' (months), 'Q' or 'Y'."
    )


def seconds_in(step: Step) -> float:
    """The length of a step of time, with a month taken at its average."""
    return step[0] * _SECONDS[{"s": "second", "W": "week", "M": "month"}[step[1]]]


def duration(seconds: float) -> str:
    """In the largest unit that fits it about a whole number of times."""
    for unit, size in _SECONDS.items():
        count = seconds / size
        if round(count) >= 1 and (abs(count - round(count)) < 0.01 or count > 20):
            return counted(round(count), unit)
    return counted(seconds, "second")


def in_words(step: Step) -> str:
    return counted(step[0], "row") if step[1] == "rows" else duration(seconds_in(step))
