"""The earlier periods whose labels became final at this check, as a gate records them."""

from __future__ import annotations

from dataclasses import dataclass

from shiftguard._core.phrases import number
from shiftguard._core.results.labels import METRICS
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import code, printable
from shiftguard._report.wording.outline import Figure, Gauge, Section, interval, more_in_json


@dataclass(frozen=True)
class Matured:
    period: str
    action: str
    #: These three are None where no metric could be measured.
    metric: str | None = None
    observed: float | None = None
    expected: Estimate | None = None


def matured(report: ReportData) -> list[Matured]:
    """Oldest first. `metadata` may hold anything under this name, if no gate wrote it."""
    try:
        return [
            Matured(printable(row["period"], 40), printable(row["action"], 20))
            if row["observed"] is None
            else Matured(
                printable(row["period"], 40),
                printable(row["action"], 20),
                METRICS[row["metric"]].title,
                float(row["observed"]),
                Estimate(float(row["expected"]), float(row["low"]), float(row["high"])),
            )
            for row in report.metadata.get("matured_labels", ())
        ]
    except (KeyError, TypeError, ValueError):
        return []


def matured_notice(report: ReportData) -> str:
    """The latest period's observed metric, beside what was expected of it."""
    for each in reversed(matured(report)):
        if each.observed is not None and each.expected is not None:
            return (
                f"Those of {each.period} are now final. The {each.metric} is "
                f"{number(each.observed)}, where {number(each.expected.value)} "
                f"({interval(each.expected, number)}) was expected."
            )
    return ""


def matured_figures(report: ReportData) -> list[Figure]:
    """The observed metric of the latest periods that call for a new model."""
    figures = []
    for each in matured(report):
        if each.action == "update" and each.observed is not None and each.expected is not None:
            observed, expected = each.observed, each.expected
            gauge = Gauge.around(Estimate(observed, observed, observed), expected.value)
            note = f"expected {number(expected.value)}; {interval(expected, number)}"
            label = f"Observed {each.metric} of {each.period}"
            figures.append(Figure(label, number(observed), note, gauge, decisive=True))
    return figures[-3:]


def matured_section(report: ReportData, entries: int) -> Section | None:
    if len(periods := matured(report)) < 2:  # The notice at the top says all there is.
        return None
    rows = [
        (
            code(each.period),
            each.action,
            "" if each.observed is None else f"{each.metric} {number(each.observed)}",
            "" if each.expected is None else interval(each.expected, number),
        )
        for each in periods[-2 * entries :]
    ]
    return Section(
        "matured",
        "Labels that are now final",
        header=("Period", "Action", "Observed", "Expected"),
        numeric=(2, 3),
        rows=rows,
        footnote=more_in_json(len(periods), len(rows)),
    )
