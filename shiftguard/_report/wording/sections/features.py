"""Which columns changed, and which rows the reference does not cover."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shiftguard._core.phrases import counted, number, percent
from shiftguard._core.results.features import ColumnChange, Region
from shiftguard._core.results.verdict import Action
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import Bars, Section, more_in_json

LEAST_SHARE = 0.01
_COLUMNS_DRAWN = 6


def changed_columns(report: ReportData) -> list[ColumnChange]:
    """The columns worth a look: those that a reason names, or that carry a real shift."""
    if report.shift is None:
        return []
    named = {name for reason in report.verdict.reasons for name in reason.columns}
    real = report.shift.p_value <= report.policy.alpha
    if any(column.is_likely_fault for column in report.shift.columns):
        # A broken column drags the others into its regions, though they have not changed.
        named -= {column.name for column in report.shift.columns if column.kind == "none"}
    return [
        column
        for column in report.shift.columns
        if (real and column.share >= LEAST_SHARE) or column.name in named
    ]


def columns_section(report: ReportData, entries: int) -> Section | None:
    """With nothing changed, the least alike columns show how close the batches are."""
    if report.shift is None:
        return None
    changed = changed_columns(report)
    known = {profile.column: profile for profile in report.profiles if profile.cells}
    drawn = [known[each.name] for each in changed or report.shift.columns if each.name in known]
    is_weighted = report.verdict.action == Action.REWEIGHT
    return Section(
        "columns",
        "The columns that changed" if changed else "The least alike columns",
        header=("Column", "Share of shift", "What changed"),
        numeric=(1,),
        rows=[(code(c.name), percent(c.share), c.description) for c in changed[:entries]],
        footnote=more_in_json(len(changed), entries),
        charts=[Bars.of_column(each, weighted=is_weighted) for each in drawn[:_COLUMNS_DRAWN]],
    )


def support_section(report: ReportData, entries: int) -> Section | None:
    if report.support is None or not (regions := report.support.regions):
        return None
    faulty = {column.name for column in changed_columns(report) if column.is_likely_fault}
    if faulty and all(faulty.intersection(region.columns) for region in regions):
        entries = 1
    items = [
        (
            f"{counted(region.incoming_rows, 'incoming row')}, "
            f"{region.reference_rows:,} in the reference{_how_far(region)}: ",
            region.description if region.rule is None else code(region.rule, 2_000),
        )
        for region in regions[:entries]
    ]
    total = len(regions) + report.omitted.get("support.regions", 0)
    return Section(
        "support",
        "Rows that the reference does not cover",
        items=items,
        footnote=more_in_json(total, len(items)),
        charts=list(_support_charts(report, regions[0].columns)),
    )


def _support_charts(report: ReportData, columns: Sequence[str]) -> Iterator[Bars]:
    """The share that the verdict names, and then the columns of the clearest gap."""
    for reason in (*report.verdict.reasons, *report.verdict.notices):
        if reason.code == "missing_support" and (share := reason.observed):
            series = {"Reference": (), "Incoming": (share, 1 - share)}
            yield Bars("Incoming rows", ("not covered", "the rest"), series, faulty=(0,))
    yield from [Bars.of_column(each) for each in report.profiles if each.column in columns][:2]


def _how_far(region: Region) -> str:
    if region.distance is None:
        return ""
    if region.distance < 1:
        return f", beyond it by {percent(region.distance)} of its range"
    return f", beyond it by {number(region.distance, 2)} times its range"
