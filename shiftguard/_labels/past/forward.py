"""The stand-in as it meets the reference's periods in time order, and then the batch.

At each period it knows only the periods before. Its linear part keeps running sums, so a further
period costs one solve, and its trees are replaced a few at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shiftguard._core.arrays import Floats, Places
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.learners.features import Features
from shiftguard._labels.learners.stand_in import StandIn, Tree, ridge
from shiftguard._shift.counting import thinned
from shiftguard._table.values.hashing import mix

#: Only the latest periods are tried. Fewer errors than the least say too little about the next.
MOST_PERIODS, LEAST_PERIODS = 12, 3
#: These bound the time. Only a period's mean is used, in which the noise of few trees cancels.
TERMS, _TREE_ROWS, _NEW_TREES, _VOTING_TREES = slice(128), 1_500, 2, 4
#: One row in this many is kept from the trees, to show how they do on periods that they know.
_SPARED, _MOST_SPARED_ROWS = 4, 1_000


def tried_periods(data: LabelledRows) -> list[int]:
    """The latest periods with enough labels. The first third is only learnt from."""
    periods, is_dated = data.periods, data.periods >= 0
    present = np.unique(periods[is_dated]).tolist()
    late = present[max(len(present) // 3, 1) :]
    usable = [period for period in late[-4 * MOST_PERIODS :] if data.are_enough(periods == period)]
    usable = usable[-MOST_PERIODS:]
    while usable and not data.are_enough(is_dated & (periods < usable[0])):
        del usable[0]
    return usable if len(usable) >= LEAST_PERIODS else []


@dataclass(frozen=True, eq=False)
class Turn:
    """One period, or the batch, with the model as it stood just before."""

    rows: Places
    #: All rows of earlier periods, and some of them that no tree learnt from.
    earlier: Places
    spared: Places
    features: Features
    slopes: Floats
    trees: list[Tree]

    @cached_property
    def scores(self) -> Floats:
        return self.predict(self.rows)

    @cached_property
    def spared_scores(self) -> Floats:
        return self.predict(self.spared)

    def predict(self, rows: Places, *, swapped: int | None = None) -> Floats:
        """Each class's chance, then the columns of `truth`.

        The `swapped` column takes its values from earlier rows instead.
        """
        every_term, every_rank = self.features.terms.values[TERMS], self.features.ranks_by_row
        terms, ranks = every_term.take(rows, axis=1), every_rank.take(rows, axis=0)
        if swapped is not None:
            donors = np.resize(self.spared, len(rows))
            own = self.features.terms.columns[TERMS] == swapped
            terms[own] = every_term[own][:, donors]
            ranks[:, swapped] = every_rank[donors, swapped]
        by_trees = np.mean([tree.predict(ranks) for tree in self.trees], axis=0)
        return (by_trees + terms.T @ self.slopes) / 2


def turns(data: LabelledRows, tried: list[int]) -> Iterator[Turn]:
    """A turn for each tried period, then the batch's."""
    features = data.features
    last = data.periods.max() + 1
    periods = np.where(data.is_incoming, last, data.periods)
    labels = data.truth[:, 0] if data.truth.shape[1] == 1 else data.codes
    model = StandIn(features, labels, np.hstack([data.is_class, data.truth]))
    is_spared = mix(features.keys, 11) % np.uint64(_SPARED) == 0
    random = np.random.RandomState(features.seed % 2**32)
    gram = sums = np.zeros(())
    trees: list[Tree] = []
    for known, period in zip([0, *tried], [*tried, last], strict=True):
        is_earlier = (periods >= 0) & (periods < period)
        new_gram, new_sums = model.sums(np.flatnonzero(is_earlier & (periods >= known)), TERMS)
        gram, sums = gram + new_gram, sums + new_sums
        learnt = is_earlier & ~is_spared
        spared = is_earlier & is_spared
        if not (learnt.any() and spared.any()):
            learnt = spared = is_earlier
        for _ in range(_NEW_TREES if trees else _VOTING_TREES):
            rows = np.flatnonzero(thinned(learnt, _TREE_ROWS, start=random.rand()))
            trees.append(model.tree(rows, random))
        yield Turn(
            rows=np.flatnonzero(periods == period),
            earlier=np.flatnonzero(is_earlier),
            spared=np.flatnonzero(thinned(spared, _MOST_SPARED_ROWS)),
            features=features,
            slopes=ridge(gram, sums),
            trees=trees[-_VOTING_TREES:],
        )
