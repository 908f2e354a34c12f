"""One version of a Delta table. Its log says which files hold the rows.

`deltalake` reads the log. Without it, a log in which nothing was ever removed is read here.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from operator import lt
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import filesystem, is_local, names_in, shown
from shiftguard._core.sql import STANDARD
from shiftguard._sources.base import Chunks, Source, import_extra, reading, to_frame
from shiftguard._sources.files import TIMESTAMPS, FileSource
from shiftguard._sources.folders import Part
from shiftguard._sources.ranges import TimeRange, arrow_storage, latest_first
from shiftguard._sources.snapshots import Wanted
from shiftguard._sources.spool import Spool

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\..*")
#: Reader features under which a data file still means just what it holds.
_PLAIN_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening"}
_READER_VERSION = 3
_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("byte", "short", "integer", "long"), int),
    **dict.fromkeys(("float", "double", "decimal"), float),
    **dict.fromkeys(("date", "timestamp_ntz"), pd.Timestamp),
    "timestamp": lambda text: pd.to_datetime(text, utc=True),
    "boolean": lambda text: text == "true",
}
_AZURE_SETTINGS = ("account_name", "account_key", "sas_token", "client_id", "client_secret")


@dataclass
class Version:
    number: int = -1
    #: {column: its type, as the log writes it}
    types: dict[str, Any] = field(default_factory=dict)
    #: {path below the table's folder: its `partitions` and its `ranges`, as a `Part` has them},
    #: oldest first. Spark's files hold no ranges for times, so only the log can give them.
    files: dict[str, tuple[dict[str, Any], dict[str, Any]]] = field(default_factory=dict)


def open_folder(system: Any, root: str, text: str, wanted: Wanted) -> Source:
    """`text` is the location as it was given, which Azure needs for its account."""
    name = shown(text)
    number = _choose_version(system, f"{root}/_delta_log", wanted, name)
    options = _storage_options(system) if find_spec("deltalake") else None
    if options is None:
        version = replay_appends(system, root, number)
        if version is not None:
            if number is not None and replay_appends(system, root) is None:
                _refuse_vacuumed(system, root, version.files, name)
            return _from_files(system, root, name, version)
        import_extra("deltalake", "delta", f"Telling which files of the Delta table {name} count")
        raise InputError(f"deltalake cannot reach {name}. Keep it on a disk, S3, GCS or Azure.")
    deltalake = import_extra("deltalake", "delta", f"Reading {name}")
    uri = root if is_local(system) else system.unstrip_protocol(root)
    if "abfs" in system.protocol and "@" in text and ".core." in text:
        uri = text
    with reading(name, deltalake.exceptions.DeltaProtocolError):
        table = deltalake.DeltaTable(uri, storage_options=options)
        if number is not None:
            current = _paths(table)
            table.load_as_version(number)
            _refuse_vacuumed(system, root, _paths(table) - current, name)
        return _from_table(table, system, root, name)


def open_object(table: Any) -> Source:
    """A `DeltaTable`, at the version that it has loaded, through its own credentials."""
    name = shown(table.table_uri.rstrip("/"))
    with reading(name):
        system, root = filesystem(unquote(name)) if name.startswith(("/", "file:")) else (None, "")
        return _from_table(table, system, root, name)


def replay_appends(system: Any, root: str, last: int | None = None) -> Version | None:
    """The version, or None unless the whole log is there and only adds plain files."""
    log = f"{root}/_delta_log"
    numbers = _numbers(_COMMIT, names_in(system, log))
    if not numbers or numbers != list(range(len(numbers))):
        return None
    version = Version(numbers[-1] if last is None else last)
    for number in range(version.number + 1):
        for action in _actions(system, log, number):
            if not _can_replay(action.get("protocol") or {}):
                return None
            if metadata := action.get("metaData"):
                if _maps_columns(metadata.get("configuration") or {}):
                    return None
                version.types = _types(metadata["schemaString"])
            added = action.get("add") or {}
            if action.get("remove") or added.get("deletionVector") or ":/" in added.get("path", ""):
                return None
            if added:
                known = json.loads(added.get("stats") or "{}")
                lows, highs = known.get("minValues") or {}, known.get("maxValues") or {}
                ranges = {name: (low, highs.get(name)) for name, low in lows.items()}
                version.files[unquote(added["path"])] = added.get("partitionValues") or {}, ranges
    for values, _ in version.files.values():
        values.update({name: _typed(text, version.types[name]) for name, text in values.items()})
    return version


def _numbers(kind: re.Pattern[str], names: list[str]) -> list[int]:
    """The versions that the log's files of one kind stand for, in order."""
    return sorted(int(match[1]) for match in map(kind.fullmatch, names) if match)


def _types(schema: str) -> dict[str, Any]:
    return {column["name"]: column["type"] for column in json.loads(schema)["fields"]}


def _typed(text: str | None, kind: str) -> object:
    """A partition's value, which the log writes as text."""
    return _PARSERS.get(kind.partition("(")[0], str)(text) if text else None


def _actions(system: Any, log: str, number: int) -> Iterator[dict[str, Any]]:
    lines = system.cat_file(f"{log}/{number:020}.json").splitlines()
    return map(json.loads, filter(bytes.strip, lines))


def _can_replay(protocol: dict[str, Any]) -> bool:
    """Deletion vectors and column mapping show in other actions, if they are in use."""
    features = set(protocol.get("readerFeatures") or ()) - {"deletionVectors", "columnMapping"}
    return protocol.get("minReaderVersion", 1) <= _READER_VERSION and features <= _PLAIN_FEATURES


def _choose_version(system: Any, log: str, wanted: Wanted, name: str) -> int | None:
    """None for the latest."""
    names = names_in(system, log)
    commits = _numbers(_COMMIT, names)
    if not commits:
        raise SourceError(f"{name} is a Delta table with no commit yet. Try again later.")
    if commits[0] > 0:  # Old commits were cleaned up, so states begin at a checkpoint.
        oldest = min(_numbers(_CHECKPOINT, names), default=0)
        commits = [number for number in commits if number >= oldest] or commits
    if wanted.time is not None:
        # deltalake goes by the times of the log's files, which a copy of the table does not keep.
        time_of = partial(_commit_time, system, log)
        count = bisect_right(commits, wanted.time.timestamp(), key=time_of)
        if count == 0:
            raise InputError(f"{name} has no version as old as {wanted.time.isoformat()}.")
        return commits[count - 1]
    if wanted.number is not None and not commits[0] <= wanted.number <= commits[-1]:
        raise InputError(
            f"{name} has no version {wanted.number}. Its oldest is {commits[0]}, and its latest "
            f"is {commits[-1]}."
        )
    return wanted.number


def _commit_time(system: Any, log: str, number: int) -> float:
    """In seconds since 1970. Only for a commit that records no time does its file's count."""
    for action in _actions(system, log, number):
        info = action.get("commitInfo") or {}
        if milliseconds := info.get("inCommitTimestamp") or info.get("timestamp"):
            return float(milliseconds) / 1000
    return float(system.modified(f"{log}/{number:020}.json").timestamp())


def _files(table: Any, fields: Collection[str] = ()) -> list[dict[str, Any]]:
    """Each data file's "path", and those of the fields that the log has. Oldest first."""
    if not table.file_uris():
        return []
    added = pa.table(table.get_add_actions(flatten=True))
    added = added.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    return added.select([x for x in ("path", *fields) if x in added.column_names]).to_pylist()


def _paths(table: Any) -> set[str]:
    return {file["path"] for file in _files(table)}


def _refuse_vacuumed(system: Any, root: str, removed: Collection[str], name: str) -> None:
    """`removed` are a past version's files that the table may no longer need."""
    stored = {path.removeprefix(root).lstrip("/") for path in system.find(root)} if removed else ()
    if any(":/" not in p and p not in stored and unquote(p) not in stored for p in removed):
        raise InputError(
            f"That version of {name} can no longer be read: a vacuum has deleted its files. Name a "
            "later version, or keep old files for longer."
        )


def _from_table(table: Any, system: Any, root: str, name: str) -> Source:
    features = set(table.protocol().reader_features or ())
    is_plain = features <= _PLAIN_FEATURES and not _maps_columns(table.metadata().configuration)
    version = Version(table.version(), _types(table.schema().to_json()))
    if system is None or not is_plain:
        return _Scanned(table, name)
    keys = table.metadata().partition_columns
    times = [name for name, kind in version.types.items() if kind in TIMESTAMPS]
    fields = [f"{end}.{name}" for name in times for end in ("min", "max")]
    files = _files(table, fields + [f"partition.{key}" for key in keys])
    if any(":/" in file["path"] for file in files):
        return _Scanned(table, name)  # A shallow clone points at another table's files.
    # Some releases of deltalake decode the log's paths, and others do not.
    escaped = next((file["path"] for file in files if "%" in file["path"]), None)
    decode = str if escaped and system.exists(f"{root}/{escaped}") else unquote
    for file in files:
        partitions = {key: file[f"partition.{key}"] for key in keys}
        ranges = {each: (file.get(f"min.{each}"), file.get(f"max.{each}")) for each in times}
        version.files[decode(file["path"])] = partitions, ranges
    return _from_files(system, root, name, version)


def _maps_columns(configuration: dict[str, str]) -> bool:
    return configuration.get("delta.columnMapping.mode", "none") != "none"


def _from_files(system: Any, root: str, name: str, version: Version) -> Source:
    parts = [
        Part(f"{root}/{path}", f"{path} in {name}", "Parquet", *known)
        for path, known in version.files.items()
    ]
    source = FileSource(system, name, parts, types=version.types)
    source.version, source.pinned = str(version.number), f"#version={version.number}"
    return source


class _Scanned(Source):
    """Read by deltalake's own engine, which knows deletion vectors and renamed columns.

    It gives the rows in another order each time, so they are read once and kept.
    """

    is_ordered = False

    def __init__(self, table: Any, name: str, predicate: str | None = None) -> None:
        self._predicate = predicate
        self.name = name
        self.version = str(table.version())
        self.pinned = f"#version={self.version}"
        self._table, self._spool = table, Spool(name)

    def chunks(self) -> Chunks:
        return self._spool.chunks(self._scan)

    def narrowed(self, span: TimeRange) -> Source:
        if not hasattr(self._table, "scan"):
            return self
        schema = pa.schema(self._table.schema().to_arrow())
        name = span.column_among(schema.names, self.name)
        storage = arrow_storage(schema.field(name).type)
        if storage is None:
            return self
        # The engine takes no bound parameters, and reads an ISO text in the column's own type.
        column = STANDARD.quoted_name(name)
        conditions = [
            f"{column} {'<' if test is lt else '>='} '{bound.isoformat()}'"
            for test, bound in span.limits(storage).items()
        ]
        return _Scanned(self._table, self.name, " AND ".join(conditions) or None)

    def recent_starts(self, span: TimeRange) -> list[datetime]:
        with reading(self.name):
            files = _files(self._table, [f"min.{span.column}", f"partition.{span.column}"])
        return latest_first((value for file in files for value in file.values()), span)

    def close(self) -> None:
        self._spool.close()

    def _scan(self) -> Chunks:
        from deltalake.exceptions import DeltaProtocolError

        with reading(self.name, DeltaProtocolError):
            if hasattr(self._table, "scan"):
                rows = pa.RecordBatchReader.from_stream(self._table.scan(predicate=self._predicate))
            elif _maps_columns(self._table.metadata().configuration):
                raise InputError(f"{self.name} maps its columns' names. Upgrade deltalake.")
            else:
                rows = self._table.to_pyarrow_dataset().scanner().to_reader()
            yield to_frame(rows.schema.empty_table())
            yield from map(to_frame, rows)


def _storage_options(system: Any) -> dict[str, str] | None:
    """The credentials that fsspec found, for deltalake's own client. None where it has none."""
    protocols = {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)
    if "s3" in protocols:
        return _s3_options(system)
    if "abfs" in protocols:
        given = {name: getattr(system, name, None) for name in (*_AZURE_SETTINGS, "tenant_id")}
        return {f"azure_storage_{name}": value for name, value in given.items() if value}
    return {} if protocols & {"file", "gs"} else None


def _s3_options(system: Any) -> dict[str, str]:
    from fsspec.asyn import sync

    client = system.s3.meta
    options = {"aws_region": (client.region_name or "us-east-1").replace("aws-global", "us-east-1")}
    if not client.endpoint_url.endswith(".amazonaws.com"):
        options |= {"aws_endpoint_url": client.endpoint_url, "aws_allow_http": "true"}
    if system.anon:
        return options | {"aws_skip_signature": "true"}
    keys = {
        "aws_access_key_id": system.key,
        "aws_secret_access_key": system.secret,
        "aws_session_token": system.token,
    }
    keys = {name: value or system.client_kwargs.get(name) for name, value in keys.items()}
    # With no key given, botocore looks in the environment, a profile or the machine's role.
    found = not keys["aws_access_key_id"] and sync(system.loop, system.session.get_credentials)
    if found:
        keys = dict(zip(keys, sync(system.loop, found.get_frozen_credentials), strict=False))
    return options | {name: value for name, value in keys.items() if value}
