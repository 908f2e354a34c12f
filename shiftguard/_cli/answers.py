"""The commands by which a person answers a run: `allow` and `reject`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal

import shiftguard as sg
from shiftguard._cli import screen
from shiftguard._core import files
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.phrases import counted, listed
from shiftguard._monitoring import saved_runs
from shiftguard._monitoring.events import as_utc, list_events
from shiftguard._monitoring.gate_status import Gate, read_gate
from shiftguard._monitoring.history import read_run, record_answer, record_event
from shiftguard._monitoring.runs import DECISIONS, Run, as_override
from shiftguard._report.report import Report
from shiftguard._report.signing import signed
from shiftguard._report.store.storage import is_saved

Decision = Literal["allowed", "rejected"]


def allow(arguments: Namespace) -> None:
    if (history := history_in(arguments.folder)) is not None:
        _answer_named(history, "allowed", arguments)
    else:
        _allow_saved_report(arguments)
    later = (
        "Later periods that show the same will pass."
        if arguments.lasting
        else "Later runs are not affected."
    )
    screen.write(f"Allowed. The verdict stays on record with your reason. {later}")


def reject(arguments: Namespace) -> None:
    if (history := history_in(arguments.folder)) is None:
        history, run = _run_of(arguments.folder, _saved_report(arguments))
        _record(history, run, "rejected", arguments)
        closed = 1
    elif arguments.all:
        closed = _reject_all(read_gate(history, runs=0), arguments)
    else:
        _answer_named(history, "rejected", arguments)
        closed = len(arguments.runs)
    screen.write(f"Rejected {counted(closed, 'run')}, with your reason on record.")


def history_in(folder: str) -> Location | None:
    """The history of the gate in this folder, or the folder if it is one. None if it is neither."""
    if is_saved(folder):
        return None
    return next(filter(list_events, (join(folder, "history"), folder)), None)


def _record(history: Location, run: Run, decision: Decision, arguments: Namespace) -> None:
    lasting, verdict = vars(arguments).get("lasting", False), run.verdict
    # Only a gate on one table has a memory, in which a period that passed may be held back too.
    if decision == "allowed" and verdict is not None and not verdict.details:
        _check_plain_allow(verdict.report, lasting=lasting)
    reason, by = arguments.reason, arguments.by
    record_answer(history, decision, run_id=run.run_id, reason=reason, by=by, lasting=lasting)


def _check_plain_allow(report: Report, *, lasting: bool) -> None:
    if lasting:
        raise InputError(
            "--lasting is for a gate on one table, as `shiftguard check` makes. This run was "
            "compared with a fixed reference: to make its change normal, `promote` its batch."
        )
    if report.verdict.action == "pass" and report.quarantine is None:
        raise InputError("That run is a pass: there is nothing to allow.")


def _allow_saved_report(arguments: Namespace) -> None:
    folder, report = arguments.folder, _saved_report(arguments)
    allowed = report.allow(arguments.reason, by=arguments.by)
    # A gate on one table obeys its history alone. Any other obeys the saved report.
    needs_history = "period_start" in report.metadata
    if not needs_history:
        _check_plain_allow(report, lasting=arguments.lasting)
    try:
        if needs_history or saved_runs.history_of(folder, report):
            history, run = _run_of(folder, report)
            _record(history, run, "allowed", arguments)
            if (answered := read_run(history, run.run_id)) and answered.answer:
                allowed = replace(report, override=as_override(answered.answer))
    except ShiftguardError as error:
        if needs_history:
            raise
        screen.note(f"shiftguard: warning: the timeline will not show this. {error}")
    if Report.load(folder, rows=False).override != allowed.override:
        allowed.save(folder)


def _saved_report(arguments: Namespace) -> Report:
    folder = arguments.folder
    if arguments.runs or vars(arguments).get("all"):
        raise InputError(
            f"{shown(folder)} holds no history. Give the folder of a gate, or leave out --run "
            "and --all for the folder of one report."
        )
    report = Report.load(folder)
    if not is_saved(folder):
        raise InputError(f"{shown(folder)} is a file. Give the folder that holds it.")
    return report


def _run_of(folder: Location, report: Report) -> tuple[Location, Run]:
    """The history that records a saved report, and its run there."""
    if (recorded_in := saved_runs.history_of(folder, report)) is None:
        raise InputError(
            f"The report in {shown(folder)} is in no history, so nothing lists it as open. "
            "If it was recorded in one, give that folder and --run."
        )
    history, run_id = recorded_in
    run = read_run(history, run_id)
    if run is None or run.verdict is None or not saved_runs.is_report_of(run.verdict, report):
        raise InputError(
            f"The report in {shown(folder)} is not the last try of a run in {shown(history)}."
        )
    return history, run


def _answer_named(history: Location, decision: Decision, arguments: Namespace) -> None:
    """Each name is the start of a period, for a gate on one table, or a run's id or time."""
    status = read_gate(history, runs=0)
    unanswered = listed((run.run_id for run in reversed(_open_runs(status))), most=10)
    if not arguments.runs:
        raise InputError(f"Name the run with --run. The open ones are: {unanswered}.")
    gate = _reopened(history) if any(run.last_try.details for run in status.runs) else None
    answer = {"reason": arguments.reason, "by": arguments.by}
    for name in arguments.runs:
        time = _as_time(name)
        runs = [run for run in status.runs if run.run_id == name]
        runs = runs or [run for run in status.runs if run.time == time]
        if gate is not None and time is not None:  # A period may be held back and have no run.
            if decision == "allowed":
                gate.allow(name, **answer, lasting=arguments.lasting)
            else:
                gate.reject(name, **answer)
        elif runs:
            _record(history, max(runs, key=lambda run: run.last_try.recorded), decision, arguments)
        else:
            damage = "".join(f" {problem}" for problem in status.problems[:1])
            raise InputError(
                f"No run in {shown(history)} has the id or the time {name!r}. "
                f"The open ones are: {unanswered}.{damage}"
            )


def _as_time(name: str) -> datetime | None:
    with suppress(InputError):
        return as_utc(name)
    return None


def _reopened(history: Location) -> sg.Gate | None:
    """The gate on one table that wrote this history, as far as an answer needs it."""
    from shiftguard._monitoring.gate_records import read_records

    records = read_records(history)
    if records.calendar is None:
        return None
    count, unit = records.calendar.grid.step
    every = timedelta(seconds=count) if unit == "s" else f"{count}{unit}"
    return sg.Gate(files.follow(history, ".."), time=records.time, every=every, window=every)


def _open_runs(gate: Gate) -> list[Run]:
    """The unanswered runs that stopped a pipeline."""
    stopped = (run for run in gate.runs if run.last_try.flag == "stopped")
    return [run for run in stopped if run.status not in DECISIONS]


def _reject_all(gate: Gate, arguments: Namespace) -> int:
    reason, by, _ = signed(arguments.reason, arguments.by)
    runs = _open_runs(gate)
    for run in runs:
        _record(gate.history, run, "rejected", arguments)
    if failures := sum(item.unanswered for item in gate.open if item.run is None):
        record_event(gate.history, "rejected", run_id=None, reason=reason, by=by)
    return len(runs) + failures
