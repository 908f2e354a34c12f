"""Frames in memory, handed out a slice at a time so that none is copied whole.

The frame is the caller's own: it is never changed, and must not change during a comparison.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd
import pyarrow as pa

from shiftguard._core.errors import InputError
from shiftguard._sources.base import (
    Chunks,
    Source,
    check_names,
    chunk_rows,
    numbered,
    reading,
    to_frame,
)


class PandasSource(Source):
    name = "the frame"

    def __init__(self, frame: pd.DataFrame) -> None:
        check_names(frame.columns, self.name)
        self.frame = frame

    def chunks(self) -> Chunks:
        step = chunk_rows(8 * self.frame.shape[1])
        for start in range(0, max(len(self.frame), 1), step):
            yield self.frame.iloc[start : start + step]

    def require_unicode(self, unused: Collection[str]) -> None:
        """Python alone lets text hold half of a surrogate pair, which no file or database takes."""
        for name, column in self.frame.items():
            is_python = column.dtype.kind == "O" and not hasattr(column.array, "__arrow_array__")
            is_python |= getattr(column.dtype, "storage", "") == "python"
            if is_python and name not in unused:
                try:
                    "".join(filter(str.__instancecheck__, [name, *column.tolist()])).encode()
                except UnicodeEncodeError:
                    raise InputError(
                        f"Column {name!a} holds text that is not valid Unicode. Read its file "
                        "again in the right encoding, or leave the column out with ignore=."
                    ) from None


class ArrowSource(Source):
    """Polars frames, eager or lazy; Arrow tables and datasets; anything that exports Arrow."""

    name = "the frame"

    def __init__(self, table: Any) -> None:
        offers = dir(type(table))
        if "collect_schema" in offers and "to_arrow" in offers:
            table = table.to_arrow()
        elif "collect_schema" not in offers and "to_batches" not in offers:
            with reading("the frame as a table", Exception):
                table = pa.table(table)  # A stream can be read only once.
        self._table = table

    def chunks(self) -> Chunks:
        # A lazy frame reads its files only now, and each library has errors of its own.
        with reading("the frame as a table", Exception):
            yield from numbered(map(to_frame, self._slices()))

    def _slices(self) -> Iterable[pa.Table | pa.RecordBatch]:
        table = self._table
        if isinstance(table, pa.Table):
            check_names(table.column_names, self.name)
            step = chunk_rows(table.nbytes / max(len(table), 1))
            yield from (table.slice(start, step) for start in range(0, max(len(table), 1), step))
        elif hasattr(table, "to_batches"):
            yield table.schema.empty_table()
            yield from table.to_batches(use_threads=False, batch_readahead=1, fragment_readahead=1)
        else:
            yield table.clear().collect().to_arrow()
            streams = hasattr(table, "collect_batches")
            parts = table.collect_batches() if streams else table.collect().iter_slices(1 << 16)
            yield from (part.to_arrow() for part in parts)
