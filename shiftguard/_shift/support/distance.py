"""How far out a region's rows lie, which tells a cold week from a sentinel.

Only numbers have a distance. A region of nulls, of labels or of the classifier's score has none.
"""

from __future__ import annotations

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._shift.support.boxes import Box
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.kinds.column import Column

#: The range leaves out this share of the rows at each end, so that one outlier cannot stretch it.
_OUTLIERS = 0.001


def distance_from_reference(box: Box, table: BinnedTable) -> float | None:
    """The median incoming row's distance to a reference row outside the box, in ranges.

    It is measured along one of the box's numeric columns, whichever gives the shorter way.
    """
    if box.is_of_nulls or box.cuts[0].feature == len(table.columns):
        return None
    held = [cut.holds(table.values[cut.feature]) for cut in box.cuts]
    inside = np.logical_and.reduce(held) & table.is_incoming
    ways = []
    for at, cut in enumerate(box.cuts):
        column, values = table.columns[cut.feature], table.values[cut.feature]
        if not column.kind.is_number or column.kind.is_boolean:
            continue
        others = (mask for other, mask in enumerate(held) if other != at)
        around = np.logical_and.reduce(
            [~table.is_incoming, ~held[at], np.isfinite(values), *others]
        )
        width = _reference_range(column) if around.any() else 0
        if width > 0:
            known = column.kind.original(np.sort(values[around]))
            ways.append(_to_nearest(column.kind.original(values[inside]), known) / width)
    distance = np.median(np.min(ways, axis=0)) if ways else np.nan
    return float(distance) if np.isfinite(distance) else None


def _reference_range(column: Column) -> float:
    """The whole range where a column is constant but for its outliers."""
    is_held = (column.reference_counts > 0) & np.isfinite(column.distinct)
    values = column.kind.original(column.distinct[is_held])
    below = column.reference_counts[is_held].cumsum()
    low, high = values[np.searchsorted(below, below[-1] * np.array([_OUTLIERS, 1 - _OUTLIERS]))]
    return float(high - low or values[-1] - values[0])


def _to_nearest(values: Floats, known: Floats) -> Floats:
    return np.abs(values - known[np.searchsorted((known[1:] + known[:-1]) / 2, values)])
