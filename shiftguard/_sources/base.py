"""What every source offers: its rows as pandas chunks, as many times as they are asked for.

A source only fetches: it decides no types and drops no row. Each pass is assumed to give the same
rows, so a source that cannot promise that keeps them in a spool.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module
from types import ModuleType
from typing import Self

import pandas as pd
import pyarrow as pa

from shiftguard._core.errors import InputError, ShiftguardError, SourceError
from shiftguard._core.files import redact
from shiftguard._core.options import MAX_COLUMNS
from shiftguard._core.phrases import cell, listed, quoted
from shiftguard._core.sql import STANDARD
from shiftguard._sources.ranges import TimeRange

Chunks = Generator[pd.DataFrame, None, None]

_CHUNK_BYTES = 32 << 20
#: A float holds every whole number below this.
EXACT_IN_FLOAT = 2**53
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_VIEWED = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Source(ABC):
    #: As messages name it, with no credentials.
    name: str
    #: Every cell arrives as text, whatever it stands for.
    is_untyped = False
    #: Its text may have been padded or had its accents respelled by an editor.
    is_text_file = False
    #: The rows come in the same order every time.
    is_ordered = True
    #: The Delta version or Iceberg snapshot that every pass reads.
    version: str | None = None
    #: What to put after the location to read that version again, such as "#version=7".
    pinned: str | None = None
    #: What the reader of a report should know about how the rows were found.
    notes: Sequence[str] = ()
    #: A comparison reads only a sample, which the database draws.
    is_sampled = False
    #: For such a sample, once it is read: how many rows it was drawn from.
    population: int | None = None
    #: For rules that run where the table lies. A database's is known once it has been read.
    dialect = STANDARD
    #: Of a narrowed source: its time column is known to be typed, with no need to read a row.
    has_typed_times = False

    @abstractmethod
    def chunks(self) -> Chunks:
        """At least one chunk. Any may be empty."""

    def all_columns(self) -> list[str] | None:
        """Every column, from a source whose first rows may lack some."""
        return None

    def untyped_columns(self) -> dict[str, list[str]]:
        """Columns of an otherwise typed source whose text may not stand for text: their values."""
        return {}

    def sampled(self, most: int) -> Source:
        """What a comparison reads that learns from `most` rows: all, unless `is_sampled`."""
        return self

    def narrowed(self, span: TimeRange) -> Source:
        """At least the rows in the range, and as few others as it can cheaply tell."""
        return self

    def newest(self, span: TimeRange, rows: int) -> Source:
        """At least the times of the range's newest so many rows. An engine sends only those."""
        return self

    def recent_starts(self, span: TimeRange) -> list[datetime]:
        """Times at which the range's files begin, latest first. Only hints."""
        return []

    def count_nulls(self, column: str) -> int:
        """Where the rows lie, if an engine holds them."""
        names = ((chunk, TimeRange(column).find_column(chunk.columns)) for chunk in self.chunks())
        return sum(int(chunk[name].isna().sum()) for chunk, name in names if name is not None)

    def close(self) -> None:  # noqa: B027
        """Free any rows that were kept for later passes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<source {self.name}>"


def chunk_rows(row_bytes: float) -> int:
    return int(min(max(_CHUNK_BYTES / max(row_bytes, 1), 256), 1 << 17))


def to_frame(rows: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    if any(kind.num_fields and "_view" in str(kind) for kind in rows.schema.types):
        rows = rows.cast(pa.schema(map(_without_views, rows.schema), rows.schema.metadata))
    frame = rows.to_pandas(date_as_object=False, use_threads=False, split_blocks=True)
    # pandas makes floats of integers that have nulls among them, which rounds long ids.
    for name, cells in zip(rows.schema.names, rows.columns, strict=True):
        if not (cells.null_count and cells.type in _NULLABLE and name in frame.columns):
            continue
        if frame[name].dtype.kind == "f" and frame[name].abs().max() >= EXACT_IN_FLOAT:
            frame[name] = cells.to_pandas(types_mapper=_NULLABLE.get).array
    return frame


def _without_views(field: pa.Field) -> pa.Field:
    """Arrow cannot hand pandas a view of text or bytes that lies inside another type."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(*map(_without_views, (kind.key_field, kind.item_field))))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_without_views(kind.value_field)))
    return field.with_type(_VIEWED.get(kind, kind))


def numbered(chunks: Iterable[pd.DataFrame], start: int = 0, step: int = 1) -> Chunks:
    """Number the rows on from chunk to chunk, unless they have labels of their own."""
    for chunk in chunks:
        if isinstance(chunk.index, pd.RangeIndex):
            stop = start + step * len(chunk)
            chunk.index = pd.RangeIndex(start, stop, step, name=chunk.index.name)
            start = stop
        yield chunk


def joined(chunks: Sequence[pd.DataFrame]) -> pd.DataFrame:
    filled = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
    if len(filled) == 1:
        return filled[0]
    return pd.concat(filled).infer_objects()


def check_names(names: Iterable[object], table: str, show: Callable[..., str] = quoted) -> None:
    text = pd.Index([str(name) for name in names], dtype=object)
    if len(text) > MAX_COLUMNS:
        raise InputError(
            f"There are {len(text):,} columns in {table}; the limit is {MAX_COLUMNS:,}. Select "
            "fewer, or hold an embedding as one column of vectors."
        )
    if text.has_duplicates:
        raise InputError(
            f"More than one column of {table} is named "
            f"{listed(text[text.duplicated()].unique(), show=show)}. Rename or drop the copies."
        )


@contextmanager
def reading(name: str, *wrong: type[Exception]) -> Iterator[None]:
    """Turn a table library's errors into ours. Those of the `wrong` types would recur."""
    try:
        yield
    except (ShiftguardError, MemoryError):
        raise
    except Exception as error:
        would_recur = isinstance(error, wrong) and not isinstance(error, OSError)
        kind = InputError if would_recur else SourceError
        # The message may be in colour, and may quote a row.
        cause = redact(re.sub(r"\x1b\[\d+m", "", str(error))) or type(error).__name__
        raise kind(f"Cannot read {redact(name)}: {cell(cause, 300)}.") from None


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(
            f"{purpose} needs {package}. In shiftguard's checkout, run: pip install '.[{extra}]'"
        ) from None
