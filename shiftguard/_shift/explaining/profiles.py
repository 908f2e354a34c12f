"""Small histograms of the columns that shifted most, for the report's charts.

Both sides share their cells, and each series of bars sums to 1. Only a column whose feature is the
cell itself can be drawn.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from shiftguard._core.arrays import Array, Counts, Floats, Mask, Places
from shiftguard._core.phrases import number
from shiftguard._core.results.features import Profile, Shift
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import Column

_COLUMNS = 6
_CELLS = 12


def make_profiles(table: BinnedTable, shift: Shift, weights: Floats) -> tuple[Profile, ...]:
    """`weights` holds one per reference row, in input order."""
    plain = {column.name: j for j, column in enumerate(table.columns) if column.kind.is_plain}
    row_weights = np.append(weights, np.zeros(table.incoming_rows))[table.positions]
    masses = ~table.is_incoming, table.is_incoming, row_weights
    return tuple(
        profile_of(table.columns[plain[name]], table.values[plain[name]], masses)
        for name in [name for name in shift.importances if name in plain][:_COLUMNS]
    )


def profile_of(
    column: Column,
    values: Values,
    masses: Sequence[Array],
    faulty: tuple[str, Mask] | None = None,
) -> Profile:
    """`masses` weigh the rows for each series of bars. `faulty` rows get a cell with that label."""
    if not column.is_category and np.isfinite(column.distinct).sum() > _CELLS:
        labels, cells, marked = _ranges(column, values)
    else:
        (labels, cells) = _common_values(column, values)
        marked = ()
    if (nulls := np.isnan(values)).any():
        cells[nulls] = len(labels)
        labels.append("null")
    if faulty is not None:
        label, rows = faulty
        marked = tuple(np.unique(cells[rows]).tolist())
        if np.isin(cells, marked).sum() > rows.sum():  # They share a cell with sound rows.
            cells[rows], marked = len(labels), (len(labels),)
            labels.append(label)
    before, after, *more = (
        tuple((np.bincount(cells, mass, len(labels)) / mass.sum()).tolist()) for mass in masses
    )
    ordered = not column.is_category
    reweighted = more[0] if more else ()
    return Profile(column.name, ordered, tuple(labels), before, after, reweighted, marked)


def _common_values(column: Column, values: Values) -> tuple[list[str], Places]:
    kept = np.argsort(-column.counts, kind="stable")[: _CELLS + 2 * (not column.is_category)]
    if not column.is_category:
        kept = np.sort(kept)
    labels = [column.kind.show(value) for value in column.distinct[kept]]
    cell_of_value = np.full(len(column.distinct) + 1, len(kept))
    cell_of_value[kept] = np.arange(len(kept))
    labels += ["other"] * (len(kept) < len(column.distinct))
    return labels, cell_of_value[np.searchsorted(column.distinct, values)]


def _ranges(column: Column, values: Values) -> tuple[list[str], Places, tuple[int, ...]]:
    """The labels, each row's cell, and the cells of values that lie far outside the reference's.

    Far values get cells of their own. In an end cell they would pass for an ordinary tail.
    """
    distinct = column.kind.original(column.distinct)
    numbers = column.kind.original(values)
    seen = distinct[np.isfinite(distinct) & (column.reference_counts > 0)]
    below, above = -np.inf, np.inf
    if len(seen) > 1:  # Far is farther from the reference's range than that range is wide.
        below = seen[0] - np.ptp(seen)
        above = seen[-1] + np.ptp(seen)
    is_near = np.isfinite(distinct) & (distinct >= below) & (distinct <= above)
    labels, cells = _steps(distinct[is_near], column.counts[is_near], numbers)
    far = []
    is_new = column.reference_counts == 0
    if len(low := distinct[(distinct < below) & is_new]):
        labels = [_extent(low), *labels]
        cells = np.where(np.isin(numbers, low), 0, cells + 1)
        far.append(0)
    if len(high := distinct[(distinct > above) & is_new]):
        far.append(len(labels))
        labels = [*labels, _extent(high)]
        cells = np.where(np.isin(numbers, high), far[-1], cells)
    return labels, cells, tuple(far)


def _extent(ordered: Floats) -> str:
    return " to ".join(dict.fromkeys(number(end) for end in ordered[[0, -1]]))


def _steps(distinct: Floats, counts: Counts, values: Floats) -> tuple[list[str], Places]:
    """Even steps of a round width over the middle 98%, and the two tails."""
    cumulative = counts.cumsum()
    low, high = distinct[np.searchsorted(cumulative, cumulative[-1] * np.array([0.01, 0.99]))]
    if low == high:
        low, high = distinct[0], distinct[-1]
    power = 10 ** np.floor(np.log10((high - low) / _CELLS))
    step = next(power * k for k in (1, 2, 5, 10) if (high - low) / (power * k) <= 1.5 * _CELLS)
    edges = np.arange(np.floor(low / step) + 1, np.ceil(high / step)) * step
    digits = max(3, int(np.log10(max(abs(low), abs(high)) / step)) + 2)
    words = [number(edge, digits) for edge in edges]
    middle = [f"{start} to <{stop}" for start, stop in pairwise(words)]
    labels = [f"under {words[0]}", *middle, f"{words[-1]} and over"]
    # The margin keeps a value on an edge, such as 0.7, from falling short of it in float32.
    return labels, np.searchsorted(edges - step / 1000, values, side="right")
