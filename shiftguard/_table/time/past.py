"""Find the incoming batch's period, and cut the reference into past periods like it.

Times are plain numbers here: seconds since 1970 on the column's own clock, or the column's own
units. NaN is no time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime, tzinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.arrays import Floats, Places
from shiftguard._core.durations import DAY, HOUR, Step, duration, seconds_in
from shiftguard._core.phrases import counted, number
from shiftguard._table.time.periods import Grid

WEEK = 7 * DAY
_CALENDAR: tuple[Step, ...] = ((3600, "s"), (86_400, "s"), (1, "W"), (1, "M"), (3, "M"), (12, "M"))
#: A batch that covers this much of a calendar period is that period: four working days of five do.
_MOST_OF_A_PERIOD = 0.75
#: A length within this share of a week, or of a whole number of days or hours, is that long.
_SLACK = 0.15
#: Where a tenth of the periods hold under this share of the usual rows, numbers are only an order.
_UNEVEN = 0.5
#: Strays lie this many times the batch's own length from the rest. They are also a week away, or
#: else no more than this share of the rows.
_STRAY_LENGTHS, _STRAY_SHARE = 3, 0.05
#: Less than one more day of a month.
_SPILL = 0.025


@dataclass(frozen=True, eq=False)
class Periods:
    """Stretches of time of one length, oldest first, each with rows of the reference."""

    starts: Floats
    ends: Floats
    #: Their length, in words.
    every: str
    #: The start and end of the batch's own period. None where periods are runs of rows.
    batch: tuple[float, float] | None = None
    #: How many periods' worth of rows the batch should hold, going by its first and last time.
    covered: float = 1.0

    def __len__(self) -> int:
        return len(self.starts)

    def of(self, times: Floats) -> Places:
        """Each row's period, or -1."""
        place = np.searchsorted(self.starts, times, side="right") - 1
        return np.where(times < np.append(self.ends, -np.inf)[place], place, -1)

    def take(self, chosen: Places) -> Periods:
        return replace(self, starts=self.starts[chosen], ends=self.ends[chosen])


def on_clock(seconds: Floats, zone: tzinfo | None) -> Floats:
    """From UTC to what a clock in the zone showed, so that each day runs midnight to midnight."""
    if zone is None:
        return seconds
    local = pd.DatetimeIndex(as_moments(seconds), tz="UTC").tz_convert(zone).tz_localize(None)
    return np.where(np.isnan(seconds), np.nan, as_seconds(local.to_numpy()))


def clock_time(moment: datetime) -> float:
    return float(as_seconds(np.datetime64(moment.replace(tzinfo=None))))


def as_moments(seconds: Floats | float) -> NDArray[np.datetime64]:
    return np.asarray(np.rint(np.nan_to_num(seconds) * 1e6)).astype(np.int64).astype("M8[us]")


def as_moment(seconds: float) -> np.datetime64:
    return np.datetime64(round(seconds * 1e6), "us")


def as_seconds(moments: NDArray[np.datetime64] | np.datetime64) -> Floats:
    return np.asarray(moments, "M8[us]").astype(np.int64) / 1e6


def shown_time(time: float, *, is_timestamp: bool) -> str:
    if not is_timestamp:
        return f"{time:.15g}"
    return str(as_moments(time).astype("M8[s]")).replace("T", " ").removesuffix(" 00:00:00")


def tick_of(*tables: Floats) -> float:
    """The usual gap between one time and the next, such as a day for rows that hold only dates.

    A sample has wider gaps than its table, so the smallest among the tables counts.
    """
    gaps = [np.diff(np.sort(pd.unique(times[~np.isnan(times)]))) for times in tables]
    return min((float(np.median(each)) for each in gaps if len(each)), default=0.0)


def extent(times: Floats, tick: float) -> tuple[float, float]:
    """The first and the last time, but for strays: a minority that lies far from the rest."""
    ordered = np.sort(times[~np.isnan(times)])
    half, gaps = len(ordered) // 2, np.diff(ordered)
    length = 2 * (ordered[half:] - ordered[: len(ordered) - half]).min() + tick
    before = np.arange(1, len(ordered)) / len(ordered)
    are_few = np.minimum(before, 1 - before) <= _STRAY_SHARE
    cuts = 1 + np.flatnonzero((gaps > _STRAY_LENGTHS * length) & (are_few | (gaps > WEEK)))
    main = np.split(ordered, cuts)[np.searchsorted(cuts, half, side="right")]
    return float(main[0]), float(main[-1])


def cut_past(
    reference: Floats,
    batch: Floats,
    *,
    step: Step | None,
    start: float | None,
    are_timestamps: bool,
    batch_rows: int,
    drawn_share: float,
) -> Periods:
    """The reference's whole periods. `step` and `start` are the batch's, where they are known.

    `reference` holds the times of a sample, which is `drawn_share` of the table.
    """
    reference = np.sort(reference[~np.isnan(reference)])
    if step is not None and step[1] == "rows":
        return _by_rows(reference, step[0], drawn_share)
    tick = tick_of(reference, batch)
    first, last = extent(batch, tick)
    if step is None and are_timestamps:
        last = _without_spill(batch, first, last)
    if not are_timestamps or (step is None and last - first + tick <= 0):
        by_width = _by_width(reference, first, last, tick)
        return _by_rows(reference, batch_rows, drawn_share) if by_width is None else by_width
    if step is not None and start is not None:
        grid = Grid.starting_at(step, as_moment(start))
    else:
        grid = _grid_of_batch(reference, first, last, tick, step)
    numbers = pd.unique(grid.numbers(as_moments(reference)))
    starts, ends = (as_seconds(grid.starts(numbers + more)) for more in (0, 1))
    is_whole = np.ones(len(numbers), dtype=bool)
    is_whole[0] = _covered(grid, reference, reference[0], np.inf) > 1 - _SLACK
    is_whole[-1] &= _covered(grid, reference, starts[-1], reference[-1]) > 1 - _SLACK
    opens, closes = as_seconds(grid.starts([0, 1])).tolist()
    if last >= closes:
        covered = max((last - first + tick) / (closes - opens), 1)
    else:
        covered = 1.0 if step else max(_covered(grid, reference, first, last), _MOST_OF_A_PERIOD)
    every = duration(seconds_in(grid.step))
    return Periods(starts[is_whole], ends[is_whole], every, (opens, closes), covered)


def _without_spill(batch: Floats, first: float, last: float) -> float:
    """The batch's last time, less the few rows with which an export spills into the next period."""
    inner = np.nanquantile(batch, 1 - _SPILL, method="lower")
    for step in _CALENDAR[::-1]:
        grid = Grid.around(step, as_moment(first))
        end = float(as_seconds(grid.starts(1)))
        if inner < end <= last and inner - first > _MOST_OF_A_PERIOD * seconds_in(step):
            return float(batch[batch < end].max())
    return last


def _grid_of_batch(
    reference: Floats, first: float, last: float, tick: float, step: Step | None
) -> Grid:
    """The grid whose period 0 holds the batch, on the calendar's own lines where it can be."""

    def holds(grid: Grid) -> bool:
        return not grid.numbers(as_moments(np.array([first, last]))).any()

    moment = as_moment(first)
    for each in _CALENDAR if step is None else ():
        grid = Grid.around(each, moment)
        is_possible = seconds_in(each) > (1 - _SLACK) * tick and holds(grid)
        if is_possible and _covered(grid, reference, first, last) >= _MOST_OF_A_PERIOD:
            return grid
    step = step or (max(round(_rounded(last - first + tick)), 1), "s")
    if step[1] == "M":
        return (
            Grid.around(step, moment)
            if holds(Grid.around(step, moment))
            else _from_day(step, first)
        )
    unit = DAY if seconds_in(step) >= DAY else HOUR
    # Straight after the reference, so that a batch that lacks its first days is seen to.
    following = Grid(step, as_moment((reference[-1] // unit + 1) * unit))
    grids = [Grid.around(step, moment), Grid(step, as_moment(first // unit * unit))]
    grids.insert(step[1] == "W" or unit == HOUR, following)
    return next(filter(holds, grids), Grid(step, moment))


def _from_day(step: Step, first: float) -> Grid:
    """Months from the batch's first day, or from the last day that every month has."""
    day = as_moment(first).astype("M8[D]")
    return Grid.starting_at(step, min(day, day.astype("M8[M]") + np.timedelta64(27, "D")))


def _covered(grid: Grid, reference: Floats, first: float, last: float) -> float:
    """The share of a period's usual rows that fall between two times of one period."""
    times = np.append(reference[:: len(reference) // 5000 + 1], first)
    into = times - as_seconds(grid.starts(grid.numbers(as_moments(times))))
    return float(np.mean((into[:-1] >= into[-1]) & (into[:-1] <= into[-1] + (last - first))))


def _rounded(seconds: float) -> float:
    if 1 - _SLACK <= seconds / WEEK <= 1:
        return WEEK
    for size in (DAY, HOUR):
        if round(seconds / size) >= 1 and abs(seconds / size / round(seconds / size) - 1) <= _SLACK:
            return round(seconds / size) * size
    return seconds


def _by_width(ordered: Floats, first: float, last: float, tick: float) -> Periods | None:
    """Stretches of numbers as wide as the batch. None where they hold very uneven rows."""
    width = last - first + tick
    origin = first - tick / 2
    if width <= 0:
        return None
    places, counts = np.unique((ordered - origin) // width, return_counts=True)
    if np.quantile(counts, 0.1) < _UNEVEN * np.median(counts):
        return None
    starts = origin + places * width
    slack = _SLACK * width + tick / 2
    starts = starts[(starts + slack >= ordered[0]) & (starts + width - slack <= ordered[-1])]
    return Periods(starts, starts + width, f"{number(width)} in time", (origin, origin + width))


def _by_rows(ordered: Floats, rows: int, drawn_share: float) -> Periods:
    """Runs of about so many rows, counted back from the latest. Rows of one time stay together."""
    size = max(rows * drawn_share, 1.0)
    firsts = len(ordered) - np.arange(int(len(ordered) / size + _SLACK), 0, -1) * size
    starts = np.unique(ordered[np.maximum(firsts, 0).astype(np.intp)])
    ends = np.append(starts[1:], np.nextafter(ordered[-1], np.inf))[: len(starts)]
    return Periods(starts, ends, counted(rows, "row"))
