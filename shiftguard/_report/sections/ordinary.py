"""Which limits were learned from the reference's past, with this batch among its periods."""

from __future__ import annotations

from collections.abc import Callable

from shiftguard._core.phrases import counted, listed, number, percent, quoted
from shiftguard._core.results.faults import FEWEST_PERIODS, PastValues
from shiftguard._core.results.verdict import Estimate
from shiftguard._policy.policy import Policy, switched_off
from shiftguard._report.data import ReportData
from shiftguard._report.outline import Course, Section

#: Each measure's title and the form of its numbers.
_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "auc": ("Shift (AUC)", number),
    "rows": ("Rows", number),
    "null_rise": ("rise in nulls", percent),
    "sentinel": ("rows on a sentinel", percent),
    "constancy": ("times less variety", number),
    "pile": ("rows taken over by one value", percent),
    "end_pile": ("rows taken over by an end value", percent),
    "converted": ("rows in other units", percent),
    "scale": ("factor in size", number),
    "far": ("ranges beyond the reference", number),
    "new_values": ("rows with new values", percent),
    "relation": ("share of a relation lost", number),
    "residual": ("misfit with the other columns", number),
    "cut_short": ("share of the period missing", percent),
    "surplus": ("times the usual rows", number),
}


def ordinary_section(report: ReportData, entries: int) -> Section | None:
    if (ordinary := report.ordinary) is None or report.shift is None:
        return None
    title, periods = "What is ordinary here", counted(ordinary.periods, "past period")
    if not ordinary.limits:
        said = (
            f"The reference holds {periods} of {ordinary.every}. Learning limits takes "
            f"{FEWEST_PERIODS}, so the defaults were used."
        )
        return Section("ordinary", title, [said])
    chosen, limits = report.policy.chosen, report.policy.in_force(report)
    learned = [
        f"{quoted(name)} {number(x)}" for name, x in ordinary.limits.items() if name not in chosen
    ]
    sentences = [
        f"Learned from {periods} of {ordinary.every}: "
        f"{', '.join([*learned, 'and limits on the signs of a fault in each column'])}."
    ]
    if kept := [name for name in ordinary.limits if name in chosen]:
        sentences.append(f"Your own limits stand for {listed(kept)}.")
    if off := switched_off(limits):
        sentences.append(
            f"These cannot block at their limits: {listed(off, show=str, most=entries)}."
        )
    if ordinary.broken_periods:
        sentences.append(
            f"Past periods that look broken in {listed(ordinary.broken_periods)} widen no limit."
        )
    courses = [_course(past, limits, report.verdict.action.value) for past in ordinary.past]
    rows = [
        (
            course.title,
            f"{course.form(min(past.periods))} to {course.form(max(past.periods))}",
            course.form(past.batch),
            "none" if course.limits[-1] is None else course.form(course.limits[-1]),
        )
        for past, course in zip(ordinary.past, courses, strict=True)
    ]
    header = ("Measure", "Past periods", "This batch", "Limit")
    return Section("ordinary", title, sentences, header, (1, 2, 3), rows, courses=courses)


def _course(past: PastValues, limits: Policy, action: str) -> Course:
    title, form = _MEASURES.get(past.measure, (past.measure, number))
    if past.column is None:
        limit = limits.max_auc if past.measure == "auc" else limits.min_rows
    else:
        title = f"{quoted(past.column)}: {title}"
        limit = limits.column_limits.get(past.column, {}).get(past.measure)  # type: ignore[assignment]
    count = len(past.periods)
    return Course(
        title,
        [*(f"period {place}" for place in range(1, count + 1)), "this batch"],
        [Estimate(value, value, value) for value in (*past.periods, past.batch)],
        [*["past"] * count, action],
        [limit] * (count + 1),
        form,
    )
