"""How far the weights correct the shift, and how much of that to train with."""

from __future__ import annotations

from shiftguard._core.phrases import percent
from shiftguard._core.results.verdict import Action
from shiftguard._core.results.weights import Weights
from shiftguard._report.data import ReportData
from shiftguard._report.wording.outline import Section

#: With more of the batch unsupported, the AUC after weighting says nothing about a correction.
_MOST_UNSUPPORTED = 0.5


def weights_section(report: ReportData, entries: int) -> Section | None:
    weights, shift = report.weights, report.shift
    if weights is None:
        return None
    unsupported = 0.0 if report.support is None else report.support.unsupported_fraction.value
    if unsupported > _MOST_UNSUPPORTED:
        sentence = (
            f"Weights cannot correct for this batch: {percent(unsupported)} of its rows have no "
            "reference rows like them."
        )
        if weights.training_strength == 0:
            sentence += " So the training weights apply no correction."
        record = [weights.training_reason] if weights.record else []
        return Section("weights", "Weights", [sentence, *record])
    is_even = weights.effective_sample_size > 0.999 * report.reference_rows
    is_alike = shift is not None and shift.p_value >= report.policy.alpha
    if is_even or (is_alike and weights.basis != "label"):
        return Section("weights", "Weights", [weights.training_reason]) if weights.record else None
    basis = "its label" if weights.basis == "label" else "its features"
    start = "" if shift is None else f"it was {shift.auc.value:.3f}, and "
    sentences = [
        f"With each reference row weighted by {basis}, the AUC is {weights.residual_auc:.3f}: "
        f"{start}0.5 is a full correction."
    ]
    if weights.clipped_fraction:
        sentences.append(f"{percent(weights.clipped_fraction)} of the weights were clipped.")
    sentences += _for_training(weights)
    if report.verdict.action.reaches(Action.UPDATE):
        sentences.append("Weights alone do not mend this batch.")
    return Section("weights", "Weights", sentences)


def record_notice(report: ReportData) -> str:
    """How the advice on weights did in past periods, where weights are the advice."""
    weights = report.weights
    is_advised = report.verdict.action == Action.REWEIGHT
    return weights.training_reason if is_advised and weights and weights.record else ""


def _for_training(weights: Weights) -> list[str]:
    if (strength := weights.training_strength) is None:
        return []
    share = {0.0: "none", 1.0: "all"}.get(strength, "part")
    lead = f"The training weights apply {share} of this correction (strength {strength:.2g} of 1)."
    return [lead, weights.training_reason]
