"""Run the steps on labels: priors, the kind of shift, concept shift and the model's metric.

The estimates assume covariate shift or label shift, and are made without the incoming labels. Only
then are those labels read, so that they can show where the assumption failed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pandas as pd

from shiftguard._core.arrays import Mask, Places
from shiftguard._core.options import Options
from shiftguard._core.phrases import quoted
from shiftguard._core.results.features import Shift
from shiftguard._core.results.labels import METRICS, Concept, Kind, Performance, Priors
from shiftguard._core.results.verdict import Reason
from shiftguard._core.results.weights import Basis
from shiftguard._labels.classes import (
    NULL,
    UNSEEN,
    Classes,
    LabelWeigher,
    UnseenLabels,
    distinct_labels,
)
from shiftguard._labels.labelled import (
    CROSS_FITTED,
    LEAST_CLUSTERS,
    LEAST_ROWS,
    LabelledRows,
    labelled_rows,
)
from shiftguard._labels.matching import Shares, by_em
from shiftguard._labels.models import Models, fit_models
from shiftguard._labels.past.estimates import (
    favours_label_shift,
    followed_performance,
    followed_shares,
    shows_label_shift,
)
from shiftguard._labels.past.periods import Hindsight, look_back
from shiftguard._labels.past.pooling import pooled_loss
from shiftguard._labels.priors import as_priors
from shiftguard._labels.steps.batch_priors import (
    estimated_priors,
    labels_speak_for_batch,
    priors_from_labels,
    sure_share,
)
from shiftguard._labels.steps.concept import compare_relation, concept_obstacle
from shiftguard._labels.steps.kind import LabelShift, judge_label_shift, name_shift
from shiftguard._labels.steps.outputs import moved_outputs
from shiftguard._labels.steps.performance import measure_performance, split_loss_change
from shiftguard._labels.target import Target, batch_problems, read_target
from shiftguard._shift.classifier.domain import Domain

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
    warnings: list[str] = field(default_factory=list)
    problems: tuple[Reason, ...] = ()
    #: The weights that the kind of shift calls for.
    basis: Basis = "covariate"
    #: Set where label weights may be used.
    label_weigher: LabelWeigher | None = None
    #: Set where the incoming batch holds classes that the reference lacks.
    unseen_labels: UnseenLabels | None = None
    #: From 0 to 1: the strength of label weights that the doubts about the new shares allow.
    most_label_strength: float = 1.0
    #: The rows that weights can be tried on, and the record of their past periods.
    data: LabelledRows | None = None
    past: Hindsight | None = None
    date_columns: tuple[str, ...] = ()

    @property
    def learned(self) -> dict[str, float]:
        """{a policy's limit: what past periods show to be ordinary for it}."""
        return self.past.limits if self.past else {}


def analyse(
    samples: tuple[pd.DataFrame, pd.DataFrame],
    domain: Domain,
    options: Options,
    shift: Shift,
    unsupported: Sequence[Mask],
    periods: Places | None,
    starts: Sequence[str],
    alpha: float,
) -> LabelFindings:
    """What the labels add to a comparison of the features. `options.target` must be set.

    `periods` holds the past period of each reference row, and `starts` names those periods.
    """
    target = read_target(samples[0], options)
    incoming = samples[1]
    problems = tuple(batch_problems(*samples, options))
    unseen = None if problems else _unseen_labels(incoming, target)
    if unseen and len(unseen.labels) > _MAX_UNSEEN:
        message = (
            f"{quoted(target.name)} holds {len(unseen.labels):,} labels that the reference lacks, "
            f"such as {quoted(unseen.labels[0])}. Is it still the same column?"
        )
        problems = (Reason("type_changed", message, columns=(target.name,)),)
    if problems:
        why = "the target or the model's columns are broken in the incoming batch"
        return replace(_without_labels(shift, alpha, why), problems=problems)

    new_labels = unseen.labels if unseen else ()
    every = replace(target.classes, labels=target.classes.labels + new_labels)
    data = labelled_rows(domain, samples, target, every, options, unsupported, periods)
    obstacle = _obstacle(data)
    if obstacle:
        findings = _without_labels(shift, alpha, obstacle)
    else:
        findings = _findings(data, every, shift, options, starts, alpha)
    if target.name in incoming.columns and (every.codes(incoming[target.name]) == NULL).all():
        findings.warnings.append(
            f"{quoted(target.name)} is empty in every incoming row, so no labels were checked."
        )
    dated = _whole_columns(domain, findings.past.date_columns) if findings.past else ()
    return replace(findings, unseen_labels=unseen, date_columns=dated)


def _findings(
    data: LabelledRows,
    every: Classes,
    shift: Shift,
    options: Options,
    starts: Sequence[str],
    alpha: float,
) -> LabelFindings:
    models = fit_models(data)
    assume = options.assume
    target = data.target
    fault = moved_outputs(data, models, shift.auc.value, options)
    if fault:
        # Such outputs say nothing about the labels, so only the features are left to go by.
        models = replace(models, posteriors=models.stand_in.probabilities)
    no_concept = concept_obstacle(data)
    warnings = _model_warnings(data, models)
    past = look_back(data, models, with_concept=not no_concept)

    em, followed, label, by_label, is_news, performance = _estimates(
        data, models, past, assume, alpha
    )

    # Then what the incoming labels show, if there are enough.
    relation = concept = None
    if not no_concept:
        label = judge_label_shift(data, models.posteriors, alpha, counts_labels=True)
        relation = compare_relation(data, models.stand_in, label.fits, shift.auc.value, alpha)
    # No real period is free of other drift, so there label shift need only fit as well as usual.
    named = replace(label, fits=label.fits or is_news)
    kind, kind_evidence = name_shift(shift.p_value, named, relation, alpha, target)
    if assume and kind in ("covariate", "label") and kind != assume:
        kind_evidence = f"Taken as {assume} shift, as stated. The data suggests {kind} shift."
        kind = "label" if assume == "label" else "covariate"
    if relation:
        moved_shares = followed if by_label else None
        causes = split_loss_change(
            data, models, moved_shares, relation.tilt, by_label=kind == "label"
        )
        loss = METRICS[target.metric].loss
        concept = Concept(
            relation.p_value, relation.size, relation.rows, causes, loss, relation.untested_rows
        )

    is_observed = data.are_enough(data.is_labelled_incoming)
    is_counted = is_observed and labels_speak_for_batch(data, models.posteriors, alpha)
    if is_observed and not is_counted:
        # The hard cases may have been labelled first, and any model does worse on those.
        performance = replace(performance, observed_p_value=1.0, observed_speaks_for_batch=False)
        warnings.append(
            "The labelled incoming rows are not a random part of the batch, so the observed "
            "metric and the kind of shift describe those rows only. The model is judged by the "
            "expected metric and the test for concept shift."
        )
    elif models.is_users and options.prediction != CROSS_FITTED:
        # A cross-fitted model has learnt from the latest periods, so they cannot judge it.
        performance = replace(performance, pooled=pooled_loss(data, models, starts))

    # Last, the priors that are reported, and the weights that they allow.
    if is_counted:
        priors = priors_from_labels(data, every, em, fits=label.fits)
    elif past:
        record = past.record(by_label=by_label)
        priors = as_priors(target.classes, data, followed, "em" if by_label else "covariate")
        priors = replace(priors, past_periods=record.periods, trust=record.trust)
    else:
        priors = estimated_priors(data, models.posteriors, em, fits=label.fits, assume=assume)
    if assume == "label" and not label.fits:
        warnings.append(
            f"Label shift was assumed, but the features also moved within {target.parts}."
        )
    if not priors.identifiable:
        warnings.append(f"The data says too little for the {target.shares} to be estimated.")

    weigher = LabelWeigher(target.classes, tuple(priors.class_weight.values()))
    # No weight is positive where every incoming label is new to the reference.
    may_weigh = assume != "covariate" and any(weigher.class_weights)
    calls_for_labels = assume == "label" or (kind == "label" and priors.identifiable)
    sureness = 1.0 if assume or is_counted or past else label.explained
    return LabelFindings(
        kind=kind,
        kind_evidence=kind_evidence,
        priors=priors,
        performance=performance,
        concept=concept,
        skipped={"concept": no_concept} if no_concept else {},
        warnings=warnings,
        problems=(fault,) if fault else (),
        basis="label" if may_weigh and calls_for_labels else "covariate",
        label_weigher=weigher if may_weigh else None,
        most_label_strength=min(sureness, sure_share(priors, em)),
        past=past,
        data=data,
    )


class _Estimates(NamedTuple):
    """All that is estimated without incoming labels. Those do not even choose the assumption."""

    #: The shares under label shift, and those that the record of past periods would have.
    em: Shares
    followed: Shares
    label: LabelShift
    #: Whether label shift is assumed, and whether the record makes it news.
    by_label: bool
    is_news: bool
    performance: Performance


def _estimates(
    data: LabelledRows, models: Models, past: Hindsight | None, assume: str | None, alpha: float
) -> _Estimates:
    followed = em = by_em(data, models.posteriors)
    label = judge_label_shift(data, models.posteriors, alpha)
    # Label shift is followed where it was stated, where the record makes it news, or where it is
    # plausible and no record speaks for the other estimate.
    is_news = past is not None and shows_label_shift(past, label, alpha)
    is_plausible = label.fits and label.shares_p_value < alpha
    is_favoured = is_plausible and (past is None or favours_label_shift(past))
    by_label = assume == "label" if assume else is_news or is_favoured
    if past:
        fits = label.fits or assume == "label"
        followed = followed_shares(data, models.posteriors, past, em, by_label=by_label, fits=fits)
        if is_plausible and not assume:  # A record can doubt a shift, but not rule it out.
            followed = followed.reaching(em.low, em.high)
    moved_shares = followed if by_label else None
    performance = measure_performance(data, models, moved_shares, has_past=bool(past))
    if past:
        performance = followed_performance(data, models, past, performance, by_label=by_label)
    return _Estimates(em, followed, label, by_label, is_news, performance)


def _whole_columns(domain: Domain, features: list[int]) -> tuple[str, ...]:
    """The columns that have no other features than these, provided that some column is left."""
    names = [column.name for column in domain.design.table.columns]
    others = {name for feature, name in enumerate(names) if feature not in features}
    return tuple(name for name in dict.fromkeys(names) if others and name not in others)


def _without_labels(shift: Shift, alpha: float, why: str) -> LabelFindings:
    moved = shift.p_value < alpha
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
    least = f"fewer than {LEAST_ROWS} rows or {LEAST_CLUSTERS} groups"
    if not data.are_enough(data.is_reference):
        return f"the reference has {least} with labels"
    if not data.are_enough(data.is_incoming):
        return f"the incoming batch has {least}"
    if data.classes < 2:
        return "the target has one value throughout the reference"
    if not data.is_class[data.is_reference].any(axis=0).all():
        return "some of the target's values have no reference row with a weight and an output"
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
