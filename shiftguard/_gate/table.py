"""A table's periods, read from the newest back and only as far as they are asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftguard._core.durations import Step
from shiftguard._core.options import Options
from shiftguard._gate.calendar import Calendar, earlier_by
from shiftguard._gate.periods import Periods, together
from shiftguard._gate.store import Numbers, RowStore, Selection, coalesced
from shiftguard._sources.base import Source
from shiftguard._table.reading.names import with_spelling
from shiftguard._table.reading.time_range import timed_range
from shiftguard._table.values.hashing import fingerprints, mix


@dataclass(frozen=True)
class Lengths:
    window: Step
    label_delay: Step | None


class TablePeriods(Periods):
    """The periods up to and including `last`. Each row is read once, so all steps see the same."""

    def __init__(
        self,
        source: Source,
        store: RowStore,
        calendar: Calendar,
        lengths: Lengths,
        options: Options,
        last: int,
    ) -> None:
        self.options, self.calendar = options, calendar
        self.has_label_delay = lengths.label_delay is not None
        self._source, self._store, self._lengths = source, store, lengths
        self._oldest_read = last + 1
        self._origin = source
        self._head = pd.DataFrame()
        self._rows: dict[int, Numbers] = {}
        #: For each row: its time on the gate's clock, whether it has a label, and a hash of that.
        self._times = np.zeros(0, "M8[us]")
        self._has_label = np.zeros(0, bool)
        self._label_hashes = np.zeros(0, np.uint64)

    @property
    def columns(self) -> list[str]:
        return list(self._head.columns)

    def prepare(self, first: int) -> None:
        if first >= self._oldest_read:
            return
        start, end = self.calendar.bound(first), self.calendar.bound(self._oldest_read)
        source, times_of = timed_range(self._source, str(self.options.time), start, end)
        known = self._store.rows
        with source:
            parts = [self._add(chunk, times_of(chunk)) for chunk in coalesced(source.chunks())]
        self._origin, self._oldest_read = source, first
        times, has_label, hashes = zip(*parts, strict=True)
        self._times = np.concatenate([self._times, *times])
        self._has_label = np.concatenate([self._has_label, *has_label])
        self._label_hashes = np.concatenate([self._label_hashes, *hashes])

        numbers = self.calendar.grid.numbers(self._times)
        order = np.argsort(self._times, kind="stable")
        periods, firsts = np.unique(numbers[order], return_index=True)
        self._rows = dict(zip(periods.tolist(), np.split(order, firsts[1:]), strict=False))
        self._store.regroup(numbers, since=known)

    def rows_in(self, period: int) -> Numbers:
        self.prepare(period)
        return self._rows.get(period, together(()))

    def first_in_window(self, period: int) -> int:
        return self.calendar.grid.number(self._window_start(period))

    def in_window(self, rows: Numbers, period: int) -> Numbers:
        return rows[self._times[rows] >= self._window_start(period)]

    def name(self, period: int) -> str:
        return self.calendar.name(period)

    def span(self, period: int) -> tuple[pd.Timestamp, pd.Timestamp]:
        return self.calendar.bound(period), self.calendar.bound(period + 1)

    def select(self, rows: Numbers, blanks: Mapping[str, Numbers] | None = None) -> Selection:
        return self._store.select(rows, self._head, blanks).read_as(self._origin)

    def batch(self, rows: Numbers, *, with_labels: bool) -> tuple[Selection, Numbers]:
        hidden = [] if with_labels else [self.options.target]
        like = self._head.drop(columns=hidden, errors="ignore")
        selection = self._store.select(rows, like).read_as(self._origin)
        return selection, selection.rows

    def labelled(self, rows: Numbers) -> Numbers:
        return rows[self._has_label[rows]]

    def final(self, rows: Numbers, as_of: int) -> Numbers:
        return rows[self._times[rows] < self._final_until(as_of)]

    def has_matured(self, period: int, as_of: int) -> bool:
        return bool(self.calendar.grid.starts(period + 1) <= self._final_until(as_of))

    def label_digest(self, rows: Numbers) -> str:
        return f"{int(self._label_hashes[rows].sum()):016x}"

    def _window_start(self, period: int) -> np.datetime64:
        return earlier_by(self.calendar.grid.start(period), self._lengths.window)

    def _final_until(self, period: int) -> np.datetime64:
        end, delay = self.calendar.grid.end(period), self._lengths.label_delay
        return end.to_datetime64() if delay is None else earlier_by(end, delay)

    def _add(self, chunk: pd.DataFrame, times: pd.Series) -> tuple[np.ndarray, ...]:
        chunk = self._with_named_columns(chunk)
        if len(chunk):
            self.calendar.require_zone(str(self.options.time), times)
        self._store.add(chunk)
        new = chunk.columns.difference(self._head.columns, sort=False)
        if len(new):
            self._head = pd.concat([self._head, chunk[new].head(0)], axis="columns")
        clock, target = self.calendar.clock(times), self.options.target
        if target not in chunk.columns:
            return clock, np.full(len(chunk), target is None), np.zeros(len(chunk), np.uint64)
        # The time and the key tie each label to its row, so that swapped labels show.
        identity = [name for name in chunk.columns if name in (target, self.options.key)]
        hashes = mix(fingerprints(chunk, identity) + mix(clock.view(np.uint64)))
        return clock, chunk[target].notna().to_numpy(), hashes

    def _with_named_columns(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """With text for names, and with any level of the index that an option names as a column."""
        levels = [n for n in chunk.index.names if isinstance(n, str) and n not in chunk.columns]
        if not all(isinstance(name, str) for name in chunk.columns):
            chunk = chunk.rename(columns=str)
        self.options = with_spelling(self.options, {*self._head.columns, *chunk.columns, *levels})
        if named := [name for name in levels if name in self.options.columns]:
            chunk = chunk.reset_index(named)
        return chunk
