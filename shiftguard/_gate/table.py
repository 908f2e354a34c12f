"""The one way in which a gate sees its table: counts, digests, samples and rows of stretches.

The rules never hold a row or a row's number. They name stretches of the table, so a table that
stays in a database or in Spark can stand behind the same public methods.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.arrays import Array, Hashes, Mask
from shiftguard._core.options import Options
from shiftguard._core.results.evidence import Selector
from shiftguard._gate.findings import WHOLE_ROW
from shiftguard._gate.memory import Digests, SetAside
from shiftguard._gate.schedule import Schedule
from shiftguard._gate.store import Numbers, RowStore, Selection, coalesced
from shiftguard._report.report import Report
from shiftguard._sources.base import Source
from shiftguard._sources.frames import PandasSource
from shiftguard._sources.spark import SparkSource
from shiftguard._sources.sql import SqlSource
from shiftguard._table.columns.selectors import select
from shiftguard._table.reading.frames import read_frame
from shiftguard._table.reading.names import is_unnamed, with_spelling
from shiftguard._table.reading.time_range import timed_range
from shiftguard._table.values.hashing import fingerprints, mix

Positions = NDArray[np.int64]
#: {a cut: {column: the sum of its hashes from there to the next cut}}
Sums = dict[int, Counter[str]]

#: Every check reads the whole history, so one record stays under about 200 kB of keys.
MOST_KEYS = 10_000
#: Among the sums of the columns stand those of the whole rows with their labels, the number of
#: rows, and the number that have a label. No column can have these names.
LABELLED_ROW, ROWS, LABELS = "\0", "\0rows", "\0labels"
#: A date has slashes or a whole year, which a version such as 1.2.10 has not.
_WRITTEN_TIME = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-.]\d\d?[-.]\d{4}|\d\d?/\d\d?/\d{2,4})"
    r"(?:[T ]\d\d?:\d\d.*)?"
)
#: The first four digits in a row, or else the two that end a date such as 03/01/25.
_YEAR = r"(\d{4}|(?<=/)\d\d(?= |$))"
#: The years that systems write where they have no time: their epochs, and their limits.
_PLACEHOLDER_YEARS = (1, 1753, 1899, 1900, 1969, 1970, 9999)


@dataclass(frozen=True)
class Stretch:
    """The rows from one position up to another."""

    start: int
    end: int
    #: Quarantined rows, which are left out.
    without: tuple[SetAside, ...] = ()
    #: The columns that are shown as null.
    blank: Set[str] = frozenset()


class TableView:
    """Rows that were read once and are held in a store, so that every step sees the same."""

    def __init__(self, schedule: Schedule, options: Options, store: RowStore) -> None:
        #: They name the columns as the table spells them.
        self.options = options
        self.schedule, self._store = schedule, store
        #: Frames that show the columns of a reference and, where those differ, of a batch.
        self.head = pd.DataFrame()
        self.batch_head: pd.DataFrame | None = None
        self._origin: Source | None = None
        #: For each row in the store: its position, and whether it has a label.
        self._positions: Positions = np.zeros(0, np.int64)
        self._has_label = np.zeros(0, bool)
        #: The rows in the order of their positions, and those positions.
        self._order = np.zeros(0, np.intp)
        self._sorted = self._positions
        self._sums = merged([])
        self._cuts: list[int] = []
        self._set_aside = cache(self._find_set_aside)

    @property
    def columns(self) -> list[str]:
        return list(self.head.columns)

    @property
    def target(self) -> str:
        return str(self.options.target)

    def close(self) -> None:
        self._store.close()

    def prepare(self, first: int) -> None:
        """Say that the periods from `first` on will be needed, so that one read can get them."""

    def count(self, stretches: Iterable[Stretch], *, labelled: bool = False) -> int:
        return len(self._rows(stretches, labelled))

    def showing_labels(self, stretches: Iterable[Stretch]) -> list[Stretch]:
        return [each for each in stretches if self.options.target not in each.blank]

    @cached_property
    def undated(self) -> int:
        """How many rows have no time, and so are in no period."""
        return 0

    def digests(self, stretch: Stretch, *, with_labels: bool) -> Digests:
        """Of each column that is checked. The stretch must run between two `Schedule.cuts`.

        The order of the rows changes nothing. Any change in their number changes every digest.
        """
        first, end = (bisect_left(self._cuts, each) for each in (stretch.start, stretch.end))
        sums = Counter({WHOLE_ROW: 0})
        for cut in self._cuts[first:end]:
            sums.update(self._sums[cut])
        labelled_rows, rows, _ = (sums.pop(name, 0) for name in (LABELLED_ROW, ROWS, LABELS))
        if with_labels:
            sums[WHOLE_ROW] = labelled_rows
        else:
            del sums[self.target]
        digests = {name: f"{(total + rows) % 2**32:08x}" for name, total in sums.items()}
        # A column that is given another role, such as the target's, takes other checks.
        for role, columns in self.options.columns_by_option.items():
            for name in digests.keys() & columns:
                digests[name] += f" {role}"
        return digests

    def select(self, stretches: Sequence[Stretch], rows: Numbers | None = None) -> Selection:
        """These stretches, or just some of their rows, as a reference or as a table to audit."""
        names = {name for each in stretches for name in each.blank}
        blanks = {n: self._rows(each for each in stretches if n in each.blank) for n in names}
        rows = self._rows(stretches) if rows is None else rows
        return Selection(self._store, rows, self.head, blanks, self._origin)

    def batch(self, stretch: Stretch, hidden: Collection[str] = ()) -> Selection:
        """These rows as an incoming batch, without some columns."""
        batch = self.select([stretch])
        head = self.head if self.batch_head is None else self.batch_head
        batch.empty = head.drop(columns=list(hidden), errors="ignore")
        return batch

    def sample(self, stretches: Sequence[Stretch], most: int) -> pd.DataFrame:
        """Up to so many rows from all over these stretches, and the same ones every time."""
        rows = self._rows(stretches)
        places = np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)
        return read_frame(self.select(stretches, rows[places]))

    def training_frame(self, stretches: Sequence[Stretch]) -> pd.DataFrame:
        """Those of the rows that have a label."""
        return read_frame(self.select(stretches, self._rows(stretches, labelled=True)))

    def set_aside(self, batch: Stretch, report: Report, *, values: bool) -> SetAside:
        """A way to find again the rows that a report on this batch has quarantined.

        Without `values`, no rule that quotes the data is kept.
        """
        assert report.quarantine is not None
        faulty = self._faulty_rows(batch, report)
        selectors: tuple[Selector, ...] = report.quarantine.selectors or ()
        quotes_values = any(each.values for selector in selectors for each in selector)
        is_usable = bool(selectors) and (values or not quotes_values)
        if is_usable and select(selectors, faulty).all():
            return SetAside(selectors)
        if self.options.key is not None and len(faulty) <= MOST_KEYS:
            return SetAside(keys=tuple(np.unique(_keys(faulty, self.options)).tolist()))
        return SetAside()

    def place(
        self,
        chunks: Iterable[tuple[pd.DataFrame, Positions]],
        cuts: Sequence[int],
        sums: Sums | None = None,
    ) -> None:
        """Take in the store's next rows, with their positions. A sample brings its table's sums."""
        known = len(self._positions)
        positions = [self._positions]
        labels = [self._has_label]
        merged([sums or {}], into=self._sums)
        for chunk, places in chunks:
            PandasSource(chunk).require_unicode(self.options.ignore)
            positions.append(places)
            labels.append(has_label(chunk, self.options))
            if sums is None:
                merged([hash_sums(chunk, places, cuts, self.options)], into=self._sums)
        self._positions, self._has_label = np.concatenate(positions), np.concatenate(labels)
        self._order = np.argsort(self._positions, kind="stable")
        self._sorted = self._positions[self._order]
        self._cuts = sorted(self._sums)
        self._store.regroup(np.searchsorted(cuts, self._positions, "right"), since=known)

    def _faulty_rows(self, batch: Stretch, report: Report) -> pd.DataFrame:
        return read_frame(self.select([batch]))[np.asarray(report.faulty, dtype=bool)]

    def _rows(self, stretches: Iterable[Stretch], labelled: bool = False) -> Numbers:
        parts = [np.zeros(0, np.intp)]
        for each in self.showing_labels(stretches) if labelled else stretches:
            first, last = np.searchsorted(self._sorted, (each.start, each.end))
            rows = self._order[first:last]
            for aside in each.without:
                rows = rows[~np.isin(rows, self._set_aside(each.start, each.end, aside))]
            parts.append(rows[self._has_label[rows]] if labelled else rows)
        return np.concatenate(parts)

    def _find_set_aside(self, start: int, end: int, aside: SetAside) -> Numbers:
        whole = self.select([Stretch(start, end)])
        pieces = self._store.pieces(self._store.mask(whole.rows))
        numbers = np.concatenate([whole.rows[:0], *(each for _, each in pieces)])
        return numbers[are_set_aside(aside, read_frame(whole), self.options)]


class SourceView(TableView):
    """A source's periods up to `last`, read from the newest back and only as far as is asked."""

    def __init__(self, source: Source, schedule: Schedule, options: Options, last: int) -> None:
        super().__init__(schedule, options, RowStore())
        self._source = source
        self._last = last
        self._oldest_read = last + 1

    def prepare(self, first: int) -> None:
        if first >= self._oldest_read:
            return
        start, end = map(self.schedule.calendar.bound, (first, self._oldest_read))
        source, times_of = timed_range(self._source, str(self.options.time), start, end)
        with source:
            chunks = (self._placed(each, times_of(each)) for each in coalesced(source.chunks()))
            self.place(chunks, self.schedule.cuts(first, self._oldest_read - 1))
        self._origin, self._oldest_read = source, first

    @cached_property
    def undated(self) -> int:
        """Of a table in files, only the parts that were read for the window are counted."""
        can_count_all = isinstance(self._source, PandasSource | SqlSource | SparkSource)
        source = self._source if can_count_all or self._origin is None else self._origin
        return source.count_nulls(str(self.options.time))

    def _placed(self, chunk: pd.DataFrame, times: pd.Series) -> tuple[pd.DataFrame, Positions]:
        """With text for names, and with any level of the index that an option names as a column."""
        levels = [n for n in chunk.index.names if isinstance(n, str) and n not in chunk.columns]
        if not all(isinstance(name, str) for name in chunk.columns):
            chunk = chunk.rename(columns=str)
        self.options = with_spelling(self.options, {*self.columns, *chunk.columns, *levels})
        if named := [name for name in levels if name in self.options.columns]:
            chunk = chunk.reset_index(named)
        if len(chunk):
            self.schedule.calendar.require_zone(str(self.options.time), times)
        self._store.add(chunk)
        new = chunk.columns.difference(self.head.columns, sort=False)
        if len(new):
            self.head = pd.concat([self.head, chunk[new].head(0)], axis="columns")
        return chunk, self.schedule.calendar.clock(times).view(np.int64)


def has_label(rows: pd.DataFrame, options: Options) -> Mask:
    """With no target, every row counts as labelled."""
    if options.target in rows.columns:
        return rows[options.target].notna().to_numpy()
    return np.full(len(rows), options.target is None)


def digested(rows: pd.DataFrame, options: Options) -> list[str]:
    return [name for name in rows.columns.difference(options.ignore) if not is_unnamed(name)]


def hash_sums(
    rows: pd.DataFrame, positions: Positions, cuts: Sequence[int], options: Options
) -> Sums:
    """Sums wrap at 2**64, so any order and any division of the rows gives the same digests."""
    starts = np.array(cuts)[np.searchsorted(cuts, positions, "right") - 1]
    order = np.argsort(starts, kind="stable")
    present, firsts = np.unique(starts[order], return_index=True)
    # The time and the key tie each cell to its row, so that cells which change rows show.
    identity = mix(positions.view(np.uint64))
    identity += fingerprints(rows, [name for name in rows.columns if name == options.key])

    def summed(values: Array) -> Hashes:
        return np.add.reduceat(values[order], firsts, dtype=np.uint64)

    sums = {ROWS: summed(np.ones_like(identity)), LABELS: summed(has_label(rows, options))}
    features, labels = np.zeros_like(identity), np.zeros_like(identity)
    for name in digested(rows, options):
        cells = _forms_of_times(rows[name]) if holds_times(rows[name]) else rows[name]
        hashes = fingerprints(cells.to_frame(name), [name])
        sums[name] = summed(mix(hashes + identity))
        row = labels if name == options.target else features
        row += hashes
    for name, hashes in ((WHOLE_ROW, features), (LABELLED_ROW, features + labels)):
        sums[name] = summed(mix(hashes + identity))
    totals = np.column_stack(list(sums.values())).tolist()
    return {
        cut: Counter(dict(zip(sums, each, strict=True)))
        for cut, each in zip(present.tolist(), totals, strict=True)
    }


def merged(parts: Iterable[Sums], into: Sums | None = None) -> Sums:
    total: Sums = defaultdict(Counter) if into is None else into
    for part in parts:
        for cut, sums in part.items():
            total[cut].update(sums)
    return total


def are_set_aside(aside: SetAside, rows: pd.DataFrame, options: Options) -> Mask:
    """The quarantined rows, or all of them where they cannot be told from the others."""
    needed = {each.column for selector in aside.selectors for each in selector}
    if aside.selectors and needed <= set(rows.columns):
        return select(aside.selectors, rows)
    if aside.keys and options.key is not None:
        return np.isin(_keys(rows, options), aside.keys)
    return np.ones(len(rows), bool)


def _keys(rows: pd.DataFrame, options: Options) -> NDArray[np.str_]:
    return np.char.mod("%x", fingerprints(rows, [str(options.key)]))


def _forms_of_times(cells: pd.Series) -> pd.Series:
    """A reload renews such times. So it only counts whether each is null, real (1) or not (0)."""
    if cells.dtype.kind == "M":
        years = cells.dt.year
    else:
        years = pd.to_numeric(cells.astype(str).str.extract(_YEAR)[0])
    is_real = years.notna() & ~years.isin(_PLACEHOLDER_YEARS)
    return is_real.astype(float).where(cells.notna())


def holds_times(cells: pd.Series) -> bool:
    if cells.dtype.kind in "biufM":
        return cells.dtype.kind == "M"
    first = cells.dropna().head(20).tolist()
    return bool(first) and all(
        isinstance(each, date) or (isinstance(each, str) and _WRITTEN_TIME.fullmatch(each))
        for each in first
    )
