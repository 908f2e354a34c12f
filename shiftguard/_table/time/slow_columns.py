"""Recognise columns that hold one value for a whole period, such as a month or a plan's version.

Each batch brings its own value of such a column, so it would tell any batch from the reference.
A calendar column restates the date. Any other is a slow measurement or a count that climbs with
the date, and gets more checks.
"""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd

from shiftguard._table.time.past import Floats, Places, as_moments
from shiftguard._table.values.cells import Cells, read_cells

Pace = Literal["calendar", "slow"]

#: Within a usual period, a slow column covers at most this share of its whole range.
_NARROW = 0.25
#: A field may be in local time and the rows' times in UTC, so a few hours' rows may disagree.
_AGREEING = 0.9
#: Small whole numbers that move slowly count weeks, months or seasons, and so wrap round.
_WEEKS_IN_A_YEAR = 53


def slow_columns(
    past: pd.DataFrame, periods: Places, batch: pd.DataFrame, times: Floats, are_timestamps: bool
) -> dict[str, Pace]:
    """`past` is in the order of `periods`. `times` holds its rows' times, then the batch's."""
    starts = np.flatnonzero(np.diff(periods, prepend=-1))
    in_time = np.argsort(times[: len(past)], kind="stable")
    parts = _changing_parts(times) if are_timestamps else {}
    found: dict[str, Pace] = {}
    for name, column in past.items():
        cells = read_cells(column)
        if cells.holds not in ("number", "text") or not cells.is_whole or cells.nulls.any():
            continue
        is_slow = _is_slow(cells, starts) or _never_returns(cells.values[in_time])
        is_narrow = is_slow
        is_slow = is_slow and _is_stepped(cells.values, periods)
        if cells.holds == "text":
            is_date = is_slow and any(_turns_with(cells.values, part) for part in parts.values())
        else:
            is_date = is_slow and 0 <= cells.bounds[0] <= cells.bounds[1] <= _WEEKS_IN_A_YEAR
            is_date = is_date or _counts_along(cells, batch[name], parts, is_slow=is_narrow)
        if is_date or is_slow or _climbs(cells, starts):
            found[str(name)] = "calendar" if is_date else "slow"
    return found


def _is_slow(cells: Cells, starts: Places) -> bool:
    """It moves from period to period, but hardly within one."""
    lows, highs = (each.reduceat(cells.values, starts) for each in (np.minimum, np.maximum))
    if not np.isfinite(whole := float(highs.max()) - float(lows.min())):
        return False
    if cells.holds == "text" or whole < 1 / _NARROW:
        # A flag that is rarely set is constant in most periods too, but always on the same value.
        settled = lows[lows == highs]
        return len(settled) > len(starts) / 2 and len(np.unique(settled)) > 1
    is_narrow = highs - lows <= _NARROW * whole
    return bool(is_narrow.mean() > 0.7 and np.ptp(lows[is_narrow]) > whole / 2)


def _climbs(cells: Cells, starts: Places) -> bool:
    """Each period's whole numbers take up where the last one's ended, as receipt numbers do."""
    lows, highs = (each.reduceat(cells.values, starts) for each in (np.minimum, np.maximum))
    is_past_the_last = (lows[1:] >= highs[:-1] - _NARROW * (highs - lows)[:-1]) & (
        highs[1:] > highs[:-1]
    )
    return cells.holds == "number" and bool(is_past_the_last.mean() > _AGREEING)


def _is_stepped(values: Floats, periods: Places) -> bool:
    """A measurement that varies within a period is an ordinary feature, however narrowly."""
    return bool(pd.Series(values).groupby(periods).nunique().median() <= 2)


def _never_returns(in_time: Floats) -> bool:
    """It turned at least once, and never went back to an earlier value."""
    turns = int(np.count_nonzero(in_time[1:] != in_time[:-1]))
    return 0 < turns < 12 and turns + 1 == len(np.unique(in_time))


def _changing_parts(times: Floats) -> dict[str, Floats]:
    """The parts of each row's date, for those that are not the same in all rows."""
    days, places = np.unique(np.nan_to_num(times, nan=times[0]) // 86_400, return_inverse=True)
    dates = pd.DatetimeIndex(as_moments(days * 86_400))
    parts = {
        name: getattr(dates, name) for name in ("year", "quarter", "month", "day", "day_of_year")
    }
    parts |= {"week": dates.isocalendar().week, "weekday": dates.day_of_week}
    return {name: x.to_numpy(np.float64)[places] for name, x in parts.items() if x.nunique() > 1}


def _turns_with(values: Floats, part: Floats) -> bool:
    """Each value stands for one value of this part of the date, as the name of a month does."""
    pairs = pd.DataFrame({"value": values, "part": part[: len(values)]}).value_counts()
    commonest = (pairs.groupby(level=level).max().sum() for level in (0, 1))
    return min(commonest) > _AGREEING * len(values)


def _counts_along(
    past: Cells, batch: pd.Series, parts: dict[str, Floats], *, is_slow: bool
) -> bool:
    """It is a part of the date, perhaps counted from 0. Only the batch may show its first turn."""
    if past.bounds[1] - past.bounds[0] > 366 or (now := read_cells(batch)).holds != "number":
        return False
    values = np.append(past.values, now.values)
    for name, part in parts.items():
        if name in ("day", "day_of_year", "weekday") and not is_slow:
            continue  # These turn within a longer period, which makes them ordinary features.
        agrees = values - part == np.median(past.values - part[: len(past.values)])
        # A constant agrees with the commonest month. It must agree in the others too.
        others = part != np.median(part)
        if agrees.mean() > _AGREEING and agrees[others].mean() > 0.5:
            return True
    return False
