"""Bring a report that an earlier release saved up to date, once, as it is loaded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from shiftguard._core.phrases import percent
from shiftguard._core.results.evidence import Condition
from shiftguard._core.results.faults import Mark
from shiftguard._core.results.findings import Findings
from shiftguard._report.data import AnyFindings, AnyReport


def migrated(report: AnyReport, *, has_marks: bool) -> AnyReport:
    """A report from before every check left marks is known by its lack of `faulty_rows`.

    It holds some faults only as figures of their columns, and its dates lack the last row's time.
    """
    # Some faults used to be stored twice, as a mark and as a problem.
    marked = {(mark.measure, mark.column) for mark in report.marks}
    problems = (x for x in report.problems if (x.code, "".join(x.columns[:1])) not in marked)
    report = replace(report, problems=tuple(problems))
    if has_marks:
        return report
    dates = report.dates and replace(
        report.dates, last=max(report.dates.end - 1, report.dates.first)
    )
    segments = tuple(map(_with_marks, report.by_segment))
    return replace(_with_marks(report), by_segment=segments, dates=dates)


def without_unknown_figures(content: dict[str, Any]) -> dict[str, Any]:
    """A report from before these figures, once saved again, holds them as nulls."""
    for part, figure in (("weights", "training_strength"), ("performance", "ordinary_loss")):
        if content.get(part) and content[part].get(figure) is None:
            content = {**content, part: {**content[part], figure: 0.0}}
    return content


def _with_marks(findings: AnyFindings) -> AnyFindings:
    return replace(findings, marks=(*findings.marks, *_marks_of_columns(findings)))


def _marks_of_columns(findings: Findings) -> Iterator[Mark]:
    columns = findings.shift.columns if findings.shift else ()
    tests = sum(max(each.reference_nulls, each.incoming_nulls) > 0 for each in columns)
    has_past = bool(findings.ordinary and findings.ordinary.limits)
    for each in columns:
        before, after = each.reference_nulls, each.incoming_nulls
        if after > before:
            words = f"nulls rose from {percent(before)} to {percent(after)}"
            rows = (Condition(each.name, "null"),)
            p_value = min(each.nulls_p_value * tests, 1)
            yield Mark("null_rise", each.name, after - before, words, rows=rows, p_value=p_value)
        if each.is_likely_fault:
            code = "respelt" if each.kind == "respelt" else "other_units"
            is_fault = each.is_exact_conversion or not has_past
            yield Mark(code, each.name, 1.0, each.description, is_fault)
