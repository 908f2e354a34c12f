"""Slices of rows: the values of a category, or of a code, that are common enough to be missed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import Mask
from shiftguard._checks.watch import Look
from shiftguard._core.phrases import quoted

#: A column of numbers with more values than this holds quantities, and not codes.
MOST_CODES = 60
#: Rows lie in a slice if this share of them does, and this many.
_NEARLY_ALL, _LEAST_ROWS = 0.97, 10


@dataclass(frozen=True, eq=False)
class Slice:
    feature: Feature
    value: float

    @property
    def words(self) -> str:
        return f", all where {quoted(self.feature.name)} is {quoted(self.feature.show(self.value))}"


def has_slices(feature: Feature) -> bool:
    distinct = feature.column.distinct
    if feature.column.is_category:
        return True
    return 0 < len(distinct) <= MOST_CODES and bool((np.rint(distinct) == distinct).all())


def slice_holding(look: Look, rows: Mask) -> Slice | None:
    """The smallest slice of under half of the period that holds these of its rows, if any does."""
    best, found = 0.5, None
    for feature in look.scene.having("feature") if rows.sum() >= _LEAST_ROWS else ():
        if feature.column.is_category and feature is not look.watch.feature and not feature.part:
            values = look.scene.values_in(feature, look.period)
            middle = np.sort(values[rows])[rows.sum() // 2]
            if np.mean(values[rows] == middle) >= _NEARLY_ALL and np.mean(values == middle) < best:
                best = np.mean(values == middle)
                found = Slice(feature, float(middle))
    return found


def all_where(look: Look, rows: Mask) -> str:
    """Words for that slice, or none."""
    found = slice_holding(look, rows)
    return found.words if found else ""
