"""Class shares, the cost to the model, and the kind of shift."""

from __future__ import annotations

from shiftguard._core.phrases import counted, number, p_value, percent, sentence
from shiftguard._core.results.labels import METRICS
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.classes import classes_to_show
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.limits import applied_limit
from shiftguard._report.wording.outline import Section, interval, more_in_json

_METHODS = {
    "em": "estimated without incoming labels, by calibrated EM",
    "bbse": "estimated without incoming labels, from the confusion matrix",
    "covariate": "estimated without incoming labels, as the mean probability of its rows",
    "observed": "counted from its labels",
}
#: An estimate that keeps this much of its change is not worth calling shrunk.
_NEARLY_ALL = 0.9
_CAUSES = {
    "covariates": "other feature values",
    "priors": "other class shares",
    "relation": "a changed relation",
    "unsupported": "unsupported rows",
}


def priors_section(report: ReportData, entries: int) -> Section | None:
    if (priors := report.priors) is None:
        return None
    labels = classes_to_show(priors, entries, are_ranges=report._classes_are_ranges)
    rows = []
    for label in labels[:entries]:
        incoming = priors.incoming.get(label, Estimate(0.0, 0.0, 0.0))
        weight = priors.class_weight.get(label)
        rows.append(
            (
                code(label),
                percent(priors.reference.get(label, 0.0)),
                percent(incoming.value),
                interval(incoming, percent),
                "none" if weight is None else number(weight),
            )
        )
    sentences = [f"The incoming batch's shares are {_METHODS.get(priors.method, priors.method)}."]
    if priors.method == "covariate":
        sentences.append("That assumes the label still depends on the features in the same way.")
    if priors.spans_both:
        sentences.append(
            "That assumes label shift. The data cannot tell it from covariate shift, so the "
            "intervals cover both."
        )
    if priors.past_periods:
        sentences.append(f"The intervals come from {_past_errors(priors.past_periods)}.")
    sentences += _shrunk(priors.trust)
    binned = report._classes_are_ranges
    if not priors.identifiable:
        classes = "ranges" if binned else "classes"
        sentences.append(f"The features barely tell the {classes} apart, so do not rely on them.")
    return Section(
        "priors",
        "Shares of the target's ranges" if binned else "Class shares",
        sentences,
        header=("Range" if binned else "Class", "Reference", "Incoming", "95% interval", "Weight"),
        numeric=(1, 2, 3, 4),
        rows=rows,
        footnote=more_in_json(len(labels) + report.omitted.get("priors.classes", 0), len(rows)),
    )


def performance_section(report: ReportData, entries: int) -> Section | None:
    if (performance := report.performance) is None:
        return None
    model = "Your model's" if performance.model == "user" else "A stand-in model's"
    expected = performance.expected
    said = (
        f"{model} {METRICS[performance.metric].title} is {number(performance.reference)} on the "
        f"reference, and is expected to be {number(expected.value)} "
        f"({interval(expected, number)}) on this batch."
    )
    if performance.observed is None:
        check = "That assumes the label still depends on the features in the same way."
    else:
        check = f"On the labelled incoming rows it is {number(performance.observed)}."
        if not performance.observed_speaks_for_batch:
            check += " Those are no random part of the batch, so that may not hold for the rest."
    if any(reason.code == "missing_support" for reason in report.verdict.reasons):
        check += " For unsupported rows, the expected figure is a guess."
    if performance.past_periods:
        check += f" The interval comes from {_past_errors(performance.past_periods)}."
    return Section("performance", "Cost to the model", (said, check, *_shrunk(performance.trust)))


def concept_section(report: ReportData, entries: int) -> Section | None:
    if (concept := report.concept) is None:
        return None
    evidence = f"{counted(concept.labelled_rows, 'labelled row')}, {p_value(concept.p_value)}"
    title = "Relation between features and label"
    if concept.p_value <= report.policy.alpha:
        limit = applied_limit(report, "max_concept_size", concept.size)
        if limit is not None:
            evidence += f"; limit {percent(limit)}"
        said = (
            f"Learning the new relation would remove {percent(concept.size)} of the loss on this "
            f"batch ({evidence})."
        )
    elif any(reason.code == "relation_loss" for reason in report.verdict.reasons):
        said = (
            "Most of the model's added loss falls on the relation, though the test found no one "
            f"direction in which it changed ({evidence})."
        )
    elif concept.speaks_for_batch:
        said = f"No change was found ({evidence})."
        if report.kind == "mixed":
            said = f"Apart from the move under Kind of shift, the test found nothing ({evidence})."
        return Section("concept", title, [said])
    else:
        labelled = concept.labelled_rows + concept.untested_rows
        said = (
            f"The data cannot tell whether it changed: only {concept.labelled_rows:,} of "
            f"{labelled:,} labelled rows lie where the reference has rows to compare them with."
        )
        return Section("concept", title, [said])
    causes = sorted(concept.loss_change.items(), key=lambda item: -abs(item[1]))
    words = _CAUSES | (
        {"priors": "other shares of the ranges"} if report._classes_are_ranges else {}
    )
    return Section(
        "concept",
        title,
        [said],
        header=("Cause", f"Change in {concept.loss.replace('_', ' ')}"),
        numeric=(1,),
        rows=[(words.get(c, c), ("+" if size > 0 else "") + number(size)) for c, size in causes],
    )


def kind_section(report: ReportData, entries: int) -> Section | None:
    if report.kind is None or not report.kind_evidence:
        return None
    return Section("kind", f"Kind of shift: {report.kind}", [sentence(report.kind_evidence)])


def _shrunk(trust: float) -> list[str]:
    kept = f"only {percent(trust)}" if trust >= 0.01 else "none"
    said = f"Such estimates overstated the change in past periods, so {kept} of it is kept."
    return [said] if trust < _NEARLY_ALL else []


def _past_errors(periods: int) -> str:
    return f"the errors that such estimates made in {counted(periods, 'past period')}"
