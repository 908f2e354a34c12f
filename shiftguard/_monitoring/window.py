"""Which rows a rolling reference holds: the latest so many, or those of the latest so long."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.durations import Step, parse_every
from shiftguard._core.errors import InputError
from shiftguard._gate.calendar import earlier_by
from shiftguard._gate.store import Numbers
from shiftguard._policy.policy import Policy
from shiftguard._table.values.dates import to_timestamps


def parse_window(window: str | int | timedelta) -> Step:
    try:
        count, unit = parse_every(window)
    except InputError as error:
        raise InputError(str(error).replace("every=", "window=", 1)) from None
    if unit == "rows" and count < Policy().min_rows:
        raise InputError(
            f"window={window!r} means {count} rows, too few for a reference. For a length of time, "
            f"write it with its unit, such as '{count}W' for {count} weeks."
        )
    return count, unit


def clock_times(times: pd.DataFrame) -> pd.Series:
    """The one column as times of day in its own zone, or as numbers. With no column, nulls."""
    if not len(times.columns):
        return pd.Series(np.nan, times.index)
    column = to_timestamps(times.iloc[:, 0])
    return column.dt.tz_localize(None) if column.dtype.kind == "M" else column


@dataclass(frozen=True, eq=False)
class Window:
    length: Step
    #: The time of each row in the store, where the length is one of time.
    times: NDArray[np.datetime64] | None

    @classmethod
    def of(cls, length: Step, reference: pd.Series, history: pd.Series) -> Window:
        """A reference row with no time counts as lying just before the history."""
        if length[1] == "rows":
            return cls(length, None)
        if history.dtype.kind != "M" or (reference.dtype.kind != "M" and reference.notna().any()):
            raise InputError(
                "window= is a length of time, so time= must name a column of dates. Give the "
                "window as a number of rows instead."
            )
        before = history.min().normalize() - pd.Timedelta(1, "us")
        dated = pd.to_datetime(reference).astype("M8[us]").fillna(before)
        return cls(length, np.concatenate([dated.to_numpy(), history.to_numpy("M8[us]")]))

    def latest(self, rows: Numbers, end: pd.Timestamp | None) -> Numbers:
        """Those of the rows, which are in time order, that a window ending at `end` holds."""
        if self.times is None or end is None:
            return rows[-self.length[0] :]
        return rows[self.times[rows] >= earlier_by(end, self.length)]
