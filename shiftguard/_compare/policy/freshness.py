"""Whether a batch is the one that this run should have been given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from shiftguard._compare.policy.limits import Limits
from shiftguard._core.durations import duration
from shiftguard._core.phrases import number
from shiftguard._core.results.faults import Lag
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Reason

AnyFindings = TypeVar("AnyFindings", bound=Findings)


def as_of_run(
    findings: AnyFindings,
    *,
    interval: tuple[datetime, datetime] | None = None,
    previous_fingerprint: str | None = None,
) -> AnyFindings:
    """The findings, with what only a scheduler or a history knows. Judge them again afterwards.

    The interval is the run's own and never the clock's, so a backfill is as fresh as any run.
    """
    lags, problems, dates = findings.lags, findings.problems, findings.dates
    if interval is not None and interval[0] < interval[1] and dates and dates.are_timestamps:
        start, end = (moment.timestamp() for moment in interval)
        if dates.end <= start:
            # Counted in whole intervals, so that yesterday's rows are one day late at any hour.
            late = (start - dates.end) // (end - start) + 1
            lags += (Lag("interval", min(late * (end - start), start - dates.first)),)
        elif dates.first >= end:
            lags += (Lag("interval", start - dates.first),)
    is_repeat = findings.batch_fingerprint == previous_fingerprint
    if is_repeat and previous_fingerprint is not None and findings.incoming_rows:
        message = "The batch holds the very rows that the previous run was given."
        problems += (Reason("repeated_batch", message),)
    return replace(findings, lags=lags, problems=problems)


def stale(policy: Limits, findings: Findings) -> Iterator[Reason]:
    for lag in findings.lags:
        if 0 <= lag.behind <= policy.max_lag:
            continue
        say = duration if lag.is_in_seconds else number
        if lag.against == "reference":
            where = f"ends {say(lag.behind)} before the reference begins"
        elif lag.behind > 0:
            where = f"lags the run's data interval by {say(lag.behind)}"
        else:
            where = f"is {say(-lag.behind)} ahead of the run's data interval"
        allowed = f" The policy allows a lag of {say(policy.max_lag)}." if policy.max_lag else ""
        yield Reason("stale", f"The batch {where}.{allowed}", lag.behind, policy.max_lag)
