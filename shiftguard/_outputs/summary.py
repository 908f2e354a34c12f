"""What a report says, as sentences and small tables. Every rendering shows this one summary."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from shiftguard._outputs.encoding import classes_by_change
from shiftguard._outputs.report import Report
from shiftguard._outputs.wording import code, counted, sentence
from shiftguard._results import Action, ColumnChange, Estimate
from shiftguard._words import number, p_value, percent

HEADLINES = {
    Action.PASS: "No shift large enough to matter",
    Action.REWEIGHT: "The data has shifted, and weights can correct for it",
    Action.UPDATE: "The label now depends on the features in another way",
    Action.BLOCK: "Stop: a person should look at this batch",
}
METRICS = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "roc_auc": "ROC AUC",
    "mae": "MAE",
    "rmse": "RMSE",
}
_METHODS = {
    "em": "estimated without incoming labels, by calibrated EM",
    "bbse": "estimated without incoming labels, from the confusion matrix",
    "observed": "counted from its labels",
}
_CAUSES = {
    "covariates": "other feature values",
    "priors": "other class shares",
    "relation": "a changed relation",
    "unsupported": "unsupported rows",
}
#: The section that comes first, by the code of the worst reason.
_EXPLAINED_BY = {
    "missing_support": "support",
    "concept_shift": "concept",
    "prior_change": "priors",
    "uneven_weights": "weights",
    "uncorrected_shift": "weights",
    "expected_loss": "performance",
    "harmless_shift": "performance",
}
_AFTER_A_BLOCK = (
    "If the change is expected, `shiftguard allow` lets this run through on record, and "
    "`shiftguard promote` makes the batch the new reference."
)
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Gauge:
    """An estimate and a mark to hold it against, on a scale from `low` to `high`."""

    estimate: Estimate
    mark: float
    low: float
    high: float


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str
    gauge: Gauge
    #: Whether the verdict rests on this figure.
    decisive: bool


@dataclass(frozen=True)
class Section:
    """A few sentences, then a table or a list."""

    name: str
    title: str
    sentences: Sequence[str] = ()
    header: Sequence[str] = ()
    #: The positions of the columns that hold numbers.
    numeric: Sequence[int] = ()
    rows: Sequence[Sequence[str]] = ()
    #: Each item is a few texts that make one line.
    items: Sequence[Sequence[str]] = ()
    footnote: str = ""


@dataclass(frozen=True)
class Summary:
    #: An action, or "replay".
    badge: str
    headline: str
    scope: str
    reasons: Sequence[str]
    next_step: str
    override: str = ""
    figures: Sequence[Figure] = ()
    sections: Sequence[Section] = ()


def summarise(report: Report, entries: int = 5) -> Summary:
    """The summary, with at most `entries` lines in each list."""
    verdict, omitted = report.verdict, report.omitted
    reasons = [reason.message for reason in verdict.reasons[: 2 * entries]]
    if rest := len(verdict.reasons) + omitted.get("verdict.reasons", 0) - len(reasons):
        reasons.append(f"And {counted(rest, 'more reason')}, listed in report.json.")
    scope = f"{counted(report.reference_rows, 'reference row')}, "
    scope += counted(report.incoming_rows, "incoming row")
    if report.shift is not None:
        compared = len(report.shift.importances) + omitted.get("shift.importances", 0)
        scope += f", {counted(compared, 'column')} compared"
    parts = (_columns, _support, _priors, _performance, _concept, _weights, _kind, _notes)
    sections = [section for part in parts if (section := part(report, entries))]
    first = _EXPLAINED_BY.get(verdict.reasons[0].code)
    return Summary(
        badge=verdict.action.value,
        headline=HEADLINES[verdict.action],
        scope=scope + ("" if report.has_values else "; raw values left out"),
        reasons=reasons,
        next_step=verdict.next_step,
        override=describe_override(report),
        figures=list(_figures(report)),
        sections=sorted(sections, key=lambda section: section.name != first),
    )


def describe_override(report: Report) -> str:
    if (override := report.override) is None:
        return ""
    return f"Allowed by {override.by} at {override.time}: {override.reason}"


def changed_columns(report: Report) -> list[ColumnChange]:
    """The columns worth a look: those that a reason names, or that carry a real shift."""
    if report.shift is None:
        return []
    named = {name for reason in report.verdict.reasons for name in reason.columns}
    real = report.shift.p_value <= report.policy.alpha
    return [
        column
        for column in report.shift.columns
        if (real and column.share >= _LEAST_SHARE) or column.name in named
    ]


def interval(estimate: Estimate, form: Callable[[float], str]) -> str:
    return f"{form(estimate.low)} to {form(estimate.high)}"


def _more(total: int, shown: int) -> str:
    return f"report.json lists {total - shown:,} more." if total > shown else ""


def _figures(report: Report) -> Iterable[Figure]:
    policy = report.policy
    codes = {reason.code for reason in report.verdict.reasons}
    if shift := report.shift:
        auc = shift.auc
        note = f"{interval(auc, '{:.3f}'.format)}; limit {policy.max_auc:.3g}; "
        gauge = Gauge(auc, policy.max_auc, min(0.45, auc.low), 1.0)
        note += p_value(shift.p_value)
        yield Figure("Shift (AUC)", f"{auc.value:.3f}", note, gauge, "shift" in codes)
    if support := report.support:
        share, limit = support.unsupported_fraction, policy.max_unsupported
        note = f"{interval(share, percent)}; limit {percent(limit)}"
        gauge = Gauge(share, limit, 0.0, min(1.0, 2 * max(share.high, limit, 0.01)))
        yield Figure(
            "Unsupported rows", percent(share.value), note, gauge, "missing_support" in codes
        )
    if weights := report.weights:
        size, least = weights.effective_sample_size, policy.min_effective_rows
        note = f"of {report.reference_rows:,} weighted; {least:,.0f} needed"
        gauge = Gauge(Estimate(size, 0.0, size), least, 0.0, max(report.reference_rows, least))
        yield Figure("Effective rows", f"{size:,.0f}", note, gauge, "uneven_weights" in codes)
    if performance := report.performance:
        expected, before = performance.expected, performance.reference
        note = f"{interval(expected, number)}; reference {number(before)}"
        if performance.observed is not None:
            note += f"; observed {number(performance.observed)}"
        low, high = min(expected.low, before), max(expected.high, before)
        gauge = Gauge(expected, before, low - (high - low) / 2, high + (high - low) / 2)
        label = f"Expected {METRICS[performance.metric]}"
        yield Figure(label, number(expected.value), note, gauge, "expected_loss" in codes)


def _columns(report: Report, entries: int) -> Section | None:
    if not (changed := changed_columns(report)):
        return None
    return Section(
        "columns",
        "What changed",
        header=("Column", "Share of shift", "Change"),
        numeric=(1,),
        rows=[(code(c.name), percent(c.share), c.description) for c in changed[:entries]],
        footnote=_more(len(changed), entries),
    )


def _support(report: Report, entries: int) -> Section | None:
    if report.support is None or not (regions := report.support.regions):
        return None
    items = [
        (
            f"{counted(region.incoming_rows, 'incoming row')}, "
            f"{region.reference_rows:,} in the reference: ",
            region.description if region.rule is None else code(region.rule, 2_000),
        )
        for region in regions[:entries]
    ]
    total = len(regions) + report.omitted.get("support.regions", 0)
    title = "Rows that the reference does not cover"
    return Section("support", title, items=items, footnote=_more(total, len(items)))


def _priors(report: Report, entries: int) -> Section | None:
    if (priors := report.priors) is None:
        return None
    labels = classes_by_change(priors)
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
    if not priors.identifiable:
        sentences.append("The features barely tell the classes apart, so do not rely on them.")
    binned = report._classes_are_ranges
    return Section(
        "priors",
        "Shares of the target's ranges" if binned else "Class shares",
        sentences,
        header=("Range" if binned else "Class", "Reference", "Incoming", "95% interval", "Weight"),
        numeric=(1, 2, 3, 4),
        rows=rows,
        footnote=_more(len(labels) + report.omitted.get("priors.classes", 0), len(rows)),
    )


def _performance(report: Report, entries: int) -> Section | None:
    if (performance := report.performance) is None:
        return None
    model = "Your model's" if performance.model == "user" else "A stand-in model's"
    expected = performance.expected
    said = (
        f"{model} {METRICS[performance.metric]} is {number(performance.reference)} on the "
        f"reference, and is expected to be {number(expected.value)} "
        f"({interval(expected, number)}) on this batch."
    )
    if performance.observed is None:
        check = "That assumes the label still depends on the features in the same way."
    else:
        check = f"On the labelled incoming rows it is {number(performance.observed)}."
    if any(reason.code == "missing_support" for reason in report.verdict.reasons):
        check += " For unsupported rows, the expected figure is a guess."
    return Section("performance", "Cost to the model", (said, check))


def _concept(report: Report, entries: int) -> Section | None:
    if (concept := report.concept) is None:
        return None
    evidence = f"{counted(concept.labelled_rows, 'labelled row')}, {p_value(concept.p_value)}"
    title = "Relation between features and label"
    if concept.p_value > report.policy.alpha:
        return Section("concept", title, [f"No change was found ({evidence})."])
    said = (
        f"Learning the new relation would remove {percent(concept.size)} of the loss on this "
        f"batch ({evidence}; limit {percent(report.policy.max_concept_size)})."
    )
    causes = sorted(concept.loss_change.items(), key=lambda item: -abs(item[1]))
    return Section(
        "concept",
        title,
        [said],
        header=("Cause", f"Change in {concept.loss.replace('_', ' ')}"),
        numeric=(1,),
        rows=[(_CAUSES.get(c, c), ("+" if size > 0 else "") + number(size)) for c, size in causes],
    )


def _weights(report: Report, entries: int) -> Section | None:
    weights, shift = report.weights, report.shift
    if weights is None or weights.effective_sample_size > 0.999 * report.reference_rows:
        return None
    if weights.basis != "label" and shift is not None and shift.p_value >= report.policy.alpha:
        return None
    basis = "its label" if weights.basis == "label" else "its features"
    start = "" if shift is None else f"it was {shift.auc.value:.3f}, and "
    sentences = [
        f"With each reference row weighted by {basis}, the AUC is {weights.residual_auc:.3f}: "
        f"{start}0.5 is a full correction."
    ]
    if weights.clipped_fraction:
        sentences.append(f"{percent(weights.clipped_fraction)} of the weights were clipped.")
    if report.verdict.action.reaches(Action.UPDATE):
        sentences.append("Weights alone do not mend this batch.")
    return Section("weights", "Weights", sentences)


def _kind(report: Report, entries: int) -> Section | None:
    if report.kind is None or not report.kind_evidence:
        return None
    return Section("kind", f"Kind of shift: {report.kind}", [sentence(report.kind_evidence)])


def _notes(report: Report, entries: int) -> Section | None:
    items: list[Sequence[str]] = [(warning,) for warning in report.warnings[: 2 * entries]]
    if report.overlap >= _LEAST_SHARE:
        items.append((f"{percent(report.overlap)} of incoming rows are copies of reference rows.",))
    for why, steps in _by_reason(report.skipped).items():
        items.append((f"Skipped {', '.join(steps)}: {why}",))
    left_out = _by_reason(report.left_out)
    for why, names in list(left_out.items())[: 2 * entries]:
        listed = [text for name in names[:entries] for text in (", ", code(name))][1:]
        rest = f" and {len(names) - entries:,} more" if len(names) > entries else ""
        items.append(("Left out ", *listed, f"{rest}: {why}"))
    if report.verdict.action == Action.BLOCK and report.override is None:
        items.append((_AFTER_A_BLOCK,))
    footnote = _more(len(left_out), 2 * entries)
    return Section("notes", "Notes", items=items, footnote=footnote) if items else None


def _by_reason(reasons: dict[str, str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, why in reasons.items():
        grouped.setdefault(why, []).append(name)
    return grouped
