"""Times of day, as hours since midnight.

A zone after the time is ignored, and the scale does not wrap: 23:59 lies far from 00:01.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.values.cells import Cells

_TIME = re.compile(
    r"\s*(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?|z|[+-]\d\d:?\d\d)?\s*",
    re.IGNORECASE,
)
#: Fewer different times than this, such as a day's shifts, are categories.
_LEAST_DISTINCT = 10


def are_times_of_day(reference: Cells) -> bool:
    if len(reference.labels) < _LEAST_DISTINCT:
        return False
    sample = reference.some_labels(50)
    return sum(_TIME.fullmatch(label) is not None for label in sample) > 0.8 * len(sample)


@dataclass(frozen=True)
class Clock(Kind):
    noun = "times of day"
    is_plain = True

    def convert(self, cells: Cells) -> list[Values]:
        hours = [_hours(str(label)) for label in cells.labels]
        return [cells.look_up(hours).astype(np.float32)]

    def show(self, value: float) -> str:
        minutes, seconds = divmod(round(float(value) * 3600), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def _hours(text: str) -> float:
    """NaN for text that is no time, which then counts as a null."""
    match = _TIME.fullmatch(text)
    if match is None:
        return np.nan
    hour, minute, second, half = match.groups()
    hours = int(hour) if half is None else int(hour) % 12 + 12 * (half.lower() == "p")
    return hours + int(minute) / 60 + float(second or 0) / 3600
