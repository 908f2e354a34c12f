"""The rows of both batches in one canonical order, so that no result depends on the input's."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shiftguard._labels.inference import Floats, Ints, Keys, Mask, Numbers

#: Stands for a null among ranks, which run from 0 to 1.
NULL_RANK = -0.25
_QUANTILE_ROWS = 5_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    """What the models learn from. Rows are sorted by hash, so any prefix is a fair sample."""

    #: Numbers as clipped standard scores and categories as codes. NaN is a null.
    values: NDArray[np.float32]
    ranks: NDArray[np.float32]
    is_category: Mask
    is_incoming: Mask
    units: Ints
    #: A hash that is equal within a unit. It alone decides folds.
    keys: Keys
    seed: int
    threads: int

    def __len__(self) -> int:
        return len(self.keys)

    def folds(self, count: int) -> Ints:
        return (mixed(self.keys, 1) % np.uint64(count)).astype(np.intp)

    def take(self, chosen: Mask) -> Rows:
        per_row = ("values", "ranks", "is_incoming", "units", "keys")
        return replace(self, **{name: getattr(self, name)[chosen] for name in per_row})

    def with_columns(self, extra: Floats) -> Rows:
        """The same rows with more numeric features."""
        is_category = np.zeros(extra.shape[1], dtype=bool)
        values, ranks = rescaled(extra, is_category)
        return replace(
            self,
            values=np.hstack([self.values, values]),
            ranks=np.hstack([self.ranks, ranks]),
            is_category=np.concatenate([self.is_category, is_category]),
        )


def mixed(keys: Keys, salt: int) -> Keys:
    """Hashes that look independent of `keys` and of other salts (the SplitMix64 finaliser)."""
    state = keys + np.uint64((salt * 0x9E3779B97F4A7C15) % 2**64)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def hashed(keys: Keys, *tables: Numbers) -> Keys:
    """A hash per row of its key and its cells."""
    for table in tables:
        for column in table.T:
            keys = mixed(keys ^ column.astype(np.float64).view(np.uint64), 2)
    return keys


def row_keys(unit_keys: Keys, contents: Keys) -> Keys:
    """A key of its own for each row, from its unit's key and its place among the unit's rows."""
    order = np.lexsort((contents, unit_keys))
    places = np.empty(len(order))
    places[order] = np.arange(len(order)) - np.searchsorted(unit_keys[order], unit_keys[order])
    return hashed(unit_keys, places[:, None])


def rescaled(
    features: Floats, is_category: Mask
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each column as (standard scores, mid-ranks), by the spread of its first rows."""
    values = np.full(features.shape, np.nan, dtype=np.float32)
    ranks = np.full(features.shape, NULL_RANK, dtype=np.float32)
    for index in range(features.shape[1]):
        column = features[:, index].astype(np.float64)
        present = ~np.isnan(column)
        known = column[present]
        if not len(known):
            continue
        sample = np.sort(known[:_QUANTILE_ROWS])
        levels, counts = np.unique(sample, return_counts=True)
        mid_ranks = (np.cumsum(counts) - counts / 2) / len(sample)
        ranks[present, index] = np.interp(known, levels, mid_ranks)
        if not is_category[index]:
            trimmed = len(sample) // 200
            sample = np.clip(sample, sample[trimmed], sample[-1 - trimmed])
            known = np.clip((known - sample.mean()) / (sample.std() or 1.0), -6, 6)
        values[present, index] = known
    return values, ranks
