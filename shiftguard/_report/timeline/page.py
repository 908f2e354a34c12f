"""A timeline as a page, with its strip of runs and its charts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from shiftguard._core.phrases import percent
from shiftguard._core.results.labels import METRICS
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.forms.page import render
from shiftguard._report.timeline.runs import Entry, promoted_at
from shiftguard._report.wording.limits import applied_limit
from shiftguard._report.wording.outline import Course, Section, Summary
from shiftguard._report.wording.sections.matured import matured

PERIODS_DRAWN = 1_000


def timeline_page(
    summary: Summary,
    runs: Sequence[Entry],
    template: str = "timeline.html.jinja",
    *,
    notebook: bool = False,
    **context: Any,
) -> str:
    """`runs` has one entry for each period, oldest first. A `template` extends the timeline's."""
    runs = runs[-PERIODS_DRAWN:]
    breaks = list(promoted_at(runs))
    sections = list(summary.sections)
    charts = [each for each in _measures(runs, breaks) if any(each.estimates)]
    if charts:  # Before the table of periods, which may be hundreds of lines long.
        place = [each.name for each in sections].index("periods")
        sections.insert(place, Section("measures", "Measures", charts=charts))
    summary = replace(summary, sections=sections)
    return render(template, notebook=notebook, summary=summary, runs=runs, breaks=breaks, **context)


def points(values: Sequence[float | None]) -> list[Estimate | None]:
    """For a chart of figures that have no interval."""
    return [None if value is None else Estimate(value, value, value) for value in values]


def _measures(runs: Sequence[Entry], breaks: Sequence[int]) -> Iterator[Course]:
    """Each measure, against the limit or the reference of its own run."""
    reports, periods = [run.report for run in runs], [run.period for run in runs]
    course = partial(Course, periods=periods, actions=[run.state for run in runs], breaks=breaks)

    def limits(name: str, estimates: Sequence[Estimate | None]) -> list[float | None]:
        pairs = zip(reports, estimates, strict=True)
        return [applied_limit(r, name, each.value) if r and each else None for r, each in pairs]

    aucs = [r.shift.auc if r and r.shift else None for r in reports]
    yield course("Shift (AUC)", estimates=aucs, limits=limits("max_auc", aucs))
    shares = [r.support.unsupported_fraction if r and r.support else None for r in reports]
    if any(share and share.value for share in shares):
        applied = limits("max_unsupported", shares)
        yield course("Unsupported rows", estimates=shares, limits=applied, form=percent)

    costs = [r.performance if r else None for r in reports]
    latest = next(filter(None, reversed(costs)), None)
    if latest is None:
        return
    costs = [each if each and each.metric == latest.metric else None for each in costs]
    metric = METRICS[latest.metric].title
    before = [x.reference if x else None for x in costs]
    expected = [each.expected if each else None for each in costs]
    yield course(f"Expected {metric}", estimates=expected, limits=before)
    # Labels that come late are judged by a later run.
    late = {m.period: m.observed for r in reports if r for m in matured(r) if m.metric == metric}
    seen = [
        late.get(name, x.observed if x else None) for name, x in zip(periods, costs, strict=True)
    ]
    yield course(f"Observed {metric}", estimates=points(seen), limits=before)
