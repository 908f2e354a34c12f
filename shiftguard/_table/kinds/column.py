"""One feature, counted and binned on both batches pooled.

Bins never look at which side a row is from, so tests on them stay valid. The one exception
only merges bins: see `nearness`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.arrays import Counts, Floats, Places
from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.kinds.nearness import cell_starts

BINS = 96
NULL = BINS - 1
#: Categories past this many share bins by how often they occur.
OWN_BINS = 80

Codes = NDArray[np.uint8]

_TAILS = np.array([1 / 5000, 1 / 1000, 1 / 300, 1 / 100])
_QUANTILES = np.concatenate([_TAILS, np.arange(1, 48) / 48, 1 - _TAILS])
_HEAVY_VALUES = 16


@dataclass(frozen=True, eq=False)
class Binning:
    """Lower edges of all bins but the first, for numbers; each label's bin, for categories."""

    edges: Values | None = None
    bin_of_label: Codes | None = None

    def codes(self, values: Values) -> Codes:
        nulls = np.isnan(values)
        if self.bin_of_label is not None:
            # An unseen label indexes the last entry, the bin of the rarest labels.
            codes = self.bin_of_label[np.where(nulls, 0, values).astype(np.intp)]
        else:
            assert self.edges is not None
            codes = _count_edges_below(self.edges, values)
        codes[nulls] = NULL
        return codes


@dataclass(frozen=True, eq=False)
class Column:
    """`name` is the user's column; an embedding gives several features of one name."""

    name: str
    kind: Kind
    binning: Binning
    #: Sorted values that occur, nulls apart, and how often on each side.
    distinct: Values
    reference_counts: Counts
    incoming_counts: Counts
    #: The bin of each distinct value.
    distinct_bins: Codes

    @property
    def is_category(self) -> bool:
        return self.kind.is_category

    @property
    def counts(self) -> Counts:
        return self.reference_counts + self.incoming_counts

    def bin_means(self) -> Floats:
        """Each bin's mean value, with infinities taken as the nearest finite value."""
        finite = self.distinct[np.isfinite(self.distinct)]
        if len(finite) == 0:
            return np.zeros(BINS)
        values = np.clip(self.distinct, finite[0], finite[-1]).astype(np.float64)
        sizes = np.bincount(self.distinct_bins, self.counts, BINS)
        return np.bincount(self.distinct_bins, values * self.counts, BINS) / np.maximum(sizes, 1)


def counted_column(name: str, kind: Kind, reference: Values, incoming: Values) -> Column:
    """A feature that no model sees, and that therefore has no bins."""
    distinct, counts = count_values(np.append(reference, incoming))
    incoming_counts = counts_of(incoming, distinct)
    bins = np.zeros(len(distinct), np.uint8)
    return Column(name, kind, Binning(), distinct, counts - incoming_counts, incoming_counts, bins)


def bin_column(name: str, kind: Kind, values: Values, reference_rows: int) -> tuple[Column, Codes]:
    """The column, and each row's bin. `values` holds the reference's rows, then the batch's."""
    distinct, counts = count_values(values)
    incoming = counts_of(values[reference_rows:], distinct)
    reference = counts - incoming
    if kind.is_category:
        bins = _label_bins(counts)
        binning = Binning(bin_of_label=np.append(bins, np.uint8(OWN_BINS)))
    else:
        starts = np.arange(len(distinct))
        if kind.is_number:
            starts = cell_starts(kind.original(distinct), reference, incoming)
        starts = starts[_bin_starts(distinct[starts], np.add.reduceat(counts, starts))]
        binning = Binning(edges=distinct[starts[1:]])
        sizes = np.diff(starts, append=len(distinct))
        bins = np.repeat(np.arange(len(starts), dtype=np.uint8), sizes)
    return Column(name, kind, binning, distinct, reference, incoming, bins), binning.codes(values)


def count_values(values: Values) -> tuple[Values, Counts]:
    """The distinct values in order, nulls apart, and how often each occurs."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return distinct, counts.astype(np.int32)


def counts_of(values: Values, distinct: Values) -> Counts:
    """How often each of `distinct` occurs. It is sorted, and holds all the values but nulls."""
    held, found = count_values(values)
    counts = np.zeros(len(distinct), np.int32)
    counts[np.searchsorted(distinct, held)] = found
    return counts


def _count_edges_below(edges: Values, values: Values) -> Codes:
    if len(values) < 5000:
        return np.searchsorted(edges, values, side="right").astype(np.uint8)
    # One vectorised comparison per edge beats a binary search's mispredicted branches.
    codes = np.zeros(len(values), dtype=np.uint8)
    for start in range(0, len(values), 1 << 17):
        rows = slice(start, start + (1 << 17))
        for edge in edges:
            codes[rows] += (values[rows] >= edge).view(np.uint8)
    return codes


def _bin_starts(distinct: Values, counts: Counts) -> Places:
    """Quantile bins, finer in the tails, with infinities and frequent values on their own."""
    if len(distinct) <= 64:
        return np.arange(len(distinct))
    cumulative = np.cumsum(counts)
    alone = np.flatnonzero(counts >= max(8, cumulative[-1] // 500))
    alone = alone[np.argsort(-counts[alone], kind="stable")[:_HEAVY_VALUES]]
    alone = np.concatenate([alone, np.flatnonzero(np.isinf(distinct))])
    quantiles = np.searchsorted(cumulative, (_QUANTILES * cumulative[-1]).astype(int), side="right")
    starts = np.unique(np.concatenate([[0], quantiles, alone, alone + 1]))
    return starts[starts < len(distinct)]


def _label_bins(counts: Counts) -> Codes:
    bins = np.minimum(OWN_BINS + np.log2(counts).astype(int), NULL - 1).astype(np.uint8)
    frequent = np.argsort(-counts, kind="stable")[:OWN_BINS]
    bins[frequent] = np.arange(len(frequent))
    return bins
