"""The report as one HTML page with no scripts and no requests, and as a notebook cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from shiftguard._core.phrases import counted, number, p_value, percent
from shiftguard._core.results.features import ColumnChange, Profile
from shiftguard._core.results.verdict import Action, Estimate
from shiftguard._core.version import __version__
from shiftguard._policy.policy import LIMITS
from shiftguard._report.classes import classes_to_show
from shiftguard._report.data import ReportData
from shiftguard._report.forms import charts
from shiftguard._report.wording import escaping
from shiftguard._report.wording.about import links
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import PROSE_COLUMNS, STATE_COLUMNS, Gauge, Links, Section
from shiftguard._report.wording.sections.faults import example_table
from shiftguard._report.wording.sections.features import changed_columns
from shiftguard._report.wording.summary import summarise

# These bound the page's size, whatever the table's.
_ENTRIES = 10
_CHARTS = 6
_LISTED_COLUMNS = 500
#: The value at which each limit stops nothing.
_SWITCHED_OFF = {
    **dict.fromkeys(("max_auc", "max_residual_auc", "max_unsupported", "max_null_rise"), 1),
    **dict.fromkeys(("max_prior_change", "max_concept_size"), 1),
    "min_effective_rows": 0,
}


def report_html(
    report: ReportData,
    *,
    notebook: bool = False,
    nav: Links | None = None,
    can_be_allowed: bool = True,
) -> str:
    """`nav` replaces the links in the report's metadata. A GX result cannot be allowed."""
    changed, summary = changed_columns(report), summarise(report, _ENTRIES)
    if not can_be_allowed:
        summary = replace(summary, other_way="")
    drawings: dict[str, Sequence[Gauge | float]] = {
        "columns": [column.share for column in changed],
        "priors": _class_gauges(report),
    }
    sections = [
        replace(each, drawings=each.drawings or drawings.get(each.name, ()))
        for each in summary.sections
    ]
    profiles = _profiles(report, changed, is_weighted=report.verdict.action == Action.REWEIGHT)
    if changed:
        sections = [replace(s, profiles=profiles) if s.name == "columns" else s for s in sections]
    elif profiles:
        sections.append(
            Section("alike", "The least alike columns", profiles=profiles, is_folded=True)
        )
    regions = report.support.regions if report.support else ()
    uncovered = [each for each in profiles if regions and each.column in regions[0].columns][:3]
    sections = [
        replace(each, profiles=uncovered) if each.name == "support" and not each.is_folded else each
        for each in sections
    ]
    appendices = (_all_columns(report), _all_checks(report), _limits(report))
    sections += [replace(each, is_folded=True) for each in appendices if each.rows]
    return render(
        "report.html.jinja",
        notebook=notebook,
        summary=replace(summary, sections=sections, nav=links(report) if nav is None else nav),
        weights_chart=report.weights and charts.weights_chart(report.weights.sample_weight),
        examples=[example_table(region.examples, region.columns) for region in regions],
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
        safe_link=escaping.safe_link,
        code=code,
        place=_place,
        profile_chart=charts.profile_chart,
        course_chart=charts.course_chart,
    )
    environment.globals.update(
        as_html=escaping.as_html, PROSE_COLUMNS=PROSE_COLUMNS, STATE_COLUMNS=STATE_COLUMNS
    )
    return environment


def _place(value: float, gauge: Gauge) -> float:
    """Where the value lies along the gauge, in percent."""
    if gauge.high <= gauge.low:
        return 50.0
    return round(100 * min(max((value - gauge.low) / (gauge.high - gauge.low), 0.0), 1.0), 1)


def _profiles(
    report: ReportData, changed: Sequence[ColumnChange], *, is_weighted: bool
) -> list[Profile]:
    """With nothing changed, the least alike columns show how close the batches are."""
    known = {profile.column: profile for profile in report.profiles if profile.cells}
    columns = changed or (report.shift.columns if report.shift else ())
    drawn = [known[column.name] for column in columns if column.name in known][:_CHARTS]
    return drawn if is_weighted else [replace(each, reweighted=()) for each in drawn]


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
            value = "off" if limit is None or limit == _SWITCHED_OFF.get(name) else number(limit)
            is_learned = name in (learned or ())
        source = "learned" if is_learned else "default"
        rows.append((code(name), value, "the policy" if name in report.policy.chosen else source))
    header = ("Setting", "Value", "From")
    return Section("limits", "The limits in force", header=header, numeric=(1,), rows=rows)
