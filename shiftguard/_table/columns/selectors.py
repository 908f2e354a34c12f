"""Find the rows that a selector describes, in any frame."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.results.evidence import Condition, Selector, Test
from shiftguard._table.kinds.column import Column
from shiftguard._table.kinds.number import EXACT_UP_TO, as_numbers
from shiftguard._table.values.cells import as_booleans, look_up, read_as_text, read_cells
from shiftguard._table.values.dates import to_timestamps

Mask = NDArray[np.bool_]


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
    if test == "null":
        return Condition(column.name, test)
    if not (kind.is_category or kind.is_number) or not np.isfinite(values).all():
        return None
    if kind.is_boolean:
        return Condition(
            column.name,
            "in",
            tuple(test == ">" or (test == "in" and x > 0) for x in map(float, values)),
        )
    if kind.is_category:
        labels = [kind.show(value) for value in values]
        # Codes that are numbers stay numbers in SQL, as far as float32 tells them apart.
        is_number = all(
            kind.literal(x).lstrip("-").isdigit() and len(kind.show(x)) < 8 for x in values
        )
        return Condition(column.name, test, tuple(map(float, labels) if is_number else labels))
    return Condition(column.name, test, tuple(float(kind.literal(value)) for value in values))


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
        return look_up(is_listed, cells.values) == 1
    # Fractions are compared as float32, so that 0.1 equals 0.1 however it is stored.
    numbers, bounds = as_numbers(as_booleans(read_cells(column))).values, np.array(values, float)
    if np.abs(bounds).max() < EXACT_UP_TO:
        with np.errstate(over="ignore"):
            numbers, bounds = numbers.astype(np.float32), bounds.astype(np.float32)
    if test == "more decimals":
        return has_more_decimals(numbers, int(values[0]))
    if test in ("<", ">"):
        return numbers < bounds[0] if test == "<" else numbers > bounds[0]
    return np.isin(numbers, bounds)
