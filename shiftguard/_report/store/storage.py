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
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from shiftguard._core import files
from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import Location, join, shown
from shiftguard._report.data import AnyReport, ReportData
from shiftguard._report.store import attachments
from shiftguard._report.store.encoding import decode, encode
from shiftguard._report.store.parts import Parts, read_parts, remove_parts

REPORT = "report.json"

_ROLES = {
    "report": REPORT,
    "weights": attachments.WEIGHTS,
    "unsupported": attachments.UNSUPPORTED,
    "html": attachments.PAGE,
}
_ATTEMPTS = 8


def save(report: ReportData, folder: Location, *, in_parts: bool) -> dict[str, str | None]:
    system, root = files.filesystem(folder)
    root = root.rstrip("/")
    with files.reaching(folder, "write the report to"):
        if system.isfile(root):
            raise InputError(f"{shown(folder)} is a file. Give a folder for the report's files.")
        files.make_folder(system, root)
        with _lock(system, root, exclusive=True) as alone, Parts(folder, wanted=in_parts) as parts:
            writers = dict(attachments.writers(report, parts))
            places = {name: shown(join(folder, name)) for name in (REPORT, *writers)}
            places |= {name: parts.location(name) for name in parts.listing}
            for attempt in range(_ATTEMPTS):
                _write(report, writers, system, root, alone)
                if alone or _is_whole(system, root):
                    return {role: places.get(name) for role, name in _ROLES.items()}
                _pause(attempt)
    raise SourceError(f"Other writers keep changing {shown(folder)}. Give each run its own folder.")


def load(folder: Location, kind: type[AnyReport], *, rows: bool) -> AnyReport:
    system, root = files.filesystem(folder)
    root = root.rstrip("/")
    with files.reaching(folder, "read the report in"):
        if system.isfile(root):
            return _decoded(files.read_json(folder), kind, folder)
        with _lock(system, root, exclusive=False) as alone:
            for attempt in range(_ATTEMPTS):
                saving = not alone and files.has_drafts(system, root)
                try:
                    return _read(system, root, folder, kind, rows)
                except (FileNotFoundError, _OtherSaveError) as error:
                    fault = error
                # A save that was under way just before or just after explains the fault.
                if alone or not (attempt == 0 or saving or files.has_drafts(system, root)):
                    break
                _pause(attempt)
    if isinstance(fault, _OtherSaveError):
        raise SourceError(
            f"{fault} in {shown(folder)} is missing, or is not the one saved with {REPORT}. "
            "Run the comparison again, or load with rows=False."
        )
    raise SourceError(f"There is no finished report in {shown(folder)}: {REPORT} is missing.")


def is_saved(folder: Location) -> bool:
    system, root = files.filesystem(folder)
    with files.reaching(folder, "reach"):
        return not system.isfile(root) and bool(files.copies(system, root.rstrip("/"), REPORT))


def remove(folder: Location) -> None:
    """Remove a saved report's files, and the folder too if it holds nothing else."""
    system, root = files.filesystem(folder)
    with files.reaching(folder, "remove the report in"), _lock(system, root, exclusive=True):
        listed = json.loads(system.cat_file(f"{root}/{REPORT}")).get("files", {})
        remove_parts(system, root)
        # report.json goes last, so that a removal that was cut short is found again.
        for name in (*(name for name in attachments.NAMES if name in listed), REPORT):
            for path in reversed(files.copies(system, root, name)):
                # A file that someone else put in its place is theirs. A gate rewrites the page.
                if (
                    name in (REPORT, attachments.PAGE)
                    or files.checksum(system, path) == listed[name]
                ):
                    system.rm_file(path)
        if not system.async_impl and not files.names_in(system, root):
            system.rmdir(root)


class _OtherSaveError(Exception):
    """The named file does not belong with report.json."""


def _write(
    report: ReportData, writers: Mapping[str, Any], system: Any, root: str, alone: bool
) -> None:
    with files.Drafts(system, root) as drafts:
        for name, write in writers.items():
            with drafts.open(name) as file:
                write(file)
        checksums = {name: drafts.checksum(name) for name in writers}
        with drafts.open(REPORT) as file:
            file.write(files.json_bytes({**encode(report, full=True), "files": checksums}))
        drafts.publish_set([REPORT, *attachments.NAMES], alone=alone)


def _read(system: Any, root: str, folder: Location, kind: type[AnyReport], rows: bool) -> AnyReport:
    location = join(folder, REPORT)
    if (data := next(_copies(system, root, REPORT), None)) is None:
        raise FileNotFoundError(REPORT)
    content = files.parse_json(data, location)
    report = _decoded(content, kind, location)
    checksums = content.get("files", {})

    def read(name: str) -> bytes | None:
        if name not in checksums:
            return None
        for stored in _copies(system, root, name):
            if hashlib.sha256(stored).hexdigest() == checksums[name]:
                return stored
        raise _OtherSaveError(name)

    return attachments.attach(report, read, partial(read_parts, system, root)) if rows else report


def _copies(system: Any, root: str, name: str) -> Iterator[bytes]:
    for path in files.copies(system, root, name):
        with suppress(FileNotFoundError):  # A writer has moved it since.
            yield system.cat_file(path)


def _decoded(content: Any, kind: type[AnyReport], location: Location) -> AnyReport:
    try:
        return decode(content, kind)
    except InputError as error:
        raise InputError(f"Cannot read {shown(location)}. {error}") from None


def _is_whole(system: Any, root: str) -> bool:
    """Whether the folder holds the files that its report.json lists, and no stale ones."""
    try:
        listed = json.loads(system.cat_file(f"{root}/{REPORT}"))["files"]
        present = set(files.names_in(system, root)) & set(attachments.NAMES)
        return listed == {name: files.checksum(system, f"{root}/{name}") for name in present}
    except OSError:  # Also how a store says that a file was replaced while being read.
        return False


def _pause(attempt: int) -> None:
    """Wait a random while, so that two writers fall out of step."""
    time.sleep(random.SystemRandom().uniform(0, 0.1 * 2**attempt))


@contextmanager
def _lock(system: Any, root: str, *, exclusive: bool) -> Iterator[bool]:
    """Hold the folder's lock, which ends with its process. Yields False if there is none."""
    if not (files.is_local(system) and os.name == "posix" and system.isdir(root or "/")):
        yield False
        return
    import fcntl

    descriptor = os.open(root or "/", os.O_RDONLY)
    try:
        locked = False
        with suppress(OSError):  # Some network file systems refuse locks on folders.
            fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            locked = True
        yield locked
    finally:
        os.close(descriptor)
