"""A replay's two tables as one that a gate can go through.

Rows are placed in time order, the reference's first. The history's periods are numbered from 0.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pandas as pd

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.durations import Step, parse_every
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._gate.calendar import Calendar, zone_of
from shiftguard._gate.schedule import Schedule
from shiftguard._gate.store import RowStore
from shiftguard._gate.table import TableView
from shiftguard._sources.base import Source
from shiftguard._table.columns.schema import check_named_columns
from shiftguard._table.reading.matching import reconcile
from shiftguard._table.reading.side import Side
from shiftguard._table.time.periods import Grid, Times, split, wall_clock
from shiftguard._table.values.dates import to_timestamps


@dataclass(eq=False)
class ReplaySchedule(Schedule):
    step: Step
    #: The time at each position, or zeros where the rows have none. The reference has the first.
    clock: Times
    reference_rows: int
    #: Whether the reference's own periods can be audited.
    is_dated: bool
    #: Whether a period's rows are ever used again, as they are not against a fixed reference.
    remembers: bool
    #: The history's periods that have rows.
    names: dict[int, str]

    def start(self, period: int) -> int:
        if period < 0 and self.window is None:
            return 0
        if self.step[1] == "rows":
            return int(np.clip(self.reference_rows + period * self.step[0], 0, len(self.clock)))
        return max(super().start(period), self.reference_rows * (period >= 0))

    def window_start(self, period: int) -> int:
        if self.window is None:
            return 0 if self.remembers else self.start(period)
        if self.window[1] == "rows":
            return max(self.start(period) - self.window[0], 0)
        return super().window_start(period)

    def cuts(self, first: int, last: int) -> list[int]:
        periods = range(first, last + 1)
        return sorted({0, *map(self.start, periods), *map(self.final_until, periods)})

    def moment(self, period: int) -> pd.Timestamp:
        if self.step[1] != "rows":
            return super().moment(period)
        return pd.Timestamp(self.clock[min(self.start(period), len(self.clock) - 1)])

    def position(self, moment: np.datetime64) -> int:
        return int(np.searchsorted(self.clock, moment))

    def period_at(self, position: int) -> int:
        if position < self.reference_rows and self.window is None:
            return -1
        if self.step[1] == "rows":
            return (position - self.reference_rows) // self.step[0]
        period = self.calendar.grid.number(self.clock[min(position, len(self.clock) - 1)])
        return min(period, -1) if position < self.reference_rows else period

    def name(self, period: int) -> str:
        return self.names.get(period) or (super().name(period) if self.is_dated else "reference")

    def span(self, period: int) -> tuple[pd.Timestamp, pd.Timestamp] | None:
        return super().span(period) if self.is_dated else None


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


def read_table(
    store: RowStore,
    sources: tuple[Source, Source],
    options: Options,
    every: str | int | timedelta,
    window: Step | None,
    delay: Step | None,
) -> tuple[TableView, dict[int, str], dict[str, str]]:
    """The table, the names of the history's periods, and {what was left out: why}."""
    step = parse_every(every)
    reference, history = (Side(source, options.max_rows) for source in sources)
    options, _ = reconcile(reference, history, options)
    old_head, new_head = (side.recipe(side.head) for side in (reference, history))
    time, carried = options.time, options.sample_weight
    if time not in history.columns and (time is not None or step[1] != "rows"):
        split(new_head, time, step)  # Raises the error that lists the history's columns.
    if time in reference.columns:
        options = replace(options, every=every)
    elif time is not None:
        options = replace(options, time=None, ignore=(*options.ignore, time))
    check_named_columns(old_head, new_head, options)
    if options.model is not None and options.target not in history.columns:
        raise InputError(f"A backtest needs the labels, and the history lacks {options.target!r}.")

    # A history's rows become reference rows, which need the weights that those carry.
    added = {} if carried is None or carried in history.columns else {carried: 1.0}
    old_frame = _keep(store, reference.chunks(), time)
    new_frame = _keep(store, (chunk.assign(**added) for chunk in history.chunks()), time)
    periods, skipped = split(new_frame, time, step)
    old = _times(old_frame)
    new = _times(new_frame)[np.concatenate(list(periods.values()))]
    has_dates = _are_dates(new) and (_are_dates(old) or old.isna().all())
    if not has_dates and any(each and each[1] != "rows" for each in (window, delay)):
        raise InputError(
            "window= or label_delay= is a length of time, so time= must name a column of dates. "
            "A window may be given as a number of rows instead."
        )
    zone = zone_of(new) if _are_dates(new) else None
    old, new = (x.dt.tz_localize(None) if _are_dates(x) else x for x in (old, new))
    if window is not None and _are_dates(old) == _are_dates(new):
        # Tables that were cut by a count of rows may share the time at the cut.
        is_late = old > new.min() if step[1] == "rows" else old >= new.min()
        old = old[~is_late]
        if is_late.any():
            overlap = f"{is_late.sum():,} of them overlap the history, and are in no window."
            skipped["reference rows"] = overlap

    old, clock = _on_one_clock(old, new, is_rolling=window is not None)
    order = np.append(old.index, len(old_frame) + new.index)
    positions = np.full(store.rows, -1)
    positions[order] = np.arange(len(order))
    grid = Grid.around((1, "s") if step[1] == "rows" else step, clock[len(old)])
    schedule = ReplaySchedule(
        calendar=Calendar(grid, zone, zone),
        window=window,
        label_delay=delay,
        step=step,
        clock=clock,
        reference_rows=len(old),
        is_dated=window is not None and options.time is not None and step[1] != "rows",
        remembers=options.model is not None or delay is not None,
        names={},
    )
    for name, rows in periods.items():
        schedule.names[schedule.period_at(int(positions[len(old_frame) + rows[0]]))] = name
    table = TableView(schedule, options, store)
    table.head, table.batch_head = old_head.head(0), new_head.head(0).assign(**added)
    cuts = [-1, *schedule.cuts(schedule.period_at(0), max(schedule.names))]
    pieces = store.pieces(np.ones(store.rows, bool))
    table.place(((chunk, positions[rows]) for chunk, rows in pieces), cuts)
    return table, schedule.names, skipped


def _on_one_clock(old: pd.Series, new: pd.Series, *, is_rolling: bool) -> tuple[pd.Series, Times]:
    """The reference's times in their order, and those of both tables as one array."""
    if not _are_dates(new):
        return old.sort_values(kind="stable"), np.zeros(len(old) + len(new), "M8[us]")
    # A reference row with no time, or of a fixed reference, lies just before the history.
    before = new.min().normalize() - pd.Timedelta(1, "us")
    if is_rolling and _are_dates(old):
        old = old.astype("M8[us]").fillna(before).sort_values(kind="stable")
    else:
        old = pd.Series(before, old.index)
    return old, wall_clock(pd.concat([old, new]))


def _are_dates(times: pd.Series) -> bool:
    return times.dtype.kind == "M"


def _keep(store: RowStore, chunks: Iterable[pd.DataFrame], time: str | None) -> pd.DataFrame:
    """Gives a frame with a row for each one that was kept, holding only `time`, if they have it."""
    times = []
    for chunk in chunks:
        store.add(chunk)
        times.append(chunk[[time] if time in chunk.columns else []].copy())
    return pd.concat([each for each in times if len(each)] or times, ignore_index=True)


def _times(frame: pd.DataFrame) -> pd.Series:
    """The one column as times or numbers. With no column, nulls."""
    return to_timestamps(frame.iloc[:, 0]) if len(frame.columns) else pd.Series(np.nan, frame.index)
