"""The report as one HTML page with no scripts and no requests, and as a notebook cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from shiftguard import __version__
from shiftguard._core.phrases import counted, number, p_value, percent
from shiftguard._core.results.features import Region
from shiftguard._core.results.verdict import Estimate
from shiftguard._policy.policy import LIMITS
from shiftguard._report import charts, escaping
from shiftguard._report.about import links
from shiftguard._report.classes import classes_to_show
from shiftguard._report.data import ReportData
from shiftguard._report.escaping import code
from shiftguard._report.outline import PROSE_COLUMNS, STATE_COLUMNS, Gauge, Links, Section
from shiftguard._report.sections.features import changed_columns
from shiftguard._report.summary import summarise

# These bound the page's size, whatever the table's.
_ENTRIES = 10
_CHARTS = 6
_LISTED_COLUMNS = 500
_EXAMPLE_ROWS = 5
_EXAMPLE_COLUMNS = 8


def report_html(report: ReportData, *, notebook: bool = False, nav: Links | None = None) -> str:
    """`nav` takes the place of the links in the report's metadata."""
    changed = changed_columns(report)
    summary = summarise(report, _ENTRIES)
    drawings: dict[str, Sequence[Gauge | float]] = {
        "columns": [column.share for column in changed],
        "priors": _class_gauges(report),
    }
    sections = [
        replace(each, drawings=each.drawings or drawings.get(each.name, ()))
        for each in summary.sections
    ]
    weighted = any(section.name == "weights" for section in summary.sections)
    profiles = {profile.column: profile for profile in report.profiles if profile.cells}
    # With nothing changed, the least alike columns show how close the batches are.
    candidates = changed or (report.shift.columns if report.shift else ())
    drawn = [column.name for column in candidates if column.name in profiles]
    drawn = drawn[: _CHARTS if changed else _CHARTS // 2]
    return render(
        "report.html.jinja",
        notebook=notebook,
        summary=replace(summary, sections=sections, nav=links(report) if nav is None else nav),
        has_changes=bool(changed),
        profiles=[
            (code(name), charts.profile_chart(profiles[name], reweighted=weighted))
            for name in drawn
        ],
        weighted=weighted,
        weights_chart=report.weights and charts.weights_chart(report.weights.sample_weight),
        examples=[_examples(each) for each in (report.support.regions if report.support else ())],
        performance_gauges=_performance_gauges(report),
        appendices=[
            each
            for each in (_all_columns(report), _all_checks(report), _limits(report))
            if each.rows
        ],
    )


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(version=__version__, **context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("shiftguard._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        pieces=escaping.pieces,
        safe_link=escaping.safe_link,
        place=_place,
        course_chart=charts.course_chart,
    )
    environment.globals.update(PROSE_COLUMNS=PROSE_COLUMNS, STATE_COLUMNS=STATE_COLUMNS)
    return environment


def _place(value: float, gauge: Gauge) -> float:
    """Where the value lies along the gauge, in percent."""
    if gauge.high <= gauge.low:
        return 50.0
    return round(100 * min(max((value - gauge.low) / (gauge.high - gauge.low), 0.0), 1.0), 1)


def _examples(region: Region) -> Section:
    examples = region.examples[:_EXAMPLE_ROWS]
    names = list(examples[0])[:_EXAMPLE_COLUMNS] if examples else []
    rows = [[code(example.get(name, ""), 40) for name in names] for example in examples]
    return Section("examples", "Example rows", header=[code(name, 40) for name in names], rows=rows)


def _class_gauges(report: ReportData) -> list[Gauge]:
    if (priors := report.priors) is None:
        return []
    labels = classes_to_show(priors, _ENTRIES, are_ranges=report._classes_are_ranges)
    pairs = [
        (priors.incoming.get(label, Estimate(0.0, 0.0, 0.0)), priors.reference.get(label, 0.0))
        for label in labels[:_ENTRIES]
    ]
    top = max((max(incoming.high, reference) for incoming, reference in pairs), default=1.0)
    return [Gauge(incoming, reference, 0.0, 1.1 * top) for incoming, reference in pairs]


def _performance_gauges(report: ReportData) -> list[tuple[str, str, Gauge]]:
    if (performance := report.performance) is None:
        return []
    before, observed = performance.reference, performance.observed
    estimates = {"Reference": Estimate(before, before, before), "Expected": performance.expected}
    if observed is not None:
        estimates["Observed"] = Estimate(observed, observed, observed)
    low = min(each.low for each in estimates.values())
    high = max(each.high for each in estimates.values())
    # A scale of some width, so that a change in the third digit does not look like a cliff.
    margin = max(high - low, abs(before) / 10) / 3
    return [
        (name, number(each.value), Gauge(each, before, low - margin, high + margin))
        for name, each in estimates.items()
    ]


def _all_columns(report: ReportData) -> Section:
    columns = report.shift.columns if report.shift else ()
    rows = [
        (
            code(column.name, 60),
            percent(column.share),
            f"{column.distance:.3f}",
            p_value(column.p_value).removeprefix("p ").removeprefix("= "),
            f"{percent(column.reference_nulls)} to {percent(column.incoming_nulls)}",
            escaping.printable(column.description, 120),
        )
        for column in columns[:_LISTED_COLUMNS]
    ]
    total = len(columns) + report.omitted.get("shift.columns", 0)
    return Section(
        "all-columns",
        f"All {total:,} columns" if total == len(rows) else f"{len(rows):,} of {total:,} columns",
        header=("Column", "Share", "Distance", "p", "Nulls", "What changed"),
        numeric=(1, 2, 3, 4),
        rows=rows,
    )


def _all_checks(report: ReportData) -> Section:
    """Only where the summary's own list is cut short."""
    checks = list(report.checks.items()) if len(report.checks) > 2 * _ENTRIES else []
    rows = [(code(name, 60), how) for name, how in checks[:_LISTED_COLUMNS]]
    return Section("all-checks", "Each column's check", header=("Column", "Checked"), rows=rows)


def _limits(report: ReportData) -> Section:
    policy, learned = report.policy.in_force(report), report.ordinary and report.ordinary.limits
    rows = []
    for name in LIMITS:
        limit = getattr(policy, name)
        if name == "column_limits":
            value, is_learned = counted(len(limit), "column"), bool(learned)
        else:
            value = "not set" if limit is None else f"{limit:g}"
            is_learned = name in (learned or ())
        source = "learned" if is_learned else "default"
        rows.append((code(name), value, "the policy" if name in report.policy.chosen else source))
    header = ("Limit", "Value", "From")
    return Section("limits", "The limits in force", header=header, numeric=(1,), rows=rows)
