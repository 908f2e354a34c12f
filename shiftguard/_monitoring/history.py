"""Record what happens at a gate. Python, the command line and Airflow all write through here."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, TypeVar

from shiftguard._core import files
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.phrases import without_cells
from shiftguard._core.results.findings import Segment
from shiftguard._core.results.verdict import Reason
from shiftguard._monitoring import saved_runs
from shiftguard._monitoring.events import (
    Event,
    Kind,
    about_gate,
    append,
    as_utc,
    describe_verdict,
    read_events,
    verdict_in_a_line,
)
from shiftguard._monitoring.runs import Run, labels, previous_run, read_history, read_run
from shiftguard._report.report import Report
from shiftguard._report.reruns import is_after_own_promotion
from shiftguard._report.signing import signed

__all__ = [
    "Event",
    "Run",
    "as_utc",
    "labels",
    "previous_run",
    "read_events",
    "read_history",
    "read_run",
    "record_answer",
    "record_error",
    "record_event",
    "record_run",
    "record_verdict",
    "recording_errors",
    "save_run",
]

#: A database's error can quote a whole query.
_MESSAGE_CHARACTERS = 2_000
_Judged = TypeVar("_Judged", Report, Segment)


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
    fail_on: str | None = None,
    link: str | None = None,
    details: Mapping[str, Any] | None = None,
) -> Event:
    """`record_run`, with what a gate or an adapter knows besides.

    The report must already be without values if the history may hold none. `fail_on` defaults
    to that in the report's metadata, or else to `block`.
    """
    if not isinstance(run_id, str) or not run_id:
        raise InputError(f"run_id={run_id!r} must be text that names this run.")
    moment, earlier = as_utc(time), read_run(history, run_id)
    # A gate with a memory in `details` has no fixed reference, and needs every verdict.
    if earlier and earlier.verdict and details is None:
        with suppress(InputError):
            if is_after_own_promotion(earlier.verdict.report, report):
                return earlier.verdict
    if folder is not None:
        saved_runs.keep_earlier_page(earlier, folder, values=report.has_values)
    event = Event(
        kind="verdict",
        run_id=run_id,
        time=moment,
        recorded=as_utc(None),
        link=link,
        details=details or {},
        saved_in=None if folder is None else files.way_to(folder, history),
        reference=_way_to_reference(history, report),
        reason_without_values=verdict_in_a_line(report, values=False),
        **describe_verdict(report, fail_on),
    )
    event = append(history, event, _without_rows(report))
    if (override := report.override) is not None:
        allowed = Event(
            kind="allowed",
            run_id=run_id,
            time=moment,
            recorded=as_utc(override.time),
            by=override.by,
            reason=override.reason,
        )
        append(history, allowed)
    if folder is not None:
        saved_runs.note_history(folder, report, history, run_id)
    return event


def save_run(
    history: Location, report: Report, folder: Location, *, run_id: str, **more: Any
) -> dict[str, str | None]:
    """Save the report and record its verdict. An earlier try's page is kept, with its charts.

    Takes the arguments of `record_verdict`, and returns what `Report.save` does.
    """
    saved_runs.keep_earlier_page(read_run(history, run_id), folder, values=report.has_values)
    saved = report.save(folder)
    record_verdict(history, report, run_id=run_id, folder=folder, **more)
    return saved


def record_answer(
    history: Location,
    kind: Literal["allowed", "rejected"],
    *,
    run_id: str,
    reason: str,
    by: str | None = None,
    lasting: bool = False,
    link: str | None = None,
    details: Mapping[str, Any] | None = None,
) -> Event:
    """Record a person's answer to a run's last try, and show it in that try's saved report."""
    reason, by, _ = signed(reason, by)
    if (run := read_run(history, run_id)) is None:
        raise InputError(f"No run {run_id!r} is recorded in {shown(history)}.")
    if kind == "allowed" and run.last_try.kind == "error":
        raise InputError(
            f"The last try of the run {run_id!r} ended in an error, so there is no verdict to "
            f"allow. Run it again, or reject it. The error: {run.last_try.reason}"
        )
    facts: dict[str, Any] = {"by": by, "reason": reason, "lasting": lasting, "link": link}
    answer = record_event(history, kind, run_id=run_id, time=run.time, details=details, **facts)
    saved_runs.show_answer(run, answer)
    return answer


def record_event(
    history: Location,
    kind: Kind,
    *,
    run_id: str | None,
    time: datetime | str | None = None,
    by: str | None = None,
    reason: str = "",
    lasting: bool = False,
    link: str | None = None,
    details: Mapping[str, Any] | None = None,
) -> Event:
    """Record anything but a try, as it is given. `time` is the run's, and defaults to its own."""
    if time is None and run_id is not None and (run := read_run(history, run_id)):
        time = run.time
    event = Event(
        kind=kind,
        run_id=run_id,
        time=as_utc(time),
        recorded=as_utc(None),
        by=by,
        reason=reason,
        lasting=lasting,
        link=link,
        details=details or {},
    )
    return append(history, event)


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
        message, bare = str(error), without_cells(str(error))
    else:  # Another library's message may quote anything.
        name = type(error).__name__
        message, bare = f"{name}: {error}", f"{name} (its message may quote the data)"
    message, bare = (files.redact(text)[:_MESSAGE_CHARACTERS] for text in (message, bare))
    event = Event(
        kind="error",
        run_id=run_id,
        time=as_utc(time),
        recorded=as_utc(None),
        reason=message if values else bare,
        reason_without_values=bare,
        flag="stopped",
        # Without digits, each day's missing file is the same fault.
        findings=["error " + re.sub(r"\d+", "", bare)],
        about=about_gate(about or {}),
        link=link,
    )
    return append(history, event)


@contextmanager
def recording_errors(history: Location, **facts: Any) -> Iterator[None]:
    """Record any error that ends the block, and raise it. Takes `record_error`'s arguments."""
    try:
        yield
    except Exception as error:
        try:
            record_error(history, error, **facts)
        except ShiftguardError as failure:
            error.add_note(f"The history will not show this error. {failure}")
        raise


def _without_rows(findings: _Judged) -> _Judged:
    """A history is never pruned, so it keeps no rows, plots or texts."""
    support = findings.support
    if support is not None:
        regions = tuple(replace(region, examples=()) for region in support.regions)
        support = replace(support, regions=regions)
    verdict = replace(findings.verdict, reasons=_without_evidence(findings.verdict.reasons))
    quarantine = findings.quarantine
    if quarantine is not None:
        quarantine = replace(quarantine, reasons=_without_evidence(quarantine.reasons))
    return replace(
        findings,
        verdict=verdict,
        problems=_without_evidence(findings.problems),
        marks=tuple(replace(mark, evidence=None) for mark in findings.marks),
        quarantine=quarantine,
        support=support,
        by_segment=tuple(map(_without_rows, findings.by_segment)),
        profiles=(),
        texts=(),
    )


def _without_evidence(reasons: tuple[Reason, ...]) -> tuple[Reason, ...]:
    return tuple(replace(reason, evidence=None) for reason in reasons)


def _way_to_reference(history: Location, report: Report) -> str | None:
    name = report.tables["reference"].name if "reference" in report.tables else None
    store = shown(history).rpartition("://")[0]
    if not name or "#" in name or name.rpartition("://")[0] != store:
        return None
    with suppress(InputError):  # A query's name is no path.
        return files.relative(name, history)
    return None
