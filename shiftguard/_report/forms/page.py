"""The report as one HTML page with no scripts and no requests, and as a notebook cell."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from typing import Any

from shiftguard._compare.policy.policy import LIMITS
from shiftguard._core.phrases import counted, number, p_value, percent
from shiftguard._core.results.verdict import Action
from shiftguard._core.version import __version__
from shiftguard._report.data import ReportData
from shiftguard._report.forms import charts
from shiftguard._report.wording import escaping
from shiftguard._report.wording.about import links
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import (
    PROSE_COLUMNS,
    STATE_COLUMNS,
    Links,
    RunStatus,
    Section,
)
from shiftguard._report.wording.panels import panels
from shiftguard._report.wording.sections.faults import example_table
from shiftguard._report.wording.summary import summarise

_TOP_OF_PAGE = re.compile(r"<main>\s*(?:<nav>.*?</nav>)?", re.DOTALL)
# These bound the page's size, whatever the table's.
_ENTRIES = 10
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
    status: RunStatus | None = None,
    can_be_allowed: bool = True,
) -> str:
    """`nav` replaces the links in the report's metadata. A GX result cannot be allowed."""
    summary = summarise(report, _ENTRIES, status)
    by_name = {each.name: each for each in summary.sections}
    # A block leads with what stopped it. Any other verdict leads with the batch at a glance.
    glance = [] if report.verdict.action == Action.BLOCK else list(panels(report))
    if glance and "training" in by_name:
        glance.append(by_name["training"])
    as_tiles = ("deciding", "measures") if summary.figures else ()
    sections = [
        replace(each, is_folded=False) if glance and each.name == "columns" else each
        for each in summary.sections
        if each.name not in as_tiles and each not in glance
    ]
    appendices = (_all_columns(report), _all_checks(report), _limits(report))
    sections += [replace(each, is_folded=True) for each in appendices if each.rows]
    summary = replace(
        summary,
        panels=glance,
        sections=sorted(sections, key=lambda each: each.is_folded),
        nav=links(report) if nav is None else nav,
        other_way=summary.other_way if can_be_allowed else "",
    )
    regions = report.support.regions if report.support else ()
    examples = [example_table(region.examples, region.columns) for region in regions]
    return render("report.html.jinja", notebook=notebook, summary=summary, examples=examples)


def with_navigation(page: str, nav: Links) -> str:
    """A page that was rendered earlier, with these links at its top in place of its own."""
    parts = _environment().get_template("parts.html.jinja").module
    return _TOP_OF_PAGE.sub(lambda _: f"<main>{parts.navigation(nav)}", page, count=1)


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(version=__version__, **context)


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Text and JSON need none.

    environment = Environment(
        loader=PackageLoader("shiftguard._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(safe_link=escaping.safe_link, printable=escaping.printable)
    environment.globals.update(
        say=escaping.as_html,
        geometry=charts,
        PROSE_COLUMNS=PROSE_COLUMNS,
        STATE_COLUMNS=STATE_COLUMNS,
    )
    return environment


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
    policy = report.policy.in_force(report)
    learned = report.ordinary and report.ordinary.limits
    rows = []
    for name in LIMITS:
        limit = getattr(policy, name)
        if name == "column_limits":
            value = counted(len(limit), "column")
            is_learned = bool(learned)
        else:
            value = "off" if limit is None or limit == _SWITCHED_OFF.get(name) else number(limit)
            is_learned = name in (learned or ())
        source = "learned" if is_learned else "default"
        rows.append((code(name), value, "the policy" if name in report.policy.chosen else source))
    header = ("Setting", "Value", "From")
    return Section("limits", "The limits in force", header=header, numeric=(1,), rows=rows)
