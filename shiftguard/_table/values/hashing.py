"""A 64-bit hash of each row that depends on its values and not on how a source stores them.

1, 1.0, True and "1" hash alike, as do a time and its ISO text, and float32 and float64.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from decimal import Decimal
from hashlib import blake2b
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from shiftguard._core.arrays import Array, Floats, Hashes
from shiftguard._sources.names import folded
from shiftguard._table.values.spellings import arrow_text

_NULL = np.uint64(0x7FF8_0000_0000_0000)
_WHOLE = r"^(0|-?[1-9]\d{0,14})$"
_ISO_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?$"


def fingerprints(chunk: pd.DataFrame, columns: Iterable[str]) -> Hashes:
    total = np.zeros(len(chunk), dtype=np.uint64)
    for name in columns:
        total += mix(_cells(chunk[name]) ^ digest(folded(name).encode()))
    return total


def mix(values: Hashes, salt: int = 0) -> Hashes:
    """Scramble the bits one to one, as SplitMix64 does. Each salt gives unrelated hashes."""
    values = values + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def hash_rows(columns: Iterable[Array], seed: int) -> Hashes:
    """A hash of each row of some arrays of numbers. Another seed gives unrelated hashes."""
    random = np.random.default_rng(seed)
    total = np.asarray(random.integers(2**64, dtype=np.uint64))
    for column in columns:
        if column.dtype.kind == "f":  # NaN has many bit patterns.
            nulls = np.isnan(column)
            column = np.where(nulls, np.nan, column) if nulls.any() else column
            column = column.view(f"u{column.itemsize}")
        multiplier = random.integers(2**64, dtype=np.uint64) | np.uint64(1)
        if column.itemsize == 8:  # A product would lose differences in the top bits.
            column = mix(column.view(np.uint64))
        product = np.multiply(column, multiplier, dtype=np.uint64, casting="unsafe")
        total = np.add(product, total, out=product)
    return mix(total)


def digest(data: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(blake2b(data, digest_size=8).digest()))


def _cells(column: pd.Series) -> Hashes:
    if column.dtype.kind in "biuf":
        return _numbers(column.to_numpy(dtype=np.float64, na_value=np.nan))
    if column.dtype.kind == "M":
        return _times(column)
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):  # lists, arrays or dicts
        codes = np.where(column.isna(), -1, np.arange(len(column)))
        distinct = column
    return np.append(_distinct(pd.Series(np.asarray(distinct, dtype=object))), _NULL)[codes]


def _numbers(values: Floats) -> Hashes:
    # Whole numbers stay exact, so that large ids and timestamps tell rows apart.
    with np.errstate(over="ignore"):
        rounded = np.where(np.rint(values) == values, values, values.astype(np.float32))
    rounded += 0  # -0.0 becomes 0.0
    bits = rounded.view(np.uint64)
    bits[np.isnan(values)] = _NULL
    return bits


def _times(times: pd.Series) -> Hashes:
    moments = pd.DatetimeIndex(pd.to_datetime(times, utc=True, format="ISO8601", errors="coerce"))
    return np.where(moments.isna(), _NULL, moments.as_unit("us").asi8.view(np.uint64))


def _distinct(cells: pd.Series) -> Hashes:
    text = arrow_text(cells)
    if text is not None:
        hashes = pd.util.hash_array(cells.to_numpy(dtype=object), categorize=False)
        is_number, is_time = (
            pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)
            for pattern in (_WHOLE, _ISO_TIME)
        )
    else:
        is_number, is_time, is_text = (
            np.array([isinstance(cell, kind) for cell in cells], dtype=bool)
            for kind in (Real | Decimal | np.bool_, datetime.date, str)
        )
        hashes = np.zeros(len(cells), dtype=np.uint64)
        other = ~(is_number | is_time | is_text)
        hashes[other] = [_other(cell) for cell in cells[other]]
        if is_text.any():
            hashes[is_text] = _distinct(cells[is_text])
    if is_number.any():
        hashes[is_number] = _numbers(cells[is_number].to_numpy(dtype=object).astype(np.float64))
    if is_time.any():
        hashes[is_time] = _times(cells[is_time])
    return hashes


def _other(cell: Any) -> np.uint64:
    if isinstance(cell, list | tuple | np.ndarray):
        try:
            return digest(np.asarray(cell, dtype=np.float32).tobytes())
        except (TypeError, ValueError):
            cell = list(cell)
    return digest(str(cell).encode())
