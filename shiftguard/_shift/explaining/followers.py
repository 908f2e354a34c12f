"""Did the other columns move with this one, as they would if the population had changed?

If a batch holds taller people, it holds heavier ones too. If heights are merely in other units,
the weights stay where they were.
"""

from __future__ import annotations

import numpy as np

from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.kinds.column import BINS

#: The table's rows are in random order, so its first rows are a sample.
_ROWS = 3000
#: Columns looked at on each side of this one, so that time grows linearly with a table's width.
_NEIGHBOURS = 50
#: The move that a related column should show must be this many standard errors, to judge by it.
_CLEAR = 6
#: A column that explains less of the variance can stay behind in a real shift as well.
_CLOSE = 0.5


def others_follow(table: BinnedTable, feature: int, *, by_size: bool) -> bool | None:
    """Judged by the column that best predicts this one's rank. None if that tells too little.

    `by_size` ranks absolute values, which a factor moves even in a column that is centred on zero.
    """
    values = np.abs(table.values[feature]) if by_size else table.values[feature]
    is_present = np.isfinite(values)
    reference, incoming = (
        np.flatnonzero(is_present & side)[:_ROWS]
        for side in (~table.is_incoming, table.is_incoming)
    )
    known = np.sort(values[reference])
    before, after = (
        (np.searchsorted(known, values[rows]) + np.searchsorted(known, values[rows], "right"))
        / (2 * len(known))
        - 0.5
        for rows in (reference, incoming)
    )
    best_share, verdict = 0.0, None
    first = max(0, feature - _NEIGHBOURS)
    for other, codes in enumerate(table.codes[first : feature + _NEIGHBOURS + 1], first):
        if other == feature or not before.any():
            continue
        sizes = np.bincount(codes[reference], minlength=BINS)
        means = np.bincount(codes[reference], before, BINS) / np.maximum(sizes, 1)
        variance = sizes @ means**2 / len(reference)
        # The share of the variance that it explains, less what so many bins explain by chance.
        share = variance / before.var() - np.count_nonzero(sizes) / len(reference)
        if share > best_share + 1e-9:
            # Where the other column holds values that the reference lacks, it has moved as well.
            moved = np.where(sizes[codes[incoming]] > 0, means[codes[incoming]], after).mean()
            expected = share * after.mean()
            error = np.sqrt(variance * (1 / len(reference) + 1 / len(incoming)))
            best_share = share
            verdict = bool(moved / expected > 0.5) if abs(expected) > _CLEAR * error else None
    return None if verdict is False and best_share < _CLOSE else verdict
