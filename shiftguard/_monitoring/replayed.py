"""A replay's two tables, read once and cut into periods.

The history's periods are numbered from 0. The reference's rows lie in periods below 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.durations import Step, parse_every
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._gate.periods import Periods, together
from shiftguard._gate.store import Numbers, RowStore, Selection
from shiftguard._monitoring.window import Window, clock_times
from shiftguard._sources.base import Source
from shiftguard._table.columns.schema import check_named_columns
from shiftguard._table.reading.matching import reconcile
from shiftguard._table.reading.side import Side
from shiftguard._table.time.periods import Grid, split


@dataclass(eq=False)
class ReplayedPeriods(Periods):
    store: RowStore
    #: Frames that show each table's columns.
    reference_head: pd.DataFrame
    history_head: pd.DataFrame
    #: The reference's rows by period, oldest first. With a window, each in time order.
    past: list[Numbers]
    #: {name: rows}, for the history's periods.
    periods: dict[str, Numbers]
    options: Options = field()
    skipped: dict[str, str]
    window: Window | None = None
    #: When each of the history's periods starts, where a window needs to know.
    starts: list[pd.Timestamp] | None = None

    @property
    def columns(self) -> list[str]:
        return list(self.reference_head.columns)

    def rows_in(self, period: int) -> Numbers:
        place = period + len(self.past)
        return self._in_order[place] if place >= 0 else together(())

    def rows_before(self, period: int) -> Numbers:
        """All rows that the window holds when this period starts, sound or not."""
        rows = together(self._in_order[: period + len(self.past)])
        return rows if self.window is None else self.window.latest(rows, self._start(period))

    def first_in_window(self, period: int) -> int:
        if period < 0:
            return -len(self.past)
        return int(self._period_of_row[self.rows_before(period)].min(initial=period))

    def in_window(self, rows: Numbers, period: int) -> Numbers:
        return rows[np.isin(rows, self.rows_before(period))]

    def compared_with(self, sound: Numbers) -> Numbers:
        """With no window, the reference stands still."""
        return sound if self.window is not None else together(self.past)

    def name(self, period: int) -> str:
        return list(self.periods)[period] if period >= 0 else "the first reference"

    def span(self, period: int) -> None:
        return None

    def select(self, rows: Numbers, blanks: Mapping[str, Numbers] | None = None) -> Selection:
        return self.store.select(rows, self.reference_head, blanks)

    def batch(self, rows: Numbers, *, with_labels: bool = True) -> tuple[pd.DataFrame, Numbers]:
        selection = self.store.select(rows, self.history_head)
        return selection.whole().iloc[pd.Index(selection.rows).get_indexer(pd.Index(rows))], rows

    def labelled(self, rows: Numbers) -> Numbers:
        return rows  # The backtest leaves out null labels as it trains.

    def _start(self, period: int) -> pd.Timestamp | None:
        return None if self.starts is None else self.starts[period]

    @cached_property
    def _in_order(self) -> list[Numbers]:
        return [*self.past, *self.periods.values()]

    @cached_property
    def _period_of_row(self) -> NDArray[np.int64]:
        numbers = np.zeros(self.store.rows, np.int64)
        for number, rows in enumerate(self._in_order, start=-len(self.past)):
            numbers[rows] = number
        return numbers


def read_periods(
    store: RowStore,
    sources: tuple[Source, Source],
    options: Options,
    every: str | int | timedelta,
    window: Step | None,
) -> ReplayedPeriods:
    step = parse_every(every)
    reference, history = (Side(source, options.max_rows) for source in sources)
    options, _ = reconcile(reference, history, options)
    heads, time = [side.recipe(side.head) for side in (reference, history)], options.time
    if time not in history.columns and (time is not None or step[1] != "rows"):
        split(heads[1], time, step)  # Raises the error that lists the history's columns.
    if time in reference.columns:
        options = replace(options, every=every)
    elif time is not None:
        options = replace(options, time=None, ignore=(*options.ignore, time))
    check_named_columns(heads[0], heads[1], options)
    if options.model is not None and options.target not in history.columns:
        raise InputError(f"A backtest needs the labels, and the history lacks {options.target!r}.")

    later = history.chunks()
    if (carried := options.sample_weight) is not None and carried not in history.columns:
        later = (chunk.assign(**{carried: 1.0}) for chunk in later)
        heads[1] = heads[1].assign(**{carried: 1.0})
    old_times, new_times = _keep(store, reference.chunks(), time), _keep(store, later, time)
    positions, skipped = split(new_times, time, step)
    periods = {label: len(old_times) + rows for label, rows in positions.items()}
    groups = np.full(store.rows, -1)
    for number, rows in enumerate(periods.values()):
        groups[rows] = number
    store.regroup(groups)
    past = [np.arange(len(old_times))]
    replayed = ReplayedPeriods(store, heads[0], heads[1], past, periods, options, skipped)
    if window is None:
        return replayed
    return _rolling(replayed, window, clock_times(old_times), clock_times(new_times), step)


def _keep(store: RowStore, chunks: Iterable[pd.DataFrame], time: str | None) -> pd.DataFrame:
    """Gives a frame with a row for each one that was kept, holding only `time`, if they have it."""
    times = []
    for chunk in chunks:
        store.add(chunk)
        times.append(chunk[[time] if time in chunk.columns else []].copy())
    return pd.concat([each for each in times if len(each)] or times, ignore_index=True)


def _rolling(
    replayed: ReplayedPeriods, length: Step, old: pd.Series, new: pd.Series, step: Step
) -> ReplayedPeriods:
    """`old` and `new` hold the times of the reference and of the history."""
    window, starts, skipped = Window.of(length, old, new), None, dict(replayed.skipped)
    if window.times is not None:
        firsts = (window.times[rows[0]] for rows in replayed.periods.values())
        starts = [pd.Timestamp(t) for t in (firsts if step[1] == "rows" else replayed.periods)]
    late = pd.Series(False, old.index)
    if (old.dtype.kind == "M") == (new.dtype.kind == "M"):
        # Tables that were cut by a count of rows may share the time at the cut.
        late = old > new.min() if step[1] == "rows" else old >= new.min()
    if late.any():
        old = old[~late]
        skipped["reference rows"] = (
            f"{late.sum():,} of them overlap the history, and are in no window."
        )
    old = old.sort_values(kind="stable", na_position="first")
    past = _by_period(old, step, next(iter(replayed.periods)))
    return replace(replayed, past=past, starts=starts, window=window, skipped=skipped)


def _by_period(ordered: pd.Series, step: Step, first_label: str) -> list[Numbers]:
    """The reference's rows in periods like the history's. Those with no time come first."""
    rows = ordered.index.to_numpy()
    if step[1] == "rows":
        numbers = (np.arange(len(rows)) - len(rows)) // step[0]
    elif ordered.dtype.kind == "M" and ordered.notna().any():
        numbers = Grid.starting_at(step, first_label).numbers(ordered.bfill())
    else:
        return [rows]
    return np.split(rows, np.flatnonzero(np.diff(numbers)) + 1)
