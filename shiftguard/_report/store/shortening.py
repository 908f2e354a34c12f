"""Cut a report down to a summary, which is small enough for XCom whatever the table's width."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from shiftguard._core.results.faults import Mark, Ordinary, Quarantine
from shiftguard._core.results.features import Region
from shiftguard._core.results.findings import Segment
from shiftguard._core.results.rewriting import rewritten
from shiftguard._core.results.verdict import Reason
from shiftguard._core.sql import rule_of
from shiftguard._report.classes import classes_by_change, for_classes
from shiftguard._report.data import ReportData

#: The lists that keep their first entries, by their names in `omitted`. The entries of the first
#: group are a few words each. Those of the second are larger, so a quarter as many are kept.
_OF_SMALL_ENTRIES = """
    shift.importances ordinary.seasonal policy.column_limits marks left_out checks
""".split()  # noqa: SIM905
_OF_LARGE_ENTRIES = """
    verdict.reasons verdict.notices quarantine.reasons problems warnings by_segment support.regions
    ordinary.column_limits ordinary.broken_periods weights.balance
""".split()  # noqa: SIM905
_CHARACTERS = 1_000


def shortened(report: ReportData, entries: int) -> ReportData:
    """The report with the head of each long list, no plots and no example rows."""
    omitted = dict(report.omitted)
    if report.by_segment:
        omitted.setdefault("by_segment.findings", len(report.by_segment))

    def head(name: str, items: Any, count: int) -> Any:
        if len(items) > count:
            omitted[name] = omitted.get(name, 0) + len(items) - count
        return dict(list(items.items())[:count]) if isinstance(items, Mapping) else items[:count]

    faults_first = sorted(report.marks, key=lambda mark: not mark.is_fault)
    report = replace(report, marks=tuple(faults_first), texts=(), profiles=(), omitted=omitted)
    few = max(entries // 4, 1)
    for path in (*_OF_SMALL_ENTRIES, *_OF_LARGE_ENTRIES):
        owner, _, name = path.rpartition(".")
        part: Any = getattr(report, owner) if owner else report
        if part is not None:
            items = head(path, getattr(part, name), few if path in _OF_LARGE_ENTRIES else entries)
            part = replace(part, **{name: items})
            report = replace(report, **{owner: part}) if owner else part

    # These three keep the entries that matter most, which need not be the first.
    shift, priors, policy = report.shift, report.priors, report.policy
    if shift is not None:
        named = {name for reason in report.verdict.reasons for name in reason.columns[:few]}
        by_need = sorted(shift.columns, key=lambda column: column.name not in named)
        kept = set(head("shift.columns", by_need, max(entries // 2, 1)))
        shift = replace(shift, columns=tuple(each for each in shift.columns if each in kept))
    if priors is not None:
        moved = head("priors.classes", classes_by_change(priors), entries)
        priors = for_classes(priors, {label: label for label in moved})
    waived = tuple(name for name in policy.may_be_constant if name in policy.column_limits)
    policy = replace(policy, may_be_constant=waived)
    report = replace(report, shift=shift, priors=priors, policy=policy)
    return rewritten(report, partial(_short, columns=few))


def _short(part: Any, columns: int) -> Any:
    """One part of a report, without its own bulky fields."""
    match part:
        case Reason():
            return replace(
                part,
                message=part.message[:_CHARACTERS],
                columns=part.columns[:columns],
                values=tuple(value[:_CHARACTERS] for value in part.values[:columns]),
                rule=_short_rule(part.rule),
                evidence=None,
            )
        case Mark():
            has_short_rule = _short_rule(rule_of([part.rows or ()]))
            return replace(part, evidence=None, rows=part.rows if has_short_rule else None)
        case Region():
            return replace(part, examples=(), rows=None)
        case Quarantine():
            return replace(part, rule=_short_rule(part.rule), selectors=None)
        case Ordinary():
            return replace(part, past=(), starts=())
        case Segment():  # Just its size, its AUC and its worst reason.
            return Segment(
                column=part.column,
                value=part.value[:_CHARACTERS] if isinstance(part.value, str) else part.value,
                presence=part.presence,
                verdict=replace(part.verdict, reasons=part.verdict.reasons[:1], notices=()),
                reference_rows=part.reference_rows,
                incoming_rows=part.incoming_rows,
                kind=part.kind,
                shift=part.shift and replace(part.shift, importances={}, columns=()),
            )
    return part


def _short_rule(rule: str | None) -> str | None:
    """Part of a rule would select other rows."""
    return rule if rule and len(rule) <= _CHARACTERS else None
