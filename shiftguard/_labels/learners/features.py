"""The features of both batches in the two forms that the stand-in model learns from.

Trees read ranks, and the linear model reads terms. Rows keep the binned table's random order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.arrays import Floats, Hashes, Mask, Places
from shiftguard._shift.classifier.design import Design
from shiftguard._shift.counting import middles, thinned
from shiftguard._table.columns.binned import fold_of
from shiftguard._table.kinds.column import NULL

Singles = NDArray[np.float32]

#: Stands for a null among ranks, which run from 0 to 1.
NULL_RANK = -0.25
#: Enough rows to place a column's centre, spread and quantiles to about a hundredth.
_SCALING_ROWS = 5_000
#: A table with more columns gets no bends and few categories, which bounds the time.
_MOST_NARROW_COLUMNS = 100
_CATEGORIES, _CATEGORIES_IF_WIDE = 40, 3
_LEAST_CATEGORY_ROWS = 5
#: A category is worth its share of the rows. A small model takes a bend before a rarer one.
WORTH_OF_A_BEND = 0.0501
#: Each fold costs a fit. With many rows, two thirds train a model about as well as four fifths.
_FOLDS, _FOLDS_OF_MANY_ROWS, _MANY_ROWS = 5, 3, 5_000


class Terms(NamedTuple):
    """A constant, then each column's value and two bends, or a flag for each of its categories.

    They come in the order of their worth, so a small model takes the first few.
    """

    #: Terms by rows.
    values: Singles
    columns: Places
    worth: Floats


@dataclass(frozen=True, eq=False)
class Features:
    #: Columns by rows. Numbers are clipped standard scores; nulls and categories are 0.
    values: Singles
    #: Columns by rows: the mid-rank of each cell's bin, or NULL_RANK.
    ranks: Singles
    is_category: Mask
    #: A hash that is equal within a cluster.
    keys: Hashes
    #: The weights that the rows carry, which are positive and about 1.
    weights: Floats
    #: Each row's past period, where models are to be scored on periods that they never saw, or -1.
    periods: Places
    seed: int
    threads: int = 1

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def ranks_by_row(self) -> Singles:
        return np.ascontiguousarray(self.ranks.T)

    @cached_property
    def terms(self) -> Terms:
        is_narrow = len(self.ranks) <= _MOST_NARROW_COLUMNS
        terms: list[tuple[Singles | Mask, int, float]] = [(np.ones(len(self), dtype=bool), -1, 2.0)]
        for column, ranks in enumerate(self.ranks):
            is_null = ranks == NULL_RANK
            if self.is_category[column]:
                levels, counts = np.unique(ranks, return_counts=True)
                order = np.argsort(-counts, kind="stable")
                for level in order[: _CATEGORIES if is_narrow else _CATEGORIES_IF_WIDE]:
                    if counts[level] >= _LEAST_CATEGORY_ROWS:
                        terms.append((ranks == levels[level], column, counts[level] / len(self)))
                continue
            terms.append((self.values[column], column, 1.0))
            centred = 2 * np.where(is_null, 0, ranks - 0.5)
            bends = [centred, np.abs(centred)] if is_narrow else []
            if is_null.any():
                bends.append(is_null)
            terms += [(bend, column, WORTH_OF_A_BEND) for bend in bends]
        rows, columns, worth = zip(*sorted(terms, key=lambda term: -term[2]), strict=True)
        return Terms(np.array(rows, dtype=np.float32), np.array(columns), np.array(worth))

    def folds(self, learn: Mask) -> Iterator[tuple[Places, Mask]]:
        """Per fold, its rows and those of `learn` that lie in the other folds."""
        folds = folds_of(self.keys, self.periods, learn.sum())
        for fold in range(folds.max() + 1):
            yield np.flatnonzero(folds == fold), learn & (folds != fold)

    def take(self, rows: Places) -> Features:
        return replace(
            self,
            values=self.values.take(rows, axis=1),
            ranks=self.ranks.take(rows, axis=1),
            keys=self.keys[rows],
            weights=self.weights[rows],
            periods=self.periods[rows],
        )

    def with_columns(self, extra: Floats) -> Features:
        """The same rows with more numeric features. `extra` is rows by columns."""
        return replace(
            self,
            values=np.vstack([self.values, *map(standard_scores, extra.T)], dtype=np.float32),
            ranks=np.vstack([self.ranks, *map(mid_ranks, extra.T)], dtype=np.float32),
            is_category=np.append(self.is_category, np.zeros(extra.shape[1], dtype=bool)),
        )


def encoded(design: Design, rows: Places) -> tuple[Singles, Singles, Mask]:
    """The values, the ranks and `is_category` of these rows of the table."""
    table, by_bin = design.table, design.ranks + 0.5
    by_bin[:, NULL] = NULL_RANK
    values, ranks = np.zeros((2, design.column_count, len(rows)), dtype=np.float32)
    for j, column in enumerate(table.columns):
        ranks[j] = by_bin[j].take(table.codes[j].take(rows))
        if not column.is_category:
            values[j] = standard_scores(table.values[j].take(rows))
    return values, ranks, ~design.is_ordered[: design.column_count]


def folds_of(keys: Hashes, periods: Places, labelled: int) -> Places:
    """Folds of whole periods, if any: neighbours in time would flatter a model."""
    count = _FOLDS if labelled < _MANY_ROWS else _FOLDS_OF_MANY_ROWS
    return np.where(periods < 0, fold_of(keys, count), periods % count)


def standard_scores(column: Floats) -> Floats:
    """Scaled without the outer half percent on each side, and held within 6. A null is 0."""
    sample = np.sort(column[thinned(np.isfinite(column), _SCALING_ROWS)]).astype(np.float64)
    if not len(sample):
        return np.zeros(len(column))
    outer = len(sample) // 200
    sample = np.clip(sample, sample[outer], sample[-1 - outer])
    spread = sample.std() if sample[0] < sample[-1] else 1.0
    scores = (column.astype(np.float64) - sample.mean()) / spread
    scores[np.isnan(scores)] = 0
    return scores.clip(-6, 6)


def mid_ranks(scores: Floats) -> Floats:
    """The ranks of a model's scores, from 0 to 1.

    Scores are first put on a grid. Those that differ only by the processor's rounding then tie,
    where otherwise their order would steer the trees.
    """
    cells = np.rint((standard_scores(scores) + 6) * 1024).astype(np.intp)
    return middles(np.bincount(cells)).take(cells)
