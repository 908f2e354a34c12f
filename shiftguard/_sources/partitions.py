"""Which files of a partitioned table can hold rows of a time range.

A folder that is named for the time column settles that by itself. Any other dated folder, such as
year=2024/month=3, may tell when its rows were loaded and not when they happened. A late row then
lies in a later folder, so only earlier folders are skipped, and only if the files' own statistics
bear their folders out. Each file that remains is judged by its statistics.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from shiftguard._core.errors import InputError
from shiftguard._sources.folders import Part
from shiftguard._sources.names import folded
from shiftguard._sources.ranges import ZONE_MARGIN, Extent, TimeRange, in_utc

#: Gives the extent of each of a file's row groups, or None if the file does not record them all.
Statistics = Callable[[Part], list[Extent] | None]

_DATE = re.compile(r"((?:19|20)\d\d)(?:-(\d\d)(?:-(\d\d)(?:[T -].*)?)?|(\d\d)(\d\d))")
_CALENDAR_KEY = re.compile(r"(?i)(?:.*_)?(year|month|day)")
#: How many files, on each side of the range's start, are held against their folders' dates.
_VERIFIED_FILES = 8


def parts_in_range(parts: Sequence[Part], span: TimeRange, statistics: Statistics) -> list[Part]:
    wide = span.widened(ZONE_MARGIN)
    candidates, dated = [], []
    for part in parts:
        own = {key: v for key, v in part.partitions.items() if folded(key) == folded(span.column)}
        extent = folder_extent(own or part.partitions)
        if extent and own and not wide.overlaps(extent):
            continue
        if extent and not own:
            dated.append((extent[1], part))
        candidates.append(part)
    skipped = _earlier_paths(dated, wide.start, statistics)

    def may_overlap(part: Part) -> bool:
        extents = statistics(part)
        return extents is None or any(map(span.overlaps, extents))

    return [part for part in candidates if part.path not in skipped and may_overlap(part)]


def folder_extent(partitions: Mapping[str, Any]) -> Extent | None:
    """The day, month or year that a file's folders name."""
    fields = {}
    with suppress(ValueError, OverflowError):
        for key, value in partitions.items():
            if isinstance(value, date):
                return in_utc(value), in_utc(value) + timedelta(days=1)
            if match := _DATE.fullmatch(str(value)):
                return _calendar_extent(*(int(field) for field in match.groups() if field))
            if (match := _CALENDAR_KEY.fullmatch(key)) and str(value).isdigit():
                fields[match[1].lower()] = int(value)
        if "year" in fields:
            return _calendar_extent(**fields)
    return None


def _calendar_extent(year: int, month: int | None = None, day: int | None = None) -> Extent:
    if month is None:
        return datetime(year, 1, 1), datetime(year + 1, 1, 1)
    if day is None:
        return datetime(year, month, 1), datetime(year + month // 12, month % 12 + 1, 1)
    return datetime(year, month, day), datetime(year, month, day) + timedelta(days=1)


def _earlier_paths(
    dated: list[tuple[datetime, Part]], start: datetime | None, statistics: Statistics
) -> set[str]:
    """The files whose folders end before `start`. `dated` has each folder's end, and its file."""
    dated = sorted(dated, key=lambda each: each[0], reverse=True)
    earlier = [each for each in dated if start is not None and each[0] < start]
    if not earlier:
        return set()
    confirmed = False
    for side in (dated[: len(dated) - len(earlier)], earlier):
        for end, part in side[:: len(side) // _VERIFIED_FILES + 1]:
            with suppress(InputError):  # A damaged file matters only if its rows are wanted.
                extents = statistics(part) or []
                if any(last - ZONE_MARGIN > end for _, last in extents):
                    return set()
                confirmed |= bool(extents)
    return {part.path for _, part in earlier} if confirmed else set()
