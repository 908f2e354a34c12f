"""The limit that a figure was really held to, which is the only one that may stand beside it."""

from __future__ import annotations

from shiftguard._core.results.verdict import Action
from shiftguard._report.data import ReportData

#: {limit: the code of the reason that a figure beyond it gets}
_CODES = {
    "max_auc": "shift",
    "max_unsupported": "missing_support",
    "max_concept_size": "concept_shift",
    "min_effective_rows": "uneven_weights",
    "min_rows": "too_few_rows",
}


def applied_limit(report: ReportData, name: str, figure: float) -> float | None:
    """None where the limit is switched off, or where the figure is beyond it and no reason says so.

    That happens where something excused the figure: a season, a fault, or a large p-value.
    """
    for reason in (*report.verdict.reasons, *report.verdict.notices):
        is_about_it = name != "max_auc" or reason.observed == figure  # A column may shift alone.
        if reason.code == _CODES[name] and is_about_it:
            return reason.limit
    limit: float = getattr(report.policy, name)
    if report.ordinary is not None and name not in report.policy.chosen:
        limit = report.ordinary.limits.get(name, limit)
    if name == "min_effective_rows" and report.verdict.action != Action.REWEIGHT:
        return None  # Only weights that are advised need to be even.
    is_within = 0 < limit <= figure if name.startswith("min") else figure <= limit < 1
    return limit if is_within else None
