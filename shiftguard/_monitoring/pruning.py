"""Remove old saved reports. Histories, references and all files of others are left alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import datetime, timedelta

from shiftguard._core import files
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._gate import saved_runs
from shiftguard._gate.ledger import read_ledger
from shiftguard._gate.log import as_utc, run_key
from shiftguard._monitoring import folders
from shiftguard._monitoring.gate_status import read_gates
from shiftguard._report.report import Report
from shiftguard._report.store import storage

_ALLOWED = "it was allowed on record"
_UNSURE = "its history is damaged or out of reach, so it may be its gate's latest run"


def prune(
    root: Location, *, older_than: timedelta, dry_run: bool = False
) -> Iterator[tuple[str, str | None]]:
    """Remove the reports under `root` that were saved longer ago than `older_than`.

    Yields each old report's folder, with None if it was removed, or else why it was kept.
    """
    cutoff = as_utc(None) - older_than
    needed = _NeededReports()
    for gate in read_gates(root, runs=1):
        needed.consult(gate.history)
    if "/" in files.filesystem(root)[1].rstrip("/"):  # A bucket has nothing beside it.
        needed.consult(files.follow(root, "../history"))
    for folder in folders.walk(root, follow_links=False):
        location, why = folder.location, folder.problem
        if why is None:
            if storage.REPORT not in folder.files or _saved_at(location) > cutoff:
                continue
            why = needed.reason_to_keep(location)
        if why is None and not dry_run:
            _remove(location)
        yield shown(location), why


class _NeededReports:
    """What the histories that have been consulted say of each saved report."""

    def __init__(self) -> None:
        #: {a report's folder: why it must stay, or None}
        self._reasons: dict[str, str | None] = {}
        #: {a history: whether any of it could not be read}
        self._is_damaged: dict[str, bool] = {}

    def consult(self, history: Location) -> None:
        if (key := _path(history)) in self._is_damaged:
            return
        try:
            ledger = read_ledger(history)
        except ShiftguardError:
            self._is_damaged[key] = True
            return
        self._is_damaged[key] = bool(ledger.damage)
        runs = [run for run in ledger.runs if run.verdict]
        for run in runs:
            reasons = {
                _ALLOWED: run.status == "allowed",
                "it is its gate's latest run": run is runs[-1],
                "it waits for approval": run.status == "waiting",
                _UNSURE: any(run_key(run.run_id) in name for name in ledger.damage),
            }
            if run.folder and not self._reasons.get(folder := _path(run.folder)):
                self._reasons[folder] = next(filter(reasons.get, reasons), None)

    def reason_to_keep(self, folder: Location) -> str | None:
        try:
            report = Report.load(folder, rows=False)
            recorded_in = saved_runs.history_of(folder, report)
        except ShiftguardError:
            return "its report.json is damaged, or is not shiftguard's"
        if report.override is not None:
            return _ALLOWED
        if recorded_in is not None:  # That history need not lie under the root.
            self.consult(recorded_in[0])
        if _path(folder) in self._reasons:
            return self._reasons[_path(folder)]
        # No readable event names this folder, but a damaged one might.
        histories = [_path(recorded_in[0])] if recorded_in else self._is_damaged
        return _UNSURE if any(map(self._is_damaged.get, histories)) else None


def _remove(folder: Location) -> None:
    system, root = files.filesystem(folder)
    with files.reaching(folder, "remove the report in"):
        for name in files.names_in(system, root):
            if name == saved_runs.NOTE or saved_runs.KEPT_PAGE.fullmatch(name):
                system.rm_file(f"{root}/{name}")
    storage.remove(folder)


def _path(folder: Location) -> str:
    """The same for every way to write one folder's location."""
    store, _, path = shown(folder).rpartition("://")
    return os.path.realpath(path) if store in ("", "file") else path.rpartition("@")[2].strip("/")


def _saved_at(folder: Location) -> datetime:
    system, path = files.filesystem(join(folder, storage.REPORT))
    with files.reaching(folder, "read"):
        return as_utc(system.modified(path))
