"""A report's figures under flat names. No name comes from the data, and no figure is a cell."""

from __future__ import annotations

from collections.abc import Iterator

from shiftguard._report.data import ReportData


def metrics(report: ReportData) -> dict[str, float]:
    return {
        name: value if isinstance(value, int) else float(value)
        for name, value in _figures(report)
        if value is not None
    }


def _figures(report: ReportData) -> Iterator[tuple[str, float | None]]:
    yield "severity", report.verdict.action.severity
    yield "allowed", int(report.override is not None)
    yield "notices", len(report.verdict.notices) + report.omitted.get("verdict.notices", 0)
    yield "reference_rows", int(report.reference_rows)
    yield "incoming_rows", int(report.incoming_rows)
    yield "overlap", report.overlap
    if shift := report.shift:
        yield "auc", shift.auc.value
        yield "p_value", shift.p_value
    if support := report.support:
        yield "unsupported", support.unsupported_fraction.value
    if weights := report.weights:
        yield "effective_rows", weights.effective_sample_size
        yield "residual_auc", weights.residual_auc
        yield "training_strength", weights.training_strength
    if (priors := report.priors) and priors.identifiable:
        yield "prior_change", priors.largest_change
    if performance := report.performance:
        yield f"reference_{performance.metric}", performance.reference
        yield f"expected_{performance.metric}", performance.expected.value
        yield f"observed_{performance.metric}", performance.observed
    if concept := report.concept:
        yield "concept_size", concept.size
        yield "concept_p_value", concept.p_value
