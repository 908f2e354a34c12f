"""The model's metric on the incoming batch without its labels, and why its loss changed.

The estimate is doubly robust: the loss that a model of the labels expects on the incoming rows,
plus that model's weighted error on the reference. Either the model or the weights may be off.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shiftguard._core.arrays import Floats, Mask
from shiftguard._core.results.labels import METRICS, Performance
from shiftguard._core.results.verdict import Estimate
from shiftguard._labels.inference import (
    critical_value,
    normalised,
    p_value_of_largest,
    standardised,
    variance,
)
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.matching import Shares
from shiftguard._labels.metrics import EXPANDED, as_metric, class_losses
from shiftguard._labels.models import Models

#: Outputs with less than this share of the stand-in's loss all but repeat the reference's labels.
_REPEATS_LABELS = 0.05
#: Reference rows teach each other the stand-in, so its figure there varies more than its rows
#: suggest. With features that know nothing, this factor brings false alarms back to alpha.
_CROSS_FITTED_VARIANCE = 3.0
#: Weights by range miss a part of the change in loss. This share of what they find, as a standard
#: error, covers it on the tuning tables.
_WITHIN_RANGES = 0.15


class Losses(NamedTuple):
    """Per row: the loss (NaN if unlabelled), what x alone leads one to expect, and its variance."""

    actual: Floats
    expected: Floats
    noise: Floats


def row_losses(
    data: LabelledRows, models: Models, about: np.ndarray, metric: str | None = None
) -> Losses:
    """The judged model's. `about` holds the chances, by row and class, to expand a metric at."""
    if models.expected_losses is not None:
        actual = data.value_losses(models.judged.predictions)
        noise = data.mean((actual - models.expected_losses) ** 2, data.is_reference)
        return Losses(actual, models.expected_losses, np.full(len(actual), noise))
    masses = about * data.weights[:, None]
    target = data.target
    table, actual = class_losses(
        metric or target.metric, models.judged, data.codes, masses, target.positive
    )
    expected = np.einsum("ij,ij->i", models.posteriors, table)
    noise = np.einsum("ij,ij->i", models.posteriors, (table - expected[:, None]) ** 2)
    return Losses(actual, expected, noise)


def measured(data: LabelledRows, models: Models, side: Mask) -> tuple[float, Floats] | None:
    """The mean loss on labelled rows and its influence, or None where one class cannot give it."""
    is_class = data.is_class & side[:, None]
    if data.target.metric in EXPANDED and is_class.any(axis=0).sum() < 2:
        return None
    losses = row_losses(data, models, is_class).actual
    side = side & ~np.isnan(losses)
    mean = float(data.mean(losses, side))
    return mean, np.where(side, losses - mean, 0) * data.parts(side)


def measure_performance(
    data: LabelledRows, models: Models, shares: Shares | None, *, has_past: bool
) -> Performance:
    """Assumes label shift to `shares` if they are given, and covariate shift if not.

    With `has_past`, past periods will widen the interval, in place of the unsupported rows.
    """
    metric = data.target.metric
    moved = _at_priors(data, models, shares)
    losses = row_losses(data, moved, moved.posteriors * data.is_incoming[:, None])
    value, spread = _expected(data, losses, shares)
    reach = critical_value(data.freedom) * np.sqrt(spread)
    low, high = value - reach, value + reach
    if not has_past:
        # Nothing is known of unsupported rows: their loss may be anything that the reference shows.
        unknown = data.mean(data.unsupported, data.is_incoming)
        worst = 1.0 if METRICS[metric].is_rate else losses.actual[data.is_reference].max()
        low = (1 - unknown) * low
        high = high + unknown * max(worst - high, 0)
    ends = sorted(as_metric(end, metric) for end in (min(low, value), high))

    before, before_influence = measured(data, models, data.is_reference) or (0.5, 0.0)
    performance = Performance(
        metric=metric,
        reference=as_metric(before, metric),
        expected=Estimate(as_metric(value, metric), *ends),
        observed=None,
        model="user" if models.is_users else "stand-in",
        expected_p_value=_p_value_of_rise(data, value - before, spread),
        ordinary_loss=_ordinary_loss(data, models, before),
    )
    is_observed = data.are_enough(data.is_labelled_incoming)
    after = measured(data, models, data.is_labelled_incoming) if is_observed else None
    if after is None:
        return performance
    if not models.is_users:
        before_influence *= np.sqrt(_CROSS_FITTED_VARIANCE)
    spread = float(variance(after[1] - before_influence, data.cluster_ids))
    p_value = _p_value_of_rise(data, after[0] - before, spread)
    return replace(performance, observed=as_metric(after[0], metric), observed_p_value=p_value)


def split_loss_change(
    data: LabelledRows, models: Models, shares: Shares | None, tilt: Floats, *, by_label: bool
) -> dict[str, float]:
    """Move from the reference's loss to the incoming one, a cause at a time.

    `tilt` is the factor by which new priors have changed each class's odds, given x.
    """
    metric = None if METRICS[data.target.metric].is_mean else "accuracy"
    losses = row_losses(data, _at_priors(data, models, shares), data.is_class, metric)
    is_reference, is_comparable = data.is_reference, data.is_comparable
    errors = (losses.actual - losses.expected)[is_reference]
    codes = data.codes[is_reference]
    own = data.weights[is_reference]
    foreseen = data.mean(losses.expected, is_comparable)

    def loss_with(ratios: Floats) -> float:
        return foreseen + np.average(errors, weights=own * (ratios + 1e-12))

    at_start = data.mean(losses.actual, is_reference)
    if by_label:
        class_weights = data.mean(data.is_class, is_comparable) / data.reference_shares
        after_x = at_start
        after_priors = loss_with(class_weights[codes])
    else:
        # These factors average 1 at each x, so they move the labels and leave p(x) alone.
        within = tilt[codes] / (models.stand_in.probabilities[is_reference] @ tilt)
        ratios = data.covariate_weights[is_reference]
        after_x = loss_with(ratios)
        after_priors = loss_with(ratios * np.minimum(within, 20))
    ends = [data.mean(losses.actual, rows) for rows in (is_comparable, data.is_labelled_incoming)]
    steps = np.diff([at_start, after_x, after_priors, *ends]).tolist()
    return dict(zip(("covariates", "priors", "relation", "unsupported"), steps, strict=True))


def _at_priors(data: LabelledRows, models: Models, shares: Shares | None) -> Models:
    if shares is None:
        return models
    factors = shares.values / data.reference_shares
    return replace(models, posteriors=normalised(models.posteriors * factors))


def _ordinary_loss(data: LabelledRows, models: Models, loss: float) -> float:
    metric, level = data.target.metric, as_metric(loss, data.target.metric)
    if models.looks_memorised:
        honest = measured(data, replace(models, judged=models.stand_in), data.is_reference)
        if honest and loss < _REPEATS_LABELS * honest[0]:
            # The reference's figure then says nothing of new rows, so only a gross loss can count.
            return abs(as_metric(2 * honest[0], metric) - level)
    return METRICS[metric].least_loss(level)


def _p_value_of_rise(data: LabelledRows, rise: float, spread: float) -> float:
    return p_value_of_largest(standardised(rise, spread), data.freedom, sides=1)


def _expected(data: LabelledRows, losses: Losses, shares: Shares | None) -> tuple[float, float]:
    """The mean incoming loss, and the variance of its error."""
    if shares is None:
        foreseen, correction, spread = doubly_robust(data, losses, data.covariate_weights)
        return foreseen + correction, spread
    ratios = data.is_reference * (data.is_class @ (shares.values / data.reference_shares))
    foreseen, correction, spread = doubly_robust(data, losses, ratios)
    # The shares are estimates too, and their errors move the correction.
    by_class = data.class_means(losses.actual - losses.expected)
    spread += float(by_class @ shares.covariance @ by_class)
    value = foreseen + correction
    if data.target.is_continuous:
        # The true weights also rise or fall within each of the target's ranges.
        spread += (_WITHIN_RANGES * (value - data.mean(losses.actual, data.is_reference))) ** 2
    return value, spread


def doubly_robust(data: LabelledRows, losses: Losses, ratios: Floats) -> tuple[float, float, float]:
    """The batch's mean expected loss, the correction to it, and the variance of their sum.

    The correction is the mean error of such expectations on the reference, weighted by `ratios`.
    """
    like_batch = data.parts(ratios)
    in_batch = data.parts(data.is_incoming)
    errors = np.where(data.is_reference, losses.actual - losses.expected, 0)
    foreseen = float(in_batch @ losses.expected)
    correction = float(like_batch @ errors)
    pulls = like_batch * (errors - correction)
    from_rows = variance(pulls + in_batch * (losses.expected - foreseen), data.cluster_ids)
    # The batch's own labels are a draw too, as dependent within clusters as the reference's errors.
    design_effect = np.maximum(variance(pulls, data.cluster_ids) / (pulls @ pulls + 1e-20), 1)
    of_one_label = np.maximum(in_batch @ losses.noise, like_batch @ errors**2)
    from_labels = design_effect * of_one_label * (in_batch @ in_batch)
    return foreseen, correction, float(from_rows + from_labels)
