"""Open what lies at a path or a URL: a file, a folder, a glob, or a Delta or Iceberg table.

A table format is looked for first. Its folder also holds files of deleted rows, so reading it as
plain Parquet would give wrong rows and no error.
"""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Any

from shiftguard._core.errors import InputError
from shiftguard._core.files import Location, filesystem, reaching, shown
from shiftguard._sources import delta, folders, iceberg
from shiftguard._sources.base import Source, import_extra
from shiftguard._sources.files import FileSource
from shiftguard._sources.folders import Listing, Part
from shiftguard._sources.snapshots import Wanted, split_wanted

_SHEET = re.compile(r"(.*\.(?:xls[xmb]?|ods))#(.+)", re.IGNORECASE)


def open_place(location: Location) -> Source:
    text, wanted = split_wanted(str(location) if hasattr(location, "fs") else os.fspath(location))
    name, sheet = shown(text), None
    if not hasattr(location, "fs"):
        if match := _SHEET.fullmatch(text):
            text, sheet = match.groups()
        if text.startswith(("s3://", "s3a://")):
            import_extra("s3fs", "s3", f"Reading {name}")
        location = text
    system, path = filesystem(location)
    path = split_wanted(path)[0]
    with reaching(name, "read"):
        system.invalidate_cache()
        is_pattern = folders.is_pattern(system, path)
        is_folder = not is_pattern and folders.is_folder(system, path)
        kind = folders.table_format(system, path.rstrip("/")) if is_folder else None
        if kind == "Delta":
            return delta.open_folder(system, path.rstrip("/"), text, wanted)
        if kind == "Iceberg" or (not is_pattern and path.endswith(".metadata.json")):
            return iceberg.open_stored(system, path.rstrip("/"), name, wanted)
        if kind is not None:
            raise _other_format(name, kind)
        if wanted != Wanted():
            raise InputError(f"{name} is not a Delta or an Iceberg table, so it has no versions.")
        if not (is_pattern or is_folder):
            kind = folders.format_of(path)
            if kind is None:
                raise InputError(
                    f"Cannot tell the format of {name} from its name. End it in .parquet, .csv, "
                    ".tsv, .jsonl or .xlsx, and then in .gz or the like if it is compressed."
                )
            return FileSource(system, name, [Part(path, name, kind)], sheet=sheet)
        listing = _without_dead_files(system, folders.list_files(system, path), name)
    parts, notes = folders.choose_parts(listing, name)
    source = FileSource(system, name, parts, sheet=sheet)
    source.notes = notes
    return source


def _without_dead_files(system: Any, listing: Listing, name: str) -> Listing:
    """Files of a table format cannot be read as plain ones, unless none was ever removed."""
    sizes = listing.sizes
    for home in listing.homes:
        kind = folders.table_format(system, home)
        if kind is None:
            continue
        if kind not in ("Delta", "Iceberg"):
            raise _other_format(name, kind)
        added = delta.replay_appends(system, home) if kind == "Delta" else None
        if added is None:
            raise InputError(
                f"{name} takes in files of the {kind} table at {shown(home)}, some of which may "
                "hold deleted rows. Name the table's own folder. To choose among its rows, "
                f"give a Polars scan_{kind.lower()}(...).filter(...)."
            )
        live = {f"{home}/{path}" for path in added.files}
        whole = {path: f"{listing.root}/{path}" for path in sizes}
        sizes = {
            path: size
            for path, size in sizes.items()
            if whole[path] in live or not whole[path].startswith(f"{home}/")
        }
    return replace(listing, sizes=sizes)


def _other_format(name: str, kind: str) -> InputError:
    return InputError(
        f"{name} holds files of a {kind} table, which keeps deleted rows among them. Read it "
        "with Spark or a SQL engine, and give that frame or table."
    )
