"""Where each run stands and why, and the stretches of runs that stopped the pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from shiftguard._core.phrases import quoted
from shiftguard._core.results.verdict import Action
from shiftguard._report.report import Report
from shiftguard._report.timeline.periods import (
    Periods,
    with_or_without_values,
)
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.outline import Entry
from shiftguard._report.wording.sections.features import changed_columns

#: The reasons whose messages are too long for a table. Their first column says more in less.
_TOLD_BY_COLUMN = {
    "shift": "The data shifted, most in",
    "missing_support": "The reference lacks rows like some of these, in",
}
#: How each state ends a sentence about a run.
STATES = {
    "pass": "passed",
    "reweight": "calls for weights",
    "update": "calls for a new model",
    "block": "was blocked",
    "error": "could not be checked",
    "waiting": "waits for an answer",
    "rejected": "was rejected",
    "timed out": "got no answer in time",
    "allowed": "was allowed",
    "promoted": "became the reference",
}
TRIES = (*map(str, Action), "error")
STOPPED = ("block", "error", "waiting", "rejected", "timed out")


def outcome(report: Report) -> str:
    """The action, or "allowed" where a person let the run through."""
    return "allowed" if report.override is not None else str(report.verdict.action)


def cause(report: Report, *, values: bool) -> str:
    """In a line, why a run did not simply pass, and who let it through."""
    allowed = "" if report.override is None else str(report.override)
    if report.verdict.action == Action.PASS:
        return allowed
    report = with_or_without_values(report, values)
    reason = report.verdict.reasons[0]
    why = reason.message
    if reason.code in _TOLD_BY_COLUMN:
        for column in [c for c in changed_columns(report) if c.name in reason.columns][:1]:
            why = f"{_TOLD_BY_COLUMN[reason.code]} {quoted(column.name)}: {column.description}."
    return f"{why} {allowed}".rstrip()


def entries_of(
    replay: Periods, labels: dict[str, str], values: bool, links: Sequence[str | None]
) -> list[Entry]:
    periods = zip(replay.periods, replay.reports, links or [None] * len(labels), strict=True)
    return [
        Entry(labels[period], outcome(report), cause(report, values=values), link)
        for period, report, link in periods
    ]


def standing(events: Sequence[Entry]) -> list[Entry]:
    """Where each period stands. An answer keeps the cause and the link of the try that it is to."""
    latest: dict[str, Entry] = {}
    tries: dict[str, Entry] = {}
    for event in events:
        latest[event.period] = event
        if event.state in TRIES:
            tries[event.period] = event
        elif tried := tries.get(event.period):
            text = event.text if tried.text in event.text else f"{tried.text} {event.text}"
            latest[event.period] = replace(event, text=text, link=event.link or tried.link)
    return list(latest.values())


def stretches_of(runs: Sequence[Entry]) -> list[list[Entry]]:
    """Each unbroken series of runs that stopped the pipeline."""
    grouped = groupby(runs, lambda run: run.state in STOPPED)
    return [list(stretch) for is_stopped, stretch in grouped if is_stopped]


def told(stretch: Sequence[Entry]) -> str:
    first, last = (printable(run.period, 40) for run in (stretch[0], stretch[-1]))
    if len(stretch) == 1:
        return f"{first} {STATES[stretch[0].state]}. {stretch[0].text}"
    return f"{len(stretch):,} in a row were stopped, from {first} to {last}. {stretch[0].text}"
