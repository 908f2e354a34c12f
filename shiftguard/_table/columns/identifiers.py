"""Recognise columns that would separate any two batches: ids, row numbers, timestamps.

The reference decides. The batch has a say only where it carries on the reference's own habit,
with fresh values of a column that hardly repeats, or a count that keeps rising at the same pace.
A wrong guess takes no column out of the gate, because `forms` checks each one that is found here.
"""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, replace

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._table.values.cells import Cells
from shiftguard._table.values.dates import DIGITS, TICKS_PER_SECOND, YEAR, date_unit

_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|guid|nbr|key|idx)$|^id[\W_]|^index$)|[a-z]I[Dd]$")
_ENTITY_NAME = re.compile(r"(?i)session|order|user|customer|visit|account|client|invoice|device")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME_WORD = re.compile(
    r"(?!lifetime|uptime|downtime|runtime)\w*(time|date|stamp|epoch)s?"
    r"|ts|dt|at|on|when|unix|created|updated|modified|seen|start|end|expires|expiry"
)
_QUANTITY_WORD = re.compile(
    r"bytes|size|memory|value|amount|price|cost|revenue|balance|total|count|duration|latency"
)


@dataclass(frozen=True)
class Marker:
    """What a column that marks rows, rather than describes them, appears to hold."""

    what: str
    is_time: bool = False
    #: For times held as numbers: see `dates.date_unit`.
    unit: str | None = None


IDS = Marker("ids")
ROW_NUMBERS = Marker("row numbers")
DATES = Marker("dates or timestamps", is_time=True)


def find_marker(name: str, reference: Cells, incoming: Cells) -> Marker | None:
    """None if the column's values describe the rows."""
    if reference.holds == "time":
        return DATES
    if reference.holds == "text":
        return IDS if _are_written_ids(name, reference, incoming) else None
    if reference.holds != "number" or len(reference.finite) < 10:
        return None
    unit = None if _ID_NAME.search(name) else _time_unit(name, reference)
    if unit is not None:
        return replace(DATES, unit=unit)
    return _numbered(name, reference, incoming) if reference.is_whole else None


def _are_written_ids(name: str, reference: Cells, incoming: Cells) -> bool:
    counts = reference.label_counts
    rows = counts.sum()
    if len(counts) >= 15 and (counts == 1).sum() > rows / 2:
        return True
    if len(counts) < max(30, rows / 20):
        return False
    if _ID_NAME.search(name):
        return True
    if len(counts) < rows / 10 or len(incoming.labels) == 0:
        return False
    # Sessions or orders of a few rows each, unlike a fixed list of codes, keep bringing new values.
    is_open = (counts == 1).sum() > rows / 10 or (np.diff(reference.finite) == 0).mean() > 0.3
    is_fresh = set(reference.labels).isdisjoint(incoming.labels)
    return is_fresh and bool(is_open or _ENTITY_NAME.search(name))


def _time_unit(name: str, reference: Cells) -> str | None:
    """Many quantities are as large as a time since 1970, so it takes more than size to tell."""
    unit = date_unit(reference.finite)
    if unit is None or unit == DIGITS:
        return unit
    words = [word.lower() for word in _WORD.findall(name)]
    if any(map(_QUANTITY_WORD.fullmatch, words)) and not _TIME_WORD.fullmatch(words[-1]):
        return None
    ordered = np.sort(reference.finite)
    strays = len(ordered) // 50
    seconds = ordered[strays : len(ordered) - strays] / TICKS_PER_SECOND[unit]
    low, lower, upper, high = np.quantile(seconds, [0, 0.25, 0.75, 1])
    is_past = high < time.time() + YEAR
    if any(map(_TIME_WORD.fullmatch, words)):
        return unit if is_past or high < 1.5 * low else None
    # Events fill their span evenly, where a quantity thins out: the ratio is 2, and 3 if normal.
    is_even = high - low < 2.5 * (upper - lower)
    is_brief = high - low < (10 if is_even else 1) * YEAR
    return unit if is_past and is_brief and len(np.unique(seconds)) >= 5 else None


def _numbered(name: str, reference: Cells, incoming: Cells) -> Marker | None:
    """Whether whole numbers count or name the rows."""
    numbers = reference.finite
    low, high = reference.bounds
    is_named = _ID_NAME.search(name) is not None
    may_carry_on = incoming.holds == "number" and len(incoming.finite) >= 2
    if may_carry_on and _numbers_receipts(numbers, incoming.finite):
        return ROW_NUMBERS
    mostly_repeats = high - low + 1 < len(numbers) / 2
    if reference.largest > 2**64 or (mostly_repeats and not is_named):
        return None
    gaps = np.diff(np.sort(numbers if reference.exact is None else reference.exact))
    steps = gaps[gaps > 0]
    if is_named and len(steps) >= min(200, len(numbers) / 2):
        return IDS
    if len(steps) < len(numbers) / 2:
        return None
    if reference.exact is not None:  # Nothing is measured to 17 digits.
        return IDS
    # Independent draws give about one tie for every two neighbours; a counter gives none.
    neighbours = (steps == steps.min()).sum()
    ties = len(gaps) - len(steps)
    if neighbours >= min(30, len(gaps)) and ties <= neighbours / 20:
        return ROW_NUMBERS
    return ROW_NUMBERS if may_carry_on and _keeps_rising(numbers, incoming.finite) else None


def _keeps_rising(reference: Floats, incoming: Floats) -> bool:
    """A sorted quantity rises too, but its next batch starts again from the bottom."""
    if not (np.diff(np.concatenate([reference, incoming])) > 0).all():
        return False
    return bool(0.2 < np.median(np.diff(incoming)) / np.median(np.diff(reference)) < 5)


def _numbers_receipts(reference: Floats, incoming: Floats) -> bool:
    """A count with several rows for each number. Unlike a sorted quantity, its pace is even."""
    both = np.concatenate([reference, incoming])
    if (both[1:] < both[:-1]).any():
        return False
    paces = [np.ptp(part) / len(part) for part in (*np.array_split(reference, 3), incoming)]
    return len(np.unique(reference)) >= 100 and max(paces) < 1.5 * min(paces)
