"""A range of one column's times, for a source to skip the rows that cannot lie in it.

A source may keep too many rows, and never too few.
`_table/reading/time_range.py` then filters them exactly.
Here every time is in UTC and has no zone attached. A time that comes without a zone is in UTC.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from operator import ge, lt
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from shiftguard._core.errors import InputError
from shiftguard._core.phrases import listed
from shiftguard._sources.names import folded

#: How a column stores its times.
Storage = Literal["date", "naive", "zoned"]
#: The earliest and the latest time that some rows can have.
Extent = tuple[datetime, datetime]

#: No zone's clock is as far as this from UTC.
ZONE_MARGIN = timedelta(days=1)


@dataclass(frozen=True)
class TimeRange:
    """From `start` up to, but not including, `end`. None leaves that side open."""

    column: str
    start: datetime | None = None
    end: datetime | None = None

    def overlaps(self, extent: Extent) -> bool:
        first, last = extent
        return (self.start is None or last >= self.start) and (self.end is None or first < self.end)

    def widened(self, margin: timedelta) -> TimeRange:
        start, end = self.start, self.end
        return replace(self, start=start and start - margin, end=end and end + margin)

    def limits(self, storage: Storage) -> dict[Any, date]:
        """{`operator.ge` or `operator.lt`: its bound}, for the sides that are not open."""
        ends = {ge: self.start and pd.Timestamp(self.start).floor("s"), lt: self.end}
        return {test: as_stored(time, storage) for test, time in ends.items() if time}

    def find_column(self, names: Collection[Any]) -> Any:
        """The column as the table spells it, or None."""
        alike = [name for name in names if name is not None and folded(name) == folded(self.column)]
        exact = (name for name in alike if str(name) == self.column)
        return alike[0] if len(alike) == 1 else next(exact, None)

    def column_among(self, names: Collection[Any], table: str) -> Any:
        """As `find_column`, for a table that must have it."""
        name = self.find_column(names)
        if name is None:
            known = listed([str(name) for name in names if name is not None], most=12)
            raise InputError(
                f"time={self.column!r} is not a column of {table}. Its columns are {known}."
            )
        return name


def as_stored(time: date, storage: Storage) -> date:
    """In a column's own type, so that its engine need convert neither, and rounded up.

    A date counts as its midnight, and every engine holds a whole second exactly.
    """
    if storage == "date":
        return pd.Timestamp(time).ceil("D").date()
    second = pd.Timestamp(time).ceil("s").to_pydatetime()
    return second.replace(tzinfo=UTC) if storage == "zoned" else second


def latest_first(values: Iterable[Any], span: TimeRange) -> list[datetime]:
    """The distinct times among the values that come before the range's end."""
    times = set(map(in_utc, filter(storage_of, values)))
    return sorted((time for time in times if span.end is None or time < span.end), reverse=True)


def in_utc(time: date) -> datetime:
    if not isinstance(time, datetime):
        return datetime(time.year, time.month, time.day)
    return time if time.tzinfo is None else time.astimezone(UTC).replace(tzinfo=None)


def arrow_storage(kind: pa.DataType) -> Storage | None:
    if pa.types.is_timestamp(kind):
        return "zoned" if kind.tz else "naive"
    return "date" if pa.types.is_date(kind) else None


def storage_of(value: object) -> Storage | None:
    """None for a value that is not a typed time."""
    if isinstance(value, datetime):
        return "naive" if value.tzinfo is None else "zoned"
    return "date" if isinstance(value, date) else None
