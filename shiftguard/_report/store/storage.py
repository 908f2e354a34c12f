"""Save and load a report's files as one set, on a disk or in object storage.

report.json holds the other files' checksums, so a reader can tell a finished set from anything
else. On a disk, a lock on the folder makes writers take turns. fsspec has no locks, so elsewhere
each writer checks the folder when it is done, and writes again if another left it mixed.

A save that is killed may leave the earlier files set aside, and a load then reads them there.
"""

from __future__ import annotations

import hashlib
import json
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from shiftguard._core import files
from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import Folder, Location, join, shown
from shiftguard._report.data import AnyReport, ReportData
from shiftguard._report.forms.page import report_html
from shiftguard._report.store import parts
from shiftguard._report.store.attachments import (
    FUNCTION,
    NAMES,
    PAGE,
    UNSUPPORTED,
    WEIGHTS,
    attach,
    per_row_results,
)
from shiftguard._report.store.encoding import decode, encode

REPORT = "report.json"
#: The files whose locations a save gives back, by their keys there.
OUTPUTS = {"report": REPORT, "weights": WEIGHTS, "unsupported": UNSUPPORTED, "html": PAGE}

_ATTEMPTS = 8


def save(report: ReportData, location: Location, *, in_parts: bool) -> dict[str, str | None]:
    folder = Folder(*files.filesystem(location))
    with files.reaching(location, "write the report to"):
        if folder.system.isfile(folder.root):
            raise InputError(f"{shown(location)} is a file. Give a folder for the report's files.")
        files.make_folder(folder.system, folder.root)
        for attempt in range(_ATTEMPTS):
            with _lock(folder, exclusive=True) as alone, parts.new_subfolder(folder) as subfolder:
                written = _write(report, location, subfolder if in_parts else None, alone)
            if alone or _is_whole(folder):
                places = {name: shown(join(location, below)) for name, below in written.items()}
                return {output: places.get(name) for output, name in OUTPUTS.items()}
            _pause(attempt)
    raise SourceError(
        f"Other writers keep changing {shown(location)}. Give each run its own folder."
    )


def load(location: Location, kind: type[AnyReport], *, rows: bool) -> AnyReport:
    folder = Folder(*files.filesystem(location))
    with files.reaching(location, "read the report in"):
        if folder.system.isfile(folder.root):
            return _decoded(files.read_json(location), kind, location)
        with _lock(folder, exclusive=False) as alone:
            for attempt in range(_ATTEMPTS):
                was_being_saved = not alone and folder.hidden()
                try:
                    return _read(folder, join(location, REPORT), kind, rows)
                except _MissingError as error:
                    missing = str(error)
                # A save that was under way just before or just after explains what is missing.
                if alone or not (attempt == 0 or was_being_saved or folder.hidden()):
                    break
                _pause(attempt)
    if missing == REPORT:
        raise SourceError(f"There is no finished report in {shown(location)}: {REPORT} is missing.")
    raise SourceError(
        f"{missing} in {shown(location)} is missing, or is not the one saved with {REPORT}. "
        "Run the comparison again, or load with rows=False."
    )


def is_saved(location: Location) -> bool:
    folder = Folder(*files.filesystem(location))
    with files.reaching(location, "reach"):
        return not folder.system.isfile(folder.root) and bool(folder.copies(REPORT))


def remove(location: Location) -> None:
    """Remove a saved report's files, and the folder too if it holds nothing else."""
    folder = Folder(*files.filesystem(location))
    with files.reaching(location, "remove the report in"), _lock(folder, exclusive=True):
        listed = json.loads(folder.read(REPORT)).get("files", {})
        parts.remove_subfolders(folder, parts.listed_subfolders(folder))
        # report.json goes last, so that a removal that was cut short is found again.
        for name in (*(name for name in NAMES if name in listed), REPORT):
            for copy in reversed(folder.copies(name)):
                # A file that someone else put in its place is theirs. A gate rewrites the page.
                if name in (REPORT, PAGE) or folder.checksum_of(copy) == listed[name]:
                    folder.remove(copy)
        if not folder.system.async_impl and not folder.names():
            folder.system.rmdir(folder.root)


class _MissingError(Exception):
    """The named file is not there, or does not belong with report.json."""


def _write(
    report: ReportData, location: Location, subfolder: str | None, alone: bool
) -> dict[str, str]:
    """Write the whole set once. Gives {a file's name: where it, or its parts, now lie}."""
    from shiftguard._report.store.rows import is_on_spark, write_columns
    from shiftguard._report.store.saved_function import function_bytes

    listing, checksums = {}, {}
    with files.Drafts(*files.filesystem(location)) as drafts:

        def draft(name: str, data: bytes) -> None:
            with drafts.open(name) as file:
                file.write(data)
            checksums[name] = drafts.checksum(name)

        draft(PAGE, report_html(report).encode())
        for name, columns, keys in per_row_results(report):
            if subfolder and is_on_spark(columns):
                below = f"{subfolder}/{name.removesuffix('.parquet')}"
                listing[name] = parts.write_parts(location, below, columns, keys)
            else:
                with drafts.open(name) as file:
                    write_columns(file, columns, keys)
                checksums[name] = drafts.checksum(name)
        if report.weights and report.weights.function is not None:
            draft(FUNCTION, function_bytes(report.weights.function))
        if listing:
            draft(parts.LISTING, files.json_bytes(listing))
        draft(REPORT, files.json_bytes({**encode(report, full=True), "files": checksums}))
        drafts.publish_set([REPORT, *NAMES], alone=alone)
    return {name: name for name in checksums} | {name: listing[name]["folder"] for name in listing}


def _read(folder: Folder, index: Location, kind: type[AnyReport], rows: bool) -> AnyReport:
    def stored(name: str) -> Iterator[bytes]:
        for copy in folder.copies(name):
            with suppress(FileNotFoundError):  # A writer has moved it since.
                yield folder.read(copy)
        raise _MissingError(name)

    content = files.parse_json(next(stored(REPORT)), index)
    report = _decoded(content, kind, index)
    checksums = content.get("files", {})

    def read(name: str) -> bytes | None:
        if name not in checksums:
            return None
        return next(x for x in stored(name) if hashlib.sha256(x).hexdigest() == checksums[name])

    return attach(report, folder, read) if rows else report


def _decoded(content: Any, kind: type[AnyReport], location: Location) -> AnyReport:
    try:
        return decode(content, kind)
    except InputError as error:
        raise InputError(f"Cannot read {shown(location)}. {error}") from None


def _is_whole(folder: Folder) -> bool:
    """Whether the folder holds the files that its report.json lists, and no stale ones."""
    try:
        listed = json.loads(folder.read(REPORT))["files"]
        return listed == {
            name: folder.checksum_of(name) for name in folder.names() if name in NAMES
        }
    except OSError:  # Also how a store says that a file was replaced while being read.
        return False


def _pause(attempt: int) -> None:
    """Wait a random while, so that two writers fall out of step."""
    time.sleep(random.SystemRandom().uniform(0, 0.1 * 2**attempt))


@contextmanager
def _lock(folder: Folder, *, exclusive: bool) -> Iterator[bool]:
    """Hold the folder's lock, which ends with its process. Yields False if there is none."""
    system, root = folder.system, folder.root or "/"
    if not (files.is_local(system) and os.name == "posix" and system.isdir(root)):
        yield False
        return
    import fcntl

    descriptor = os.open(root, os.O_RDONLY)
    try:
        locked = False
        with suppress(OSError):  # Some network file systems refuse locks on folders.
            fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            locked = True
        yield locked
    finally:
        os.close(descriptor)
