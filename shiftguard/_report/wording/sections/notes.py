"""Warnings, what was skipped or left out, and how each column was checked."""

from __future__ import annotations

from collections.abc import Sequence

from shiftguard._core.results.verdict import Action
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import Section, more_in_json


def lasting_notice(report: ReportData) -> str:
    """A gate's warning on how long the fault has lasted, which belongs beside the fault."""
    since = report.metadata.get("fault_since")
    return next((each for each in report.warnings if since and f"since {since}" in each), "")


def warnings_section(report: ReportData, entries: int) -> Section | None:
    on_top = lasting_notice(report)
    warnings = [each for each in report.warnings if each != on_top]
    if report.verdict.action != Action.REWEIGHT:  # Nobody is told to use the weights.
        warnings = [each for each in warnings if "Pareto index" not in each]
    items = [(warning,) for warning in warnings[: 2 * entries]]
    footnote = more_in_json(len(warnings), len(items))
    return Section("warnings", "Warnings", items=items, footnote=footnote) if items else None


def notes_section(report: ReportData, entries: int) -> Section | None:
    items: list[Sequence[str]] = [
        (f"Skipped {', '.join(steps)}: {why}",) for why, steps in _by_reason(report.skipped).items()
    ]
    left_out = _by_reason(
        {
            name: why
            for name, why in report.left_out.items()
            if why not in report.checks.get(name, "")
        }
    )
    for why, names in list(left_out.items())[: 2 * entries]:
        items.append(("Left out of the features, ", *_names(names, entries), f": {why}"))
    footnote = more_in_json(len(left_out), 2 * entries)
    return Section("notes", "What was skipped", items=items, footnote=footnote) if items else None


def checks_section(report: ReportData, entries: int) -> Section | None:
    checks = _by_reason(report.checks)
    items = [
        (*_names(names, 2 * entries), f": {how}")
        for how, names in list(checks.items())[: 4 * entries]
    ]
    listed = sum(len(names[: 2 * entries]) for names in list(checks.values())[: 4 * entries])
    footnote = more_in_json(len(report.checks) + report.omitted.get("checks", 0), listed)
    title = "How each column was checked"
    return Section("checks", title, items=items, footnote=footnote) if items else None


def _names(names: Sequence[str], most: int) -> list[str]:
    texts = [text for name in names[:most] for text in (", ", code(name))][1:]
    return [*texts, f" and {len(names) - most:,} more"] if len(names) > most else texts


def _by_reason(reasons: dict[str, str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, why in reasons.items():
        grouped.setdefault(why, []).append(name)
    return grouped
