"""The binned features that the tests and the classifier share: columns, then pairs of columns.

Nothing here is chosen by looking at which side a row is from, which keeps the tests on them valid.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.arrays import Floats, Mask
from shiftguard._shift.classifier.clusters import Clusters
from shiftguard._shift.classifier.pairs import Pair, find_pairs
from shiftguard._shift.classifier.shapes import Shapes
from shiftguard._shift.counting import middles
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.kinds.column import BINS, NULL, Codes


@dataclass(frozen=True, eq=False)
class Design:
    """Arrays are features by rows (`codes`) or features by bins (all others)."""

    table: BinnedTable
    pairs: list[Pair]
    codes: Codes
    is_ordered: Mask
    sizes: Floats
    incoming_sizes: Floats
    _shapes: dict[int, Shapes] = field(default_factory=dict)

    @classmethod
    def of(cls, table: BinnedTable) -> Design:
        columns = table.columns
        is_ordered = np.array([not column.is_category for column in columns])
        # Bins of incoming rows are numbered after the reference's, so that one pass counts both.
        side = table.is_incoming.view(np.uint8) * np.uint8(BINS)

        def by_side(feature: Codes) -> Floats:
            return np.bincount(feature + side, minlength=2 * BINS).reshape(2, BINS).astype(float)

        counts = [*map(by_side, table.codes)]
        ranks = _mid_ranks(np.sum(counts, axis=1))
        pairs = find_pairs(table.codes, ranks, is_ordered, [column.name for column in columns])
        codes = with_pairs(table.codes, pairs)
        reference, incoming = np.stack([*counts, *map(by_side, codes[len(columns) :])], axis=1)
        is_ordered = np.append(is_ordered, np.ones(len(pairs), dtype=bool))
        return cls(table, pairs, codes, is_ordered, reference + incoming, incoming)

    @property
    def column_count(self) -> int:
        return len(self.table.columns)

    @cached_property
    def ranks(self) -> Floats:
        """Mid-ranks less a half, so that a null, at 0, is neutral."""
        return _mid_ranks(self.sizes) - 0.5

    @cached_property
    def standard_ranks(self) -> NDArray[np.float32]:
        """Columns by rows, of mean 0 and variance 1."""
        variances = (self.sizes * self.ranks**2).sum(axis=1, keepdims=True) / self.table.rows
        scaled = (self.ranks / np.sqrt(np.maximum(variances, 1e-3))).astype(np.float32)
        return np.stack([scaled[j].take(self.codes[j]) for j in range(self.column_count)])

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters(self.table.cluster_ids, self.table.is_incoming)

    @cached_property
    def design_effects(self) -> Floats:
        """How many rows are worth one independent row, for each feature's rank."""
        return np.array(
            [*map(self.clusters.binned_design_effect, self.ranks, self.codes, self.sizes)]
        )

    def columns_of(self, feature: int) -> tuple[int, ...]:
        if feature < self.column_count:
            return (feature,)
        pair = self.pairs[feature - self.column_count]
        return pair.first, pair.second

    def shapes(self, feature: int) -> Shapes:
        if feature not in self._shapes:
            means = None
            if self.is_ordered[feature]:
                # A pair's bins are its levels of surprise.
                is_pair = feature >= self.column_count
                means = (
                    np.arange(float(BINS)) if is_pair else self.table.columns[feature].bin_means()
                )
            self._shapes[feature] = Shapes(self.sizes[feature], means)
        return self._shapes[feature]


def with_pairs(codes: Codes, pairs: list[Pair]) -> Codes:
    return np.vstack([codes, *(pair.codes(codes) for pair in pairs)])


def _mid_ranks(sizes: Floats) -> Floats:
    return np.column_stack([middles(sizes[:, :NULL]), np.full(len(sizes), 0.5)])
