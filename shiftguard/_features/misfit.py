"""Two measures of a column that the seasons leave alone, but other units or a swap do not.

A summer week lies far from a year's reference in every weather column, so its distances say
little. Its values are still ones that the reference has, and they still agree with each other.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._table.column import Column
from shiftguard._table.readers import NumberReader
from shiftguard._table.table import Table

#: With fewer values a column is a code or a calendar field, which a whole batch may share.
_FEWEST_VALUES = 15
_ROWS = 2000
#: Columns are regressed on the others of their block, so that time grows linearly with columns.
_BLOCK = 100
#: In standard deviations. Without it, rounding would count as breaking an exact relation.
_SMALLEST_ERROR = 0.01


def unseen_share(column: Column) -> float:
    """Share of incoming values that the reference lacks. Zero, alike in any unit, sits out."""
    counted = (column.distinct != 0) | column.is_category
    unseen = column.incoming_counts[counted & (column.reference_counts == 0)].sum()
    return float(unseen / max(column.incoming_counts[counted].sum(), 1))


def residual_ratios(table: Table) -> NDArray[np.float64]:
    """For each column, how far incoming values lie from what the other columns predict.

    It is the median incoming error of a linear fit on the reference, over the mean error on other
    reference rows: about 1 or less without a fault. It is 0 but for numbers with many values.
    """
    graded = [
        index
        for index, column in enumerate(table.columns)
        if isinstance(column.reader, NumberReader)
        and np.count_nonzero(column.reference_counts) >= _FEWEST_VALUES
    ]
    # The table's rows are in random order, so its first rows are a sample.
    reference = np.flatnonzero(~table.is_incoming)[: 2 * _ROWS]
    incoming = np.flatnonzero(table.is_incoming)[:_ROWS]
    ratios = np.zeros(len(table.columns))
    for start in range(0, len(graded), _BLOCK):
        block = graded[start : start + _BLOCK]
        sides = (table.values[np.ix_(block, rows)].T for rows in (reference, incoming))
        ratios[block] = _ratios(*(np.where(np.isfinite(x), x.astype(float), np.nan) for x in sides))
    return ratios


def _ratios(reference: NDArray[np.float64], incoming: NDArray[np.float64]) -> NDArray[np.float64]:
    low, middle, high = _quantiles(reference, [0.002, 0.5, 0.998])
    tamed = np.clip(np.where(np.isnan(reference), middle, reference), low, high)
    centre, spread = tamed.mean(axis=0), tamed.std(axis=0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=low < high)
    half = len(reference) // 2
    fitted = (tamed[:half] - centre) * scale
    precision = np.linalg.inv(fitted.T @ fitted / half + 1e-5 * np.eye(len(scale)))

    def errors(rows: NDArray[np.float64]) -> NDArray[np.float64]:
        # A precision matrix's column, over its diagonal entry, regresses one column on the rest.
        standard = (np.where(np.isnan(rows), middle, rows) - centre) * scale
        return np.where(np.isnan(rows), np.nan, np.abs(standard @ precision / np.diag(precision)))

    held_out = pd.DataFrame(np.minimum(errors(reference[half:]), 3))
    ordinary = np.fmax(held_out.mean().to_numpy(), _SMALLEST_ERROR)
    return _quantiles(errors(incoming), [0.5])[0] / ordinary


def _quantiles(rows: NDArray[np.float64], levels: list[float]) -> NDArray[np.float64]:
    """Of each column's values that are not NaN, which sort last; 0 where there are none."""
    last = np.maximum(np.count_nonzero(~np.isnan(rows), axis=0) - 1, 0)
    positions = np.rint(np.outer(levels, last)).astype(np.intp)
    return np.nan_to_num(np.take_along_axis(np.sort(rows, axis=0), positions, axis=0))
