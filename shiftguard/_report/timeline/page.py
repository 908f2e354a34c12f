"""A timeline as a page, with its strip of runs and its charts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from shiftguard._core.phrases import percent
from shiftguard._core.results.labels import METRICS
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.forms.page import render
from shiftguard._report.report import Report
from shiftguard._report.timeline.periods import (
    PERIODS_DRAWN,
    Periods,
    labels_of,
)
from shiftguard._report.timeline.runs import (
    entries_of,
    outcome,
    standing,
)
from shiftguard._report.timeline.summary import (
    summarise_replay,
)
from shiftguard._report.wording.about import promotions
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.limits import applied_limit
from shiftguard._report.wording.outline import Course, Entry, Links, Section
from shiftguard._report.wording.sections.matured import matured

#: Where the last run's link leads, if not to its report.
_LAST_LINKS = {"error": "Latest log", "waiting": "Answer"}
_PERIODS_ON_PAGE = 500


def timeline_html(
    replay: Periods,
    *,
    values: bool = True,
    notebook: bool = False,
    links: Sequence[str | None] = (),
    gate: str | None = None,
    events: Sequence[Entry] = (),
    nav: Links | None = None,
) -> str:
    """The page. It takes what `summarise_replay` does, and `nav`, the links at its top."""
    labels = labels_of(replay, values)
    events = events or entries_of(replay, labels, values, links)
    summary = summarise_replay(
        replay, values=values, entries=_PERIODS_ON_PAGE, gate=gate, events=events
    )
    runs = standing(events)[-PERIODS_DRAWN:]
    promoted = {labels[replay.periods[place]] for place in promotions(replay.reports)}
    ends = dict.fromkeys(printable(run.period, 40) for run in (*runs[:1], *runs[-1:]))
    measures = Section("measures", "Measures", charts=list(_measures(replay, labels)))
    sections = list(summary.sections)
    if measures.charts:  # Before the table of periods, which may be hundreds of lines long.
        sections.insert([each.name for each in sections].index("periods"), measures)
    nav = dict(nav or {})
    if summary.badge != "replay":
        nav[_LAST_LINKS.get(runs[-1].state, "Latest report")] = runs[-1].link
    return render(
        "timeline.html.jinja",
        notebook=notebook,
        summary=replace(summary, nav=nav, sections=sections),
        runs=[(printable(run.period, 40), run.state, run.link) for run in runs],
        dates=list(ends),
        breaks=[place for place, run in enumerate(runs) if run.period in promoted],
    )


def _measures(replay: Periods, labels: dict[str, str]) -> Iterator[Course]:
    """Each measure that some period has, against the limit or the reference of its own run."""
    reports = replay.reports[-PERIODS_DRAWN:]
    periods = [printable(labels[period], 40) for period in replay.periods[-PERIODS_DRAWN:]]
    course = partial(
        Course,
        periods=periods,
        actions=[outcome(report) for report in reports],
        breaks=promotions(reports),
    )
    if any(aucs := [each.shift.auc if each.shift else None for each in reports]):
        yield course("Shift (AUC)", estimates=aucs, limits=_limits(reports, "max_auc", aucs))
    shares = [each.support.unsupported_fraction if each.support else None for each in reports]
    if any(share and share.value for share in shares):
        limits = _limits(reports, "max_unsupported", shares)
        yield course("Unsupported rows", estimates=shares, limits=limits, form=percent)
    costs = [each.performance for each in reports]
    if latest := next(filter(None, reversed(costs)), None):
        costs = [each if each and each.metric == latest.metric else None for each in costs]
        metric = METRICS[latest.metric].title
        before = [each.reference if each else None for each in costs]
        expected = [each.expected if each else None for each in costs]
        yield course(f"Expected {metric}", estimates=expected, limits=before)
        # Labels that come late are judged by a later run.
        late = {m.period: m.observed for r in reports for m in matured(r) if m.metric == metric}
        seen = [
            late.get(period, each.observed if each else None)
            for period, each in zip(replay.periods[-PERIODS_DRAWN:], costs, strict=True)
        ]
        points = [None if value is None else Estimate(value, value, value) for value in seen]
        yield course(f"Observed {metric}", estimates=points, limits=before)


def _limits(
    reports: Sequence[Report], name: str, estimates: Sequence[Estimate | None]
) -> list[float | None]:
    pairs = zip(reports, estimates, strict=True)
    return [applied_limit(report, name, each.value) if each else None for report, each in pairs]
