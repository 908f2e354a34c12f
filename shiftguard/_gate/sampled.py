"""A gate's view of a table that stays where it is: on Spark, or in a database with `sample=True`.

The engine counts and hashes every row, and sends a sample. Each stretch between two cuts is sampled
by itself, so a sample holds the periods in their true proportions, and its counts scale up exactly.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shiftguard._core.arrays import Floats
from shiftguard._core.errors import SourceError
from shiftguard._core.options import Options
from shiftguard._gate.findings import WHOLE_ROW
from shiftguard._gate.memory import SetAside
from shiftguard._gate.schedule import Schedule
from shiftguard._gate.store import Numbers, Selection
from shiftguard._gate.table import (
    LABELLED_ROW,
    LABELS,
    MOST_KEYS,
    ROWS,
    SourceView,
    Stretch,
    Sums,
    are_set_aside,
    digested,
    has_label,
    hash_sums,
    holds_times,
    merged,
)
from shiftguard._report.report import Report
from shiftguard._sources.base import Source, joined, to_frame
from shiftguard._sources.frames import ArrowSource
from shiftguard._sources.ranges import in_utc
from shiftguard._sources.spark import Batches, SparkSource, collected, map_batches, on_executors
from shiftguard._sources.sql import SqlSource
from shiftguard._sources.sql_periods import SqlPeriods, can_tally
from shiftguard._table.reading.frames import read_frame
from shiftguard._table.reading.names import with_spelling
from shiftguard._table.reading.time_range import timed_range

Placed = Callable[[pa.RecordBatch], tuple[pd.DataFrame, Any]]

_CHANGED = "The table has changed since its rows were judged. Ask the gate for them again."


def view_of(source: Source, schedule: Schedule, options: Options, last: int) -> SourceView:
    """Of the periods up to `last`."""
    kind: type[SourceView] = SparkView if isinstance(source, SparkSource) else SourceView
    if isinstance(source, SqlSource) and source.is_sampled and can_tally(source, str(options.time)):
        kind = SqlView
    return kind(source, schedule, options, last)


class SampledView(SourceView):
    """Holds up to `max_rows` rows of the last period, and as many of its window."""

    #: The cuts of each read.
    _tallied: tuple[list[int], ...] = ()
    #: For each row that is held: the share of its stretch that was drawn, the share from which
    #: it is drawn, and how many rows and how many labelled rows it stands for.
    _draws = np.zeros((4, 0))

    @abstractmethod
    def _tally(self, cuts: list[int]) -> Sums:
        """As `hash_sums`, of every row from the first cut to the last."""

    @abstractmethod
    def _draw(self, cuts: list[int], chances: Floats) -> Source:
        """Each of those rows, with the chance that is given for its stretch."""

    def prepare(self, first: int) -> None:
        schedule = self.schedule
        first = min(first, schedule.first_in_window(self._last))
        if first >= self._oldest_read:
            return
        cuts = [
            x for x in schedule.cuts(first, self._oldest_read - 1) if x >= schedule.start(first)
        ]
        # If the table changes between these two reads, the next check sees that and judges again.
        sums = self._tally(cuts)
        sizes, labels = (np.array([sums[cut][n] for cut in cuts[:-1]]) for n in (ROWS, LABELS))
        # The last period and its window each get a share that gives `max_rows` rows.
        is_last = np.array(cuts[:-1]) >= schedule.start(self._last)
        totals = np.where(is_last, sizes[is_last].sum(), sizes[~is_last].sum())
        shares = np.minimum(1, self.options.max_rows / np.maximum(totals, 1))
        wanted = np.ceil(shares * sizes)
        # Three standard deviations and ten rows too many, so that next to no stretch falls short.
        chances = np.minimum(1, (wanted + 3 * np.sqrt(wanted) + 10) / np.maximum(sizes, 1))
        with self._draw(cuts, chances) as drawn:
            rows = joined(list(drawn.chunks()))
        times = timed_range(rows, str(self.options.time))[1](rows)
        places = np.searchsorted(cuts, schedule.calendar.clock(times).view(np.int64), "right") - 1

        # Rank the rows of each stretch at random, and keep just as many as were wanted.
        order = np.random.default_rng(self.options.seed).permutation(len(rows))
        ranks = pd.Series(places[order]).groupby(places[order]).cumcount().to_numpy()
        ranks = ranks[np.argsort(order)]
        kept = np.flatnonzero(ranks < wanted[places])
        places = places[kept]
        rows = rows.iloc[kept].reset_index(drop=True)
        self.place([self._placed(rows, times.iloc[kept])], cuts, sums)
        is_labelled = has_label(rows, self.options)
        held = np.bincount(places)[places]
        held_labels = np.maximum(np.bincount(places, is_labelled)[places], 1)
        draws = [
            shares[places],
            ranks[kept] / sizes[places],
            sizes[places] / held,
            is_labelled * labels[places] / held_labels,
        ]
        self._draws = np.hstack([self._draws, draws])
        self._origin, self._oldest_read = self._source, first
        self._tallied += (cuts,)

    def count(self, stretches: Iterable[Stretch], *, labelled: bool = False) -> int:
        """Exact from cut to cut. How many rows a quarantine leaves is told from the sample."""
        return round(self._draws[2 + labelled, self._rows(stretches, labelled)].sum())

    def training_frame(self, stretches: Sequence[Stretch]) -> pd.DataFrame:
        """Every such row, and no sample."""
        with closing(SourceView(self._source, self.schedule, self.options, self._last)) as whole:
            whole.prepare(self._oldest_read)
            rows = whole.training_frame(stretches)
        for cuts in self._tallied:
            now = self._tally(cuts)
            for start, end in pairwise(cuts):
                judged = self._sums[start]
                has_other_cells = (judged[LABELLED_ROW] - now[start][LABELLED_ROW]) % 2**32
                if has_other_cells or whole.count([Stretch(start, end)]) != judged[ROWS]:
                    raise SourceError(_CHANGED)
        return rows

    def select(self, stretches: Sequence[Stretch], rows: Numbers | None = None) -> Selection:
        """Thinned to one share of all the stretches, so that it is a uniform sample of them."""
        rows = self._rows(stretches) if rows is None else rows
        shares, drawn_from = self._draws[:2, rows]
        selection = super().select(stretches, rows[drawn_from < shares.min(initial=1)])
        selection.population = self.count(stretches)
        return selection

    def _is_whole(self, stretch: Stretch) -> bool:
        return len(self._rows([stretch])) == self.count([stretch])

    def _moments(self, *positions: int) -> list[pd.Timestamp]:
        return [self.schedule.calendar.in_table(pd.Timestamp(x, unit="us")) for x in positions]


class SqlView(SampledView):
    _source: SqlSource

    def set_aside(self, batch: Stretch, report: Report, *, values: bool) -> SetAside:
        """A rule finds the faulty rows that were not drawn. Their keys are not known."""
        aside = super().set_aside(batch, report, values=values)
        return aside if self._is_whole(batch) else replace(aside, keys=())

    def _tally(self, cuts: list[int]) -> Sums:
        periods = self._periods(cuts)
        examples = periods.examples()
        options = self.options = with_spelling(self.options, examples.columns)
        names = digested(examples, options)
        times = [name for name in names if holds_times(examples[name])]
        found = periods.tally(names, options.key, options.target, times)
        titles = (ROWS, LABELS, *names, WHOLE_ROW, LABELLED_ROW)
        return merged({cuts[n]: Counter(dict(zip(titles, found[n], strict=True)))} for n in found)

    def _draw(self, cuts: list[int], chances: Floats) -> Source:
        return self._periods(cuts).drawn(chances.tolist())

    def _periods(self, cuts: list[int]) -> SqlPeriods:
        bounds = [in_utc(moment) for moment in self._moments(*cuts)]
        return SqlPeriods(self._source, str(self.options.time), bounds)


class SparkView(SampledView):
    """The functions that go to the executors must not hold `self`, and so the driver's rows."""

    _source: SparkSource

    def batch(self, stretch: Stretch, hidden: Collection[str] = ()) -> Any:
        """A period that was not drawn whole stays on Spark, where each of its rows is marked."""
        if self._is_whole(stretch):
            return super().batch(stretch, hidden)
        return self._source.holding(self._between(stretch.start, stretch.end)[0].drop(*hidden))

    def training_table(self, stretches: Sequence[Stretch]) -> Any:
        """As `training_frame`, but lazy. Any action on it fails if the table has changed since."""
        cuts = [self.schedule.start(each) for each in (self._oldest_read, self._last + 1)]
        (frame, placed) = self._between(*cuts)
        options = self.options
        judged = sum(sums[LABELLED_ROW] for sums in self._sums.values())

        def totals(batches: Batches) -> Batches:
            sums = merged(hash_sums(*placed(batch), cuts, options) for batch in batches)
            yield pa.record_batch({"total": [sums[cuts[0]][LABELLED_ROW] % 2**32]})

        def unchanged(batches: Batches) -> Batches:
            if (sum(sum(batch[0].to_pylist()) for batch in batches) - judged) % 2**32:
                raise SourceError(_CHANGED)
            yield pa.record_batch({"shiftguard_unchanged": [True]})

        def sound(batches: Batches) -> Batches:
            return (_sound_rows(batch, *placed(batch), stretches, options) for batch in batches)

        guard = map_batches(frame, totals, "total long").repartition(1)
        guard = guard.mapInArrow(unchanged, "shiftguard_unchanged boolean").hint("broadcast")
        rows = map_batches(frame, sound, frame.schema).crossJoin(guard)
        return self._source.restored(rows.drop("shiftguard_unchanged"))

    def _faulty_rows(self, batch: Stretch, report: Report) -> pd.DataFrame:
        faulty: Any = report.faulty
        if isinstance(faulty, pd.Series):
            return super()._faulty_rows(batch, report)
        return read_frame(faulty.where("faulty").limit(MOST_KEYS + 1))

    def _tally(self, cuts: list[int]) -> Sums:
        frame, placed = self._between(cuts[0], cuts[-1])
        options = self.options = with_spelling(self.options, frame.columns)
        return merged(
            on_executors(
                frame, lambda rows: hash_sums(*placed(rows), cuts, options), combine=merged
            )
        )

    def _draw(self, cuts: list[int], chances: Floats) -> Source:
        (frame, placed) = self._between(cuts[0], cuts[-1])
        seed = self.options.seed

        def drawn(batches: Batches) -> Batches:
            from pyspark import TaskContext

            task: Any = TaskContext.get()
            random = np.random.default_rng([seed, task.partitionId()])
            for batch in batches:
                chance = chances[np.searchsorted(cuts, placed(batch)[1], "right") - 1]
                yield batch.filter(pa.array(random.random(len(batch)) < chance))

        return ArrowSource(collected(map_batches(frame, drawn, frame.schema)))

    def _between(self, start: int, end: int) -> tuple[Any, Placed]:
        """Those rows, and a function from a batch of them to a frame and their positions."""
        source: Any
        source, times_of = timed_range(
            self._source, str(self.options.time), *self._moments(start, end)
        )
        return source.frame, partial(_placed, times_of, self.schedule.calendar.clock)


def _placed(times_of: Any, clock: Any, batch: pa.RecordBatch) -> tuple[pd.DataFrame, Any]:
    rows = to_frame(batch)
    return rows, clock(times_of(rows)).view(np.int64)


def _sound_rows(
    batch: pa.RecordBatch,
    rows: pd.DataFrame,
    positions: Any,
    stretches: Sequence[Stretch],
    options: Options,
) -> pa.RecordBatch:
    is_kept = np.zeros(len(rows), bool)
    columns = dict(zip(rows.columns, batch.columns, strict=True))
    for each in stretches:
        inside = (each.start <= positions) & (positions < each.end)
        for aside in each.without:
            inside[inside] = ~are_set_aside(aside, rows[inside], options)
        for name in each.blank & columns.keys():
            columns[name] = columns[name].take(pa.array(np.arange(len(rows)), mask=inside))
        is_kept |= inside
    return pa.record_batch(columns).filter(pa.array(is_kept & has_label(rows, options)))
