"""A whole table as one pandas frame, read from any source or written as Parquet."""

from __future__ import annotations

from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shiftguard._core.errors import InputError
from shiftguard._sources.opening import opened
from shiftguard._table.reading.matching import settle
from shiftguard._table.reading.side import Side


def read_frame(table: Any) -> pd.DataFrame:
    """The whole table, on the index of its per-row results. A pandas frame is returned as is."""
    if isinstance(table, pd.DataFrame):
        return table
    with opened(table) as source:
        side = Side(source)
        settle(side)
        return side.whole()


def write_parquet(frame: pd.DataFrame, file: IO[bytes]) -> None:
    """Write Parquet that keeps the frame's dtypes and index."""
    try:
        table = pa.Table.from_pandas(frame.rename(columns=str), nthreads=1)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InputError(f"The table cannot be saved as Parquet: {error.args[-1]}") from None
    pq.write_table(table, file, write_page_checksum=True)
