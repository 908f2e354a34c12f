"""The binned features that the tests and the classifier share: columns, then pairs of columns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.arrays import Floats, Mask
from shiftguard._shift.classifier.clusters import Clusters
from shiftguard._shift.classifier.pairs import Pair, find_pairs
from shiftguard._shift.classifier.shapes import Shapes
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
        sizes = np.array([np.bincount(c.distinct_bins, c.counts, BINS) for c in columns], float)
        incoming = np.stack(
            [np.bincount(c.distinct_bins, c.incoming_counts, BINS) for c in columns]
        )
        sizes[:, NULL] = table.rows - sizes.sum(axis=1)
        incoming[:, NULL] = table.incoming_rows - incoming.sum(axis=1)
        pairs = find_pairs(table.codes, mid_ranks(sizes), is_ordered, [c.name for c in columns])
        codes = with_pairs(table.codes, pairs)
        side = table.is_incoming.view(np.uint8) * np.uint8(BINS)
        by_side = np.array(
            [np.bincount(row + side, minlength=2 * BINS) for row in codes[len(columns) :]]
        ).reshape(len(pairs), 2, BINS)
        return cls(
            table,
            pairs,
            codes,
            np.append(is_ordered, np.ones(len(pairs), dtype=bool)),
            np.vstack([sizes, by_side.sum(axis=1)]),
            np.vstack([incoming, by_side[:, 1]]),
        )

    @property
    def column_count(self) -> int:
        return len(self.table.columns)

    @cached_property
    def ranks(self) -> Floats:
        """Mid-ranks less a half, so that a null, at 0, is neutral."""
        return mid_ranks(self.sizes) - 0.5

    @cached_property
    def standard_ranks(self) -> NDArray[np.float32]:
        """Columns by rows, of mean 0 and variance 1."""
        variances = (self.sizes * self.ranks**2).sum(axis=1, keepdims=True) / self.table.rows
        scaled = (self.ranks / np.sqrt(np.maximum(variances, 1e-3))).astype(np.float32)
        return np.stack([scaled[j].take(self.codes[j]) for j in range(self.column_count)])

    @cached_property
    def clusters(self) -> Clusters | None:
        table = self.table
        return Clusters(table.cluster_ids, table.is_incoming) if table.has_clusters else None

    @cached_property
    def design_effects(self) -> Floats:
        """How many rows are worth one independent row, for each feature's rank."""
        if self.clusters is None:
            return np.ones(len(self.codes))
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
            sizes = self.sizes[feature]
            if not self.is_ordered[feature]:
                shapes = Shapes.of_categories(sizes)
            elif feature < self.column_count:
                means = self.table.columns[feature].bin_means()
                shapes = Shapes.of_numbers(sizes, self.ranks[feature] + 0.5, means)
            else:
                shapes = Shapes.of_numbers(sizes, self.ranks[feature] + 0.5, np.arange(float(BINS)))
            self._shapes[feature] = shapes
        return self._shapes[feature]


def with_pairs(codes: Codes, pairs: list[Pair]) -> Codes:
    return np.vstack([codes, *(pair.codes(codes) for pair in pairs)])


def mid_ranks(sizes: Floats) -> Floats:
    present = sizes[:, :NULL]
    ranks = (present.cumsum(axis=1) - present / 2) / np.maximum(present.sum(1, keepdims=True), 1)
    return np.column_stack([ranks, np.full(len(sizes), 0.5)])
