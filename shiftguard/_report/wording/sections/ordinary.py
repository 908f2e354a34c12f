"""Which limits were learned from the reference's past, with this batch among its periods."""

from __future__ import annotations

from shiftguard._core.phrases import counted, listed, number, percent, quoted
from shiftguard._core.results.evidence import PastValues
from shiftguard._core.results.faults import FEWEST_PERIODS, Ordinary
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.data import ReportData
from shiftguard._report.wording.limits import applied_limit
from shiftguard._report.wording.outline import Course, Section

_TITLES = {"auc": "Shift (AUC)", "rows": "Rows"}
_LIMITS = {"auc": "max_auc", "rows": "min_rows"}


def ordinary_section(report: ReportData, entries: int) -> Section | None:
    if (ordinary := report.ordinary) is None or report.shift is None:
        return None
    title = "What is ordinary here"
    periods = counted(ordinary.periods, "past period")
    if not ordinary.limits:
        said = (
            f"The reference holds {periods} of {ordinary.every}. Learning limits takes "
            f"{FEWEST_PERIODS}, so the defaults were used."
        )
        return Section("ordinary", title, [said])
    since = f", the first from {ordinary.starts[0]}" if ordinary.starts else ""
    sentences = [f"Learned from {periods} of {ordinary.every}{since}."]
    if report.policy.chosen.intersection(ordinary.limits):
        sentences.append("Those that the policy sets stand as they are.")
    if ordinary.seasonal:
        sentences.append(f"These always change with time: {listed(ordinary.seasonal)}.")
    if ordinary.broken_periods:
        sentences.append(
            f"Past periods that look broken in {listed(ordinary.broken_periods)} widen no limit."
        )
    courses = past_courses(report)
    rows = [
        (
            course.title,
            f"{course.form(min(past.periods))} to {course.form(max(past.periods))}",
            course.form(past.batch),
            "none applied" if course.limits[-1] is None else course.form(course.limits[-1]),
        )
        for past, course in zip(ordinary.past, courses, strict=True)
    ]
    header = ("Measure", "Past periods", "This batch", "Limit")
    return Section("ordinary", title, sentences, header, (1, 2, 3), rows, charts=courses)


def past_courses(report: ReportData) -> list[Course]:
    """A chart for each measure of the whole batch that has a past."""
    courses = []
    for past in report.ordinary.past if report.ordinary else ():
        name = _LIMITS.get(past.measure)
        limit = applied_limit(report, name, past.batch) if name else None
        courses.append(past_course(past, report.ordinary, report.verdict.action.value, limit))
    return courses


def past_course(
    past: PastValues, ordinary: Ordinary | None, state: str, limit: float | None = None
) -> Course:
    """The measure in each past period and in this batch, by date where the report has the dates."""
    title = _TITLES.get(past.measure) or past.title or past.measure.replace("_", " ")
    count = len(past.periods)
    starts = list(ordinary.starts if ordinary else ())
    if len(starts) != count:
        starts = [f"{counted(back, 'period')} ago" for back in range(count, 0, -1)]
    return Course(
        title if past.column is None else f"{quoted(past.column)}: {title}",
        [*starts, "this batch"],
        [Estimate(value, value, value) for value in (*past.periods, past.batch)],
        [*["past"] * count, state],
        [limit] * (count + 1),
        percent if past.are_shares else number,
    )
