"""How far the weights correct the shift, and how much of that to train with."""

from __future__ import annotations

from shiftguard._core.phrases import percent
from shiftguard._core.results.verdict import Action
from shiftguard._core.results.weights import Weights
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import Bars, Section, more_in_json

#: With more of the batch unsupported, the AUC after weighting says nothing about a correction.
_MOST_UNSUPPORTED = 0.5
#: The usual line for a standardised difference, in studies that match or weight samples.
_UNEVEN = 0.1


def weights_section(report: ReportData, entries: int) -> Section | None:
    if report.weights is None:
        return None
    sentences = _sentences(report, report.weights)
    shifted = [
        each for each in report.weights.balance if max(abs(each.before), abs(each.after)) >= _UNEVEN
    ]
    if not (sentences and shifted):
        return Section("weights", "Weights", sentences)
    shown = shifted[: 2 * entries]
    form = "{:.2f}".format
    series = {
        "Before": [abs(each.before) for each in shown],
        "After weighting": [abs(each.after) for each in shown],
    }
    return Section(
        "weights",
        "Weights",
        sentences,
        header=("Column", "Difference before", "After weighting"),
        numeric=(1, 2),
        rows=[(code(each.column), form(each.before), form(each.after)) for each in shown],
        footnote="Each is the batch's mean less the reference's, in standard deviations. Within "
        f"{_UNEVEN} counts as balanced. {more_in_json(len(shifted), len(shown))}".rstrip(),
        charts=[Bars("Size of each difference", [x.column for x in shown], series, form=form)],
    )


def _sentences(report: ReportData, weights: Weights) -> list[str]:
    shift = report.shift
    record = [weights.training_reason] if weights.record else []
    unsupported = 0.0 if report.support is None else report.support.unsupported_fraction.value
    if unsupported > _MOST_UNSUPPORTED:
        sentence = (
            f"Weights cannot correct for this batch: {percent(unsupported)} of its rows have no "
            "reference rows like them."
        )
        if advises_no_weights(weights):
            sentence += " So the training weights apply no correction."
        return [sentence, *record]
    is_even = weights.effective_sample_size > 0.999 * report.reference_rows
    is_alike = shift is not None and shift.p_value >= report.policy.alpha
    if is_even or (is_alike and weights.basis != "label"):
        return record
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
    return sentences


def record_notice(report: ReportData) -> str:
    """How the advice on weights did in past periods, where weights are the advice."""
    weights = report.weights
    is_advised = report.verdict.action == Action.REWEIGHT
    return weights.training_reason if is_advised and weights and weights.record else ""


def advises_no_weights(weights: Weights) -> bool:
    """A report from before training weights has strength 0 too, but gives no reason."""
    return weights.training_strength == 0 and bool(weights.training_reason)


def _for_training(weights: Weights) -> list[str]:
    strength = weights.training_strength
    if not (strength or weights.training_reason):
        return []
    share = {0.0: "none", 1.0: "all"}.get(strength, "part")
    lead = f"The training weights apply {share} of this correction (strength {strength:.2g} of 1)."
    return [lead, weights.training_reason]
