"""Which rows count as one observation, and a seeded key that puts each in a fold.

A cluster is a group where the user names one, else the copies of one row. Keys come from content,
so that neither row order nor a change of units moves a row to another fold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Hashes, Mask, Places
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import Codes, Column
from shiftguard._table.kinds.text import LENGTH, log_chance_of_text, text_columns
from shiftguard._table.values.cells import read_as_text
from shiftguard._table.values.hashing import hash_rows, mix

Keys = Hashes

#: A row is rare if chance would repeat it in under one table in fifty.
_LOG_RARE = np.log(0.02)


@dataclass(frozen=True, eq=False)
class RowClusters:
    ids: Places
    keys: Keys
    #: Sorts the rows by key, and those of one key by their contents.
    order: Places
    #: Share of incoming rows that are copies of reference rows.
    overlap: float


def find_clusters(
    columns: Sequence[Column],
    values: Sequence[Values],
    codes: Codes,
    is_incoming: Mask,
    groups: Keys | None,
    labels: Keys,
    seed: int,
) -> RowClusters:
    """`labels` hashes each row's target and predictions, to order rows of equal features."""
    contents = hash_rows(values, 0)
    rows = pd.factorize(contents)[0]
    is_copy = _are_copies(columns, values, rows)
    in_reference = np.bincount(rows, ~is_incoming) > 0
    overlap = float((is_copy & in_reference[rows])[is_incoming].mean())

    ids = np.where(is_copy, rows, len(rows) + np.arange(len(rows)))
    keys = hash_rows(codes, seed)
    # Rows that merely share bins are separate draws, and must spread over the folds.
    tied = np.flatnonzero(pd.Index(keys).duplicated(keep=False) & ~is_copy)
    tied = tied[np.lexsort((labels[tied], contents[tied]))]
    sided = mix(keys[tied] + is_incoming[tied])
    keys[tied] = mix(sided + pd.Series(sided).groupby(sided).cumcount().to_numpy(np.uint64))
    if groups is not None:
        ids = np.where(groups > 0, -1 - pd.factorize(groups)[0], ids)
        keys = np.where(groups > 0, hash_rows([groups], seed), keys)

    # Few rows share a key as a rule, so only those get the slow sort by several columns.
    order = np.argsort(keys)
    is_tie = np.diff(keys[order]) == 0
    in_a_run = np.append(is_tie, False) | np.append(False, is_tie)
    tied = order[in_a_run]
    within_runs = np.lexsort((tied, is_incoming[tied], labels[tied] + contents[tied], keys[tied]))
    order[in_a_run] = tied[within_runs]

    are_single = groups is None and not is_copy.any()
    ids = np.arange(len(ids)) if are_single else pd.factorize(ids)[0]
    return RowClusters(ids, keys, order, overlap)


def row_keys(codes: Codes, groups: Keys | None, seed: int) -> Keys:
    """The keys of streamed rows; a row that the models learned from keeps its fold."""
    keys = hash_rows(codes, seed)
    return keys if groups is None else np.where(groups > 0, hash_rows([groups], seed), keys)


def hash_groups(series: pd.Series) -> Keys:
    """Equal for equal labels on either side, and 0 for a null."""
    cells = read_as_text(series)
    hashes = np.append(pd.util.hash_array(cells.labels) | np.uint64(1), np.uint64(0))
    return hashes[cells.places]


def _are_copies(columns: Sequence[Column], values: Sequence[Values], rows: Places) -> Mask:
    """Rows that repeat although their values are too rare to meet by chance."""
    repeats = np.bincount(rows)
    repeated = np.flatnonzero(repeats > 1)
    example = np.empty(len(repeats), dtype=np.intp)
    example[rows] = np.arange(len(rows))
    is_copy = np.zeros(len(repeats), dtype=bool)
    is_copy[repeated] = are_rare(columns, values, example[repeated], len(rows))
    return (is_copy & are_few(repeats))[rows]


def are_few(repeats: Places) -> Mask:
    """One row repeated far more than the rest is a fault, such as a default, and counts in full."""
    return repeats <= max(20, 15 * np.quantile(repeats, 0.9))


def are_rare(
    columns: Sequence[Column], values: Sequence[Values], places: Places, among: int
) -> Mask:
    """Whether the rows at these places would hardly recur by chance `among` so many rows."""
    rows = len(values[0])
    log_expected = np.full(len(places), np.log(among))
    # A text's features all follow from the text, so their chances do not multiply.
    texts = text_columns(columns)
    for first in texts.values():
        log_expected += log_chance_of_text(values[first + LENGTH][places])
    for name, features in groupby(range(len(columns)), lambda place: columns[place].name):
        if name in texts:
            continue
        undecided = np.flatnonzero(log_expected > _LOG_RARE)
        if len(undecided) == 0:
            break
        parts = list(features)
        chosen = places[undecided]
        if len(parts) == 1:
            column = columns[parts[0]]
            counts = np.append(column.counts, rows - column.counts.sum())  # NaN sorts last
            found = np.searchsorted(column.distinct, values[parts[0]][chosen])
        else:  # Nor do those of a vector or a list.
            cells = pd.factorize(hash_rows((values[place] for place in parts), 0))[0]
            counts, found = np.bincount(cells), cells[chosen]
        log_expected[undecided] += np.log(counts[found] / rows)
    return log_expected <= _LOG_RARE
