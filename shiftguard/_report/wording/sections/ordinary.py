"""Which limits were learned from the reference's past, with this batch among its periods."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shiftguard._core.phrases import counted, listed, number, percent, quoted
from shiftguard._core.results.faults import FEWEST_PERIODS, PastValues
from shiftguard._core.results.verdict import Estimate
from shiftguard._policy.policy import Policy
from shiftguard._report.data import ReportData
from shiftguard._report.wording.outline import Course, Section, in_use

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
    policy, action = report.policy.in_force(report), report.verdict.action.value
    courses = [
        past_course(past, ordinary.starts, action, _limit(past, policy)) for past in ordinary.past
    ]
    rows = [
        (
            course.title,
            f"{course.form(min(past.periods))} to {course.form(max(past.periods))}",
            course.form(past.batch),
            "not checked" if course.limits[-1] is None else course.form(course.limits[-1]),
        )
        for past, course in zip(ordinary.past, courses, strict=True)
    ]
    header = ("Measure", "Past periods", "This batch", "Limit")
    return Section("ordinary", title, sentences, header, (1, 2, 3), rows, courses=courses)


def past_course(
    past: PastValues, starts: Sequence[str], action: str, limit: float | None = None
) -> Course:
    """The measure in each past period and in this batch, by date where the report has the dates."""
    title, form = _MEASURES.get(past.measure, (past.measure, number))
    if past.title:
        title, form = past.title, percent if past.are_shares else number
    count = len(past.periods)
    if len(starts) != count:
        starts = [f"{counted(back, 'period')} ago" for back in range(count, 0, -1)]
    return Course(
        title if past.column is None else f"{quoted(past.column)}: {title}",
        [*starts, "this batch"],
        [Estimate(value, value, value) for value in (*past.periods, past.batch)],
        [*["past"] * count, action],
        [limit] * (count + 1),
        form,
    )


def _limit(past: PastValues, policy: Policy) -> float | None:
    if past.column is None:
        return {"auc": in_use(policy.max_auc), "rows": policy.min_rows}.get(past.measure)
    limit = policy.column_limits.get(past.column, {}).get(past.measure)
    is_share = past.are_shares or _MEASURES.get(past.measure, ("", number))[1] is percent
    return in_use(limit) if limit is not None and is_share else limit
