"""The share of the batch that copies rows of a reference that was too large to use whole.

A copy agrees with its original in every compared column. Ids and times are not among those.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Places
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.columns.row_clusters import are_few, are_rare
from shiftguard._table.reading.side import Side
from shiftguard._table.values.hashing import fingerprints

#: A smaller share is not worth a pass over the reference.
_LEAST_COUNTED = 0.01


def overlap_with(reference: Side, batch: pd.DataFrame, table: BinnedTable) -> float:
    """`table` holds both samples, and `batch` is the incoming one.

    A sample of the reference holds few of the copied rows, so a pass counts them. As in a whole
    table, a row that could recur by chance is no copy.
    """
    share = table.reference_rows / reference.population
    if share == 1 or table.overlap / share < _LEAST_COUNTED:
        return table.overlap / share
    names = sorted({column.name for column in table.columns} & {*batch, *reference.columns})
    rows, prints = pd.factorize(fingerprints(batch, names))
    found = np.bincount(
        np.concatenate(list(reference.map(partial(_places_of, names, pd.Index(prints))))),
        minlength=len(prints),
    )
    places = np.argsort(table.positions)[table.reference_rows :]
    is_rare = are_rare(table.columns, list(table.values), places, reference.population + len(batch))
    is_copy = (found > 0) & are_few(found + np.bincount(rows))
    # In a database's sample, a row that was found once stands for others that were not drawn.
    worth = np.where(found == 1, reference.population / reference.rows, 1)
    return min(1.0, float(((is_copy * worth)[rows] * is_rare).mean()))


def _places_of(names: list[str], prints: pd.Index, chunk: pd.DataFrame) -> Places:
    places = prints.get_indexer(fingerprints(chunk, names))
    return places[places >= 0]
