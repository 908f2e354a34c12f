"""Sends a check's figures to wherever Airflow sends its own metrics."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from shiftguard.airflow._sdk import Stats

if TYPE_CHECKING:
    from shiftguard._report.report import Report
    from shiftguard.airflow._run import GateRun


def emit_metrics(run: GateRun, report: Report) -> None:
    # Plain StatsD has no tags, so the gate is in the name, as it is in Airflow's own metrics.
    gate = ".".join(_safe(part).replace(".", "_") for part in run.path)
    tags = {"dag_id": run.dag_id, "task_id": run.task_id}
    Stats.incr(f"shiftguard.{gate}.actions.{report.verdict.action}", tags=tags)
    for name, value in report.metrics().items():
        Stats.gauge(f"shiftguard.{gate}.{_safe(name)}", value, tags=tags)


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)
