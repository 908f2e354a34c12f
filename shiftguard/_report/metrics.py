"""A report's figures under flat names. No name comes from the data, and no figure is a cell."""

from __future__ import annotations

from shiftguard._report.data import ReportData


def metrics(report: ReportData) -> dict[str, float]:
    figures: dict[str, float | None] = {
        "severity": report.verdict.action.severity,
        "allowed": int(report.override is not None),
        "notices": len(report.verdict.notices) + report.omitted.get("verdict.notices", 0),
        "reference_rows": int(report.reference_rows),
        "incoming_rows": int(report.incoming_rows),
        "overlap": report.overlap,
    }
    if shift := report.shift:
        figures.update(auc=shift.auc.value, p_value=shift.p_value)
    if report.support:
        figures.update(unsupported=report.support.unsupported_fraction.value)
    if weights := report.weights:
        figures.update(
            effective_rows=weights.effective_sample_size,
            residual_auc=weights.residual_auc,
            training_strength=weights.training_strength,
        )
    if report.priors and report.priors.identifiable:
        figures.update(prior_change=report.priors.largest_change)
    if model := report.performance:
        figures[f"reference_{model.metric}"] = model.reference
        figures[f"expected_{model.metric}"] = model.expected.value
        figures[f"observed_{model.metric}"] = model.observed
    if concept := report.concept:
        figures.update(concept_size=concept.size, concept_p_value=concept.p_value)
    return {
        name: value if isinstance(value, int) else float(value)
        for name, value in figures.items()
        if value is not None
    }
