"""The priors that a comparison reports, which follow the evidence on the kind of shift.

EM is right under label shift and overshoots under covariate shift, where the mean calibrated
probability is right instead. Without incoming labels, label shift can be refuted and covariate
shift cannot. So where label shift fits, the interval covers both readings.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from shiftguard._core.results.labels import Priors
from shiftguard._labels.classes import NULL, Classes
from shiftguard._labels.inference import (
    Floats,
    critical_value,
    degrees_of_freedom,
    normalised,
    p_value_of_equal_means,
    variance,
)
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.priors import as_priors, counted_priors
from shiftguard._labels.shares.matching import Shares

#: With fewer of the incoming rows labelled, the count of each class is not the last word.
_NEARLY_ALL = 0.9


def estimated_priors(
    data: LabelledRows,
    posteriors: Floats,
    by_label: Shares,
    *,
    label_shift_fits: bool,
    assume: str | None,
) -> Priors:
    """`by_label` holds the estimate under label shift."""
    classes, sample = data.target.classes, data.sample
    if assume == "label":
        return as_priors(classes, sample, by_label, "em")
    values, low, high = _under_covariate_shift(data, posteriors)
    spans_both = label_shift_fits and assume is None
    if spans_both:
        values = by_label.values
        low, high = np.minimum(low, by_label.low), np.maximum(high, by_label.high)
    identifiable = by_label.identifiable or assume == "covariate"
    shares = replace(by_label, values=values, low=low, high=high, identifiable=identifiable)
    priors = as_priors(classes, sample, shares, "em" if spans_both else "covariate")
    return replace(priors, spans_both=spans_both)


def sure_share(priors: Priors, by_label: Shares) -> float:
    """How much of the largest change in a class's odds is beyond doubt: up to its interval."""
    before = np.array([*priors.reference.values()])
    estimates = [priors.incoming[label] for label in priors.reference]
    values, low, high = np.array([(e.value, e.low, e.high) for e in estimates]).T
    moved = int(np.abs(values - before).argmax())
    # No power of a weight of 0 is milder than 0, and no interval rules a class out.
    if low[moved] <= before[moved] <= high[moved] or not values.all():
        return 0.0
    if priors.spans_both:  # The doubt about the kind of shift is counted apart.
        low, high = by_label.low, by_label.high
    shares = before[moved], np.clip(before, low, high)[moved], values[moved]
    start, nearest, whole = special.logit(np.clip(shares, 1e-4, 1 - 1e-4))
    return float(np.clip((nearest - start) / (whole - start or 1), 0, 1))


def labels_speak_for_batch(data: LabelledRows, posteriors: Floats, alpha: float) -> bool:
    """Whether the labelled incoming rows look like a random part of the batch."""
    if _is_nearly_all_labelled(data):
        return True
    batch = data.is_incoming
    is_labelled, cluster_ids, weights = (
        data.is_labelled_incoming[batch],
        data.cluster_ids[batch],
        data.weights[batch],
    )
    return p_value_of_equal_means(posteriors[batch], is_labelled, cluster_ids, weights) >= alpha


def priors_from_labels(
    data: LabelledRows, every: Classes, by_label: Shares, *, label_shift_fits: bool
) -> Priors:
    """The count of the labels, unless they are few and bear out a more precise estimate."""
    counted = counted_priors(every, data.sample.take(data.codes != NULL))
    if not label_shift_fits or len(every) > data.classes or _is_nearly_all_labelled(data):
        return counted
    estimated = as_priors(data.target.classes, data.sample, by_label, "em")
    return min(counted, estimated, key=_width)


def _under_covariate_shift(data: LabelledRows, posteriors: Floats) -> tuple[Floats, Floats, Floats]:
    """The batch's mean probabilities, and the ends of their intervals."""
    in_batch = normalised(data.weights * data.is_incoming)
    weights = normalised(data.weights * data.covariate_weights)
    values = in_batch @ posteriors
    errors = (data.codes[:, None] == np.arange(data.classes)) - posteriors
    # How far the probabilities are off on reference rows like the batch. It widens the interval
    # and leaves the value alone: on real streams, correcting by it gained nothing.
    bias = weights @ errors
    influence = weights[:, None] * (errors - bias) + in_batch[:, None] * (posteriors - values)
    spread = variance(influence, data.cluster_ids) + in_batch**2 @ (posteriors * (1 - posteriors))
    reach = critical_value(degrees_of_freedom(data.cluster_ids, data.is_incoming)) * np.sqrt(spread)
    low = np.clip(values + np.minimum(bias, 0) - reach, 0, 1)
    high = np.clip(values + np.maximum(bias, 0) + reach, 0, 1)
    # Unsupported rows may be of any class.
    unknown = in_batch @ data.unsupported
    return values, low * (1 - unknown), high + unknown * (1 - high)


def _is_nearly_all_labelled(data: LabelledRows) -> bool:
    return bool(data.is_labelled_incoming[data.is_incoming].mean() >= _NEARLY_ALL)


def _width(priors: Priors) -> float:
    return sum(share.high - share.low for share in priors.incoming.values())
