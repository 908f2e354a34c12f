"""Which files of a folder or a glob hold its rows. Each is read, refused, or named as skipped.

Only names and sizes are looked at, never contents. All of a table's files are of one format.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.phrases import listed

PACKINGS = (".gz", ".bz2", ".xz", ".zip", ".zst")

_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "Parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "CSV"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON Lines"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "Excel"),
}
#: Parquet compresses inside the file, and some writers name the codec last.
_PARQUET_CODEC = re.compile(r"(?<=\.parquet)\.(snappy|gzip|zstd|lz4|brotli|br)$")
_WILDCARD = re.compile(r"[*?\[]")
_UNFINISHED = re.compile(r"(^|/)(_temporary|\.spark-staging-[^/]*)(/|$)|\._COPYING_$")
#: What writers and file managers leave behind, which is known to hold no rows.
_MARKER = re.compile(
    r"(^|/)(_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|\.DS_Store|\.(git)?keep"
    r"|Thumbs\.db|desktop\.ini|~\$[^/]*|\.shiftguard-[^/]*)$|\.crc$|_\$folder\$$"
)
#: Hidden by the convention of Hadoop and Arrow, or a list of files, a document or a picture.
_NOT_DATA = re.compile(
    r"(^|/)(\.|_[^/=]*(/|$))|(^|/)(readme[^/.]*|licen[cs]e)(\.txt)?$|manifest(\.json)?$"
    r"|\.(md|rst|html?|pdf|docx?|png|jpe?g|svg|ya?ml|toml|log|sql|py|ipynb|metadata|md5|sha256)$",
    re.IGNORECASE,
)
#: Table formats keep files that are no longer part of the table. What gives each away:
_TABLE_SIGNS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Paimon": "snapshot/LATEST"}
_ICEBERG_METADATA = re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$")
_ANY_SIGN = re.compile(
    rf"/({'|'.join(map(re.escape, _TABLE_SIGNS.values()))})(/|$)|{_ICEBERG_METADATA.pattern}"
)
#: Each look for those signs costs a few requests, and a glob may match thousands of folders.
_MOST_PROBED_FOLDERS = 10


@dataclass(frozen=True)
class Part:
    path: str
    #: As messages name it.
    name: str
    format: str
    #: The columns whose one value is kept outside the file.
    partitions: Mapping[str, Any] = field(default_factory=dict)
    #: {column: its least and its greatest value}, where a table's log records them. Either may
    #: be None.
    ranges: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """The files below `root`, each by its path from there, with its size."""

    root: str
    sizes: dict[str, int]
    #: The folders that hold these files, or that would as a table.
    homes: list[str]


def packing(path: str) -> str:
    name = _file_name(path)
    return next((suffix for suffix in PACKINGS if name.endswith(suffix)), "")


def format_of(path: str, default: str = "Parquet") -> str | None:
    """By the name's ending. `default` is for a name that has none, such as Hive's 000000_0."""
    name = _PARQUET_CODEC.sub("", _file_name(path)).removesuffix(packing(path))
    suffix = PurePosixPath(name).suffix
    if suffix:
        return _FORMATS.get(suffix)
    return "CSV" if packing(path) else default


def is_pattern(system: Any, path: str) -> bool:
    return not path.startswith("http") and bool(_WILDCARD.search(path)) and not system.exists(path)


def is_folder(system: Any, path: str) -> bool:
    info = system.info(path)
    if info["type"] == "directory":
        return True
    # On object storage, an empty object may stand for the folder of the same name.
    may_be_marker = info.get("size") == 0 and not PurePosixPath(path).suffix
    return may_be_marker and any(found.rstrip("/") != path for found in system.find(path))


def table_format(system: Any, folder: str) -> str | None:
    """The name of the table format whose root the folder is."""
    with suppress(PermissionError):  # A reader may be allowed only a part of the table.
        for name, sign in _TABLE_SIGNS.items():
            if system.exists(f"{folder}/{sign}"):
                return name
        if system.isdir(f"{folder}/metadata"):
            paths = system.ls(f"{folder}/metadata", detail=False)
            return "Iceberg" if any(map(_ICEBERG_METADATA.search, paths)) else None
    return None


def list_files(system: Any, path: str) -> Listing:
    if is_pattern(system, path):
        root = _WILDCARD.split(path)[0].rpartition("/")[0]
        found = dict(system.glob(path, detail=True))
        for folder in [each for each, info in found.items() if info["type"] == "directory"]:
            found |= system.find(folder, detail=True, withdirs=True)
        homes = sorted({_home(each.rpartition("/")[0]) for each in found})[:_MOST_PROBED_FOLDERS]
        for home in homes:
            if system.exists(f"{home}/_temporary"):
                found[f"{home}/_temporary"] = {"type": "directory"}
    else:
        root = path.rstrip("/")
        found = system.find(root, detail=True, withdirs=True)
        tables = {each[: sign.start()] for each in found if (sign := _ANY_SIGN.search(each))}
        homes = sorted({_home(root), *tables} - {root})
    sizes = {
        each.removeprefix(root).lstrip("/"): info.get("size") or 0
        for each, info in found.items()
        if info["type"] != "directory" or _UNFINISHED.search(each.removeprefix(root))
    }
    return Listing(root, dict(sorted(sizes.items())), homes)


def choose_parts(listing: Listing, name: str) -> tuple[list[Part], list[str]]:
    """The files to read, and a note on those that are skipped."""
    unfinished = next(filter(_UNFINISHED.search, listing.sizes), None)
    if unfinished:
        raise SourceError(
            f"{name} is still being written: it holds {unfinished}. Try again when its writer "
            "has finished, or remove that if the writer died."
        )
    # On object storage, an empty object may stand for the folder of the same name.
    has_empty = 0 in listing.sizes.values()
    above = (PurePosixPath(path).parents for path in listing.sizes) if has_empty else ()
    folders = {str(folder) for parents in above for folder in parents}
    paths: list[str] = []
    skipped: list[str] = []
    for path, size in listing.sizes.items():
        stands_for_folder = size == 0 and (not path or path.endswith("/") or path in folders)
        if not stands_for_folder and not _MARKER.search(path):
            is_data = not _NOT_DATA.search(path) and (size or PurePosixPath(path).suffix)
            (paths if is_data else skipped).append(path)
    formats = {path: format_of(path, "") for path in paths}
    unknown = [path for path in paths if formats[path] is None]
    if unknown:
        raise InputError(
            f"Cannot tell the format of {listed(unknown)} in {name}. Rename or move such files, "
            "or choose the others with a pattern, such as **/*.parquet."
        )
    if not paths:
        raise SourceError(f"Cannot read {name}: it matches no table file.")
    kinds = sorted(set(filter(None, formats.values()))) or ["Parquet"]
    if len(kinds) > 1:
        raise InputError(
            f"{name} holds {' and '.join(kinds)} files. Choose one format with a pattern, such "
            "as **/*.parquet."
        )
    parts = [Part(f"{listing.root}/{p}", f"{p} in {name}", kinds[0], _partitions(p)) for p in paths]
    note = f"Files in {name} that are not taken for data were skipped: {listed(skipped)}."
    return parts, [note] if skipped else []


def _partitions(path: str) -> dict[str, str | None]:
    """The columns that the `name=value` folders of a path stand for."""
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in re.findall("([^/=]+)=([^/]*)/", path)
    }


def _home(folder: str) -> str:
    """The folder without its partitions, and without the `data` in which Iceberg keeps them."""
    return re.sub(r"(/data)?(/[^/]+=[^/]*)*$", "", folder, count=1)


def _file_name(path: str) -> str:
    return (path.partition("?")[0] if path.startswith("http") else path).lower().rpartition("/")[2]
