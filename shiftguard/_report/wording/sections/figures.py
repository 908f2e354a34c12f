"""The main figures, each beside the limit or the reference that it is held against."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from shiftguard._core.phrases import number, p_value, percent
from shiftguard._core.results.labels import METRICS, Performance
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.data import ReportData
from shiftguard._report.wording.limits import applied_limit
from shiftguard._report.wording.outline import Figure, Gauge, Section, interval

ON_AUC = "The AUC says how well a classifier tells the batches apart: 0.5 is not at all, 1 always."
#: The reasons that rest on the model's metric.
_ON_THE_METRIC = {"expected_loss", "observed_loss", "relation_loss", "worse_model", "concept_shift"}


def figures(report: ReportData, deciding: Collection[str]) -> Iterator[Figure]:
    """`deciding` holds the codes of the reasons that the action rests on."""
    if shift := report.shift:
        auc = shift.auc
        limit = applied_limit(report, "max_auc", auc.value)
        note = _note(interval(auc, "{:.3f}".format), limit and f"limit {limit:.3g}")
        gauge = Gauge(auc, limit, min(0.45, auc.low), 1.0)
        note = _note(note, p_value(shift.p_value))
        yield Figure("Shift (AUC)", f"{auc.value:.3f}", note, gauge, "shift" in deciding)
    if support := report.support:
        share = support.unsupported_fraction
        limit = applied_limit(report, "max_unsupported", share.value)
        note = _note(interval(share, percent), limit is not None and f"limit {percent(limit)}")
        gauge = Gauge(share, limit, 0.0, min(1.0, 2 * max(share.high, limit or 0, 0.01)))
        is_decisive = "missing_support" in deciding
        yield Figure("Unsupported rows", percent(share.value), note, gauge, is_decisive)
    if weights := report.weights:
        size = weights.effective_sample_size
        least = applied_limit(report, "min_effective_rows", size)
        note = _note(f"of {report.reference_rows:,} weighted", least and f"{least:,.0f} needed")
        gauge = Gauge(Estimate(size, 0.0, size), least, 0.0, max(report.reference_rows, least or 0))
        yield Figure("Effective rows", f"{size:,.0f}", note, gauge, "uneven_weights" in deciding)
    if report.performance is not None:
        yield from _metric(report.performance, deciding)


def figures_section(figures: Sequence[Figure], *, decisive: bool) -> Section:
    """Those that the verdict rests on, or the others, as a table."""
    rows = [(each.label, each.value, each.note) for each in figures if each.decisive == decisive]
    header = ("Measure", "Value", "95% interval and limit")
    if decisive:
        return Section("deciding", "What decided", header=header, numeric=(1,), rows=rows)
    return Section("measures", "Measures", header=header, numeric=(1,), rows=rows, footnote=ON_AUC)


def _metric(performance: Performance, deciding: Collection[str]) -> Iterator[Figure]:
    """Where labels have come, what they show decides, and not what was expected."""
    expected, before, observed = performance.expected, performance.reference, performance.observed
    metric = METRICS[performance.metric].title
    is_decisive = not _ON_THE_METRIC.isdisjoint(deciding)
    if observed is not None:
        note = f"expected {number(expected.value)}; reference {number(before)}"
        gauge = Gauge.around(Estimate(observed, observed, observed), before)
        is_seen = is_decisive and "expected_loss" not in deciding
        yield Figure(f"Observed {metric}", number(observed), note, gauge, is_seen)
        is_decisive = is_decisive and not is_seen
    note = f"{interval(expected, number)}; reference {number(before)}"
    gauge = Gauge.around(expected, before)
    yield Figure(f"Expected {metric}", number(expected.value), note, gauge, is_decisive)


def _note(*parts: object) -> str:
    """A limit that is switched off comes as something false, and is left out."""
    return "; ".join(str(part) for part in parts if part)
