"""Refuse a CSV or Excel file that has a row of totals among its data.

Such a row gives itself away by arithmetic: it holds the sum of the rows above. That is checked
for the last row, and for a row with a label such as "Subtotal".
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shiftguard._core.errors import InputError
from shiftguard._core.phrases import cell, quoted
from shiftguard._sources.amounts import MARKS, read_amounts
from shiftguard._sources.base import Chunks

_LABEL = r"(?i)\b((sub|grand)?[- ]?totals?|sum|(zwischen)?summe|gesamt)\b"
_BARE_LABEL = re.compile(rf"(?i)\s*{_LABEL.removeprefix('(?i)')}\s*:?\s*")
#: Labels stand at the left, and a file whose totals begin further right than this is rare.
_LABEL_COLUMNS, _SUMMED_COLUMNS = 3, 40
#: With fewer numbers above it, a value could equal their sum by chance. A labelled row needs
#: fewer if every one of its numbers is a sum.
_LEAST_SUMMED, _LEAST_SUMMED_IF_LABELLED = 10, 3

Floats = NDArray[np.float64]


def without_totals(chunks: Chunks, name: str) -> Chunks:
    """The same chunks, or an error as soon as a row of totals is found."""
    above = _Above(*np.zeros((3, 1)))
    last, numbers = pd.DataFrame(), np.empty((0, 1))
    for chunk in chunks:
        yield chunk
        if len(rows := chunk.iloc[:, :_SUMMED_COLUMNS].dropna(how="all")):
            above = above.plus(numbers)
            last, numbers = rows, np.column_stack([_numbers(each) for _, each in rows.items()])
            _refuse_labelled_sums(last, numbers, above, name)
    if len(last):
        above = above.plus(numbers[:-1])
        if (is_sum := above.is_summed_by(numbers[-1]) & (above.count >= _LEAST_SUMMED)).any():
            raise _refusal(name, last, -1, int(is_sum.argmax()))
        _refuse_last_label(last, name)


@dataclass(frozen=True)
class _Above:
    """For each column: the sum of its numbers so far, how many are not 0, and the largest."""

    total: Floats
    count: Floats
    largest: Floats

    def plus(self, numbers: Floats) -> _Above:
        known = np.nan_to_num(numbers)
        return _Above(
            self.total + known.sum(axis=0),
            self.count + (known != 0).sum(axis=0),
            np.maximum(self.largest, np.abs(known).max(axis=0, initial=0)),
        )

    def before_each(self, numbers: Floats) -> _Above:
        known = np.nan_to_num(np.vstack([np.zeros_like(numbers[0]), numbers[:-1]]))
        return _Above(
            self.total + known.cumsum(axis=0),
            self.count + (known != 0).cumsum(axis=0),
            np.maximum(self.largest, np.maximum.accumulate(np.abs(known))),
        )

    def is_summed_by(self, numbers: Floats) -> NDArray[np.bool_]:
        """A sum must also be the largest number yet: values of both signs often add up to one."""
        is_near = np.isclose(numbers, self.total, rtol=1e-5, atol=0)
        return is_near & (np.abs(numbers) > self.largest)


def _refuse_labelled_sums(rows: pd.DataFrame, numbers: Floats, above: _Above, name: str) -> None:
    """The first subtotal of a file sums all that is above it."""
    is_labelled = np.zeros(len(rows), dtype=bool)
    for position in np.flatnonzero(np.isnan(numbers).all(axis=0))[:_LABEL_COLUMNS]:
        matches = pc.match_substring_regex(pa.array(rows.iloc[:, position]), _LABEL)
        is_labelled |= np.asarray(matches.fill_null(False))
    if not is_labelled.any():
        return
    above = above.before_each(numbers)
    is_sum = above.is_summed_by(numbers) & is_labelled[:, None]
    are_all_sums = (is_sum | np.isnan(numbers)).all(axis=1, keepdims=True)
    least = np.where(are_all_sums, _LEAST_SUMMED_IF_LABELLED, _LEAST_SUMMED)
    if len(found := np.argwhere(is_sum & (above.count >= least))):
        raise _refusal(name, rows, *found[0])


def _numbers(column: pd.Series) -> NDArray[np.float64]:
    """All NaN unless the text is numbers, which may have currency signs and thousands marks."""
    text = pa.array(column)
    for spelling in (None, *MARKS):
        with suppress(pa.ArrowInvalid):
            _amounts(text[:20], spelling)  # Arrow is slow to fail on a long array.
            numbers = np.asarray(_amounts(text, spelling))
            return np.where(np.abs(numbers) < 1e200, numbers, np.nan)  # Safe to add up.
    return np.full(len(column), np.nan)


def _amounts(text: pa.Array, spelling: str | None) -> pa.Array:
    if spelling is None:
        return text.cast(pa.float64())
    numbers = read_amounts(pc.utf8_trim_whitespace(text), spelling)[0]
    if numbers.null_count > text.null_count:
        raise pa.ArrowInvalid("not a number")
    return numbers


def _refusal(name: str, rows: pd.DataFrame, row: int, column: int) -> InputError:
    return InputError(
        f"Row {rows.index[row] + 1:,} below the header of {name} holds totals and not data: its "
        f"{quoted(rows.columns[column])} is the sum of the rows above. Remove every such row."
    )


def _refuse_last_label(rows: pd.DataFrame, name: str) -> None:
    """Totals of other rows than these, or averages, are known by their label alone."""
    first = rows.iloc[-1].dropna()
    label = first.iloc[0]
    if _BARE_LABEL.fullmatch(label) and (rows[first.index[0]] == label).sum() == 1:
        raise InputError(
            f"The last row of {name} begins with {cell(label)}, so it holds totals and not data. "
            "Remove it."
        )
