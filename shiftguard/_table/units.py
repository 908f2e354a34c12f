"""Which rows count as one observation, and a seeded key that puts each in a fold.

A unit is a group where the user names one, else the copies of one row. Keys come from content,
so that neither row order nor a change of units moves a row to another fold.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._table.cells import read_as_text
from shiftguard._table.column import Codes, Column
from shiftguard._table.readers import Values

Keys = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class Units:
    ids: NDArray[np.intp]
    keys: Keys
    #: Share of incoming rows that are copies of reference rows.
    overlap: float


def find_units(
    columns: Sequence[Column],
    values: Sequence[Values],
    codes: Codes,
    is_incoming: NDArray[np.bool_],
    groups: Keys | None,
    seed: int,
) -> Units:
    contents = _hash_rows((np.where(np.isnan(v), np.nan, v).view(np.uint32) for v in values), 0)
    rows = pd.factorize(contents)[0]
    is_copy = _are_copies(columns, values, rows)
    in_reference = np.bincount(rows, ~is_incoming) > 0
    overlap = float((is_copy & in_reference[rows])[is_incoming].mean())

    ids = np.where(is_copy, rows, len(rows) + np.arange(len(rows)))
    keys = _hash_rows(codes, seed)
    # Rows that merely share bins are separate draws, and must spread over the folds.
    tied = np.flatnonzero(pd.Series(keys).duplicated(keep=False).to_numpy() & ~is_copy)
    tied = tied[np.argsort(contents[tied])]
    sided = _mix(keys[tied] + is_incoming[tied])
    keys[tied] = _mix(sided + pd.Series(sided).groupby(sided).cumcount().to_numpy(np.uint64))
    if groups is not None:
        ids = np.where(groups > 0, -1 - pd.factorize(groups)[0], ids)
        keys = np.where(groups > 0, _hash_rows([groups], seed), keys)
    return Units(pd.factorize(ids)[0], keys, overlap)


def row_keys(codes: Codes, groups: Keys | None, seed: int) -> Keys:
    """The keys of streamed rows; a row that the models learned from keeps its fold."""
    keys = _hash_rows(codes, seed)
    return keys if groups is None else np.where(groups > 0, _hash_rows([groups], seed), keys)


def hash_groups(series: pd.Series) -> Keys:
    """Equal for equal labels on either side, and 0 for a null."""
    cells = read_as_text(series)
    assert cells.labels is not None
    hashes = np.append(pd.util.hash_array(cells.labels) | np.uint64(1), np.uint64(0))
    return hashes[np.nan_to_num(cells.values, nan=-1).astype(np.intp)]


def _are_copies(
    columns: Sequence[Column], values: Sequence[Values], rows: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Rows that repeat although their values are too rare to meet by chance."""
    repeats = np.bincount(rows)
    repeated = np.flatnonzero(repeats > 1)
    example = np.empty(len(repeats), dtype=np.intp)
    example[rows] = np.arange(len(rows))
    log_expected = np.full(len(repeated), np.log(len(rows)))
    for column, column_values in zip(columns, values, strict=True):
        undecided = np.flatnonzero(log_expected > np.log(0.02))
        if len(undecided) == 0:
            break
        counts = np.append(column.counts, len(rows) - column.counts.sum())  # NaN sorts last
        found = np.searchsorted(column.distinct, column_values[example[repeated[undecided]]])
        log_expected[undecided] += np.log(counts[found] / len(rows))
    is_copy = np.zeros(len(repeats), dtype=bool)
    is_copy[repeated] = log_expected <= np.log(0.02)
    # One row repeated far more than the rest is a fault, such as a default, and counts in full.
    is_copy &= repeats <= max(20, 15 * np.quantile(repeats, 0.9))
    return is_copy[rows]


def _hash_rows(columns: Iterable[NDArray[Any]], seed: int) -> Keys:
    random = np.random.default_rng(seed)
    total = np.asarray(random.integers(2**64, dtype=np.uint64))
    for column in columns:
        multiplier = random.integers(2**64, dtype=np.uint64) | np.uint64(1)
        total = np.multiply(column, multiplier, dtype=np.uint64) + total
    return _mix(total)


def _mix(keys: Keys) -> Keys:
    return pd.util.hash_array(keys)
