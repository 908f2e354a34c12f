"""The model's metric on the incoming batch without its labels, and why its loss changed.

The estimate is doubly robust: the loss that a model of the labels expects on the incoming rows,
plus that model's weighted error on the reference. Either the model or the weights may be off.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from shiftguard._core.results.labels import METRICS, Performance
from shiftguard._core.results.verdict import Estimate
from shiftguard._labels.inference import (
    Floats,
    Ints,
    Mask,
    critical_value,
    degrees_of_freedom,
    normalised,
    p_value_of_largest,
    some,
    standardised,
    variance,
)
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.models import Models, Scores
from shiftguard._labels.shares.matching import Shares
from shiftguard._labels.steps.metrics import EXPANDED, as_metric, expanded_losses

_LEAST_PROBABILITY = np.finfo(float).eps
#: With no past periods to learn from, a loss may ordinarily grow by this share. Like the limit on
#: concept shift, it is a judgement of what is worth a new model.
_ORDINARY_GROWTH = 0.1
#: The least ordinary loss for a metric that runs from 0 to 1: one point.
_LEAST_ORDINARY_LOSS = 0.01
#: Outputs with less than this share of the stand-in's loss all but repeat the reference's labels.
_REPEATS_LABELS = 0.05
#: Reference rows teach each other the stand-in, so its figure there varies more than its rows
#: suggest. With features that know nothing, this factor brings false alarms back to alpha.
_CROSS_FITTED_VARIANCE = 3.0
#: A metric that needs its rows sorted is measured on this many of them, for each past period.
_MOST_SORTED_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Losses:
    """Per row: the loss (NaN if unlabelled), what x alone leads one to expect, and its variance."""

    actual: Floats
    expected: Floats
    noise: Floats


def measure_performance(
    data: LabelledRows,
    models: Models,
    shares: Shares | None,
    *,
    is_observed: bool,
    has_past: bool = False,
) -> Performance:
    """Assumes label shift to `shares` if they are given, and covariate shift if not.

    With `has_past`, past periods will widen the interval, in place of the unsupported rows.
    """
    metric, judged, posteriors = data.target.metric, models.judged, _moved(data, models, shares)
    if metric in EXPANDED:
        table = _expanded(data, judged, posteriors * data.is_incoming[:, None])
        losses = _from_table(data, table, posteriors, unseen=0.0)
    else:
        losses = _row_losses(data, models, posteriors)
    loss, spread = _expected(data, losses, shares)
    reach = critical_value(degrees_of_freedom(data.cluster_ids, data.is_incoming)) * np.sqrt(spread)
    value = loss if data.outcomes is not None else loss - _noise_in_correction(data, losses, shares)
    low, high = loss - reach, loss + reach
    if not has_past:
        low, high = _with_unsupported(data, losses, low, high)

    before, before_influence = _measured(data, judged, data.is_reference) or (0.5, 0.0)
    after = _measured(data, judged, data.is_labelled_incoming) if is_observed else None
    ends = sorted(as_metric(end, metric) for end in (min(low, value), max(high, value)))
    performance = Performance(
        metric=metric,
        reference=as_metric(before, metric),
        expected=Estimate(as_metric(value, metric), *ends),
        observed=None if after is None else as_metric(after[0], metric),
        model="user" if models.is_users else "stand-in",
        expected_p_value=_p_value_of_rise(data, value - before, spread),
        ordinary_loss=_ordinary_loss(data, models, before),
    )
    if after is None:
        return performance
    if not models.is_users:
        before_influence *= np.sqrt(_CROSS_FITTED_VARIANCE)
    spread = float(variance(after[1] - before_influence, data.cluster_ids))
    return replace(performance, observed_p_value=_p_value_of_rise(data, after[0] - before, spread))


def period_losses(data: LabelledRows, models: Models, periods: list[tuple[Ints, Ints]]) -> Floats:
    """`periods` holds the earlier rows of each, and its own. Each gets a row of four figures.

    They are its earlier rows' mean loss, its own as expected and as it was, and the variance that
    chance gives the last.
    """
    every, truth = _row_losses(data, models, models.posteriors), np.eye(data.classes)

    def means(rows: Ints) -> tuple[float, float, float]:
        """The loss as expected and as it was, and the variance of the difference."""
        actual, expected, noise = every.actual[rows], every.expected[rows], every.noise[rows]
        if data.target.metric in EXPANDED:
            rows = some(rows, _MOST_SORTED_ROWS)
            chances, labels = (
                models.posteriors[rows],
                truth[data.codes[rows].clip(0, len(truth) - 1)],
            )
            table = _expanded(data, models.judged, chances, rows)
            expected = (table * chances).sum(axis=1)
            noise = ((table - expected[:, None]) ** 2 * chances).sum(axis=1)
            actual = expected  # One class alone has no such metric.
            if labels.any(axis=0).sum() > 1:
                actual = (_expanded(data, models.judged, labels, rows) * labels).sum(axis=1)
        weights = normalised(data.weights[rows])
        if data.outcomes is not None:
            noise = np.full(len(rows), scatter)
        variance = float(weights @ noise * data.luck(rows))
        return float(weights @ expected), float(weights @ actual), variance

    scatter, figures = data.mean((every.actual - every.expected) ** 2, data.is_reference), []
    for earlier, rows in periods:
        (foreseen, before, _), (expected, actual, chance) = means(earlier), means(rows)
        figures.append([before, max(expected + before - foreseen, 0), actual, chance])
    return np.array(figures)


def split_loss_change(
    data: LabelledRows, models: Models, shares: Shares | None, tilt: Floats, *, by_label: bool
) -> dict[str, float]:
    """Move from the reference's loss to the incoming one, a cause at a time.

    `tilt` is the factor by which new priors have changed each class's odds, given x.
    """
    losses = _row_losses(data, models, _moved(data, models, shares))
    is_reference, is_comparable = data.is_reference, data.is_comparable
    errors, codes = (losses.actual - losses.expected)[is_reference], data.codes[is_reference]
    ratios = data.covariate_weights[is_reference] + 1e-12
    if by_label:
        masses = np.bincount(data.codes[is_comparable], data.weights[is_comparable], data.classes)
        ratios = (masses / data.sample.reference_shares)[codes]
    weights = ratios * data.weights[is_reference]
    at_start = data.mean(losses.actual, is_reference)
    after_x = data.mean(losses.expected, is_comparable) + np.average(errors, weights=weights)
    if by_label:
        after_x, after_priors = at_start, after_x
    else:
        # These factors average 1 at each x, so they move the labels and leave p(x) alone.
        within = tilt[codes] / (models.stand_in.probabilities[is_reference] @ tilt)
        moved = [np.average(errors, weights=w) for w in (weights, weights * np.minimum(within, 20))]
        after_priors = after_x + moved[1] - moved[0]
    ends = [data.mean(losses.actual, rows) for rows in (is_comparable, data.is_labelled_incoming)]
    steps = np.diff([at_start, after_x, after_priors, *ends]).tolist()
    return dict(zip(("covariates", "priors", "relation", "unsupported"), steps, strict=True))


def _moved(data: LabelledRows, models: Models, shares: Shares | None) -> Floats:
    """The posteriors at the incoming priors."""
    if shares is None:
        return models.posteriors
    return normalised(models.posteriors * shares.values / data.sample.reference_shares)


def _row_losses(data: LabelledRows, models: Models, posteriors: Floats) -> Losses:
    """The metric's loss per row, with that expected under `posteriors`."""
    if models.expected_losses is None:
        return _class_losses(data, models.judged, posteriors)
    actual = data.value_losses(models.judged.predictions)
    return Losses(actual, models.expected_losses, np.zeros(len(actual)))


def _class_losses(data: LabelledRows, judged: Scores, posteriors: Floats) -> Losses:
    if data.target.metric == "log_loss":
        table = -np.log(np.maximum(judged.probabilities, _LEAST_PROBABILITY))
        return _from_table(data, table, posteriors, unseen=-np.log(_LEAST_PROBABILITY))
    table = (judged.predictions[:, None] != np.arange(data.classes)).astype(float)
    return _from_table(data, table, posteriors, unseen=judged.predictions != data.codes)


def _from_table(
    data: LabelledRows, table: Floats, posteriors: Floats, unseen: float | Mask
) -> Losses:
    """`table` holds each row's loss for each class that it might be."""
    codes = data.codes
    own = table[np.arange(len(codes)), np.clip(codes, 0, data.classes - 1)]
    actual = np.where(codes < 0, np.nan, np.where(codes < data.classes, own, unseen))
    expected = np.einsum("ij,ij->i", posteriors, table)
    noise = np.einsum("ij,ij->i", posteriors, (table - expected[:, None]) ** 2)
    return Losses(actual, expected, noise)


def _expanded(
    data: LabelledRows, judged: Scores, chances: Floats, rows: Ints | slice = slice(None)
) -> Floats:
    """The metric's expansion about rows that have these chances of each class."""
    metric, scores = data.target.metric, judged.probabilities[rows]
    is_counted = chances.any(axis=0)
    if metric == "f1":
        scores = (judged.predictions[rows, None] == np.arange(data.classes)).astype(float)
        is_counted |= scores[chances.any(axis=1)].any(axis=0)
    labels = np.array([data.target.positive]) if data.classes == 2 else np.flatnonzero(is_counted)
    return expanded_losses(metric, scores, chances * data.weights[rows, None], labels)


def _measured(data: LabelledRows, judged: Scores, side: Mask) -> tuple[float, Floats] | None:
    """The mean loss on labelled rows and its influence, or None where one class cannot give it."""
    if data.outcomes is not None:
        losses = data.value_losses(judged.predictions)
    elif data.target.metric in EXPANDED:
        side = side & (data.codes < data.classes)
        is_class = (data.codes[:, None] == np.arange(data.classes)) & side[:, None]
        if is_class.any(axis=0).sum() < 2:
            return None
        losses = (_expanded(data, judged, is_class.astype(float)) * is_class).sum(axis=1)
    else:
        losses = _class_losses(data, judged, judged.probabilities).actual
    mean = float(data.mean(losses, side))
    return mean, np.where(side, losses - mean, 0) * normalised(data.weights * side)


def _ordinary_loss(data: LabelledRows, models: Models, loss: float) -> float:
    metric = data.target.metric
    level = as_metric(loss, metric)
    honest = _measured(data, models.stand_in, data.is_reference) if models.looks_memorised else None
    if honest and loss < _REPEATS_LABELS * honest[0]:
        # The reference's figure then says nothing of new rows, so only a gross loss can count.
        return abs(as_metric(2 * honest[0], metric) - level)
    if METRICS[metric].is_rate:
        return max(_ORDINARY_GROWTH * min(level, 1 - level), _LEAST_ORDINARY_LOSS)
    return _ORDINARY_GROWTH * level


def _p_value_of_rise(data: LabelledRows, rise: float, spread: float) -> float:
    z_score = standardised(np.array(rise), np.array(spread))
    return p_value_of_largest(
        z_score, degrees_of_freedom(data.cluster_ids, data.is_incoming), sides=1
    )


def _errors(data: LabelledRows, losses: Losses, shares: Shares | None) -> tuple[Floats, ...]:
    """The reference's weights, its errors in the expected loss, and those errors centred."""
    errors = np.where(data.is_reference, losses.actual - losses.expected, 0)
    if shares is None:
        weights = normalised(data.covariate_weights * data.weights)
        return weights, errors, errors - weights @ errors
    codes = np.where(data.is_reference, data.codes, 0)
    weights = (shares.values / data.sample.masses)[codes] * data.weights * data.is_reference
    return weights, errors, errors - data.sample.class_means(errors[:, None])[codes, 0]


def _expected(data: LabelledRows, losses: Losses, shares: Shares | None) -> tuple[float, float]:
    """The mean incoming loss, and the variance of its error."""
    weights, errors, centred = _errors(data, losses, shares)
    spread = 0.0
    if shares is not None:
        by_class = data.sample.class_means(errors[:, None])[:, 0]
        spread += float(by_class @ shares.covariance @ by_class)
        if data.outcomes is not None:
            spread += float(_sloped_weights(data, shares) @ centred[data.is_reference]) ** 2
    in_batch = normalised(data.weights * data.is_incoming)
    foreseen = in_batch @ losses.expected
    influence = weights * centred + in_batch * (losses.expected - foreseen)
    # The batch's own labels are a draw too, as dependent within clusters as the reference's errors.
    by_row = ((weights * centred) ** 2).sum()
    clustering = max(variance(weights * centred, data.cluster_ids) / by_row, 1) if by_row else 1
    noise = max(in_batch @ losses.noise, weights @ errors**2) * (in_batch @ in_batch)
    spread += variance(influence, data.cluster_ids) + clustering * noise
    return float(foreseen + weights @ errors), float(spread)


def _noise_in_correction(data: LabelledRows, losses: Losses, shares: Shares | None) -> float:
    """Calibrated probabilities need little correction, so one within its own noise is shrunk."""
    weights, errors, centred = _errors(data, losses, shares)
    correction, influence = weights @ errors, weights * centred
    noise = max(float(variance(influence, data.cluster_ids)), float(influence @ influence))
    return float(correction * 3 * noise / (correction**2 + 4 * noise + 1e-20))


def _with_unsupported(
    data: LabelledRows, losses: Losses, low: float, high: float
) -> tuple[float, float]:
    """Nothing is known of unsupported rows: their loss may be anything that the reference shows."""
    unknown = float(data.mean(data.unsupported, data.is_incoming))
    is_rate = METRICS[data.target.metric].is_rate
    worst = max(1.0 if is_rate else losses.actual[data.is_reference].max(), high)
    return (1 - unknown) * low, high + unknown * (worst - high)


def _sloped_weights(data: LabelledRows, shares: Shares) -> Floats:
    """Label weights that keep rising or falling within each bin, as the true ones may."""
    before, codes = data.sample.reference_shares, data.codes[data.is_reference]
    middles = np.cumsum(before) - before / 2
    slopes = np.gradient(np.log(np.clip(shares.values / before, 0.05, 20)), middles)
    ranks = rankdata(np.asarray(data.outcomes)[data.is_reference]) / len(codes)
    weights = np.exp(np.clip(slopes[codes] * (ranks - middles[codes]), -3, 3))
    weights *= data.weights[data.is_reference]
    return weights * (shares.values / np.bincount(codes, weights))[codes]
