"""Histories of made-up runs."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from shiftguard import Policy, Report, record_run
from shiftguard._core.results.faults import Quarantine
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Reason
from shiftguard._gate.ledger import read_ledger
from shiftguard._gate.recording import record_verdict
from tests.report import reports

NOW = datetime.now(UTC)
PASS, BLOCK = reports.passing(), reports.bad_batch("The column `age` is gone, S3CRET.")


def blocked_for(*columns):
    problems = tuple(Reason("missing_columns", f"`{c}` is gone.", columns=(c,)) for c in columns)
    found = Findings(reference_rows=200, incoming_rows=200, problems=problems)
    return Report.from_findings(found, Policy())


def quarantined(column):
    reason = Reason("sentinel", f"`{column}` holds -9999.", columns=(column,))
    return replace(PASS, quarantine=Quarantine(4, 0.02, (reason,)))


def read_history(history):
    return [run for run in read_ledger(history).runs if run.verdict]


def save_run(history, report, folder, **run):
    record_verdict(history, report, folder=folder, save=True, **run)


def days_ago(days):
    return NOW - timedelta(days=days)


def add_gate(root, name, *daily, days_ago=0, save=False):
    """Records the reports on days that follow each other, as the operators lay them out.

    Each run's id is its age in days.
    """
    for age, report in reversed(list(enumerate(reversed(daily), days_ago))):
        folder = f"{root}/{name}/runs/day {age}:00"
        if save:
            report.save(folder)
        when = NOW - timedelta(days=age)
        record_run(f"{root}/{name}/history", report, run_id=str(age), time=when, folder=folder)
    return f"{root}/{name}/history"
