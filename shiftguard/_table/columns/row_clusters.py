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
from numpy.typing import NDArray

from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import Codes, Column
from shiftguard._table.kinds.text import LENGTH, log_chance_of_text, text_columns
from shiftguard._table.values.cells import read_as_text
from shiftguard._table.values.hashing import hash_rows, mix

Keys = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class RowClusters:
    ids: NDArray[np.intp]
    keys: Keys
    #: Sorts the rows by key, and those of one key by their contents.
    order: NDArray[np.intp]
    #: Share of incoming rows that are copies of reference rows.
    overlap: float


def find_clusters(
    columns: Sequence[Column],
    values: Sequence[Values],
    codes: Codes,
    is_incoming: NDArray[np.bool_],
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
    if len(tied := _repeated(keys, ~is_copy)):
        tied = tied[np.lexsort((labels[tied], contents[tied]))]
        sided = mix(keys[tied] + is_incoming[tied])
        keys[tied] = mix(sided + pd.Series(sided).groupby(sided).cumcount().to_numpy(np.uint64))
    if groups is not None:
        ids = np.where(groups > 0, -1 - pd.factorize(groups)[0], ids)
        keys = np.where(groups > 0, hash_rows([groups], seed), keys)
    order = np.argsort(keys)
    places = _runs(keys[order])
    tied = order[places]
    order[places] = tied[
        np.lexsort((tied, is_incoming[tied], labels[tied] + contents[tied], keys[tied]))
    ]
    are_single = groups is None and not is_copy.any()
    return RowClusters(
        np.arange(len(ids)) if are_single else pd.factorize(ids)[0], keys, order, overlap
    )


def _runs(ordered: Keys) -> NDArray[np.intp]:
    """The places of sorted keys that equal a neighbour."""
    is_tie = ordered[1:] == ordered[:-1]
    return np.flatnonzero(np.append(is_tie, False) | np.append(False, is_tie))


def _repeated(keys: Keys, among: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The rows whose key recurs. Few do as a rule, and a sort finds them sooner than a hash."""
    ordered = np.sort(keys)
    places = _runs(ordered)
    if len(places) == 0:
        return places
    return np.flatnonzero(pd.Index(keys).isin(ordered[places]) & among)


def row_keys(codes: Codes, groups: Keys | None, seed: int) -> Keys:
    """The keys of streamed rows; a row that the models learned from keeps its fold."""
    keys = hash_rows(codes, seed)
    return keys if groups is None else np.where(groups > 0, hash_rows([groups], seed), keys)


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
    is_copy = np.zeros(len(repeats), dtype=bool)
    is_copy[repeated] = are_rare(columns, values, example[repeated], len(rows))
    return (is_copy & are_few(repeats))[rows]


def are_few(repeats: NDArray[np.intp]) -> NDArray[np.bool_]:
    """One row repeated far more than the rest is a fault, such as a default, and counts in full."""
    return repeats <= max(20, 15 * np.quantile(repeats, 0.9))


def are_rare(
    columns: Sequence[Column], values: Sequence[Values], places: NDArray[np.intp], among: int
) -> NDArray[np.bool_]:
    """Whether the rows at these places would hardly recur by chance `among` so many rows."""
    rows, log_expected = len(values[0]), np.full(len(places), np.log(among))
    # A text's features all follow from the text, so their chances do not multiply.
    texts = text_columns(columns)
    for first in texts.values():
        log_expected += log_chance_of_text(values[first + LENGTH][places])
    for name, features in groupby(range(len(columns)), lambda place: columns[place].name):
        if name in texts:
            continue
        undecided = np.flatnonzero(log_expected > np.log(0.02))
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
    return log_expected <= np.log(0.02)
