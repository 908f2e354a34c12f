"""The priors that a comparison reports, which follow the evidence on the kind of shift.

EM is right under label shift and overshoots under covariate shift, where the mean calibrated
probability is right instead. Without incoming labels, label shift can be refuted and covariate
shift cannot. So where label shift fits, the interval covers both readings.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from shiftguard._core.results.labels import Priors
from shiftguard._labels.classes import NULL, Classes
from shiftguard._labels.inference import (
    Floats,
    critical_value,
    effective_clusters,
    normalised,
    p_value_of_equal_means,
    variance,
)
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.priors import as_priors
from shiftguard._labels.shares.matching import Shares

#: With fewer of the incoming rows labelled, the count of each class is not the last word.
_NEARLY_ALL = 0.9


def estimated_priors(
    data: LabelledRows, posteriors: Floats, em: Shares, *, fits: bool, assume: str | None
) -> Priors:
    """`em` is the estimate under label shift, and `fits` whether that passed its own test."""
    classes, sample = data.target.classes, data.sample
    by_label = as_priors(classes, sample, em, "em")
    if assume == "label":
        return by_label
    by_features = _under_covariate_shift(data, posteriors, em)
    if fits and assume is None:
        both = as_priors(classes, sample, em.reaching(by_features.low, by_features.high), "em")
        return replace(by_label, incoming=both.incoming, spans_both=True)
    # Scores too weak to show a label shift leave the shares open, unless there is said to be none.
    identifiable = em.identifiable or assume == "covariate"
    return as_priors(classes, sample, replace(by_features, identifiable=identifiable), "covariate")


def sure_share(priors: Priors, em: Shares) -> float:
    """How much of the largest change in a class's odds is beyond doubt: up to its interval."""
    label = max(priors.reference, key=lambda y: abs(priors.incoming[y].value - priors.reference[y]))
    before, after = priors.reference[label], priors.incoming[label]
    # No power of a weight of 0 is milder than 0, and no interval rules a class out.
    if after.low <= before <= after.high or not all(priors.class_weight.values()):
        return 0.0
    near_end = np.clip(before, after.low, after.high)
    if priors.spans_both:  # The doubt about the kind of shift is counted apart.
        near_end = np.clip(before, em.low, em.high)[list(priors.reference).index(label)]
    start, sure, whole = special.logit(np.clip([before, near_end, after.value], 1e-4, 1 - 1e-4))
    return float(np.clip((sure - start) / (whole - start or 1), 0, 1))


def labels_speak_for_batch(data: LabelledRows, posteriors: Floats, alpha: float) -> bool:
    """Whether the labelled incoming rows look like a random part of the batch."""
    if _is_nearly_all_labelled(data):
        return True
    per_row: Any = posteriors, data.is_labelled_incoming, data.cluster_ids, data.weights
    return p_value_of_equal_means(*(each[data.is_incoming] for each in per_row)) >= alpha


def priors_from_labels(data: LabelledRows, every: Classes, em: Shares, *, fits: bool) -> Priors:
    """The count of the labels, unless they are few and bear out a more precise estimate."""
    counted = _counted(data, len(every), em)
    may_estimate = fits and len(every) == data.classes and not _is_nearly_all_labelled(data)
    if may_estimate and (em.high - em.low).sum() < (counted.high - counted.low).sum():
        return as_priors(every, data.sample, em, "em")
    return as_priors(every, data.sample, counted, "observed")


def _counted(data: LabelledRows, classes: int, em: Shares) -> Shares:
    """With Wilson's interval, on as many independent rows as the clusters are worth."""
    is_class, rows = data.codes[:, None] == np.arange(classes), data.is_labelled_incoming
    weights, cluster_ids = normalised(data.weights[rows]), data.cluster_ids[rows]
    shares = normalised(np.bincount(data.codes[rows], data.weights[rows], classes))
    of_one_row = shares * (1 - shares)
    of_mean = variance(weights[:, None] * (is_class[rows] - shares), cluster_ids)
    worth = 1 / np.maximum(of_mean / (of_one_row + 1e-12), 1 / len(weights))
    pull = critical_value(effective_clusters(cluster_ids) - 1) ** 2 / worth
    centres = (shares + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * of_one_row + pull**2 / 4) / (1 + pull)

    per_row: Any = is_class.astype(float), data.is_incoming, data.cluster_ids, data.weights
    return replace(
        em,
        values=shares,
        low=np.clip(centres - reach, 0, shares),
        high=np.clip(centres + reach, shares, 1),
        p_value=p_value_of_equal_means(*(each[data.codes != NULL] for each in per_row)),
        identifiable=True,
    )


def _under_covariate_shift(data: LabelledRows, posteriors: Floats, em: Shares) -> Shares:
    """The batch's mean probabilities."""
    in_batch = normalised(data.weights * data.is_incoming)
    weights = normalised(data.weights * data.covariate_weights)
    values, errors = in_batch @ posteriors, data.is_class - posteriors
    # How far the probabilities are off on reference rows like the batch. It widens the interval
    # and leaves the value alone: on real streams, correcting by it gained nothing.
    bias = weights @ errors
    influence = weights[:, None] * (errors - bias) + in_batch[:, None] * (posteriors - values)
    chance_in_labels = in_batch**2 @ (posteriors * (1 - posteriors))
    error = np.sqrt(variance(influence, data.cluster_ids) + chance_in_labels)
    reach = critical_value(data.freedom) * error
    low = np.clip(values + np.minimum(bias, 0) - reach, 0, 1)
    high = np.clip(values + np.maximum(bias, 0) + reach, 0, 1)
    # Unsupported rows may be of any class.
    unknown = in_batch @ data.unsupported
    return replace(em, values=values, low=low * (1 - unknown), high=high + unknown * (1 - high))


def _is_nearly_all_labelled(data: LabelledRows) -> bool:
    return bool(data.is_labelled_incoming[data.is_incoming].mean() >= _NEARLY_ALL)
