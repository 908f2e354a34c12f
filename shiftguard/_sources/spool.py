"""Keep rows that can be fetched only once, so that every pass reads the same ones.

They lie in a temporary file with no name. No other user can open it, and the system frees it
however the process ends.
"""

from __future__ import annotations

import json
import tempfile
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from decimal import Decimal
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from shiftguard._core.errors import SourceError
from shiftguard._sources.base import Chunks, numbered, with_exact_integers

#: A result this small never touches the disk.
_MEMORY_BYTES = 16 << 20
#: Kinds of Python objects that come back from Arrow as they went in.
_ARROW_KINDS = {"string", "bytes", "boolean", "decimal", "date", "datetime", "time", "timedelta"}
_AS_JSON = {b"json": b""}


class Spool:
    def __init__(self, fetch: Callable[[], Chunks], name: str) -> None:
        self._fetch, self._name = fetch, name
        self._file: IO[bytes] | None = None
        #: Where each chunk starts in the file, and its size.
        self._places: list[tuple[int, int]] = []

    @property
    def size(self) -> int:
        return sum(size for _, size in self._places)

    def chunks(self) -> Chunks:
        """The first call fetches every row, so that no connection is left waiting."""
        file = self._file or self._fill()
        yield from numbered(_unpacked(_read(file, *place)) for place in self._places)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file, self._places = None, []

    def _fill(self) -> IO[bytes]:
        file = self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, file.close)
        try:
            with closing(self._fetch()) as chunks:
                for chunk in chunks:
                    self._append(file, _packed(chunk))
        except BaseException:
            with suppress(OSError):  # Closing flushes, which fails again on a full disk.
                file.close()
            self._file, self._places = None, []
            raise
        return file

    def _append(self, file: IO[bytes], data: pa.Buffer) -> None:
        try:
            self._places.append((file.tell(), len(data)))
            file.write(data)
            file.flush()
        except OSError as error:
            raise SourceError(
                f"Cannot keep the rows of {self._name} in {tempfile.gettempdir()}: "
                f"{error.strerror}. Point TMPDIR at a disk with more room, or read fewer rows."
            ) from None


def _read(file: IO[bytes], start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _packed(chunk: pd.DataFrame) -> pa.Buffer:
    """Each chunk has a schema of its own: a column may be null at first, or change its type."""
    fields, arrays = [], []
    for name, column in chunk.items():
        array, note = _as_arrow(column), None
        if array is None:
            array, note = pa.array([json.dumps(cell, default=_plain) for cell in column]), _AS_JSON
        fields.append(pa.field(name, array.type, metadata=note))
        arrays.append(array)
    table, sink = pa.table(arrays, schema=pa.schema(fields)), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
        stream.write_table(table)
    return sink.getvalue()


def _as_arrow(column: pd.Series) -> Any:
    """None for lists, JSON values and mixed types, which Arrow would refuse or reshape."""
    if column.dtype != object or infer_dtype(column) in _ARROW_KINDS:
        with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
            return pa.array(column, from_pandas=True)
    return None


def _plain(cell: object) -> object:
    if isinstance(cell, Decimal):
        return float(cell)
    return cell.tolist() if hasattr(cell, "tolist") else str(cell)


def _unpacked(data: bytes) -> pd.DataFrame:
    table = pa.ipc.open_stream(data).read_all()
    frame = with_exact_integers(table.to_pandas(use_threads=False, split_blocks=True), table)
    for field in table.schema:
        if field.metadata == _AS_JSON:
            cells = [json.loads(text) for text in table[field.name].to_pylist()]
            frame[field.name] = pd.Series(cells, dtype=object)
    return frame
