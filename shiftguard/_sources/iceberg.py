"""One snapshot of an Iceberg table, through `pyiceberg`: by catalog, folder or metadata file.

The snapshot is chosen once, on opening. Every pass reads that one, whatever is committed meanwhile.
"""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from operator import lt
from typing import Any

import numpy as np
import pyarrow as pa

from shiftguard._core.errors import InputError
from shiftguard._core.files import is_local, names_in
from shiftguard._sources.base import (
    Chunks,
    Source,
    check_names,
    import_extra,
    numbered,
    reading,
    to_frame,
)
from shiftguard._sources.ranges import (
    Storage,
    TimeRange,
    arrow_storage,
    latest_first,
)
from shiftguard._sources.snapshots import Wanted, split_wanted

SCHEME = "iceberg://"

_METADATA = re.compile(r"v?(\d+)[-.].*metadata\.json")
#: pyiceberg's errors for what it cannot read, such as equality deletes, and Arrow's for damage.
_WRONG = (ValueError, NotImplementedError)


class IcebergSource(Source):
    def __init__(self, table: Any, name: str, wanted: Wanted) -> None:
        self.name = name
        self._tasks: list[Any] | None = None
        with reading(name, *_WRONG):
            snapshot = _choose_snapshot(table, name, wanted)
            # The present is read in the present schema, which may be newer than the snapshot.
            self._scan = table.scan(snapshot_id=None if wanted == Wanted() else snapshot)
            if wanted.schema is not None:
                then = {"current_snapshot_id": snapshot, "current_schema_id": wanted.schema}
                self._scan = table.scan().update(
                    table_metadata=table.metadata.model_copy(update=then)
                )
            schema = wanted.schema if wanted != Wanted() else table.metadata.current_schema_id
        if snapshot is not None:
            self.version, self.pinned = str(snapshot), f"#snapshot={snapshot}"
            if schema not in (None, table.snapshot_by_id(snapshot).schema_id):
                self.pinned += f"&schema={schema}"

    def chunks(self) -> Chunks:
        with reading(self.name, *_WRONG):
            yield from numbered(map(to_frame, self._batches()))

    def narrowed(self, span: TimeRange) -> Source:
        from pyiceberg.expressions import GreaterThanOrEqual, LessThan

        field, storage = self._time_field(span)
        if storage is None:
            return self
        source = copy.copy(self)
        source._tasks = None
        with reading(self.name, *_WRONG):
            for test, bound in span.limits(storage).items():
                expression: Any = LessThan if test is lt else GreaterThanOrEqual
                source._scan = source._scan.filter(expression(field.name, bound.isoformat()))
        return source

    def recent_starts(self, span: TimeRange) -> list[datetime]:
        field, storage = self._time_field(span)
        if storage is None:
            return []
        with reading(self.name, *_WRONG):
            lows = [(task.file.lower_bounds or {}).get(field.field_id) for task in self._files()]
        # Iceberg writes a bound as a little-endian count of days or microseconds since 1970.
        counts = [int.from_bytes(low, "little", signed=True) for low in lows if low]
        firsts = np.array(counts, "M8[D]" if storage == "date" else "M8[us]").tolist()
        return latest_first(firsts, span)

    def _time_field(self, span: TimeRange) -> tuple[Any, Storage | None]:
        schema = self._scan.projection()
        name = span.column_among([field.name for field in schema.fields], self.name)
        return schema.find_field(name), arrow_storage(schema.as_arrow().field(name).type)

    def _files(self) -> list[Any]:
        if self._tasks is None:
            self._tasks = list(self._scan.plan_files())
        return self._tasks

    def _batches(self) -> Iterator[pa.Table | pa.RecordBatch]:
        from pyiceberg.io.pyarrow import ArrowScan

        scan = self._scan
        schema = self._scan.projection()
        check_names(schema.column_names, self.name)
        yield schema.as_arrow().empty_table()
        reader = ArrowScan(scan.table_metadata, scan.io, schema, scan.row_filter)
        # Given all its files, pyiceberg would read ahead until the whole table is in memory.
        for task in self._files():
            yield from reader.to_record_batches([task])


def open_named(given: Any) -> Source:
    """A pyiceberg table, or `iceberg://CATALOG/namespace.table` in a catalog that it knows."""
    if not isinstance(given, str):
        return IcebergSource(given, ".".join(given.name()), Wanted())
    name, wanted = split_wanted(given)
    catalog, _, table = name.removeprefix(SCHEME).partition("/")
    if not catalog or "." not in table or "@" in catalog:
        raise InputError(f"An Iceberg table in a catalog is named {SCHEME}CATALOG/namespace.table.")
    catalogs = import_extra("pyiceberg.catalog", "iceberg", f"Reading {name}")
    with reading(name, *_WRONG):
        return IcebergSource(catalogs.load_catalog(catalog).load_table(table), name, wanted)


def open_stored(system: Any, path: str, name: str, wanted: Wanted) -> Source:
    """A table's folder, or one of its metadata files, with the credentials that reached it."""
    tables = import_extra("pyiceberg.table", "iceberg", f"Reading the Iceberg table {name}")
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
    from pyiceberg.io.pyarrow import PyArrowFileIO
    from pyiceberg.serializers import FromInputFile

    class Storage(FsspecFileIO):
        def new_input(self, location: str) -> Any:
            return FsspecInputFile(location, system)

    notes: list[str] = []
    if not path.endswith(".metadata.json"):
        file, notes = _current_metadata(system, f"{path}/metadata", name)
        path = f"{path}/metadata/{file}"
    storage = PyArrowFileIO() if is_local(system) else Storage({})
    with reading(name, *_WRONG):
        metadata = FromInputFile.table_metadata(FsspecInputFile(path, system))
        table = tables.StaticTable(("stored", name), metadata, path, storage, NoopCatalog("stored"))
    source = IcebergSource(table, name, wanted)
    source.notes = notes if wanted.number is None else []
    return source


def _current_metadata(system: Any, folder: str, name: str) -> tuple[str, list[str]]:
    """The file that describes the table now, and a note if only a catalog could confirm it."""
    names = names_in(system, folder)
    numbers = {file: int(match[1]) for file in names if (match := _METADATA.fullmatch(file))}
    hint = None
    if "version-hint.text" in names:
        hint = system.cat_file(f"{folder}/version-hint.text").decode().strip()
    # Hadoop's catalog commits by a rename, so its highest number counts even if the hint lags.
    if hint and not hint.isdigit():
        return hint.removesuffix(".metadata.json") + ".metadata.json", []
    counts = Counter(numbers.values())
    # Two first files are two tables that shared the folder. Two last ones are rival commits.
    if not counts or counts[min(counts)] > 1 or counts[max(counts)] > 1:
        raise InputError(
            f"The files of the Iceberg table {name} do not show which state is current. Name "
            f"it through its catalog, as {SCHEME}CATALOG/namespace.table, or by a metadata file."
        )
    newest = max(numbers, key=numbers.__getitem__)
    note = (
        f"{name} was read as its newest metadata file describes it. Only its catalog knows that "
        f"this was committed: to be sure, name the table as {SCHEME}CATALOG/namespace.table."
    )
    return newest, [] if hint else [note]


def _choose_snapshot(table: Any, name: str, wanted: Wanted) -> int | None:
    if wanted.number is not None:
        snapshot = table.snapshot_by_id(wanted.number)
        what = str(wanted.number)
    elif wanted.time is not None:
        snapshot = table.snapshot_as_of_timestamp(int(1000 * wanted.time.timestamp()))
        what = f"as old as {wanted.time.isoformat()}"
    else:
        return getattr(table.current_snapshot(), "snapshot_id", None)
    if snapshot is None:
        raise InputError(f"{name} has no snapshot {what}. It may have expired.")
    return int(snapshot.snapshot_id)
