"""A quick model that meets the reference's periods in time order, and then the batch.

At each period it knows only the periods before. Half of it is a ridge regression on running sums,
so a further period costs one solve. The other half is a few small trees, because trees go wrong
in their own way when a column drifts past all that they have seen.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from shiftguard._core.linear import gram_of, solve_ridge
from shiftguard._labels.inference import Floats, Ints, Singles, sum_by, thinned
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.learners.base_models import penalty_for
from shiftguard._table.values.hashing import mix

#: Only the latest periods are tried. Fewer errors than the least say too little about the next.
MOST_PERIODS, LEAST_PERIODS = 12, 3
#: These bound the time. Only a period's mean is used, in which the noise of few trees cancels.
_MOST_TERMS, _TREE_ROWS, _NEW_TREES, _VOTING_TREES = 128, 1_500, 2, 4
#: One row in this many is kept from the trees, to show how they do on periods that they know.
_SPARED, _MOST_SPARED_ROWS = 4, 1_000


def tried_periods(data: LabelledRows) -> Ints:
    """The latest periods with enough labels. The first third is only learnt from."""
    if data.periods is None:
        return np.zeros(0, dtype=np.intp)
    periods = data.periods
    present = np.unique(periods[periods >= 0])
    later = present[max(len(present) // 3, 1) :][-4 * MOST_PERIODS :]
    usable = [
        period
        for period in later
        if data.are_enough(periods == period) and data.are_enough(is_before(periods, period))
    ]
    return np.array(usable[-MOST_PERIODS:] if len(usable) >= LEAST_PERIODS else [], dtype=np.intp)


def is_before(periods: Ints, period: int) -> Any:
    return (periods >= 0) & (periods < period)


@dataclass(frozen=True, eq=False)
class Turn:
    """One period, or the batch, with the model as it stood just before."""

    rows: Ints
    #: All rows of earlier periods, and some of them that no tree learnt from.
    earlier: Ints
    spared: Ints
    #: The ridge regression's terms for every row, the column of each, and its slopes.
    terms: Singles
    columns: Ints
    slopes: Floats
    #: Rows by columns, and each tree with the mean targets of its leaves.
    ranks: Singles
    trees: list[tuple[Any, Floats]]

    def predict(self, rows: Ints, *, swapped: int | None = None) -> Floats:
        """Rows by targets. The `swapped` column takes its values from earlier rows instead."""
        terms, ranks = self.terms.take(rows, axis=1), self.ranks.take(rows, axis=0)
        if swapped is not None:
            donors, own = np.resize(self.spared, len(rows)), self.columns == swapped
            terms[own], ranks[:, swapped] = self.terms[own][:, donors], self.ranks[donors, swapped]
        by_trees = np.mean([means[tree.apply(ranks)] for tree, means in self.trees], axis=0)
        return (by_trees + terms.T @ self.slopes.astype(np.float32)) / 2


def turns(data: LabelledRows, tried: Ints, targets: Floats, split_by: Floats) -> Iterator[Turn]:
    """A turn for each tried period, then the batch's. The trees split to predict `split_by`."""
    assert data.periods is not None
    features, last = data.features, data.periods.max() + 1
    periods = np.where(data.is_incoming, last, data.periods)
    terms, columns = features.terms.with_constant(_MOST_TERMS, with_bends=True)
    ranks = np.ascontiguousarray(features.ranks.T)
    is_spared = mix(features.keys, 11) % np.uint64(_SPARED) == 0
    random = np.random.RandomState(features.seed % 2**32)
    # On a grid, so that the processor's rounding cannot decide between two equal splits.
    split_by = np.rint(split_by * 1024) / 1024
    penalty = np.append(1e-6, np.full(len(terms) - 1, penalty_for(len(terms))))
    gram, sums = np.zeros((len(terms), len(terms))), np.zeros((len(terms), targets.shape[1]))
    was_earlier = np.zeros(len(periods), dtype=bool)
    trees: list[Any] = []
    for period in (*tried, last):
        is_earlier = is_before(periods, period)
        new, was_earlier = np.flatnonzero(is_earlier & ~was_earlier), is_earlier
        added, weights = terms.take(new, axis=1), data.weights[new]
        gram += gram_of(added, weights)
        sums += added @ (targets[new] * weights[:, None]).astype(np.float32)
        sides = is_earlier & ~is_spared, is_earlier & is_spared
        learnt, spared = sides if all(side.any() for side in sides) else (is_earlier, is_earlier)
        for _ in range(_NEW_TREES if trees else _VOTING_TREES):
            rows = np.flatnonzero(thinned(learnt, _TREE_ROWS, start=random.rand()))
            tree = ExtraTreeRegressor(min_samples_split=12, max_features=0.6, random_state=random)
            with config_context(skip_parameter_validation=True):
                grown = tree.fit(ranks[rows], split_by[rows], check_input=False).tree_
            leaves, weights = grown.apply(ranks[rows]), data.weights[rows]
            masses = np.bincount(leaves, weights, grown.node_count)[:, None] + 1e-12
            trees.append((grown, sum_by(leaves, targets[rows], grown.node_count, weights) / masses))
        yield Turn(
            rows=np.flatnonzero(periods == period),
            earlier=np.flatnonzero(is_earlier),
            spared=np.flatnonzero(thinned(spared, _MOST_SPARED_ROWS)),
            terms=terms,
            columns=columns,
            slopes=solve_ridge(gram, sums, penalty),
            ranks=ranks,
            trees=trees[-_VOTING_TREES:],
        )
