"""What a report is about: its gate, its run, its interval and its two tables.

The tables come from the comparison. The rest is in `metadata`, which may hold any JSON value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from shiftguard._core.durations import DAY
from shiftguard._core.files import redact
from shiftguard._core.phrases import quoted
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import printable

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PERIOD = ("period_start", "period_end")
_NAME_CHARACTERS = 200
#: A reference that changes this often, and before most runs, rolls: nobody promoted it.
_ROLLING_CHANGES = 3


def about(report: ReportData) -> list[tuple[str, str]]:
    """A label and a text for each fact that is known of the run."""
    facts = report.metadata
    task = ".".join(str(facts[name]) for name in ("dag_id", "task_id") if name in facts)
    gate = facts.get("gate") or task
    known = {
        "Gate": gate and quoted(gate, _NAME_CHARACTERS),
        "Run": facts.get("run_id") and quoted(facts["run_id"]),
        "Interval": _interval(facts.get("interval") or [facts.get(end) for end in _PERIOD]),
    }
    return [(label, text) for label, text in known.items() if text]


def sources(report: ReportData) -> list[tuple[str, str]]:
    """The same for the two tables."""
    known = {side.title(): _table(report, side) for side in ("reference", "incoming")}
    return [(label, text) for label, text in known.items() if text]


def batch_dates(report: ReportData) -> str:
    """The batch's first and last day, with the times of day where it lies within one."""
    if (dates := report.dates) is None or not dates.are_timestamps:
        return ""
    try:
        ends = dates.first, dates.last or dates.first
        first, last = (_EPOCH + timedelta(seconds=each) for each in ends)
    except OverflowError:  # A broken date may lie outside any calendar.
        return ""
    if first.date() != last.date():
        return f"{first:%Y-%m-%d} to {last:%Y-%m-%d}"
    is_whole_day = dates.end - dates.first > DAY / 2
    return f"{first:%Y-%m-%d}" + ("" if is_whole_day else f" {first:%H:%M} to {last:%H:%M}")


def links(report: ReportData) -> dict[str, str]:
    """The pages that the report leads to, by their labels."""
    given = report.metadata.get("links")
    pairs = given.items() if isinstance(given, Mapping) else ()
    return {printable(label, 60): address for label, address in pairs if isinstance(address, str)}


def reference_version(report: ReportData) -> str | None:
    return _version(report, "reference") or report.metadata.get("reference_fingerprint")


def has_new_reference(earlier: ReportData, later: ReportData) -> bool:
    """Whether the reference is known to have changed between two runs of one gate."""
    # Runs that the first release recorded have a fingerprint and no version.
    for first, second in (
        [_version(each, "reference") for each in (earlier, later)],
        [each.metadata.get("reference_fingerprint") for each in (earlier, later)],
    ):
        if first and second:
            return bool(first != second)
    # A batch that could not be compared may leave both unknown.
    promotion = later.metadata.get("promotion")
    return promotion is not None and promotion != earlier.metadata.get("promotion")


def promotions(reports: Sequence[ReportData]) -> list[int]:
    """The position of each run that was the first on a new reference."""
    if any("window" in report.metadata for report in reports):  # A gate's reference rolls.
        return []
    changes, known = [], 0
    for place, report in enumerate(reports):
        if has_new_reference(reports[known], report):
            changes.append(place)
        if reference_version(report) or place in changes[-1:]:
            known = place
    is_rolling = len(changes) >= _ROLLING_CHANGES and len(changes) > (len(reports) - 1) / 2
    return [] if is_rolling else changes


def describe_promotion(report: ReportData) -> str:
    """How this run's reference came to be, for the first run that had it."""
    record = report.metadata.get("promotion")
    if not isinstance(record, Mapping):
        return "A new reference from here on."
    by = f" by {record['by']}" if record.get("by") else ""
    return f"A new reference, promoted{by} at {record.get('time')}: {record.get('reason')}"


def _version(report: ReportData, side: str) -> str | None:
    return report.tables[side].version if side in report.tables else None


def _table(report: ReportData, side: str) -> str:
    table = report.tables.get(side)
    version = _version(report, side)
    name = report.metadata.get(side) or (table.name if table else None)
    if isinstance(name, Mapping):  # A table or a query behind an Airflow connection.
        name = f"{name.get('conn_id')}: {name.get('table') or name.get('query')}"
    parts = [
        name and quoted(redact(str(name)), _NAME_CHARACTERS),
        version and f"version {quoted(version)}",
    ]
    return ", ".join(filter(None, parts))


def _interval(interval: Any) -> str:
    ends = interval if isinstance(interval, list) else [interval]
    return " to ".join(dict.fromkeys(short_time(str(end)) for end in ends if end))


def short_time(time: str) -> str:
    """An ISO 8601 time without the zeros that say nothing."""
    return time.replace("T00:00:00+00:00", "").removesuffix("T00:00:00").replace("+00:00", " UTC")
