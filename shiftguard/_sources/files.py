"""Read a list of files as one table, on any storage that fsspec reaches.

A failure to fetch bytes is a SourceError; bytes that are not a table are an InputError.
"""

from __future__ import annotations

import bz2
import copy
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import is_local, reaching
from shiftguard._core.phrases import cell
from shiftguard._sources import formats, grids
from shiftguard._sources.base import Chunks, Source, numbered, to_frame
from shiftguard._sources.folders import Part, packing
from shiftguard._sources.names import folded
from shiftguard._sources.partitions import folder_extent, parts_in_range
from shiftguard._sources.ranges import Extent, TimeRange, in_utc, latest_first
from shiftguard._sources.totals import without_totals

#: A Delta log's names for the types of times: with a zone, and without.
TIMESTAMPS = ("timestamp", "timestamp_ntz")

_READERS = {
    "Parquet": formats.read_parquet,
    "CSV": grids.read_delimited,
    "JSON Lines": formats.read_json_lines,
    "Excel": grids.read_workbook,
}
#: Rows are gathered into one chunk until they fill this much.
_GATHERED_BYTES = 2 << 20
_NOT_TEXT = re.compile(r"-?[\d.]+|true|false", re.IGNORECASE)
#: What the parsers and the unpackers raise for bytes that they cannot make sense of.
_DAMAGE = (
    pa.ArrowException,
    OSError,
    ValueError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
    if len(members) != 1:
        raise ValueError(f"the archive holds {len(members)} files, not one")
    return archive.open(members[0])


_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
    ".zst": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}


class FileSource(Source):
    def __init__(
        self,
        system: Any,
        name: str,
        parts: Sequence[Part],
        *,
        sheet: str | None = None,
        types: Mapping[str, Any] | None = None,
    ) -> None:
        """The parts are of one format. `types` are given where a Delta log lists the columns."""
        self.name, self._system, self._parts = name, system, parts
        self._sheet, self._types = sheet, types or {}
        self._format = parts[0].format if parts else "Parquet"
        self.is_untyped = self._format in ("CSV", "Excel")
        self.is_text_file = self._format in ("CSV", "JSON Lines")
        #: The paths of the parts in which a whole pass found no totals.
        self._checked: set[str] = set()
        self._span: TimeRange | None = None
        #: What the footers have shown so far, by path and time column.
        self._extents: dict[tuple[str, str], list[Extent] | None] = {}

    def chunks(self) -> Chunks:
        if self._types:
            return numbered(self._read_as_listed(list(self._types)))
        if len(self._parts) == 1:
            return self._read(self._parts[0])
        return numbered(self._read_parts())

    def all_columns(self) -> list[str] | None:
        if self._format == "JSON Lines":
            chunks = self.chunks()
        elif len(self._parts) > 1 and not self._types:
            chunks = self._read_parts(heads_only=True)
        else:
            return list(self._types) or None
        return list(dict.fromkeys(str(name) for chunk in chunks for name in chunk.columns))

    def untyped_columns(self) -> dict[str, list[str]]:
        if self._types:
            return {}
        folders = pd.DataFrame([part.partitions for part in self._parts], dtype=object)
        values = {name: list(cells.dropna().unique()) for name, cells in folders.items()}
        return {n: texts for n, texts in values.items() if any(map(_NOT_TEXT.fullmatch, texts))}

    def narrowed(self, span: TimeRange) -> Source:
        source = copy.copy(self)
        parts = parts_in_range(self._parts, span, partial(self._statistics, span))
        # With no row in the range, one file still gives the columns.
        source._parts = parts or self._parts[-1:]
        source._span = span
        source.has_typed_times = any(self._statistics(span, part) for part in parts)
        return source

    def recent_starts(self, span: TimeRange) -> list[datetime]:
        extents = list(filter(None, (folder_extent(part.partitions) for part in self._parts)))
        if not extents:
            extents = [each for part in self._parts for each in self._statistics(span, part) or ()]
        return latest_first((first for first, _ in extents), span)

    def _statistics(self, span: TimeRange, part: Part) -> list[Extent] | None:
        key = (part.path, span.column)
        name = span.find_column(part.ranges)
        if self._types.get(name) in TIMESTAMPS and None not in part.ranges[name]:
            first, last = (in_utc(pd.Timestamp(time)) for time in part.ranges[name])
            return [(first, last + timedelta(milliseconds=1))]  # The log cuts off finer parts.
        if part.format == "Parquet" and key not in self._extents:
            with _explained(part), self._open(part) as stream:
                extents = formats.time_extents(pq.read_metadata(stream), span)
            self._extents[key] = None if None in extents else extents
        return self._extents.get(key)

    def _read_as_listed(self, columns: list[str]) -> Chunks:
        """An older file may lack a column, or hold one that the table has since dropped."""
        if not self._parts:
            yield pd.DataFrame(columns=columns)
        for chunk in self._read_parts():
            # To the log, an index that pandas saved is a column like any other.
            if not isinstance(chunk.index, pd.RangeIndex):
                levels = enumerate(chunk.index.names)
                names = [name or f"__index_level_{place}__" for place, name in levels]
                chunk = chunk.reset_index(names=names, allow_duplicates=True)
                chunk = chunk.loc[:, ~chunk.columns.duplicated(keep="last")]
            yield chunk.reindex(columns=columns).reset_index(drop=True)

    def _read_parts(self, *, heads_only: bool = False) -> Chunks:
        spelling = {folded(name): name for name in self._types}
        is_gathered = self._format == "Parquet" and not heads_only
        for reader in [self._gathered()] if is_gathered else map(self._read, self._parts):
            with closing(reader) as chunks:
                for chunk in chunks:
                    names = [spelling.setdefault(folded(name), name) for name in chunk.columns]
                    if len(set(names)) == len(names):
                        chunk.columns = names
                    yield chunk
                    if heads_only:
                        break

    def _gathered(self) -> Chunks:
        """Small Parquet files of one schema share a chunk: each chunk costs pandas milliseconds."""
        waiting: list[pa.Table] = []
        size = 0
        for part in self._parts:
            with _explained(part), closing(formats.parquet_rows(self._file(part))) as batches:
                for rows in batches:
                    for name, value in part.partitions.items():
                        if name not in rows.column_names:
                            rows = rows.append_column(name, pa.repeat(value, len(rows)))
                    if waiting and rows.schema != waiting[0].schema:
                        yield _as_one_chunk(waiting)
                    size = (size if waiting else 0) + rows.get_total_buffer_size()
                    waiting.append(rows)
                    if size >= _GATHERED_BYTES:
                        yield _as_one_chunk(waiting)
                if waiting and part is self._parts[-1]:
                    yield _as_one_chunk(waiting)

    def _file(self, part: Part) -> formats.File:
        opener = partial(self._open, part)
        is_remote = not is_local(self._system)
        return formats.File(part.name, opener, is_remote, self._sheet, self._span, self._types)

    def _read(self, part: Part) -> Chunks:
        with _explained(part):
            chunks = _READERS[part.format](self._file(part))
            if self.is_untyped and part.path not in self._checked:
                chunks = without_totals(chunks, part.name)
            for chunk in chunks:
                chunk = chunk.copy(deep=False)  # The search for totals must not see these columns.
                for name, value in part.partitions.items():
                    if name not in chunk.columns:
                        chunk[name] = value
                yield chunk
            self._checked.add(part.path)

    @contextmanager
    def _open(self, part: Part) -> Iterator[IO[bytes]]:
        with reaching(part.name, "read"):
            stored = self._system.open(part.path, "rb")
        with stored:
            file: Any = io.BufferedReader(_Fetched(stored, part.name))
            packed = packing(part.path)
            yield _UNPACKERS[packed](file) if packed else file


def _as_one_chunk(waiting: list[pa.Table]) -> pd.DataFrame:
    """Empties the list, so that its rows are not held twice."""
    chunk = to_frame(pa.concat_tables([rows for rows in waiting if len(rows)] or waiting[:1]))
    waiting.clear()
    return chunk


@contextmanager
def _explained(part: Part) -> Iterator[None]:
    try:
        yield
    except ShiftguardError:
        raise
    except UnicodeError:
        raise InputError(f"{part.name} is not UTF-8 text. Save it as UTF-8.") from None
    except _DAMAGE as error:
        cause = cell(str(error).rstrip("."), 200)
        raise InputError(
            f"{part.name} is cut short, corrupt, or not {part.format}: {cause}. Export it again."
        ) from None


class _Fetched(io.RawIOBase):
    """Marks failures of the storage, which parsers would pass on as if the file were corrupt."""

    def __init__(self, stored: IO[bytes], name: str) -> None:
        self._stored, self._name = stored, name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reaching(self._name, "read"):
            data = self._stored.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stored.seek(offset, whence)

    def tell(self) -> int:
        return self._stored.tell()
