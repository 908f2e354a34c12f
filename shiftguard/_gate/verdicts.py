"""The fields of a verdict's event that follow from its report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shiftguard._core.phrases import counted
from shiftguard._gate.findings import Finding
from shiftguard._report.report import Report
from shiftguard._report.timeline.runs import cause

#: The keys of a report's metadata that say which gate it belongs to, and where it is shown.
_ABOUT = ("gate", "dag_id", "task_id", "url")
_FLAGS = {"stop": "stopped", "aside": "quarantine", "notice": "notice"}


def describe_verdict(report: Report, findings: Sequence[Finding]) -> dict[str, Any]:
    why = _in_a_line(report)
    return {
        "kind": "verdict",
        "action": str(report.verdict.action),
        "flag": _FLAGS[findings[0].effect] if findings else None,
        "findings": tuple(findings),
        "reason": why,
        "reason_without_values": why and _in_a_line(report.without_values()),
        "about": about_gate(report.metadata),
    }


def about_gate(facts: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(facts[name]) for name in _ABOUT if facts.get(name)}


def _in_a_line(report: Report) -> str:
    """Why a run did not simply pass, whether or not it was allowed."""
    why = cause(replace(report, override=None))
    quarantine = report.quarantine
    if why or quarantine is None:
        return why
    first = "".join(reason.message for reason in quarantine.reasons[:1])
    return f"{counted(quarantine.rows, 'row')} set aside. {first}"
