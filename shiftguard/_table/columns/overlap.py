"""The share of the batch that copies rows of a reference that was too large to use whole."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import pandas as pd

from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.reading.side import Side
from shiftguard._table.values.hashing import Hashes, fingerprints

#: A smaller share is not worth a pass over the reference.
_LEAST_COUNTED = 0.01
#: How far a count may lie from the sample's estimate, in standard errors.
_MOST_ERRORS = 4


def overlap_with(reference: Side, batch: pd.DataFrame, table: BinnedTable) -> float:
    """`table` holds both samples, and `batch` is the incoming one.

    A sample of the reference holds few of the copied rows, so its estimate is rough, and a pass
    counts them. That count also takes in rows that are equal by chance. Where it is far from the
    estimate, those are too many, and the estimate stands.
    """
    share = table.reference_rows / reference.population
    estimate = min(1.0, table.overlap / share)
    if reference.rows == table.reference_rows or estimate < _LEAST_COUNTED:
        return estimate
    names = sorted({column.name for column in table.columns} & {*batch, *reference.columns})
    prints = fingerprints(batch, names)
    found = np.concatenate(list(reference.map(partial(_shared, names, prints))))
    counted = min(1.0, float(np.isin(prints, found).mean()) * reference.population / reference.rows)
    error = math.sqrt(counted / (share * len(batch)))
    return counted if abs(counted - estimate) <= _MOST_ERRORS * error else estimate


def _shared(names: list[str], prints: Hashes, chunk: pd.DataFrame) -> Hashes:
    return prints[pd.Index(prints).isin(fingerprints(chunk, names))]
