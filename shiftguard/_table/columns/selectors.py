"""Find the rows that a selector describes, in any frame.

A selector speaks of values as they were compared, so each column is read here as it was there.
`_compare/rules.py` writes the same selectors as SQL, and the two must agree.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import tzinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.arrays import Mask
from shiftguard._core.results.evidence import Condition, Selector, Test
from shiftguard._core.sql import ROUNDING_ERROR
from shiftguard._table.kinds.category import UNSEEN
from shiftguard._table.kinds.clock import Clock
from shiftguard._table.kinds.column import Column
from shiftguard._table.kinds.number import EXACT_UP_TO, Number, as_numbers
from shiftguard._table.values.cells import as_booleans, read_as_text, read_cells
from shiftguard._table.values.dates import to_timestamps


def select(selectors: Iterable[Selector], frame: pd.DataFrame) -> Mask:
    """The rows that any of the selectors describes."""
    chosen = np.zeros(len(frame), dtype=bool)
    for selector in selectors if len(frame) else ():
        tests = [_holds(condition, frame[condition.column]) for condition in selector]
        chosen |= np.all(tests, axis=0)
    return chosen


def condition_on(column: Column, test: Test, values: Sequence[float]) -> Condition | None:
    """From a test on a feature's values to one on the column's cells, where there is one."""
    kind = column.kind
    if not values:
        return Condition(column.name, test)
    is_unseen = kind.is_category and UNSEEN in values
    if is_unseen or not kind.is_plain or not np.isfinite(values).all():
        return None
    if kind.is_boolean and test != "in":
        return Condition(column.name, "in", (test == ">",))
    cells = tuple(map(kind.cell, values))
    if isinstance(kind, Number) and kind.decimals is not None:
        return _before_rounding(Condition(column.name, test, cells), 10.0**kind.decimals)
    is_mixed = len(set(map(type, cells))) > 1
    return Condition(column.name, test, tuple(map(kind.show, values)) if is_mixed else cells)


def _before_rounding(condition: Condition, scale: float) -> Condition | None:
    """Where both sides were rounded alike, a value stands for all the cells that round to it."""
    steps = np.round(np.array(condition.values) * scale, 3)
    low = (np.ceil(steps[0]) - 0.5) / scale
    high = (np.floor(steps[0]) + 0.5) / scale
    if condition.test != "in":
        return replace(condition, values=(float(high if condition.test == ">" else low),))
    if (steps % scale == 0).all():  # A whole number, such as a sentinel, is stored as it is.
        return condition
    ends = float(low), float(high)
    return None if len(steps) > 1 else Condition(condition.column, "between", ends)


def time_bound(written: str, zone: tzinfo | None) -> pd.Timestamp:
    """For a column in this zone. A time with no zone of its own is on the column's clock."""
    bound = pd.Timestamp(written)
    if bound.tzinfo is not None:
        return bound.tz_convert(zone)
    return bound.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")


def has_more_decimals(values: NDArray[np.floating], decimals: int) -> Mask:
    """What float32 adds in rounding does not count."""
    scaled = np.where(np.isfinite(values), values, 0).astype(np.float64) * 10.0**decimals
    return np.abs(scaled - np.rint(scaled)) > ROUNDING_ERROR * np.abs(scaled)


def _holds(condition: Condition, column: pd.Series) -> Mask:
    test, values = condition.test, condition.values
    if not values:
        return column.isna().to_numpy() == (test == "null")
    if test in ("before", "from"):
        times = to_timestamps(column)
        bound = time_bound(str(values[0]), times.dt.tz) if times.dtype.kind == "M" else values[0]
        inside = times < bound if test == "before" else times >= bound
        return inside.to_numpy(bool, na_value=False)
    if isinstance(values[0], str) and test == "in":
        cells = read_as_text(column)
        return cells.look_up(pd.Index(cells.labels).isin(values)) == 1
    if isinstance(values[0], str):
        numbers, bounds = (Clock().read(each)[0] for each in (column, pd.Series(values)))
    else:
        numbers = as_numbers(as_booleans(read_cells(column))).values
        bounds = np.array(values, float)
    if test == "more decimals":
        return has_more_decimals(numbers, int(values[0]))
    # Fractions are compared as float32, so that 0.1 equals 0.1 however it is stored.
    if np.abs(bounds).max() < EXACT_UP_TO:
        with np.errstate(over="ignore"):
            numbers, bounds = numbers.astype(np.float32), bounds.astype(np.float32)
    if test == "between":
        return (numbers >= bounds[0]) & (numbers <= bounds[1])
    if test in ("<", ">"):
        return numbers < bounds[0] if test == "<" else numbers > bounds[0]
    return np.isin(numbers, bounds)
