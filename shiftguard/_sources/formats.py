"""Read the file formats that store types: Parquet and JSON Lines.

A reader raises ValueError for bytes that make no sense. `files` adds the file's name and the fix.
"""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shiftguard._core.errors import InputError
from shiftguard._sources.base import Chunks, check_names, chunk_rows, numbered, to_frame
from shiftguard._sources.ranges import TimeRange, arrow_storage, in_utc, storage_of

_JSON_CHUNK_CHARACTERS = 8 << 20


@dataclass(frozen=True)
class File:
    name: str
    #: Gives the bytes from their start, unpacked.
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    is_remote: bool
    sheet: str | None
    #: Row groups with no time in this range need not be read.
    span: TimeRange | None
    #: {column: its type}, from a Delta log. Its "timestamp" is in UTC, whatever the file says.
    types: Mapping[str, Any]


def read_parquet(file: File) -> Chunks:
    with closing(parquet_rows(file)) as batches:
        names = next(batches)
        # pandas saves a range of row labels as its bounds, which Arrow applies only to a whole.
        index = (names.schema.pandas_metadata or {}).get("index_columns") or [None]
        bounds = index[0] if isinstance(index[0], dict) else {"start": 0, "step": 1}
        yield from numbered(map(to_frame, chain([names], batches)), bounds["start"], bounds["step"])


def parquet_rows(file: File) -> Generator[pa.Table, None, None]:
    """First no rows, which gives the names at the cost of the footer, and then all of them."""
    with file.open() as stream:
        if stream.seek(0, io.SEEK_END) == 0:
            raise ValueError("it has no bytes, and even a table of no rows has some")
        parquet = pq.ParquetFile(
            stream,
            pre_buffer=False,
            # Whole columns in file order suit the read-ahead of remote storage.
            buffer_size=0 if file.is_remote else 1 << 18,
            # In nanoseconds, the 9999-12-31 that marks an open end would wrap round to 1816.
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
        schema = parquet.schema_arrow
        check_names(schema.names, file.name)
        types = file.types or dict.fromkeys(_spark_timestamps(parquet), "timestamp")
        for rows in chain([schema.empty_table()], _row_groups(parquet, file.span)):
            for place, name in enumerate(schema.names):
                if types.get(name) == "timestamp" and arrow_storage(rows[place].type) == "naive":
                    moments = rows[place].cast(pa.timestamp("us", "UTC"), safe=False)
                    rows = rows.set_column(place, name, moments)
            yield rows


def _spark_timestamps(parquet: pq.ParquetFile) -> list[str]:
    """Spark writes a moment in UTC as INT96, which has no place for a zone."""
    is_sparks = b"org.apache.spark.version" in (parquet.metadata.metadata or {})
    return [each.path for each in parquet.schema if is_sparks and each.physical_type == "INT96"]


def time_extents(metadata: pq.FileMetaData, span: TimeRange | None) -> list[Any]:
    """An `Extent` for each row group, or None for one whose times are not recorded."""
    paths = [metadata.schema.column(place).path for place in range(metadata.num_columns)]
    extents: list[Any] = [None] * metadata.num_row_groups
    name = span and span.find_column(paths)
    if name is None:
        return extents
    for number in range(metadata.num_row_groups):
        known = metadata.row_group(number).column(paths.index(name)).statistics
        with suppress(ValueError, OverflowError):  # A year that Python cannot hold.
            if known is not None and known.has_min_max and storage_of(known.min):
                extents[number] = in_utc(known.min), in_utc(known.max)
    return extents


def _row_groups(parquet: pq.ParquetFile, span: TimeRange | None) -> Iterator[pa.Table]:
    for number, extent in enumerate(time_extents(parquet.metadata, span)):
        if span and extent and not span.overlaps(extent):
            continue
        group = parquet.metadata.row_group(number)
        values = sum(group.column(column).num_values for column in range(group.num_columns))
        rows = chunk_rows(max(8 * values, group.total_byte_size) / max(group.num_rows, 1))
        for batch in parquet.iter_batches(rows, [number], use_threads=False):
            yield pa.Table.from_batches([batch])


def read_json_lines(file: File) -> Chunks:
    return numbered(_json_chunk(records, file) for records in _json_records(file))


def _json_chunk(records: list[Any], file: File) -> pd.DataFrame:
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{file.name} must hold one JSON object for each row.")
    check_names(set().union(*records), file.name)
    return pd.DataFrame(records)


def _json_records(file: File) -> Iterator[list[Any]]:
    """Python's parser, unlike Arrow's, takes a column that mixes types and names a bad line."""
    with file.open() as stream:
        lines = io.TextIOWrapper(stream, encoding="utf-8-sig")
        records: list[Any] = []
        size = 0
        for number, line in enumerate(lines, 1):
            if size == 0 and line.lstrip().startswith("["):
                records = json.loads(line + lines.read())
                break
            if line.isspace():
                continue
            if size > _JSON_CHUNK_CHARACTERS:
                yield records
                records, size = [], 0
            try:
                records.append(json.loads(line))
            except (ValueError, RecursionError):
                raise ValueError(f"line {number:,} is not one whole JSON value") from None
            size += len(line)
            if "\\ud" in line or "\\uD" in line:  # An escape may stand for half of a character.
                json.dumps(records[-1], ensure_ascii=False).encode()
        yield records
