"""Fit the weight function, choose its strength, and give every row of the reference its weight."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from shiftguard._compare.read import Drawn
from shiftguard._core.options import Options
from shiftguard._core.phrases import quoted
from shiftguard._core.results.weights import Basis, Weights
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.weights.balance import balance
from shiftguard._shift.weights.carried import own_weights
from shiftguard._shift.weights.function import FeatureRatio, LabelRatio, Totals, WeightFunction
from shiftguard._shift.weights.strength import untried_strength
from shiftguard._shift.weights.weights import (
    Floats,
    clip_level,
    clipped_weights,
    residual_auc,
    tail_cautions,
    tail_index,
)
from shiftguard._table.reading.side import Scored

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
    sample = reference.sample
    dated = labels.date_columns if labels else ()
    whole = domain
    domain = domain.without_columns(dated)
    fitted: dict[Basis, tuple[FeatureRatio | LabelRatio, Floats]] = {
        "covariate": FeatureRatio.fitted(sample, domain, options)
    }
    if labels and labels.label_weigher and options.target:
        by_label = LabelRatio(options.target, labels.label_weigher)
        fitted["label"] = by_label, by_label(sample)
        if options.assume == "label":
            del fitted["covariate"]
    own = own_weights(sample, options.sample_weight)
    candidates = {basis: clipped_weights(ratios, own) for basis, (_, ratios) in fitted.items()}
    if for_training and labels and labels.data:
        from shiftguard._labels.training.advice import advise

        basis, strength = advise(labels, candidates, own, unsupported, model)
    else:
        basis = labels.basis if labels else "covariate"
        strength = untried_strength(candidates[basis], own, unsupported)

    ratio, ratios = fitted[basis]
    names = {*ratio.columns, options.group, options.sample_weight}
    readings = {name: r for name, r in reference.side.recipe.readings.items() if name in names}
    clip = clip_level(ratios, own)
    function = WeightFunction(ratio, clip, strength.power, options.sample_weight, {}, readings)
    scored = _score_reference(reference, options, function, ratios, own)
    totals = Totals(*map(float, scored.totals))
    on_sample = own * candidates[basis] / own.mean()
    is_kept = basis == "label" or options.classifier is None
    weights = Weights(
        basis=basis,
        effective_sample_size=totals.effective_rows,
        clipped_fraction=totals.clipped_rows / reference.side.rows,
        residual_auc=residual_auc(domain, on_sample),
        tail_index=tail_index(own * ratios),
        **scored.values,
        training_strength=strength.power,
        training_reason=strength.reason,
        helps_model=strength.helps_model,
        record=strength.record,
        date_columns=dated,
        balance=balance(whole, on_sample) if for_training else (),
        function=replace(function, means=Totals.means(scored.totals)) if is_kept else None,
        function_state="kept" if is_kept else "other_classifier",
    )
    cautions = [
        f"{quoted(name)} only follows the date: it moves steadily from period to period, and the "
        "target does not move with it. The weights leave it out. It may mislead your model, so "
        "try training without it."
        for name in dated
    ]
    if strength.power:
        cautions += tail_cautions(weights, on_sample)
    return Weighed(weights, scored.keys, on_sample, cautions)


def _score_reference(
    reference: Drawn, options: Options, function: WeightFunction, ratios: Floats, own: Floats
) -> Scored:
    """Both weights of every row. `ratios` and `own` are those of the sample's rows."""
    if not reference.is_whole:
        options.announce(f"Scoring {reference.side.rows:,} reference rows")
        return reference.side.score_columns(function.weigh_chunk, options.key, Totals.means)
    columns, totals = function.with_totals(ratios, own)
    values = {
        name: pd.Series(columns[name] / mean, reference.sample.index, name=name)
        for name, mean in Totals.means(totals).items()
    }
    return Scored(values, reference.keys(options), totals)
