"""Both batches as one binned table, with its rows in the order of their keys.

That order is random, keeps a cluster's rows together, and makes each fold one run of rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Array, Mask, Places
from shiftguard._core.threads import map_threads
from shiftguard._table.columns.align import Aligned, Context
from shiftguard._table.columns.row_clusters import Keys, find_clusters
from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.kinds.column import Binning, Codes, Column, bin_column
from shiftguard._table.values.hashing import fingerprints


@dataclass(frozen=True, eq=False)
class BinnedTable:
    columns: list[Column]
    #: Columns by rows.
    values: Values
    codes: Codes
    is_incoming: Mask
    cluster_ids: Places
    keys: Keys
    #: Each row's position in the reference followed by the incoming batch.
    positions: Places
    reference_rows: int
    incoming_rows: int
    overlap: float

    @property
    def rows(self) -> int:
        return len(self.keys)

    @cached_property
    def has_clusters(self) -> bool:
        return bool(self.cluster_ids.max() + 1 < self.rows)

    def folds(self, count: int) -> list[slice]:
        bounds = np.searchsorted(fold_of(self.keys, count), np.arange(count + 1))
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    def in_input_order(self, per_row: Array) -> Array:
        restored = np.empty_like(per_row)
        restored[self.positions] = per_row
        return restored

    def encoder(self) -> Encoder:
        by_name = [list(parts) for _, parts in groupby(self.columns, lambda column: column.name)]
        return Encoder({p[0].name: (p[0].kind, [c.binning for c in p]) for p in by_name})


@dataclass(frozen=True, eq=False)
class Encoder:
    """Encodes further rows as the table's were, and holds none of the table's rows."""

    features: dict[str, tuple[Kind, list[Binning]]]

    def encode(self, frame: pd.DataFrame) -> tuple[list[Values], Codes]:
        values: list[Values] = []
        binnings: list[Binning] = []
        for name, (kind, parts) in self.features.items():
            values += kind.read(frame[name])
            binnings += parts
        return values, np.stack([b.codes(v) for b, v in zip(binnings, values, strict=True)])


def fold_of(keys: Keys, count: int) -> Places:
    return (keys >> np.uint64(32)).astype(np.intp) * count >> 32


def build_table(aligned: list[Aligned], context: Context) -> BinnedTable:
    reference, incoming, options = context.reference, context.incoming, context.options
    n, m = len(reference), len(incoming)
    features = [(a.name, a.kind, v) for a in aligned if a.kind for v in a.features]
    encoded = map_threads(lambda feature: bin_column(*feature, n), features, context.threads)
    columns = [column for column, _ in encoded]
    codes = np.stack([column_codes for _, column_codes in encoded])
    values = [feature[2] for feature in features]
    is_incoming = np.arange(n + m) >= n
    labels = np.concatenate(
        [
            fingerprints(side, [name for name in options.label_columns if name in side])
            for side in (reference, incoming)
        ]
    )
    clusters = find_clusters(
        columns, values, codes, is_incoming, context.groups, labels, options.seed
    )
    order = clusters.order
    ordered = np.empty(codes.shape, dtype=np.float32)
    for source, row in zip(values, ordered, strict=True):
        source.take(order, out=row, mode="clip")  # Only this mode writes in place.
    return BinnedTable(
        columns=columns,
        values=ordered,
        codes=codes.take(order, axis=1),
        is_incoming=is_incoming[order],
        cluster_ids=clusters.ids[order],
        keys=clusters.keys[order],
        positions=order,
        reference_rows=n,
        incoming_rows=m,
        overlap=clusters.overlap,
    )
