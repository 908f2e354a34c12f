"""Keep chunks of rows for later passes, in a temporary file with no name.

No other user can open it, and the system frees it however the process ends. A chunk comes back as
it went in: each column is kept in Arrow's form or as JSON, or else stays in memory.
"""

from __future__ import annotations

import json
import tempfile
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from shiftguard._core.errors import SourceError
from shiftguard._sources.base import Chunks, numbered

#: Rows that take less than this, once compressed, never touch the disk.
_MEMORY_BYTES = 16 << 20
_AS_JSON = {b"json": b""}


class Spool:
    def __init__(self, name: str) -> None:
        self._name = name
        self._file: IO[bytes] | None = None
        #: For each chunk: its start and size in the file, its types, and what stays in memory.
        self._chunks: list[tuple[int, int, pd.Series, pd.DataFrame]] = []

    @property
    def size(self) -> int:
        return sum(size for _, size, *_ in self._chunks)

    def chunks(self, fetch: Callable[[], Chunks]) -> Chunks:
        """The first call fetches every row, so that no connection is left waiting."""
        if self._file is None:
            try:
                with closing(fetch()) as chunks:
                    for chunk in chunks:
                        self.add(chunk)
            except BaseException:
                self.close()
                raise
        yield from numbered(map(self.read, range(len(self._chunks))))

    def add(self, chunk: pd.DataFrame) -> int:
        """Gives the number by which it is read."""
        if self._file is None:
            self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        numbered_columns = chunk.set_axis(range(chunk.shape[1]), axis="columns")
        packed = {place: _packed(str(place), cells) for place, cells in numbered_columns.items()}
        stored = dict(filter(None, packed.values()))
        table = pa.table(list(stored.values()), schema=pa.schema(stored.keys()))
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
            stream.write_table(table)
        try:
            start = self._file.seek(0, 2)
            size = self._file.write(sink.getvalue())
            self._file.flush()
        except OSError as error:
            raise SourceError(
                f"Cannot keep the rows of {self._name} in {tempfile.gettempdir()}: "
                f"{error.strerror}. Point TMPDIR at a disk with more room, or read fewer rows."
            ) from None
        others = numbered_columns[[place for place in packed if not packed[place]]].copy()
        self._chunks.append((start, size, chunk.dtypes, others))
        return len(self._chunks) - 1

    def read(self, number: int) -> pd.DataFrame:
        assert self._file is not None
        start, size, types, others = self._chunks[number]
        self._file.seek(start)
        table = pa.ipc.open_stream(self._file.read(size)).read_all()
        columns = dict(others.items())
        for field, cells in zip(table.schema, table.columns, strict=True):
            kind = types.iloc[int(field.name)]
            if field.metadata == _AS_JSON:
                values: Any = pd.Series(list(map(json.loads, cells.to_pylist())), dtype=object)
            elif cells.type == "string" and kind == "object":
                values = pd.Series(cells.to_numpy(), dtype=object)
            elif hasattr(kind, "__from_arrow__"):
                values = pd.Series(kind.__from_arrow__(cells))
            else:
                values = cells.to_pandas().astype(kind)
            columns[int(field.name)] = values.set_axis(others.index)
        frame = pd.DataFrame(dict(sorted(columns.items())), others.index, copy=False)
        return frame.set_axis(types.index, axis="columns")

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # Closing flushes, which fails again on a full disk.
                self._file.close()
        self._file, self._chunks = None, []


def _packed(name: str, cells: pd.Series) -> tuple[pa.Field, Any] | None:
    """Arrow would reshape lists, dicts and mixed types, so JSON gets those if it can hold them."""
    if cells.dtype == object and infer_dtype(cells) != "string":
        with suppress(TypeError, ValueError):
            texts = pa.array(map(json.dumps, cells), "string")
            return pa.field(name, "string", metadata=_AS_JSON), texts
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        array = pa.array(cells, from_pandas=True)
        return pa.field(name, array.type), array
    return None
