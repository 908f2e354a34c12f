"""Keep the folder of a run's saved report in step with its history."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from shiftguard._core import files
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._gate.findings import findings_of, unanswered
from shiftguard._gate.items import OpenItem, open_items
from shiftguard._gate.ledger import Ledger, Run, kept_page, ledger_of, read_ledger
from shiftguard._gate.log import Event, list_events, read_events, stamp
from shiftguard._gate.status import status_of
from shiftguard._report.forms.page import report_html, with_navigation
from shiftguard._report.report import Report
from shiftguard._report.reruns import earlier_try, findings_digest
from shiftguard._report.store.attachments import PAGE
from shiftguard._report.store.storage import is_saved
from shiftguard._report.wording.outline import Links, RunStatus

#: Lies beside a saved report, and names its history and its run.
NOTE = ".shiftguard-run.json"
KEPT_PAGE = re.compile(r"report-try-[0-9a-f]{8}\.html")


def note_history(folder: Location, report: Report, history: Location, run_id: str) -> None:
    """Leave a note beside a saved report, unless it already leads to its run."""
    known = history_of(folder, report)
    is_known = known and known[1] == run_id and files.is_same_place(known[0], history)
    if not is_known and is_saved(folder):
        way = files.way_to(history, folder)
        files.write_json(join(folder, NOTE), {"history": way, "run_id": run_id})


def history_of(folder: Location, report: Report) -> tuple[Location, str] | None:
    """The history that a saved report was recorded in, and the id of its run there."""
    if files.exists(join(folder, NOTE)):
        with suppress(InputError, KeyError, TypeError):
            note = files.read_json(join(folder, NOTE))
            return files.follow(folder, note["history"]), str(note["run_id"])
    facts = report.metadata
    run_id = str(facts.get("run_id"))
    if "dag_id" in facts or "period_start" in facts:  # Saved to GATE/runs/RUN.
        return files.follow(folder, "../../history"), run_id
    return (facts["history"], run_id) if isinstance(facts.get("history"), str) else None


def run_of(folder: Location, report: Report) -> tuple[Run, Ledger]:
    """The run whose last verdict a saved report is, and the ledger of its history."""
    recorded_in = history_of(folder, report)
    if recorded_in is None:
        raise InputError(
            f"The report in {shown(folder)} is in no history, so nothing lists it as open. "
            "If it was recorded in one, give that folder and --run."
        )
    history, run_id = recorded_in
    ledger = read_ledger(history)
    run = ledger.by_id.get(run_id)
    if not (run and run.verdict and is_report_of(run.verdict, report)):
        raise InputError(
            f"The report in {shown(folder)} is not the last try of a run in {shown(history)}."
        )
    return run, ledger


def is_report_of(verdict: Event, report: Report) -> bool:
    """Whether a saved report is that try's, and not one that was saved over it."""
    is_same_run = report.metadata.get("run_id") == verdict.report.metadata.get("run_id")
    return is_same_run and findings_digest(report) == findings_digest(verdict.report)


def whole_report(run: Run) -> Report:
    """The run's report, with its rows and its weight function if its files are still there."""
    return replace(_saved_report(run.verdict, rows=True) or run.report, override=run.override)


def show_answer(run: Run) -> None:
    """Put an override on the run's saved report, or take it off after a rejection."""
    saved = _saved_report(run.verdict, rows=True)
    if saved and saved.override != run.override:
        replace(saved, override=run.override).save(run.verdict.folder)  # type: ignore[union-attr,arg-type]


def keep_override(report: Report, folder: Location, fail_on: str = "block") -> Report:
    """An override that was saved with an earlier try's report stays, if it covers this try.

    Only a repeat of that very run counts, since tomorrow's empty batch looks just like today's.
    """
    saved = earlier_try(report, folder)
    if saved is None or report.holds(fail_on):
        return report
    found = findings_of(report if saved.has_values else report.without_values(), fail_on)
    is_covered = not unanswered(found, findings_of(saved, fail_on))
    return replace(report, override=saved.override) if is_covered else report


def keep_earlier_page(verdict: Event, folder: Location, *, values: bool) -> None:
    """Keep the page of a try, if the next try of its run is about to be saved over it."""
    kept = join(folder, kept_page(verdict))
    is_in_the_way = verdict.folder and files.is_same_place(folder, verdict.folder)
    if is_in_the_way and is_saved(folder) and not files.exists(kept):
        with suppress(ShiftguardError):  # Losing an old page must not fail the new try.
            files.write_bytes(kept, _superseded_page(verdict, None, values).encode())


def refresh_pages(event: Event) -> None:
    """Rewrite the page of each saved report whose status this new event has changed."""
    with suppress(ShiftguardError):  # The history is the record, and a page only shows it.
        listed = list_events(event.history)
        is_only_try = sum(each.stamp == stamp(event.time) for each in listed) == 1
        if event.kind == "verdict" and event.flag is None and is_only_try:
            return
        events = read_events(event.history, listed)[0]
        earlier = ledger_of(each for each in events if each.name != event.name)
        items = open_items(earlier)
        before = {run.verdict: status_of(run, items, values=True) for run in earlier.runs}
        ledger = ledger_of(events)
        items = open_items(ledger)
        for run in ledger.runs:
            status = status_of(run, items, values=True)
            verdict = run.verdict
            if verdict and verdict.folder and status != before.get(verdict, RunStatus()):
                page = _current_page(run, items, None, values=True)
                if page is not None:
                    files.write_bytes(join(verdict.folder, PAGE), page.encode())


def page_of(
    run: Run, verdict: Event, items: Sequence[OpenItem], nav: Links, *, values: bool
) -> str | None:
    """A try's page as it stands now, with these links. None if its report is gone."""
    is_latest = verdict is run.verdict
    name = run.page(verdict)
    is_plain = not verdict.flag and status_of(run, items, values=False) == RunStatus()
    if is_latest and not (is_plain and values):
        return _current_page(run, items, nav, values=values)
    # A plain pass is shown as it was stored, which is many times quicker than writing it anew.
    stored = verdict.folder and files.read_many(verdict.folder, [name])[0]
    if not isinstance(stored, bytes):
        return None
    if not is_latest and (name == PAGE or not values):
        return _superseded_page(verdict, nav, values)
    return with_navigation(stored.decode(), nav)


def _current_page(
    run: Run, items: Sequence[OpenItem], nav: Links | None, *, values: bool
) -> str | None:
    report = _saved_report(run.verdict)
    if report is None:
        return None
    status = status_of(run, items, values=values and report.has_values)
    return report_html(report if values else report.without_values(), nav=nav, status=status)


def _superseded_page(verdict: Event, nav: Links | None, values: bool) -> str:
    status = RunStatus("superseded", f"The run {verdict.run_id} was tried again.")
    report = _saved_report(verdict) or verdict.report
    return report_html(report if values else report.without_values(), nav=nav, status=status)


def _saved_report(verdict: Event | None, *, rows: bool = False) -> Report | None:
    """None if it was never saved, or was pruned, replaced or damaged."""
    with suppress(ShiftguardError):
        if verdict and verdict.folder:
            report = Report.load(verdict.folder, rows=rows)
            return report if is_report_of(verdict, report) else None
    return None
