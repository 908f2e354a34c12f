"""Fit the weight function, and give every row of the reference its weight."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from shiftguard._core.options import Options
from shiftguard._core.results.weights import Basis, Weights
from shiftguard._pipeline.read import Drawn
from shiftguard._shift.domain import Domain
from shiftguard._shift.scorer import Scorer
from shiftguard._table.side import Scored
from shiftguard._weights.carried import own_weights
from shiftguard._weights.function import FeatureRatio, LabelRatio, WeightFunction
from shiftguard._weights.strength import choose_strength
from shiftguard._weights.weights import (
    Floats,
    clip_level,
    clipped_weights,
    ratio_from_log,
    residual_auc,
    tail_cautions,
    tail_index,
)

if TYPE_CHECKING:
    from shiftguard._labels.analysis import LabelFindings
    from shiftguard._labels.training.user_model import UserModel


@dataclass(frozen=True, eq=False)
class Weighed:
    weights: Weights
    #: The reference's `key` column.
    keys: Any
    #: The whole weight of each row of the sample, in its order: p/q times any that it carries.
    on_sample: Floats
    cautions: list[str]


class _Totals(NamedTuple):
    """Sums over the reference's rows. A row's whole weight is its own times its clipped ratio."""

    own: float
    whole: float
    whole_squared: float
    training: float
    clipped_rows: float


def weigh_rows(
    reference: Drawn,
    domain: Domain,
    options: Options,
    labels: LabelFindings | None = None,
    *,
    unsupported: float = 0.0,
    model: UserModel | None = None,
    for_training: bool = True,
) -> Weighed:
    """`unsupported` is a share of the batch. Without `for_training`, no model is tried."""
    basis, ratio, ratios = _fit_ratio(reference.sample, domain, options, labels)
    own = own_weights(reference.sample, options.sample_weight)
    corrections = clipped_weights(ratios, own)
    trial = None
    if for_training and labels and labels.data:
        from shiftguard._labels.training.advice import cross_validation
        from shiftguard._labels.training.trial import Trial

        trial = cross_validation(Trial.of(labels.data, model), not model or model.takes_weights)
    sureness, rival = 1.0, None
    if labels is not None and basis == "label":
        sureness, rival = labels.label_shift_sureness, _rival(domain, labels, own)
    strength = choose_strength(corrections, own, unsupported, trial, sureness=sureness, rival=rival)

    names = {*ratio.columns, options.group, options.sample_weight}
    readings = {name: r for name, r in reference.side.recipe.readings.items() if name in names}
    clip = clip_level(ratios, own)
    function = WeightFunction(ratio, clip, strength.power, options.sample_weight, {}, readings)
    scored = _score_reference(reference, options, function, ratios, own)
    totals, on_sample = _Totals(*map(float, scored.totals)), own * corrections / own.mean()
    table, of_batch = domain.design.table, np.ones(domain.design.table.incoming_rows)
    if domain.weights is not None:
        of_batch = table.in_input_order(domain.weights)[len(own) :]
    is_kept = basis == "label" or options.classifier is None
    weights = Weights(
        basis=basis,
        effective_sample_size=totals.whole**2 / totals.whole_squared,
        clipped_fraction=totals.clipped_rows / reference.side.rows,
        residual_auc=residual_auc(domain, (on_sample, of_batch)),
        tail_index=tail_index(own * ratios),
        **scored.values,
        training_strength=strength.power,
        training_reason=strength.reason,
        helps_model=strength.helps_model,
        function=replace(function, means=_means(scored.totals)) if is_kept else None,
        function_state="kept" if is_kept else "other_classifier",
    )
    cautions = tail_cautions(weights, on_sample) if strength.power else []
    return Weighed(weights, scored.keys, on_sample, cautions)


def _score_reference(
    reference: Drawn, options: Options, function: WeightFunction, ratios: Floats, own: Floats
) -> Scored:
    """Both weights of every row. `ratios` and `own` are those of the sample's rows."""
    if not reference.is_whole:
        options.announce(f"Scoring {reference.side.rows:,} reference rows")
        return reference.side.score_columns(partial(_weigh_chunk, function), options.key, _means)
    columns, totals = _weigh(function, ratios, own)
    values = {
        name: pd.Series(columns[name] / mean, reference.sample.index, name=name)
        for name, mean in _means(totals).items()
    }
    return Scored(values, reference.keys(options), totals)


def _fit_ratio(
    sample: pd.DataFrame, domain: Domain, options: Options, labels: LabelFindings | None
) -> tuple[Basis, FeatureRatio | LabelRatio, Floats]:
    """The basis, the ratio p/q as a function, and its values on the reference's sample."""
    table = domain.design.table
    if labels and labels.label_weigher and options.target:
        by_label = LabelRatio(options.target, labels.label_weigher)
        return "label", by_label, by_label(sample)
    scorer = Scorer.of(domain, options)
    rows = table.in_input_order(np.arange(table.rows))[: table.reference_rows]
    if options.classifier is None:
        values, codes = table.values.take(rows, axis=1), table.codes.take(rows, axis=1)
        log_ratios = scorer.log_ratio_of_encoded(sample, values, codes)
    else:
        # Rows that share all their bins were spread over the folds, so the scorer may hand one to
        # a model that learned from it. The default model is too sparse to recall it; others can.
        log_ratios = domain.log_ratio[rows]
    return "covariate", FeatureRatio(scorer), ratio_from_log(log_ratios)


def _rival(domain: Domain, labels: LabelFindings, own: Floats) -> Floats | None:
    """The covariate weights, where they are as likely to be right as the label weights.

    New shares of a continuous target's ranges can mimic almost any shift along what predicts it.
    So that they fit says little, unlike a fit of new class shares.
    """
    weigher, table = labels.label_weigher, domain.design.table
    if not (labels.priors and labels.priors.spans_both and weigher and weigher.classes.edges):
        return None
    log_ratios = table.in_input_order(domain.log_ratio)[: table.reference_rows]
    return clipped_weights(ratio_from_log(log_ratios), own)


def _weigh_chunk(function: WeightFunction, chunk: pd.DataFrame) -> tuple[dict[str, Floats], Floats]:
    return _weigh(function, function.ratio(chunk), own_weights(chunk, function.carried))


def _weigh(
    function: WeightFunction, ratios: Floats, own: Floats
) -> tuple[dict[str, Floats], Floats]:
    columns = function.unscaled(ratios, own)
    whole, training = own * columns["sample_weight"], columns["training_weight"]
    totals = _Totals(
        own=own.sum(),
        whole=whole.sum(),
        whole_squared=float(whole @ whole),
        training=training.sum(),
        clipped_rows=int(np.count_nonzero(ratios > function.clip)),
    )
    return columns, np.fromiter(totals, float)


def _means(sums: Floats) -> dict[str, float]:
    """Dividing by these leaves the total of the weights that the rows carry as it was."""
    totals = _Totals(*map(float, sums))
    return {
        "sample_weight": totals.whole / totals.own,
        "training_weight": totals.training / totals.own,
    }
