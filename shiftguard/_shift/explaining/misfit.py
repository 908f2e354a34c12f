"""Measures of a column that the seasons leave alone, but other units or a swap do not.

A summer week lies far from a year's reference in every weather column, so its distances say
little. Its values are still ones that the reference has, and they still agree with each other.
"""

from __future__ import annotations

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._table.columns.binned import BinnedTable

#: With fewer values a column is a code or a calendar field, which a whole batch may share.
_FEWEST_VALUES = 15
_ROWS = 2000
_SWAP_ROWS = 300
#: Columns are regressed on the others of their block, so that time grows linearly with columns.
_BLOCK = 100
#: In standard deviations. Without it, rounding would count as breaking an exact relation.
_SMALLEST_ERROR = 0.01


def misfits(table: BinnedTable) -> Floats:
    """Each column's `residual` and `swapped`, as two rows; 0 but for numbers with many values.

    `residual` is the median incoming error of a linear fit on the other columns, over the mean
    error on held-out reference rows. `swapped` is the largest share of incoming rows that a
    normal fit to the reference finds likelier with this column and another exchanged.
    """
    # The table's rows are in random order, so its first rows are a sample.
    reference = np.flatnonzero(~table.is_incoming)[: 2 * _ROWS]
    incoming = np.flatnonzero(table.is_incoming)[:_ROWS]
    graded = [
        index
        for index, column in enumerate(table.columns)
        if column.kind.is_number and np.count_nonzero(column.reference_counts) >= _FEWEST_VALUES
    ]
    found = np.zeros((2, len(table.columns)))
    for start in range(0, len(graded), _BLOCK):
        block = np.array(graded[start : start + _BLOCK])
        sides = (table.values[np.ix_(block, rows)].T for rows in (reference, incoming))
        found[:, block] = _block(*(np.where(np.isinf(x), np.nan, x.astype(float)) for x in sides))
    return found


def _block(reference: Floats, incoming: Floats) -> tuple[Floats, Floats]:
    low, middle, high = _quantiles(reference, [0.002, 0.5, 0.998])
    tamed = np.clip(np.where(np.isnan(reference), middle, reference), low, high)
    centre, spread = tamed.mean(axis=0), tamed.std(axis=0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=low < high)
    half = len(reference) // 2
    fitted = (tamed[:half] - centre) * scale
    precision = np.linalg.inv(fitted.T @ fitted / half + 1e-5 * np.eye(len(scale)))

    def slopes(rows: Floats) -> Floats:
        """Of half the squared Mahalanobis distance, along each standardised column."""
        standard = (np.where(np.isnan(rows), middle, rows) - centre) * scale
        return np.where(np.isnan(rows), np.nan, standard @ precision)

    # A slope over its diagonal entry of the precision is that column's regression error.
    held_out = np.minimum(np.abs(slopes(reference[half:])) / np.diag(precision), 3)
    ordinary = np.nansum(held_out, axis=0) / np.maximum(np.isfinite(held_out).sum(axis=0), 1)
    found = slopes(incoming)
    errors = _quantiles(np.abs(found), [0.5])[0] / np.diag(precision)
    rows = slice(_SWAP_ROWS)
    swapped = _swapped(incoming[rows], found[rows] * scale, precision * np.outer(scale, scale))
    return errors / np.maximum(ordinary, _SMALLEST_ERROR), swapped


def _swapped(rows: Floats, slopes: Floats, precision: Floats) -> Floats:
    """All in the columns' own units. The distance is quadratic, so each swap's change is exact."""
    diagonal = np.diag(precision)
    bends = (diagonal[:, None] + diagonal) / 2 - precision
    shares = np.zeros(len(diagonal))
    for column in range(1, len(diagonal)):
        moves = rows[:, :column] - rows[:, [column]]
        rises = slopes[:, [column]] - slopes[:, :column] + moves * bends[column, :column]
        likelier = (moves * rises < 0).mean(axis=0)
        shares[column] = likelier.max()
        shares[:column] = np.maximum(shares[:column], likelier)
    return shares


def _quantiles(rows: Floats, levels: list[float]) -> Floats:
    """Of each column's values that are not NaN, which sort last; 0 where there are none."""
    last = np.maximum(np.count_nonzero(~np.isnan(rows), axis=0) - 1, 0)
    positions = np.rint(np.outer(levels, last)).astype(np.intp)
    return np.nan_to_num(np.take_along_axis(np.sort(rows, axis=0), positions, axis=0))
