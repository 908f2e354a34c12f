"""Turn rows that carry weights into plain rows, on which every test holds as it stands.

Assumes that a row of weight 10 stands for ten rows like it, but is the evidence of only one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.arrays import Floats, Mask, Places
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import Column, count_values, counts_of


def in_effective_rows(weights: Floats, is_incoming: Mask) -> NDArray[np.float32]:
    """Scaled so that each side sums to the number of plain rows that it is worth (Kish)."""
    scales = np.bincount(is_incoming, weights) / np.bincount(is_incoming, weights**2)
    return (weights * scales[is_incoming.astype(np.intp)]).astype(np.float32)


def draw_rows(weights: NDArray[np.float32], seed: int) -> Places:
    """Positions in order. A weight of 2.3 gives two copies, and a third with chance 0.3."""
    copies = (weights + np.random.default_rng(seed).random(len(weights))).astype(np.intp)
    return np.repeat(np.arange(len(weights)), copies)


def with_rows(table: BinnedTable, rows: Places) -> BinnedTable:
    """Copies of a row stay in its cluster, so the tests do not take them for independent."""
    values, is_incoming = table.values[:, rows], table.is_incoming[rows]
    incoming_rows = int(is_incoming.sum())
    positions = np.empty_like(rows)
    positions[np.argsort(table.positions[rows], kind="stable")] = np.arange(len(rows))
    return replace(
        table,
        columns=[
            _recounted(*pair, is_incoming) for pair in zip(table.columns, values, strict=True)
        ],
        values=values,
        codes=table.codes.take(rows, axis=1),
        is_incoming=is_incoming,
        cluster_ids=pd.factorize(table.cluster_ids[rows])[0],
        keys=table.keys[rows],
        positions=positions,
        reference_rows=len(rows) - incoming_rows,
        incoming_rows=incoming_rows,
    )


def _recounted(column: Column, values: Values, is_incoming: Mask) -> Column:
    distinct, counts = count_values(values)
    incoming = counts_of(values[is_incoming], distinct)
    return replace(
        column,
        distinct=distinct,
        reference_counts=counts - incoming,
        incoming_counts=incoming,
        distinct_bins=column.binning.codes(distinct),
    )
