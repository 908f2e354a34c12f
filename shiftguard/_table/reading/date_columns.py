"""Settle how both tables' dates are read, from all of their rows.

A sample or a short batch may not show whether 03/05/2024 is in March or in May. So the order is
decided here, once, and such dates reach every later step in ISO form.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import partial
from heapq import nlargest

import numpy as np
import pandas as pd

from shiftguard._core.phrases import counted, quoted
from shiftguard._table.reading.side import Side
from shiftguard._table.values.cells import as_text
from shiftguard._table.values.dates import (
    DATE_UNITS,
    DAY_OR_MONTH_FIRST,
    DAY_ORDERS,
    are_dates,
    date_unit,
    format_examples,
    is_day_first,
    parse_dates,
    shows_an_order,
    spells_dates,
)
from shiftguard._table.values.spellings import Reading

#: A batch follows on if it begins this near to the reference's end. The two readings of a date
#: lie at least 27 days apart, and monthly rows 31.
_OVERLAP, _GAP = pd.Timedelta(days=13), pd.Timedelta(days=35)
#: How many of a chunk's newest times are kept: more than it will have strays.
_NEWEST = 10
_HIDES_ORDER = re.compile(DAY_OR_MONTH_FIRST)


def settle_day_order(reference: Side, incoming: Side, names: Collection[str]) -> None:
    """Amend both recipes. A column is left as it is where its order stays in doubt."""
    sides = reference, incoming
    for name in sorted((_hiding_order(reference) | _hiding_order(incoming)) & set(names)):
        ours, theirs = (_examples(side, name) for side in sides)
        is_open = [bool(cells.str.match(DAY_OR_MONTH_FIRST).any()) for cells in (ours, theirs)]
        if is_open[0]:  # Both tables come from one writer, so they share its order.
            order = is_day_first(pd.concat([ours, theirs], ignore_index=True))
        else:
            order = is_day_first(theirs)
            if order is None and not shows_an_order(theirs):
                order = _order_that_follows(parse_dates(ours).dropna(), theirs)
        for side, is_rewritten in zip(sides, is_open, strict=True):
            if is_rewritten and order is not None:
                known = side.recipe.readings.get(name, Reading(None, frozenset()))
                side.recipe.readings[name] = Reading(DAY_ORDERS[order], known.null_words)


def stray_times(reference: Side, name: str) -> list[str]:
    """A warning if the time column holds dates as numbers, and among them others such as 0."""
    head = reference.recipe(reference.head)
    if name not in head or head[name].dtype.kind not in "iuf" or head.empty:
        return []
    examples, strays = zip(*reference.map(partial(_numbers_in, name)), strict=True)
    unit = date_unit(np.concatenate(examples))
    if unit is None:
        return []
    rows = sum(found[unit][0] for found in strays)
    least = min(found[unit][1] for found in strays)
    warning = (
        f"{quoted(name)} holds no date in {counted(rows, 'row')} of the reference, but a number "
        f"such as {quoted(as_text(least))}. Such rows belong to no past period."
    )
    return [warning] if rows else []


def _hiding_order(side: Side) -> set[str]:
    """The columns whose first rows hold dates such as 03/05/2024."""
    head, found = side.recipe(side.head), set()
    for name in (name for name, dtype in head.dtypes.items() if dtype.kind in "OU"):
        texts = np.array([cell for cell in head[name].tolist() if isinstance(cell, str)], object)
        if any(map(_HIDES_ORDER.match, texts)) and spells_dates(texts):
            found.add(str(name))
    return found


def _examples(side: Side, name: str) -> pd.Series:
    parts = list(side.map(partial(_examples_in, name)))
    return pd.Series([text for part in parts for text in part], dtype=object)


def _examples_in(name: str, chunk: pd.DataFrame) -> list[str]:
    """As text. A spread of the rows may miss the newest, which matter here, so they are added."""
    cells = chunk[name].dropna()
    distinct = cells.drop_duplicates()
    if cells.dtype.kind == "M":
        newest = distinct.nlargest(_NEWEST)
    else:
        newest = nlargest(_NEWEST, map(str, distinct.tolist()))
    return [str(cell).strip() for cell in (*format_examples(cells), *newest)]


def _order_that_follows(before: pd.Series, written: pd.Series) -> bool | None:
    """Whether the day comes first, if just one reading carries on where the reference ends."""
    if before.empty:
        return None
    # A stray date far ahead is not the end, and a quarterly table leaves longer gaps.
    low, high = before.quantile([0.05, 0.95], interpolation="nearest")
    end = before[before <= high + max(high - low, _GAP)].max()
    gap = max(_GAP, 1.5 * before.drop_duplicates().sort_values().diff().median())
    reaches = {}
    for day_first in (True, False):
        dates = parse_dates(written, day_first=day_first).dropna()
        if len(dates) and end - _OVERLAP <= dates.min() <= end + gap:
            reaches[day_first] = abs(dates.max() - end)
    return min(reaches, key=reaches.__getitem__, default=None)


def _numbers_in(name: str, chunk: pd.DataFrame) -> tuple[np.ndarray, dict[str, tuple[int, float]]]:
    """Some of the numbers. Then, for each unit, how many are no dates in it, and the least."""
    cells = pd.to_numeric(chunk[name], errors="coerce").dropna()
    numbers, strays = cells.to_numpy(np.float64), {}
    for unit in DATE_UNITS:
        others = numbers[~are_dates(numbers, unit)]
        strays[unit] = len(others), float(others.min(initial=np.inf))
    return format_examples(cells).to_numpy(np.float64), strays
