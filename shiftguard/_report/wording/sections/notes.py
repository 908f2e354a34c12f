"""Warnings, what was skipped or left out, and how each column was checked."""

from __future__ import annotations

from shiftguard._core.phrases import listed
from shiftguard._core.results.verdict import Action
from shiftguard._report.data import ReportData
from shiftguard._report.wording.outline import Section, more_in_json


def lasting_notice(report: ReportData) -> str:
    """A gate's warning on how long the fault has lasted, which belongs beside the fault."""
    since = report.metadata.get("fault_since")
    return next((each for each in report.warnings if since and f"since {since}" in each), "")


def warnings_section(report: ReportData, entries: int) -> Section:
    on_top = lasting_notice(report)
    warnings = [each for each in report.warnings if each != on_top]
    if report.verdict.action != Action.REWEIGHT:  # Nobody is told to use the weights.
        warnings = [each for each in warnings if "Pareto index" not in each]
    items = [(warning,) for warning in warnings[: 2 * entries]]
    footnote = more_in_json(len(warnings), len(items))
    return Section("warnings", "Warnings", items=items, footnote=footnote)


def notes_section(report: ReportData, entries: int) -> Section:
    skipped = _by_reason(report.skipped).items()
    unsaid = {x: why for x, why in report.left_out.items() if why not in report.checks.get(x, "")}
    left_out = list(_by_reason(unsaid).items())
    items = [(f"Skipped {', '.join(steps)}: {why}",) for why, steps in skipped]
    items += [
        (f"Left out of the features, {listed(names, most=entries)}: {why}",)
        for why, names in left_out[: 2 * entries]
    ]
    footnote = more_in_json(len(left_out), 2 * entries)
    return Section("notes", "What was skipped", items=items, footnote=footnote)


def checks_section(report: ReportData, entries: int) -> Section:
    shown = list(_by_reason(report.checks).items())[: 4 * entries]
    items = [(f"{listed(names, most=2 * entries)}: {how}",) for how, names in shown]
    total = len(report.checks) + report.omitted.get("checks", 0)
    footnote = more_in_json(total, sum(len(names) for _, names in shown))
    return Section("checks", "How each column was checked", items=items, footnote=footnote)


def _by_reason(reasons: dict[str, str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, why in reasons.items():
        grouped.setdefault(why, []).append(name)
    return grouped
