"""Remove old saved reports. Histories, references and all files of others are left alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import datetime, timedelta

from shiftguard._core import files
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._monitoring import folders
from shiftguard._monitoring.events import as_utc
from shiftguard._monitoring.gate_status import read_gates
from shiftguard._report import storage
from shiftguard._report.report import Report


def prune(
    root: Location, *, older_than: timedelta, dry_run: bool = False
) -> Iterator[tuple[str, str | None]]:
    """Remove the reports under `root` that were saved longer ago than `older_than`.

    Yields each old report's folder, with None if it was removed, or else why it was kept.
    """
    cutoff = as_utc(None) - older_than
    kept = {}
    for gate in read_gates(root, runs=0):
        for run in gate.runs:
            if run.folder and run.status == "allowed":
                kept[_path(run.folder)] = "it was allowed on record"
        if gate.runs and (latest := gate.runs[-1].folder):
            kept.setdefault(_path(latest), "it is its gate's latest run")
    for folder in folders.walk(root, follow_links=False, keep=lambda path: True):
        location, why = folder.location, folder.problem
        if why is None:
            if storage.REPORT not in folder.files or _saved_at(location) > cutoff:
                continue
            why = kept.get(_path(shown(location))) or _reason_to_keep(location)
        if why is None and not dry_run:
            storage.remove(location)
        yield shown(location), why


def _path(folder: str) -> str:
    """The same for every way to write one folder's location."""
    store, _, path = folder.rpartition("://")
    return os.path.realpath(path) if store in ("", "file") else path.rpartition("@")[2].strip("/")


def _saved_at(folder: Location) -> datetime:
    system, path = files.filesystem(join(folder, storage.REPORT))
    with files.reaching(folder, "read"):
        return as_utc(system.modified(path))


def _reason_to_keep(folder: Location) -> str | None:
    try:
        report = Report.load(folder, rows=False)
    except ShiftguardError:
        return "its report.json is damaged, or is not shiftguard's"
    return None if report.override is None else "it was allowed on record"
