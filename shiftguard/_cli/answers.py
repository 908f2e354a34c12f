"""The commands by which a person answers a run: `allow` and `reject`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from typing import Any

from shiftguard._cli import screen
from shiftguard._core.errors import InputError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.phrases import counted, listed
from shiftguard._gate import saved_runs
from shiftguard._gate.items import Case, open_items
from shiftguard._gate.ledger import Ledger, leaves_old_rows
from shiftguard._gate.log import as_utc, list_events
from shiftguard._gate.markers import read_whole_ledger
from shiftguard._gate.recording import Decision, is_blind, record_answer, record_event
from shiftguard._report.report import Report
from shiftguard._report.signing import signed
from shiftguard._report.store.storage import is_saved


def allow(arguments: Namespace) -> None:
    history = history_in(arguments.folder)
    if history is None:
        history = _answer_report("allowed", arguments)
    elif is_blind(read_whole_ledger(history)):
        _record(history, "allowed", arguments)
        screen.write("The gate goes on without what it lost. Its next check audits the window.")
        return
    else:
        _answer_named(history, "allowed", arguments)
    later = "Later runs are not affected."
    if arguments.lasting and history:
        later = "Later periods that show the same will pass."
        changes = read_whole_ledger(history).changes
        if any(x.answer.old_rows is None and leaves_old_rows(x.finding) for x in changes):
            screen.note(
                "shiftguard: warning: earlier rows are in the old unit, type or code. Convert them "
                "in the table, or repeat this with --old-rows drop or --old-rows keep."
            )
    screen.write(f"Allowed. The verdict stays on record with your reason. {later}")


def reject(arguments: Namespace) -> None:
    history = history_in(arguments.folder)
    closed = len(arguments.runs or [None])
    if history is None:
        _answer_report("rejected", arguments)
    elif arguments.all:
        closed = _reject_all(history, arguments)
    else:
        _answer_named(history, "rejected", arguments)
    screen.write(f"Rejected {counted(closed, 'run')}, with your reason on record.")


def history_in(folder: str) -> Location | None:
    """The history of the gate in this folder, or the folder if it is one. None if it is neither."""
    if is_saved(folder):
        return None
    return next(filter(list_events, (join(folder, "history"), folder)), None)


def _record(history: Location, decision: Decision, arguments: Namespace, **which: Any) -> None:
    answer = {name: getattr(arguments, name) for name in ("reason", "by", "lasting", "old_rows")}
    record_answer(history, decision, **answer, **which)


def _answer_report(decision: Decision, arguments: Namespace) -> Location | None:
    """Answer the run whose report is saved in the folder. Gives its history, if it has one."""
    folder = arguments.folder
    if arguments.runs or arguments.all:
        raise InputError(
            f"{shown(folder)} holds no history. Give the folder of a gate, or leave out --run "
            "and --all for the folder of one report."
        )
    report = Report.load(folder)
    if not is_saved(folder):
        raise InputError(f"{shown(folder)} is a file. Give the folder that holds it.")
    if decision == "rejected" or saved_runs.history_of(folder, report):
        run, _ = saved_runs.run_of(folder, report)
        _record(run.last_try.history, decision, arguments, run_id=run.run_id)
        return run.last_try.history
    if arguments.lasting:
        raise InputError("--lasting is for a gate on one table. Here, `promote` the batch.")
    if report.verdict.action == "pass" and report.quarantine is None:
        raise InputError("That run is a pass: there is nothing to allow.")
    report.allow(arguments.reason, by=arguments.by).save(folder)
    return None


def _answer_named(history: Location, decision: Decision, arguments: Namespace) -> None:
    """Each name is the start of a period, for a gate on one table, or a run's id or time."""
    ledger = read_whole_ledger(history)
    names = listed(dict.fromkeys(each.name for each in _open_cases(ledger) if each.name), most=10)
    if not arguments.runs:
        raise InputError(f"Name the run with --run. The open ones are: {names}.")
    for name in arguments.runs:
        time, run = None, ledger.by_id.get(name)
        with suppress(InputError):
            time = as_utc(name)
        runs = [run] if run else [each for each in ledger.runs if each.time == time]
        has_failed = run is not None and run.last_try.kind == "error" and decision == "rejected"
        if ledger.calendar is not None and time is not None and not has_failed:
            from shiftguard._gate.calendar import parse_start  # Other commands need no pandas.

            _record(history, decision, arguments, start=parse_start(name))
        elif runs:
            latest = max(runs, key=lambda run: run.last_try.recorded)
            _record(history, decision, arguments, run_id=latest.run_id)
        else:
            damage = "".join(f" {each}" for each in list(ledger.damage.values())[:1])
            raise InputError(
                f"No run in {shown(history)} has the id or the time {name!r}. "
                f"The open ones are: {names}.{damage}"
            )


def _open_cases(ledger: Ledger) -> list[Case]:
    """Those that stopped a run or hold a period back, the latest first."""
    items = [each for each in open_items(ledger) if each.state not in ("notice", "quarantine")]
    return [case for item in items for case in reversed(item.open)]


def _reject_all(history: Location, arguments: Namespace) -> int:
    reason, by, _ = signed(arguments.reason, arguments.by)
    ledger = read_whole_ledger(history)
    cases = _open_cases(ledger)
    for case in cases:
        if case.state in ("held back", "broken labels"):
            _record(history, "rejected", arguments, start=case.time)
        elif case.run is not None:
            _record(history, "rejected", arguments, run_id=case.run.run_id)
    if ledger.failures:
        record_event(history, "rejected", run_id=None, reason=reason, by=by)
    return len(cases)
