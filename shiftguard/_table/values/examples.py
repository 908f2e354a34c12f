"""A few rows as text, for a reader to see what a finding is about."""

from __future__ import annotations

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Places
from shiftguard._table.values.cells import as_text

_ROWS, _COLUMNS = 3, 6


def example_rows(
    frame: pd.DataFrame, rows: Places, columns: list[str]
) -> tuple[dict[str, str], ...]:
    """Rows from all over these positions, on the first of these columns."""
    cells = {name: frame[name].array for name in list(dict.fromkeys(columns))[:_COLUMNS]}
    chosen = rows[:: len(rows) // _ROWS + 1]
    return tuple({name: _cell(column[row]) for name, column in cells.items()} for row in chosen)


def _cell(value: object) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{len(value)} values]"
    return "null" if pd.isna(value) else as_text(value)[:60]
