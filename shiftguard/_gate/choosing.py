"""Which period to check when none is named: the newest that has ended.

A table that is up to date follows the clock. One that is behind is taken as far as it has got, so
that a feed may lag and an old table can be tried. A few rows with stray dates do not count.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from shiftguard._core.durations import seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import quoted
from shiftguard._gate.calendar import Calendar
from shiftguard._gate.ledger import Run
from shiftguard._sources.base import Source
from shiftguard._table.reading.time_range import newest_times

#: The newest times that are looked at. Far more than there are strays, and quick to fetch.
_ROWS = 2_000
#: A period with under this share of the usual rows, after the last full one, holds only strays.
_STRAY_SHARE = 0.05
#: A period is over once its rows come this close to its end, as a share of its length. A longer
#: silence is allowed if the table has one elsewhere, such as a night or a weekend.
_QUIET_SHARE = 0.1


def newest_period(source: Source, time: str, calendar: Calendar, runs: list[Run]) -> int:
    now = pd.Timestamp.now("UTC")
    running = calendar.period_at(now)
    period = _newest_filled(source, time, calendar, running)
    # A feed that has stopped must not pass each week on its last good period.
    verdicts = [x for run in runs if run.period == period for x in run.events if x.action]
    first_checked = min((each.recorded for each in verdicts), default=now)
    has_stopped = (now - first_checked).total_seconds() > seconds_in(calendar.grid.step) / 2
    return min(period + has_stopped, running - 1)


def _newest_filled(source: Source, time: str, calendar: Calendar, running: int) -> int:
    grid = calendar.grid
    found = newest_times(source, time, _ROWS, before=calendar.bound(running + 1))
    if found.empty:
        raise InputError(f"No row has a time in {quoted(time)} up to today. Give check a start.")
    times = np.sort(calendar.clock(found))
    numbers = grid.numbers(times)
    periods, counts = np.unique(numbers, return_counts=True)
    # The size of the period that a typical row is in, which strays cannot lower.
    usual = np.median(np.repeat(counts, counts))
    latest = int(periods[counts >= _STRAY_SHARE * usual][-1])
    if latest >= running - 1:
        return latest

    times = times[numbers <= latest]
    start, end = grid.starts([latest, latest + 1])
    are_dates = (times == times.astype("M8[D]")).all()
    silence = np.diff(times[len(times) // 20 :]).max(
        initial=np.timedelta64(int(are_dates), "D").astype("m8[us]")
    )
    return latest if end - times[-1] <= max(silence, (end - start) * _QUIET_SHARE) else latest - 1
