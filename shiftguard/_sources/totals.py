"""Refuse a CSV or Excel file that has a row of totals among its data.

Such a row gives itself away by arithmetic: it holds the sum of the rows above. That is checked
for the last row, and for a row with a label such as "Subtotal": the first of those sums all that
is above it.
"""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shiftguard._core.arrays import Floats, Mask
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


def without_totals(chunks: Chunks, name: str) -> Chunks:
    """The same chunks, or an error as soon as a row of totals is found."""
    # For each column: the sum of its numbers, how many are not 0, and the largest. Each has a line
    # for the rows above each suspect of a chunk, and then one for all rows so far.
    total = count = largest = np.zeros((1, 1))
    rows = pd.DataFrame()
    for chunk in chunks:
        yield chunk
        filled = chunk.iloc[:, :_SUMMED_COLUMNS].dropna(how="all")
        if filled.empty:
            continue
        rows = filled
        numbers = np.column_stack([_numbers(each) for _, each in filled.items()])
        is_labelled = _are_labelled(rows, numbers)
        suspects = np.union1d(np.flatnonzero(is_labelled), len(rows) - 1)

        # A line of zeros on top moves each number to the row below it.
        above = np.nan_to_num(np.pad(numbers, ((1, 0), (0, 0))))
        starts = np.append(0, suspects + 1)
        total = total[-1] + np.add.reduceat(above, starts).cumsum(axis=0)
        count = count[-1] + np.add.reduceat(above != 0, starts, dtype=int).cumsum(axis=0)
        peaks = np.maximum.reduceat(np.abs(above), starts)
        largest = np.maximum(largest[-1], np.maximum.accumulate(peaks))

        own = numbers[suspects]
        # A sum must also be the largest number yet: values of both signs often add up to one.
        is_sum = np.isclose(own, total[:-1], rtol=1e-5, atol=0) & (np.abs(own) > largest[:-1])
        summed = is_sum * count[:-1]
        are_all_sums = (is_sum | np.isnan(own)).all(axis=1, keepdims=True)
        least = np.where(are_all_sums, _LEAST_SUMMED_IF_LABELLED, _LEAST_SUMMED)
        _refuse_sums(rows.iloc[suspects], (summed >= least) & is_labelled[suspects, None], name)
    if len(rows):
        _refuse_sums(rows.tail(1), summed[-1:] >= _LEAST_SUMMED, name)
        _refuse_last_label(rows, name)


def _are_labelled(rows: pd.DataFrame, numbers: Floats) -> Mask:
    is_labelled = np.zeros(len(rows), dtype=bool)
    for position in np.flatnonzero(np.isnan(numbers).all(axis=0))[:_LABEL_COLUMNS]:
        matches = pc.match_substring_regex(pa.array(rows.iloc[:, position]), _LABEL)
        is_labelled |= np.asarray(matches.fill_null(False))
    return is_labelled


def _refuse_sums(rows: pd.DataFrame, is_sum: Mask, name: str) -> None:
    if is_sum.any():
        row, column = np.argwhere(is_sum)[0]
        raise InputError(
            f"Row {rows.index[row] + 1:,} below the header of {name} holds totals and not data: "
            f"its {quoted(rows.columns[column])} is the sum of the rows above. Remove every such "
            "row."
        )


def _numbers(column: pd.Series) -> Floats:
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


def _refuse_last_label(rows: pd.DataFrame, name: str) -> None:
    """Totals of other rows than these, or averages, are known by their label alone."""
    first = rows.iloc[-1].dropna()
    label = first.iloc[0]
    if _BARE_LABEL.fullmatch(label) and (rows[first.index[0]] == label).sum() == 1:
        raise InputError(
            f"The last row of {name} begins with {cell(label)}, so it holds totals and not data. "
            "Remove it."
        )
