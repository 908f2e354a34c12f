"""Which of a number's incoming values lie just beside a value of the reference.

Whole numbers that were moved by 0.1 share no value with the reference, yet any model treats them
alike. Such values are kept in one cell with their neighbour, so that no bin and no region of
missing support ends between the two.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shiftguard._core.arrays import Counts, Floats, Places

#: The reference's step at a value is the median of this many gaps on each side of it.
_GAPS_EACH_WAY = 3
#: "Beside" reaches half a step, with a margin for rounding. It never reaches past this share of
#: the range: 3.5 is beside the ratings 1 to 5, but 0.5 is not beside a flag of 0 or 1.
_HALF_STEP = 0.501
_FARTHEST = 0.15


def cell_starts(values: Floats, reference: Counts, incoming: Counts) -> Places:
    """Where cells start among the sorted `values`, which each side holds so many times.

    Each value is a cell of its own, unless more rows lie beside the reference than chance explains.
    """
    anchors = np.arange(len(values))
    is_new = reference == 0
    most = most_new_by_chance(reference, incoming)
    if incoming[is_new].sum() <= most:
        return anchors
    known = np.flatnonzero(~is_new & np.isfinite(values))
    if len(known) < 2:
        return anchors
    new, grid = np.flatnonzero(is_new), values[known]
    nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, values[new])
    gaps = np.pad(np.diff(grid), _GAPS_EACH_WAY, mode="reflect")
    steps = np.median(sliding_window_view(gaps, 2 * _GAPS_EACH_WAY)[nearest], axis=1)
    reach = np.minimum(_HALF_STEP * steps, _FARTHEST * (grid[-1] - grid[0]))
    is_beside = np.abs(values[new] - grid[nearest]) <= reach
    moved, homes = new[is_beside], known[nearest[is_beside]]
    # One new pile among the usual values is a default, such as an imputed mean, and stays apart.
    pile = incoming[moved][incoming[homes] > 0].max(initial=0)
    if incoming[moved].sum() - pile > most:
        anchors[moved] = homes
    return np.flatnonzero(np.diff(anchors, prepend=-1))


def most_new_by_chance(reference: Counts, incoming: Counts) -> float:
    """A bound on the incoming rows whose value the reference would lack if nothing had changed.

    A fresh row is new about as often as a reference row is unique (Good-Turing). The bound lies
    five standard deviations above that.
    """
    odds = incoming.sum() / max(reference.sum(), 1)
    expected = (np.count_nonzero(reference == 1) + 1) * odds
    return float(expected + 5 * np.sqrt(expected * (1 + 2 * odds)))
