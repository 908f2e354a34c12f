"""Cut time into periods, and a history into periods or runs of rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from shiftguard._core.arrays import Places
from shiftguard._core.durations import Step
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import listed, quoted
from shiftguard._table.values.dates import excel_hint, to_timestamps

MAX_PERIODS = 10_000

Times = NDArray[np.datetime64]

_WEEK = 7 * 86_400
#: Every month has this many days, so a monthly period can start on any of them.
_SHORTEST_MONTH = np.timedelta64(28, "D")


@dataclass(frozen=True)
class Grid:
    """Periods of one length, numbered from the one that starts at `origin`.

    All times are wall-clock times with no zone (see `wall_clock`), so a day runs from midnight
    to midnight even when the clocks change. A period includes its start, and not its end.
    """

    step: Step
    origin: np.datetime64

    @classmethod
    def starting_at(cls, step: Step, start: Any) -> Grid:
        """The grid whose period 0 begins at `start`, a time with no zone."""
        origin = pd.Timestamp(start).to_datetime64().astype("M8[us]")
        if step[1] == "M" and origin - origin.astype("M8[M]") >= _SHORTEST_MONTH:
            raise InputError(
                f"Periods of months cannot start on {origin.astype('M8[D]')}, since some months "
                "lack that day. Start them on one of the first 28."
            )
        return cls(step, origin)

    @classmethod
    def around(cls, step: Step, time: Any) -> Grid:
        """The grid whose period 0 holds `time`, counted from its midnight, Monday or New Year."""
        day = pd.Timestamp(time).to_datetime64().astype("M8[D]")
        if step[1] == "W":
            day = np.busday_offset(day, 0, roll="backward", weekmask="Mon")
        grid = cls.starting_at(step, day.astype("M8[Y]") if step[1] == "M" else day)
        return cls.starting_at(step, grid.start(grid.number(time)))

    def numbers(self, times: ArrayLike) -> NDArray[np.int64]:
        """The period of each time. None may be missing."""
        moments = np.asarray(times, "M8[us]")
        if self.step[1] != "M":
            return (moments - self.origin) // self._length
        month = self.origin.astype("M8[M]")
        months = (moments - (self.origin - month)).astype("M8[M]") - month
        return months.astype(np.int64) // self.step[0]

    def starts(self, numbers: ArrayLike) -> Times:
        """When each period begins. It ends where the next one begins."""
        counts = np.asarray(numbers, np.int64)
        if self.step[1] != "M":
            return np.asarray(self.origin + counts * self._length)
        month = self.origin.astype("M8[M]")
        months_on = counts * np.timedelta64(self.step[0], "M")
        return np.asarray(month + months_on + (self.origin - month))

    def number(self, time: Any) -> int:
        return int(self.numbers(pd.Timestamp(time).to_datetime64()))

    def start(self, number: int) -> pd.Timestamp:
        return pd.Timestamp(self.starts(number)[()])

    def end(self, number: int) -> pd.Timestamp:
        return self.start(number + 1)

    @property
    def _length(self) -> np.timedelta64:
        count, unit = self.step
        return np.timedelta64(count * (_WEEK if unit == "W" else 1), "s")


def wall_clock(times: pd.Series) -> Times:
    """What a clock in the column's own zone showed at each of these timestamps."""
    return times.dt.tz_localize(None).to_numpy("M8[us]")


def split(
    history: pd.DataFrame, time: str | None, step: Step
) -> tuple[dict[str, Places], dict[str, str]]:
    """{label: row positions}, oldest first, and {what was left out: why}."""
    count, unit = step
    times = _times(history, time, need_dates=unit != "rows")
    ordered = times.dropna().sort_values(kind="stable")
    if ordered.empty:
        cause = f"no value in {quoted(time)}" if len(history) else "no rows"
        raise InputError(f"The history has {cause}, so there is nothing to replay.")
    skipped = {}
    if undated := len(times) - len(ordered):
        skipped["rows"] = f"{undated:,} of the history's rows have no time, and are in no period."
    if unit == "rows":
        numbers = np.arange(len(ordered)) // count
    else:
        clock = wall_clock(ordered)
        grid = Grid.around(step, clock.min())
        numbers = grid.numbers(clock)
    present = np.unique(numbers)
    if len(present) > MAX_PERIODS:
        raise InputError(
            f"The history falls into {len(present):,} periods, and the limit is {MAX_PERIODS:,}. "
            "Choose a larger every=, or a shorter history."
        )
    if empty := present[-1] + 1 - len(present):
        skipped["periods"] = f"{empty:,} of the periods have no rows, and so no report."
    if unit == "rows":
        ends = np.minimum((present + 1) * count, len(ordered))
        labels = [f"rows {n * count + 1}-{end}" for n, end in zip(present, ends, strict=True)]
    else:
        labels = pd.DatetimeIndex(grid.starts(present)).astype(str).tolist()
    grouped = ordered.index.to_series().groupby(numbers)
    return {label: g.to_numpy() for label, (_, g) in zip(labels, grouped, strict=True)}, skipped


def _times(history: pd.DataFrame, time: str | None, *, need_dates: bool) -> pd.Series:
    """The column as dates or numbers, indexed by position."""
    if time is None and not need_dates:
        return pd.Series(np.arange(len(history)))
    if time in history.index.names and time is not None and time not in history.columns:
        history = history.index.to_frame()
    names = [str(name) for name in history.columns]
    if time is None or names.count(time) != 1:
        raise InputError(
            f"time={time!r} must name the one column of the history that holds its dates. "
            f"Its columns are {listed(names, most=12)}."
        )
    times = to_timestamps(history.iloc[:, names.index(time)].reset_index(drop=True))
    if need_dates and times.dtype.kind != "M" and times.notna().any():
        raise InputError(
            f"{quoted(time)} holds numbers, not dates. Convert it to dates, or give every= "
            f"as a number of rows.{excel_hint(times)}"
        )
    return times
