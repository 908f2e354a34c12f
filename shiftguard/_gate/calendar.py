"""A gate's periods on the clock: their grid, their time zone and their names."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, date
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.durations import DAY, HOUR, Step, parse_every, seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import quoted
from shiftguard._table.time.periods import Grid, Times, wall_clock

_OFFSETS: dict[str, Any] = {"s": "seconds", "W": "weeks", "M": "months"}
#: Period 0 holds this time, so two runs that begin a gate at once give a period the same number.
#: It is a Monday and a New Year's Day, and so starts a period where no start is given.
_EPOCH = pd.Timestamp("2001-01-01")


@dataclass(frozen=True)
class Calendar:
    grid: Grid
    #: The zone on whose clock the periods start. None where neither a start nor the table had one.
    zone: str | None
    #: The zone of the table's times. Those with none are taken to be on that same clock.
    column_zone: str | None

    @classmethod
    def of(cls, step: Step, start: pd.Timestamp | None, column_zone: str | None) -> Calendar:
        """For a gate's first check. The start's own zone wins over the column's."""
        zone = column_zone
        if start is not None and start.tzinfo is not None:
            agrees = zone is not None and start.tz_convert(zone).utcoffset() == start.utcoffset()
            given = zone_name(start.tzinfo)
            # A bare offset, as in ISO text, says nothing of when the clocks change.
            zone = zone if agrees and "/" not in given else given
        if column_zone is not None and seconds_in(step) <= HOUR:
            # On a local clock, one hour a year would be empty and another would be doubled.
            start = None if start is None else _zoned(start, str(zone))
            zone = "UTC"
        grid = Grid.starting_at(step, _EPOCH if start is None else _on_clock(start, zone))
        return cls(Grid.starting_at(step, grid.start(grid.number(_EPOCH))), zone, column_zone)

    def period_at(self, moment: pd.Timestamp) -> int:
        return self.grid.number(self._clock(moment))

    def is_start(self, moment: pd.Timestamp) -> bool:
        period = self.period_at(moment)
        # Where the clocks skip the usual start, the period begins when they resume.
        return self._clock(moment) in (self.grid.start(period), self._clock(self.start(period)))

    def period_starting(self, start: pd.Timestamp) -> int:
        period = self.period_at(start)
        if not self.is_start(start):
            zone = f" ({self.zone})" if self.zone else ""
            raise InputError(
                f"No period of this gate starts at {start}. The nearest start at "
                f"{self.name(period)} and {self.name(period + 1)}{zone}."
            )
        return period

    def clock(self, times: pd.Series) -> Times:
        """The table's times on the gate's clock."""
        return wall_clock(times if times.dt.tz is None else times.dt.tz_convert(self.zone or UTC))

    def start(self, period: int) -> pd.Timestamp:
        """With the gate's zone, if it has one."""
        start = self.grid.start(period)
        return start if self.zone is None else _zoned(start, self.zone)

    def bound(self, period: int) -> pd.Timestamp:
        """The period's start, with a zone only if the table's times have one."""
        return self.in_table(self.grid.start(period))

    def in_table(self, time: pd.Timestamp) -> pd.Timestamp:
        """A time on the gate's clock, with a zone only if the table's times have one."""
        return time if self.column_zone is None else _zoned(time, str(self.zone))

    def name(self, period: int) -> str:
        start = self.grid.start(period)
        is_daily = self.grid.step[1] != "s" or self.grid.step[0] % DAY == 0
        return str(start.date()) if is_daily and start == start.normalize() else str(start)

    def require_zone(self, column: str, times: pd.Series) -> None:
        found = zone_of(times)
        # A file of text gives times in UTC where a database or Parquet gives them with no zone.
        alike = {None, "UTC"} if self.zone in (None, "UTC") else set()
        # Times that have any zone are the same instants.
        is_fit = (found is None) == (self.column_zone is None)
        if not is_fit and not {found, self.column_zone} <= alike:
            raise InputError(
                f"{quoted(column)} had {_in_words(self.column_zone)} at this gate's first check, "
                f"and now has {_in_words(found)}. Convert it back, or give the gate a new folder."
            )

    def _clock(self, moment: pd.Timestamp) -> pd.Timestamp:
        if moment.tzinfo is None and self.zone == "UTC" and seconds_in(self.grid.step) <= HOUR:
            moment = _zoned(moment, self.column_zone or "UTC")
        return _on_clock(moment, self.zone)


def parse_length(name: str, length: object) -> Step:
    """A length of time that was given as the argument `name`."""
    try:
        step = parse_every(length)
    except InputError:
        step = (0, "rows")
    if step[1] == "rows":
        raise InputError(
            f"{name}={length!r} must be a length of time, such as '12h', '7D', '52W', '3M' or 'Y'."
        )
    return step


def parse_start(start: object) -> pd.Timestamp:
    try:
        # A number would be read as nanoseconds.
        moment = pd.Timestamp(start) if isinstance(start, str | date | np.datetime64) else None
    except ValueError:
        moment = None
    if moment is None or pd.isna(moment):
        raise InputError(f"start={start!r} must be a date or a time, such as '2025-03-03'.")
    return moment


def earlier_by(time: pd.Timestamp, length: Step) -> np.datetime64:
    """So long before a wall-clock time."""
    try:
        return (time - pd.DateOffset(**{_OFFSETS[length[1]]: length[0]})).to_datetime64()
    except (OverflowError, ValueError):  # It reaches back before any calendar.
        return pd.Timestamp.min.ceil("D").as_unit("us").to_datetime64()


def zone_of(times: pd.Series) -> str | None:
    return None if times.dt.tz is None else zone_name(times.dt.tz)


def zone_name(zone: Any) -> str:
    """Its name in the time zone database, or else its offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name is None and (file := getattr(zone, "_filename", None)):  # dateutil
        name = file.rpartition("zoneinfo/")[2]
    if name is None:
        offset = pd.Timestamp("2001-01-01", tz=zone).isoformat()[-6:]
        return "UTC" if offset == "+00:00" else offset
    return "UTC" if name in ("Etc/UTC", "GMT") else str(name)


def _zoned(time: pd.Timestamp, zone: str) -> pd.Timestamp:
    if time.tzinfo is not None:
        return time
    # Of an hour that comes twice, the first is meant.
    return time.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")


def _on_clock(time: pd.Timestamp, zone: str | None) -> pd.Timestamp:
    time = pd.Timestamp(time)
    return time if time.tzinfo is None else time.tz_convert(zone or "UTC").tz_localize(None)


def _in_words(zone: str | None) -> str:
    return "no time zone" if zone is None else f"the time zone {zone}"
