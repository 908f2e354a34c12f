"""Each fault that decided the verdict: its chart, its past by date, and some of its rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from shiftguard._core.phrases import counted, listed, percent, quoted
from shiftguard._core.results.evidence import Evidence
from shiftguard._core.results.findings import Segment
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import Bars, Course, Section
from shiftguard._report.wording.sections.ordinary import past_course

#: One cause often breaks many columns. The header names them all, and the first few are drawn.
_FAULTS_DRAWN = 3
_EXAMPLE_ROWS = 5
_EXAMPLE_COLUMNS = 8


def fault_sections(report: ReportData) -> Iterator[Section]:
    blocking = [reason for reason in report.verdict.reasons if reason.action == Action.BLOCK]
    # Where one segment is broken, its own chart shows the fault better than the whole batch's.
    of_segments = [each for each in blocking if each.code == "segment_changed" and each.evidence]
    columns = {each.columns[:1] for each in of_segments}
    blocking = [r for r in blocking if r in of_segments or r.columns[:1] not in columns]
    set_aside = report.quarantine.reasons if report.quarantine else ()
    sections = [
        *(_section(report, reason, "fault") for reason in (*blocking, *set_aside)),
        *(_section(report, reason, "notice") for reason in report.verdict.notices),
    ]
    yield from islice(filter(None, sections), _FAULTS_DRAWN)


def quarantine_notice(report: ReportData) -> str:
    if (quarantine := report.quarantine) is None:
        return ""
    why = " ".join(reason.message for reason in quarantine.reasons[:_FAULTS_DRAWN])
    return (
        f"{counted(quarantine.rows, 'faulty row')}, {percent(quarantine.share)} of the batch. "
        f"The verdict is on the others. {why}"
    )


def example_table(examples: Sequence[Mapping[str, str]], first: Sequence[str] = ()) -> Section:
    """A few rows, with the columns in `first` on the left."""
    examples = examples[:_EXAMPLE_ROWS]
    names = sorted(examples[0] if examples else (), key=lambda name: name not in first)
    names = names[:_EXAMPLE_COLUMNS]
    rows = [[code(example.get(name, ""), 40) for name in names] for example in examples]
    return Section("examples", "Example rows", header=[code(name, 40) for name in names], rows=rows)


def _section(report: ReportData, reason: Reason, kind: str) -> Section | None:
    evidence = reason.evidence or Evidence()
    has_evidence = evidence.profile or evidence.past or evidence.examples or reason.rule
    if not has_evidence or reason.code == "missing_support":  # That has a section of its own.
        return None
    title = f"The {kind}"
    if reason.columns:
        title += f" in {listed(reason.columns, most=3)}"
    segment = _segment_of(report, reason)
    if segment is not None:
        title += f", where {quoted(segment.column)} is {_name(segment)}"
    charts: list[Bars | Course] = []
    if evidence.profile:
        charts.append(Bars.of_column(evidence.profile, marked=True))
    if evidence.past:
        state = "block" if kind == "fault" else kind
        charts.append(past_course(evidence.past, (segment or report).ordinary, state))
    table = example_table(evidence.examples, reason.columns)
    rule = code(reason.rule, 2_000) if reason.rule else ""
    return Section("fault", title, header=table.header, rows=table.rows, rule=rule, charts=charts)


def _segment_of(report: ReportData, reason: Reason) -> Segment | None:
    """The segment whose own reason this one repeats."""
    if reason.code != "segment_changed":
        return None
    for segment in report.by_segment:
        if reason.message.startswith(f"Segment {quoted(segment.column)} = {_name(segment)}:"):
            return segment
    return None


def _name(segment: Segment) -> str:
    return "null" if segment.value is None else quoted(str(segment.value) or '""')
