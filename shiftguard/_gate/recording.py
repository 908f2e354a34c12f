"""Record what happens at a gate. Python, the command line and Airflow all write through here."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from shiftguard._compare.policy.freshness import as_of_run
from shiftguard._core import files
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.phrases import without_cells
from shiftguard._core.results.faults import Mark
from shiftguard._core.results.features import Region
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.rewriting import rewritten
from shiftguard._core.results.verdict import Reason
from shiftguard._gate import markers, saved_runs
from shiftguard._gate.findings import Finding, findings_of
from shiftguard._gate.ledger import LOST, Ledger, Run, read_ledger, read_run
from shiftguard._gate.log import Event, Kind, OldRows, append, as_utc, list_events, run_key, stamp
from shiftguard._gate.status import DAMAGED
from shiftguard._gate.verdicts import about_gate, describe_verdict
from shiftguard._report.report import Report
from shiftguard._report.reruns import is_after_own_promotion
from shiftguard._report.signing import signed

if TYPE_CHECKING:
    from shiftguard._gate.calendar import Calendar

Decision = Literal["allowed", "rejected"]

#: A database's error can quote a whole query.
_MESSAGE_CHARACTERS = 2_000


def record_run(
    history: Location,
    report: Report,
    *,
    run_id: str,
    time: datetime | str | None = None,
    folder: Location | None = None,
) -> str:
    """Add a try of a run to the history folder, and return its file's location.

    Earlier tries stay on record. A try that met its own batch as the reference is not added.

    Args:
        history: The gate's folder of past runs.
        report: The run's report.
        run_id: Names the run, so that a retry is known as one.
        time: Places the run on the timeline. In a backfill, give the start of its data interval.
        folder: Where the report was saved, so that the timeline and the overview can link to it.

    Examples:
        >>> import tempfile, pandas as pd, shiftguard as sg
        >>> rows = pd.DataFrame({"x": [n % 7 for n in range(200)]})
        >>> report = sg.compare(rows, rows[:0])
        >>> with tempfile.TemporaryDirectory() as history:
        ...     _ = sg.record_run(history, report, run_id="a", time="2025-03-01")
        ...     sg.Replay.from_history(history).periods
        ('2025-03-01',)
    """
    event = record_verdict(history, report, run_id=run_id, time=time, folder=folder)
    return shown(join(history, event.name))


def record_verdict(
    history: Location,
    report: Report,
    *,
    run_id: str,
    time: datetime | str | None = None,
    folder: Location | None = None,
    save: bool = False,
    values: bool = True,
    findings: Sequence[Finding] | None = None,
    **fields: Any,
) -> Event:
    """`record_run`, with what a gate or an adapter knows besides.

    With `save`, the report is first saved in `folder`, where an earlier try's page is kept.
    `findings` default to the report's own, and `fields` are further fields of the event.
    """
    if not isinstance(run_id, str) or not run_id:
        raise InputError(f"run_id={run_id!r} must be text that names this run.")
    time = as_utc(time)
    earlier = read_run(history, run_id)
    last = earlier and earlier.verdict
    # A gate on one table promotes nothing, and takes its overrides from the history alone.
    has_fixed_reference = "memory" not in fields
    findings = tuple(findings_of(report, values=values) if findings is None else findings)
    report = report if values else report.without_values()
    if folder is not None:
        fields["saved_in"] = files.way_to(folder, history)
        if last:
            saved_runs.keep_earlier_page(last, folder, values=report.has_values)
        if save:
            report.save(folder)
    with suppress(InputError):  # The earlier report may be unreadable.
        if last and has_fixed_reference and is_after_own_promotion(last.report, report):
            return last
    fields = describe_verdict(report, findings) | fields
    event = Event(run_id=run_id, time=time, reference=_way_to_reference(history, report), **fields)
    event = append(history, event, rewritten(report, _without_rows))
    override = report.override
    known = earlier and earlier.subject.override_of(findings)
    if override and override != known and has_fixed_reference:
        allowed = Event(
            kind="allowed",
            run_id=run_id,
            time=time,
            recorded=as_utc(override.time),
            by=override.by,
            reason=override.reason,
            findings=findings,
        )
        append(history, allowed)
    if folder is not None:
        saved_runs.note_history(folder, report, history, run_id)
        saved_runs.refresh_pages(event)
    return event


def among_runs(
    history: Location,
    report: Report,
    *,
    run_id: str,
    time: datetime,
    folder: Location | None,
    fail_on: str,
    interval: tuple[datetime, datetime] | None = None,
) -> Report:
    """A fixed reference's report, judged also by the run before it and by earlier answers."""
    previous = previous_run(history, run_id, time)
    repeat = previous.report.batch_fingerprint if previous else None
    findings = as_of_run(report, interval=interval, previous_fingerprint=repeat)
    report = Report.from_findings(findings, report.policy)
    if earlier := read_run(history, run_id):
        report = replace(report, override=earlier.subject.override_of(findings_of(report, fail_on)))
    return report if folder is None else saved_runs.keep_override(report, folder, fail_on)


def record_answer(
    history: Location,
    kind: Decision,
    *,
    reason: str,
    by: str | None = None,
    run_id: str | None = None,
    start: Any = None,
    lasting: bool = False,
    old_rows: OldRows | None = None,
    findings: Sequence[Finding] | None = None,
) -> Run | None:
    """Record a person's answer to a run, or to the period of a table that begins at `start`.

    It is about `findings`, by default those that the ledger shows there now. If the log is
    damaged, an `allowed` answers only that: the gate goes on without what was lost.

    Returns:
        The run that was answered, if there is one.
    """
    reason, by, _ = signed(reason, by)
    if old_rows not in (None, "keep", "drop") or (old_rows and not lasting):
        raise InputError(f"old_rows={old_rows!r} must be 'keep' or 'drop', in a lasting answer.")
    ledger = markers.read_whole_ledger(history)
    answer: dict[str, Any]
    if not is_blind(ledger):
        run, answer = _addressed(history, ledger, kind, run_id, start)
        if findings is None:
            findings = ledger.shown_by(answer.get("period"), run, lasting=lasting)
        if ledger.calendar is None and lasting:
            raise InputError(
                "--lasting is for a gate on one table, as `shiftguard check` makes. This run was "
                "compared with a fixed reference: to make its change normal, `promote` its batch."
            )
        is_plain_pass = ledger.calendar is None and run and run.status == "pass" and not findings
        if is_plain_pass and kind == "allowed":
            raise InputError("That run is a pass: there is nothing to allow.")
        answer.update(lasting=lasting, old_rows=old_rows, findings=tuple(findings))
    elif kind == "allowed" and findings is None:
        run = None
        answer = {"run_id": None, "time": as_utc(None), "details": {LOST: sorted(ledger.damage)}}
    else:
        raise InputError(" ".join(damage_in(ledger)))
    event = append(history, Event(kind=kind, reason=reason, by=by, **answer))
    ledger.add(event)
    markers.mark(history, ledger)
    if run is not None:
        saved_runs.show_answer(run)
    saved_runs.refresh_pages(event)
    return run


def is_blind(ledger: Ledger) -> bool:
    """Whether damage may hide which rows are sound. Runs against a fixed reference stand alone."""
    is_fixed = ledger.calendar is None and any(run.verdict for run in ledger.by_id.values())
    return bool(ledger.damage) and not is_fixed


def damage_in(ledger: Ledger) -> tuple[str, str]:
    """What is wrong with a gate's memory, and the way on."""
    first, *more = ledger.damage.values()
    others = f" And {len(more):,} more." if more else ""
    return (
        f"{DAMAGED}, so it cannot tell which rows are sound. {first}{others}",
        "Restore the file from a backup. Or `allow` this run with a reason: the gate then goes on "
        "without it and audits its window, and you repeat any answer that was lost.",
    )


def calendar_of(ledger: Ledger, history: Location) -> Calendar:
    if ledger.calendar is None:
        raise InputError(f"{shown(history)} has checked no period yet. Run a check first.")
    return ledger.calendar


def period_run(ledger: Ledger, number: int, run_id: str | None = None) -> dict[str, Any]:
    """The id of a period's run, by default its latest or else its start, and that run's time."""
    calendar, latest = ledger.calendar, ledger[number].run
    assert calendar is not None
    own = calendar.name(number).replace(" ", "T").replace(":", "")
    run_id = run_id or (latest.run_id if latest else own)
    return {"run_id": run_id, "time": as_utc(calendar.start(number))}


def record_event(
    history: Location,
    kind: Kind,
    *,
    run_id: str | None,
    time: datetime | str | None = None,
    **fields: Any,
) -> Event:
    """Record an event as it is given. `time` is the run's, and defaults to its own."""
    if time is None and run_id is not None and (run := read_run(history, run_id)):
        time = run.time
    event = append(history, Event(kind=kind, run_id=run_id, time=as_utc(time), **fields))
    saved_runs.refresh_pages(event)
    return event


def record_error(
    history: Location,
    error: BaseException,
    *,
    run_id: str | None,
    time: datetime | str | None = None,
    values: bool = True,
    about: Mapping[str, Any] | None = None,
    link: str | None = None,
) -> Event:
    """Record a try that failed. With no `run_id`, any later verdict of the gate closes it.

    `about` may name the `gate`, its `dag_id` and its `task_id`, as a report's metadata does.
    """
    if isinstance(error, ShiftguardError):
        message = str(error)
        bare = without_cells(str(error))
    else:  # Another library's message may quote anything.
        name = type(error).__name__
        message, bare = f"{name}: {error}", f"{name} (its message may quote the data)"
    message, bare = (files.redact(text)[:_MESSAGE_CHARACTERS] for text in (message, bare))
    return record_event(
        history,
        "error",
        run_id=run_id,
        time=as_utc(time),
        reason=message if values else bare,
        reason_without_values=bare,
        flag="stopped",
        # Without digits, each day's missing file is the same fault.
        findings=(Finding("error " + re.sub(r"\d+", "", bare)),),
        about=about_gate(about or {}),
        link=link,
    )


@contextmanager
def recording_errors(history: Location, **facts: Any) -> Iterator[dict[str, Any]]:
    """Record any error that ends the block, and raise it.

    It takes `record_error`'s arguments, and gives them to the block, which may add to them.
    """
    try:
        yield facts
    except Exception as error:
        try:
            record_error(history, error, **facts)
        except ShiftguardError as failure:
            error.add_note(f"The history will not show this error. {failure}")
        raise


def _addressed(
    history: Location, ledger: Ledger, kind: Decision, run_id: str | None, start: Any
) -> tuple[Run | None, dict[str, Any]]:
    """The run that an answer is for, if it has one, and the fields of the event that name it."""
    if start is not None:
        calendar = calendar_of(ledger, history)
        number = calendar.period_starting(start)
        period = ledger[number]
        if kind == "allowed" and not (period.run or period.rows.judged or period.is_rejected):
            name = calendar.name(number)
            raise InputError(f"The period {name} has no verdict to allow. Check it first.")
        return period.run, period_run(ledger, number) | {"period": number}
    run = ledger.by_id.get(run_id or "")
    if run is None:
        raise InputError(f"No run {run_id!r} is recorded in {shown(history)}.")
    if kind == "allowed" and run.last_try.kind == "error":
        raise InputError(
            f"The last try of the run {run_id!r} ended in an error, so there is no verdict to "
            f"allow. Run it again, or reject it. The error: {run.last_try.reason}"
        )
    return run, {"run_id": run_id, "time": run.time}


def previous_run(history: Location, run_id: str, before: datetime) -> Run | None:
    """The latest run but this one that is no later than `before`, and has a readable verdict."""
    moment, own = as_utc(before), run_key(run_id)
    verdicts = [x for x in list_events(history) if x.kind == "verdict" and x.run_key != own]
    stamps = {each.run_key: each.stamp for each in verdicts}
    latest = max((each for each in stamps.values() if each <= stamp(moment)), default=None)
    # A name gives only the second, so each run of the last one is read.
    runs = read_ledger(history, [each for each in verdicts if stamps[each.run_key] == latest]).runs
    return next((run for run in reversed(runs) if run.time <= moment), None)


def _without_rows(part: Any) -> Any:
    """A history is never pruned, so it keeps no rows, plots or texts."""
    if isinstance(part, Reason | Mark):
        return replace(part, evidence=None)
    if isinstance(part, Region):
        return replace(part, examples=())
    return replace(part, profiles=(), texts=()) if isinstance(part, Findings) else part


def _way_to_reference(history: Location, report: Report) -> str | None:
    name = report.tables["reference"].name if "reference" in report.tables else None
    store = shown(history).rpartition("://")[0]
    if not name or "#" in name or name.rpartition("://")[0] != store:
        return None
    with suppress(InputError):  # A query's name is no path.
        return files.relative(name, history)
    return None
