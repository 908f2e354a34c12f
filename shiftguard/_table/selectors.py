"""Find the rows that a selector describes, in any frame, and write it as standard SQL."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.results.evidence import Condition, Selector
from shiftguard._table.cells import look_up, read_as_text
from shiftguard._table.dates import to_timestamps
from shiftguard._table.kinds.number import Number

Mask = NDArray[np.bool_]


def select(selectors: Iterable[Selector], frame: pd.DataFrame) -> Mask:
    """The rows that any of the selectors describes."""
    chosen = np.zeros(len(frame), dtype=bool)
    for selector in selectors if len(frame) else ():
        tests = [_holds(condition, frame[condition.column]) for condition in selector]
        chosen |= np.all(tests, axis=0)
    return chosen


def has_more_decimals(values: NDArray[np.floating], decimals: int) -> Mask:
    """What float32 adds in rounding does not count."""
    scaled = np.where(np.isfinite(values), values, 0).astype(np.float64) * 10.0**decimals
    return np.abs(scaled - np.rint(scaled)) > 3e-7 * np.abs(scaled)


def _holds(condition: Condition, column: pd.Series) -> Mask:
    test, values = condition.test, condition.values
    if test == "null":
        return column.isna().to_numpy()
    if test in ("before", "from"):
        times = to_timestamps(column)
        times = times.dt.tz_localize(None) if times.dtype.kind == "M" else times
        bound = pd.Timestamp(values[0]) if times.dtype.kind == "M" else float(values[0])
        return (times < bound if test == "before" else times >= bound).to_numpy(
            bool, na_value=False
        )
    if isinstance(values[0], str):
        cells = read_as_text(column)
        is_listed = pd.Index(cells.labels).isin(values)
        return look_up(is_listed == (test == "in"), cells.values) == 1
    # At the precision at which they were compared, so that 0.1 equals 0.1 however it is stored.
    (numbers,), bounds = Number().read(column), np.array(values, dtype=np.float32)
    if test == "more decimals":
        return has_more_decimals(numbers, int(values[0]))
    if test in ("<", ">"):
        return numbers < bounds[0] if test == "<" else numbers > bounds[0]
    return (np.isin(numbers, bounds) == (test == "in")) & ~np.isnan(numbers)
