"""A digest of a table's contents, to notice that it changed. It is no defence against forgery.

It does not depend on the order of columns or on how the rows fall into chunks.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype
from pandas.util import hash_array, hash_pandas_object


def fingerprint(chunks: Iterable[pd.DataFrame], *, ordered: bool) -> str:
    """With `ordered`, the same rows in another order count as a change."""
    total = count = 0
    for chunk in chunks:
        rows = np.arange(count, count + len(chunk), dtype=np.uint64) * np.uint64(ordered)
        for name, column in sorted(chunk.items(), key=lambda item: str(item[0])):
            label = hash_array(np.array([str(name)], dtype=object))
            rows = hash_array(hash_array(rows ^ label) + _cells(column))
        total = (total + int(rows.sum())) % 2**64
        count += len(chunk)
    return f"{count}-{total:016x}"


def _cells(column: pd.Series) -> NDArray[np.uint64]:
    # One null turns a chunk's integers into floats and its booleans into objects.
    present = column.notna().to_numpy()
    values = column[present].infer_objects()
    if is_numeric_dtype(values):
        values = values.astype("float64")
    elif values.dtype == object:
        values = values.map(_text)
    hashes = np.zeros(len(column), dtype=np.uint64)
    hashes[present] = hash_pandas_object(values, index=False).to_numpy()
    return hashes


def _text(cell: Any) -> str:
    # An array's own text is rounded, and cut short when long.
    return str(cell.tolist() if isinstance(cell, np.ndarray | memoryview) else cell)
