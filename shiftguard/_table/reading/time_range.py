"""Read only the rows of a table whose time lies in a range, and find its newest times.

The source skips what it can, and one exact filter follows, so every container gives the same
rows. A time with no zone is in UTC, a date is its midnight, and a row with no time is in no range.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shiftguard._core.arrays import Mask
from shiftguard._core.phrases import counted, quoted
from shiftguard._sources.base import Chunks, Source, joined, numbered, to_frame
from shiftguard._sources.frames import PandasSource
from shiftguard._sources.opening import opened
from shiftguard._sources.ranges import TimeRange, in_utc
from shiftguard._sources.spark import Batches, SparkSource, map_batches, no_rows, on_executors
from shiftguard._table.values.dates import TimeFormat, format_examples

Moment = date | np.datetime64 | str | None


def timed_range(
    table: Any, time: str, start: Moment = None, end: Moment = None
) -> tuple[Source, Callable[[pd.DataFrame], pd.Series]]:
    """The rows with `start <= time < end`, and a function that gives the times of any of them.

    Close the source after use. A pandas frame's rows keep their labels, and others count from 0.
    """
    source, chooser = _select(table, _span(time, start, end))
    return source, chooser.times


def newest_times(table: Any, time: str, rows: int = 1000, before: Moment = None) -> pd.Series:
    """The times of the newest so many rows that are earlier than `before`, oldest first."""
    with opened(table) as whole:
        span = _span(time, None, before)
        source = whole.newest(span, rows)
        starts = source.recent_starts(span)
        # Each try reaches twice as far back as the last, and the final one has no start.
        tries = [starts[2**step - 1] for step in range(len(starts).bit_length())]
        for start in (*tries, None):
            recent, chooser = _select(source, replace(span, start=start))
            with recent:
                times = joined([chooser.times(chunk) for chunk in recent.chunks()])
            if len(times) >= rows:
                break
    return times.sort_values().tail(rows).reset_index(drop=True)


def _span(time: str, *ends: Moment) -> TimeRange:
    start, end = (None if each is None else in_utc(pd.Timestamp(each)) for each in ends)
    return TimeRange(str(time), start, end)


@dataclass(frozen=True)
class _Chooser:
    """Tells which rows of a chunk lie in the range. Spark sends it to its executors."""

    span: TimeRange
    format: TimeFormat

    def times(self, chunk: pd.DataFrame) -> pd.Series:
        return self.format.read(_column(self.span, chunk))

    def inside(self, times: pd.Series) -> Mask:
        moments = times if times.dt.tz is None else times.dt.tz_convert(None)
        is_inside = moments.notna()
        if self.span.start is not None:
            is_inside &= moments >= self.span.start
        if self.span.end is not None:
            is_inside &= moments < self.span.end
        return is_inside.to_numpy()

    def filter_batches(self, batches: Batches) -> Batches:
        for batch in batches:
            yield batch.filter(pa.array(self.inside(self.times(to_frame(batch)))))


def _select(table: Any, span: TimeRange) -> tuple[Source, _Chooser]:
    with ExitStack() as stack:
        whole = stack.enter_context(opened(table))
        source = whole.narrowed(span)
        if source is not whole:
            stack.enter_context(source)
        if isinstance(source, PandasSource):
            column = _column(span, source.frame, source.name)
            chooser = _Chooser(span, TimeFormat.of(format_examples(column)))
            return PandasSource(source.frame[chooser.inside(chooser.format.read(column))]), chooser
        if isinstance(source, SparkSource):
            return _select_on_spark(source, span)
        chooser = _Chooser(span, _time_format(source, span))
        return _Filtered(source, chooser, stack.pop_all()), chooser


def _select_on_spark(source: SparkSource, span: TimeRange) -> tuple[Source, _Chooser]:
    frame, examples = source.frame, [_column(span, to_frame(no_rows(source.frame)), source.name)]
    if examples[0].dtype.kind != "M":
        examples += on_executors(frame, lambda rows: format_examples(_column(span, to_frame(rows))))
    chooser = _Chooser(span, TimeFormat.of(joined(examples)))
    are_seconds = not any(time and time.microsecond for time in (span.start, span.end))
    if examples[0].dtype.kind == "M" and are_seconds and (span.start or span.end):
        return source, chooser  # Spark's own filter was exact.
    return source.holding(map_batches(frame, chooser.filter_batches, frame.schema)), chooser


def _time_format(source: Source, span: TimeRange) -> TimeFormat:
    """Text and numbers take a pass: the range alone may not show whether the day comes first."""
    if source.has_typed_times:
        return TimeFormat()
    examples: list[pd.Series] = []
    names: dict[Any, None] = {}
    with closing(source.chunks()) as chunks:
        for chunk in chunks:
            names |= dict.fromkeys([*chunk.columns, *chunk.index.names])
            column = _column(span, chunk)
            if column.dtype.kind == "M":
                return TimeFormat()
            examples.append(format_examples(column))
    if any(name is not None for name in names):
        span.column_among(names, source.name)
    return TimeFormat.of(joined(examples))


def _column(span: TimeRange, chunk: pd.DataFrame, table: str | None = None) -> pd.Series:
    """The time column, which may be a level of the index. A named `table` must have it."""
    names = [*chunk.columns, *(name for name in chunk.index.names if name not in chunk.columns)]
    name = span.find_column(names) if table is None else span.column_among(names, table)
    if name is None:  # One file of several may lack it.
        return pd.Series(None, chunk.index, object, span.column)
    cells = chunk[name] if name in chunk.columns else chunk.index.get_level_values(name)
    return pd.Series(cells.array, chunk.index, name=span.column)


class _Filtered(Source):
    def __init__(self, source: Source, chooser: _Chooser, owned: ExitStack) -> None:
        self._source, self._chooser, self._owned, self._undated = source, chooser, owned, 0
        self.name, self.notes, self.dialect = source.name, source.notes, source.dialect
        self.version, self.pinned = source.version, source.pinned
        self.is_untyped, self.is_text_file = source.is_untyped, source.is_text_file
        self.is_ordered, self.is_sampled = source.is_ordered, source.is_sampled

    def chunks(self) -> Chunks:
        return numbered(self._filtered())

    def all_columns(self) -> list[str] | None:
        return self._source.all_columns()

    def untyped_columns(self) -> dict[str, list[str]]:
        return self._source.untyped_columns()

    def sampled(self, most: int) -> Source:
        sample = self._source.sampled(most)
        return self if sample is self._source else _Filtered(sample, self._chooser, ExitStack())

    def count_nulls(self, column: str) -> int:
        """Of the time column, among the rows that the last pass came across."""
        return self._undated

    def close(self) -> None:
        self._owned.close()

    def _filtered(self) -> Chunks:
        read = kept = unreadable = self._undated = 0
        with closing(self._source.chunks()) as chunks:
            for chunk in chunks:
                cells = _column(self._chooser.span, chunk)
                times = self._chooser.format.read(cells)
                is_inside = self._chooser.inside(times)
                read = read + len(chunk)
                kept = kept + int(is_inside.sum())
                self._undated += int(times.isna().sum())
                unreadable += int((times.isna() & cells.notna()).sum())
                rows = chunk.copy(deep=False) if is_inside.all() else chunk[is_inside]
                if isinstance(chunk.index, pd.RangeIndex):
                    rows.index = pd.RangeIndex(len(rows))
                yield rows
        self.dialect = self._source.dialect
        if self._source.population is not None:
            self.population = round(self._source.population * kept / max(read, 1))
        if unreadable:
            note = (
                f"{counted(unreadable, 'row')} of {self.name} cannot be placed in time: "
                f"{quoted(self._chooser.span.column)} holds no date there."
            )
            self.notes = [*self._source.notes, note]
