"""The small charts of a page's first screen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from shiftguard._report.classes import classes_to_show
from shiftguard._report.data import ReportData
from shiftguard._report.wording.outline import Bars, Section
from shiftguard._report.wording.sections.features import changed_columns
from shiftguard._report.wording.sections.figures import ON_AUC
from shiftguard._report.wording.sections.ordinary import past_courses

#: As many as fit beside the chart of the AUC.
_BARS = 6


def panels(report: ReportData) -> Iterator[Section]:
    if report.shift is None:
        return
    for course in past_courses(report)[:1]:
        charts = [replace(course, title="")]
        yield Section("past", f"{course.title} against its past", charts=charts, footnote=ON_AUC)

    moved = {each.name: each.share for each in changed_columns(report)}
    said = "Each column's share in the shift."
    if not any(moved.values()):
        by_distance = sorted(report.shift.columns, key=lambda each: -each.distance)
        moved = {each.name: each.distance for each in by_distance}
        said = "The largest gap between the two sides' distributions."
    bars = Bars("", list(moved)[:_BARS], {"": (), "Moved": list(moved.values())[:_BARS]})
    yield Section("moved", "Columns that moved most", charts=[bars], footnote=said)

    if priors := report.priors:
        are_ranges = report._classes_are_ranges
        labels = classes_to_show(priors, _BARS, are_ranges=are_ranges)[:_BARS]
        series = {
            "Reference": [priors.reference.get(y, 0.0) for y in labels],
            "Incoming": [priors.incoming[y].value if y in priors.incoming else 0.0 for y in labels],
        }
        said = "Counted from the labels." if priors.method == "observed" else "An estimate."
        if not priors.identifiable:
            series["Incoming"], said = [], "The data cannot tell the incoming shares."
        title = "The target's ranges" if are_ranges else "Class shares"
        bars = Bars("", list(map(str, labels)), series)
        yield Section("shares", title, charts=[bars], footnote=said)
