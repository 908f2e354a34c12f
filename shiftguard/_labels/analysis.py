"""Run the steps on labels: priors, the kind of shift, concept shift and the model's metric."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import pandas as pd

from shiftguard._core.options import Options
from shiftguard._core.phrases import quoted
from shiftguard._core.results.labels import Concept, Kind, Performance, Priors
from shiftguard._core.results.verdict import Reason
from shiftguard._labels.classes import (
    NULL,
    UNSEEN,
    Classes,
    LabelWeigher,
    UnseenLabels,
    distinct_labels,
)
from shiftguard._labels.labelled import (
    LEAST_ROWS,
    LEAST_UNITS,
    FeatureFindings,
    LabelledRows,
    labelled_rows,
)
from shiftguard._labels.models import Models, fit_models
from shiftguard._labels.past.estimates import learned_limits, past_periods, widened_performance
from shiftguard._labels.shares.matching import by_em
from shiftguard._labels.steps.batch_priors import (
    estimated_priors,
    labels_speak_for_batch,
    priors_from_labels,
)
from shiftguard._labels.steps.concept import compare_relation, concept_obstacle
from shiftguard._labels.steps.kind import LabelShift, judge_label_shift, name_shift
from shiftguard._labels.steps.metrics import LOSS_NAMES
from shiftguard._labels.steps.outputs import moved_outputs
from shiftguard._labels.steps.performance import measure_performance, split_loss_change
from shiftguard._labels.target import Target, batch_problems, read_target

#: More new labels than this are not new classes, but another sort of value.
_MAX_UNSEEN = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelFindings:
    kind: Kind
    kind_evidence: str
    priors: Priors | None = None
    performance: Performance | None = None
    concept: Concept | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    problems: tuple[Reason, ...] = ()
    #: Set where label weights are to be used instead of covariate weights.
    label_weigher: LabelWeigher | None = None
    #: Set where the incoming batch holds classes that the reference lacks.
    unseen_labels: UnseenLabels | None = None
    #: From 0 to 1: how far the label weights can be trusted for training.
    label_shift_sureness: float = 1.0
    #: {a policy's limit: what past periods show to be ordinary for it}.
    learned: dict[str, float] = field(default_factory=dict)
    #: The rows that weights can be tried on.
    data: LabelledRows | None = None


def analyse(
    found: FeatureFindings,
    reference: pd.DataFrame,
    incoming: pd.DataFrame,
    options: Options,
    *,
    alpha: float,
) -> LabelFindings:
    """What the labels add to a comparison of the features. `options.target` must be set."""
    target = read_target(reference, options)
    problems, unseen = batch_problems(reference, incoming, options), None
    if not problems:
        unseen = _unseen_labels(incoming, target)
    if unseen and len(unseen.labels) > _MAX_UNSEEN:
        message = (
            f"{quoted(target.name)} holds {len(unseen.labels):,} labels that the reference lacks, "
            f"such as {quoted(unseen.labels[0])}. Is it still the same column?"
        )
        problems = (Reason("type_changed", message, columns=(target.name,)),)
    if problems:
        why = "the target or the model's columns are broken in the incoming batch"
        return replace(_without_labels(found, alpha, why), problems=problems)
    every = replace(
        target.classes, labels=target.classes.labels + (unseen.labels if unseen else ())
    )
    data = labelled_rows(found, (reference, incoming), target, every, options)
    if obstacle := _obstacle(data):
        findings = _without_labels(found, alpha, obstacle)
    else:
        findings = _findings(data, every, found, options, alpha)
    warnings = findings.warnings
    if target.name in incoming.columns and (every.codes(incoming[target.name]) == NULL).all():
        warnings += (
            f"{quoted(target.name)} is empty in every incoming row, so no labels were checked.",
        )
    return replace(findings, unseen_labels=unseen, warnings=warnings)


def _findings(
    data: LabelledRows, every: Classes, found: FeatureFindings, options: Options, alpha: float
) -> LabelFindings:
    models, assume, shift = fit_models(data), options.assume, found.shift
    if fault := moved_outputs(data, models, shift.auc.value, options):
        # Such outputs say nothing about the labels, so only the features are left to go by.
        models = replace(models, posteriors=models.stand_in.probabilities)
    no_concept = concept_obstacle(data)
    past = past_periods(data, alpha, with_concept=not no_concept)

    # The estimates owe nothing to incoming labels, not even their assumption.
    shares = by_em(data.sample, models.posteriors)
    label = judge_label_shift(data, models.posteriors, alpha, shares)
    by_label = assume == "label" if assume else label.fits and label.shares_p_value < alpha
    moved_shares = shares if by_label else None
    is_observed = data.are_enough(data.is_labelled_incoming)
    performance = measure_performance(
        data, models, moved_shares, is_observed=is_observed, has_past=bool(past)
    )

    relation = concept = None
    if not no_concept:
        label = judge_label_shift(data, models.posteriors, alpha, None)
        relation = compare_relation(data, models.stand_in, label.fits, shift.auc.value, alpha)
    kind, kind_evidence = name_shift(shift.p_value, label, relation, alpha)
    if assume and kind in ("covariate", "label") and kind != assume:
        kind_evidence = f"Taken as {assume} shift, as stated. The data suggests {kind} shift."
        kind = "label" if assume == "label" else "covariate"
    if relation:
        tilt, loss = relation.tilt, LOSS_NAMES[data.target.metric]
        causes = split_loss_change(data, models, moved_shares, tilt, by_label=kind == "label")
        concept = Concept(
            relation.p_value, relation.size, relation.rows, causes, loss, relation.untested_rows
        )

    warnings = _model_warnings(data, models)
    is_counted = is_observed and labels_speak_for_batch(data, models.posteriors, alpha)
    if is_counted:
        priors = priors_from_labels(data, every, shares, label_shift_fits=label.fits)
    else:
        priors = estimated_priors(
            data, models.posteriors, shares, past, label_shift_fits=label.fits, assume=assume
        )
    if is_observed and not is_counted:
        # The hard cases may have been labelled first, and any model does worse on those.
        performance = replace(performance, observed_p_value=1.0)
        warnings.append(
            "The labelled incoming rows are not a random part of the batch, so the observed "
            "metric and the kind of shift describe those rows only. The model is judged by the "
            "expected metric and the test for concept shift."
        )
    classes = data.target.classes
    weigher = LabelWeigher(classes, tuple(priors.class_weight[y] for y in classes.labels))
    # No weight is positive where every incoming label is new to the reference.
    weighs_by_label = (assume or kind) == "label" and any(weigher.class_weights)
    return LabelFindings(
        kind=kind,
        kind_evidence=kind_evidence,
        priors=priors,
        performance=widened_performance(past, performance),
        concept=concept,
        skipped={"concept": no_concept} if no_concept else {},
        warnings=(*warnings, *_prior_warnings(priors, label, assume)),
        problems=(fault,) if fault else (),
        label_weigher=weigher if weighs_by_label else None,
        label_shift_sureness=1.0 if assume or is_counted else label.explained * priors.identifiable,
        learned=learned_limits(past),
        data=data,
    )


def _without_labels(found: FeatureFindings, alpha: float, why: str) -> LabelFindings:
    moved = found.shift.p_value < alpha
    return LabelFindings(
        kind="covariate" if moved else "none",
        kind_evidence=(
            f"The features {'moved' if moved else 'did not move significantly'}. Label shift and "
            f"concept shift were not looked for: {why}."
        ),
        skipped=dict.fromkeys(("priors", "performance", "concept"), why),
    )


def _unseen_labels(incoming: pd.DataFrame, target: Target) -> UnseenLabels | None:
    if target.is_continuous or target.name not in incoming.columns:
        return None
    column = incoming[target.name]
    labels = distinct_labels(column[target.classes.codes(column) == UNSEEN])
    return UnseenLabels(target.classes, labels) if labels else None


def _obstacle(data: LabelledRows) -> str | None:
    least = f"fewer than {LEAST_ROWS} rows or {LEAST_UNITS} groups"
    if not data.are_enough(data.is_reference):
        return f"the reference has {least} with labels"
    if not data.are_enough(data.is_incoming):
        return f"the incoming batch has {least}"
    if data.classes < 2:
        return "the target has one value throughout the reference"
    if not data.sample.masses.all():
        return "some class has no reference row with a weight and an output from the model"
    return None


def _model_warnings(data: LabelledRows, models: Models) -> list[str]:
    warnings = []
    if data.unscored_rows:
        warnings.append(
            f"{data.unscored_rows:,} rows have no output from the model, and are left out of the "
            "priors, the metric and the test for concept shift."
        )
    if models.looks_memorised:
        warnings.append(
            "The model fits the reference far better than a cross-fitted one does. If it was "
            "trained on these rows, the priors and the expected metric are biased, and any batch "
            "will look worse: give out-of-fold outputs instead."
        )
    return warnings


def _prior_warnings(priors: Priors, label: LabelShift, assume: str | None) -> list[str]:
    if assume == "label" and not label.fits:
        return ["Label shift was assumed, but the features also moved within classes."]
    if not priors.identifiable:
        return ["The classes are too hard to tell apart for their shares to be estimated."]
    return []
