"""The fields of a verdict's event that follow from its report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shiftguard._core.phrases import counted
from shiftguard._gate.findings import Finding
from shiftguard._report.report import Report
from shiftguard._report.timeline import cause

#: The keys of a report's metadata that say which gate it belongs to, and where it is shown.
_ABOUT = ("gate", "dag_id", "task_id", "url")
_FLAGS = {"stop": "stopped", "aside": "quarantine", "notice": "notice"}


def describe_verdict(report: Report, findings: Sequence[Finding]) -> dict[str, Any]:
    return {
        "kind": "verdict",
        "action": str(report.verdict.action),
        "flag": _FLAGS[findings[0].effect] if findings else None,
        "findings": tuple(findings),
        "reason": _in_a_line(report, values=True),
        "reason_without_values": _in_a_line(report, values=False),
        "about": about_gate(report.metadata),
    }


def about_gate(facts: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(facts[name]) for name in _ABOUT if facts.get(name)}


def _in_a_line(report: Report, *, values: bool) -> str:
    """Why a run did not simply pass, whether or not it was allowed."""
    why = cause(replace(report, override=None), values=values)
    if (quarantine := report.quarantine) is None or why:
        return why
    if not values:
        quarantine = report.without_values().quarantine or quarantine
    first = "".join(reason.message for reason in quarantine.reasons[:1])
    return f"{counted(quarantine.rows, 'row')} set aside. {first}"
