"""The segments, ranked from the worst."""

from __future__ import annotations

from shiftguard._core.phrases import counted, quoted
from shiftguard._core.results.findings import Segment
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import Section, more_in_json


def segments_section(report: ReportData, entries: int) -> Section | None:
    if not (segments := report.by_segment):
        return None
    total = len(segments) + report.omitted.get("by_segment", 0)
    sentences = [f"{quoted(segments[0].column)} has {counted(total, 'segment')}, worst first."]
    if total == len(segments) and (unjudged := sum(not each.is_judged for each in segments)):
        sentences.append(f"Too small to be judged alone, or new: {unjudged:,} of them.")
    rows = [_row(segment) for segment in segments[: 2 * entries]]
    return Section(
        "segments",
        "Segments",
        sentences=sentences,
        header=("Segment", "Action", "Reference rows", "Incoming rows", "AUC", "Why"),
        numeric=(2, 3, 4),
        rows=rows,
        footnote=more_in_json(total, len(rows)),
    )


def _row(segment: Segment) -> tuple[str, ...]:
    verdict = segment.verdict
    return (
        "null" if segment.value is None else code(segment.value),
        verdict.action.value if segment.is_judged else "not judged",
        f"{segment.reference_rows:,}",
        f"{segment.incoming_rows:,}",
        "" if segment.shift is None else f"{segment.shift.auc.value:.3f}",
        verdict.reasons[0].message,
    )
