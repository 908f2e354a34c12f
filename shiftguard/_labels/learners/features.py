"""The features of both batches in the two forms that the models of the target learn from.

Rows keep the binned table's order. That order is random, and each fold is one run of rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from shiftguard._core.options import Options
from shiftguard._core.threads import thread_count
from shiftguard._labels.inference import Floats, Ints, Keys, Mask, Singles, thinned
from shiftguard._labels.learners.terms import NULL_RANK, Terms
from shiftguard._table.columns.binned import BinnedTable, fold_of
from shiftguard._table.kinds.column import BINS, NULL

#: Enough rows to place a column's centre, spread and quantiles to about a hundredth.
_SCALING_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class Features:
    #: Columns by rows. Numbers are clipped standard scores; nulls and categories are 0.
    values: Singles
    #: Columns by rows: the mid-rank of each cell's bin, or NULL_RANK.
    ranks: Singles
    is_category: Mask
    #: A sorted hash that is equal within a cluster. It alone decides folds.
    keys: Keys
    #: The weights that the rows carry, which are positive and about 1.
    weights: Floats
    seed: int
    threads: int = 1
    #: Scales the number of trees in a forest.
    effort: float = 1.0
    #: Each row's past period or -1, where models are to be scored on periods that they never saw.
    periods: Ints | None = None

    @classmethod
    def of_table(
        cls, table: BinnedTable, rows: Ints, weights: Floats, options: Options
    ) -> Features:
        is_category = np.array([column.is_category for column in table.columns])
        values, ranks = np.zeros((2, len(is_category), len(rows)), dtype=np.float32)
        for j, column in enumerate(table.columns):
            sizes = np.bincount(column.distinct_bins, column.counts, BINS)
            by_bin = (np.cumsum(sizes) - sizes / 2) / max(sizes.sum(), 1)
            by_bin[NULL] = NULL_RANK
            ranks[j] = by_bin.take(table.codes[j].take(rows))
            if not column.is_category:
                values[j] = standard_scores(table.values[j].take(rows))
        threads = thread_count(options.n_jobs)
        return cls(values, ranks, is_category, table.keys[rows], weights, options.seed, threads)

    @classmethod
    def empty(cls, keys: Keys, seed: int) -> Features:
        none = np.zeros((0, len(keys)), dtype=np.float32)
        return cls(none, none, np.zeros(0, dtype=bool), keys, np.ones(len(keys)), seed)

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.values, self.ranks, self.is_category)

    def folds(self, count: int) -> list[slice]:
        bounds = np.searchsorted(fold_of(self.keys, count), np.arange(count + 1))
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    def take(self, rows: Ints) -> Features:
        values, ranks = self.values.take(rows, axis=1), self.ranks.take(rows, axis=1)
        keys, weights = self.keys[rows], self.weights[rows]
        periods = None if self.periods is None else self.periods[rows]
        return replace(
            self, values=values, ranks=ranks, keys=keys, weights=weights, periods=periods
        )

    def with_columns(self, extra: Floats) -> Features:
        """The same rows with more numeric features. `extra` is rows by columns."""
        return replace(
            self,
            values=np.vstack([self.values, *map(standard_scores, extra.T)], dtype=np.float32),
            ranks=np.vstack([self.ranks, *map(mid_ranks, extra.T)], dtype=np.float32),
            is_category=np.append(self.is_category, np.zeros(extra.shape[1], dtype=bool)),
        )


def standard_scores(column: Floats) -> Floats:
    """Scaled without the outer half percent on each side, and held within 6. A null is 0."""
    sample = np.sort(column[thinned(np.isfinite(column), _SCALING_ROWS)]).astype(np.float64)
    if not len(sample):
        return np.zeros(len(column))
    outer = len(sample) // 200
    sample = np.clip(sample, sample[outer], sample[-1 - outer])
    spread = sample.std() if sample[0] < sample[-1] else 1.0
    scores = np.subtract(column, sample.mean(), dtype=np.float64)
    scores /= spread
    scores[np.isnan(scores)] = 0
    return np.clip(scores, -6, 6, out=scores)


def mid_ranks(scores: Floats) -> Floats:
    """The ranks of a model's scores, from 0 to 1.

    Scores are first put on a grid. Those that differ only by the processor's rounding then tie,
    where otherwise their order would steer the trees.
    """
    cells = np.rint((standard_scores(scores) + 6) * 1024).astype(np.intp)
    sizes = np.bincount(cells)
    return ((np.cumsum(sizes) - sizes / 2) / len(cells)).take(cells)
