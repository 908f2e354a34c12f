"""The priors that a comparison reports, which follow the evidence on the kind of shift.

EM is right under label shift and overshoots under covariate shift, where the mean calibrated
probability is right instead. Without incoming labels, label shift can be refuted and covariate
shift cannot. So where label shift fits, the interval covers both readings.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from shiftguard._core.arrays import Floats
from shiftguard._core.results.labels import Priors
from shiftguard._labels.classes import Classes
from shiftguard._labels.inference import critical_value, normalised, variance
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.matching import Shares
from shiftguard._labels.priors import as_priors
from shiftguard._labels.steps.performance import Losses, doubly_robust
from shiftguard._shift.counting import wilson

#: With fewer of the incoming rows labelled, the count of each class is not the last word.
_NEARLY_ALL = 0.9


def estimated_priors(
    data: LabelledRows, posteriors: Floats, em: Shares, *, fits: bool, assume: str | None
) -> Priors:
    """`em` is the estimate under label shift, and `fits` whether that passed its own test."""
    classes = data.target.classes
    by_label = as_priors(classes, data, em, "em")
    if assume == "label":
        return by_label
    by_features = _under_covariate_shift(data, posteriors, em)
    if fits and assume is None:
        both = as_priors(classes, data, em.reaching(by_features.low, by_features.high), "em")
        return replace(by_label, incoming=both.incoming, spans_both=True)
    # Scores too weak to show a label shift leave the shares open, unless there is said to be none.
    identifiable = em.identifiable or assume == "covariate"
    return as_priors(classes, data, replace(by_features, identifiable=identifiable), "covariate")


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
    is_labelled = data.is_labelled_incoming
    return data.p_value_of_gap(posteriors, is_labelled, data.is_incoming & ~is_labelled) >= alpha


def priors_from_labels(data: LabelledRows, every: Classes, em: Shares, *, fits: bool) -> Priors:
    """The count of the labels, unless they are few and bear out a more precise estimate."""
    counted = _counted(data, len(every), em)
    may_estimate = fits and len(every) == data.classes and not _is_nearly_all_labelled(data)
    if may_estimate and (em.high - em.low).sum() < (counted.high - counted.low).sum():
        return as_priors(every, data, em, "em")
    return as_priors(every, data, counted, "observed")


def _counted(data: LabelledRows, classes: int, em: Shares) -> Shares:
    """With Wilson's interval, on as many independent rows as the clusters are worth."""
    is_class = data.codes[:, None] == np.arange(classes)
    rows = data.is_labelled_incoming
    shares = normalised(np.bincount(data.codes[rows], data.weights[rows], classes))
    of_mean = variance(data.parts(rows)[:, None] * (is_class - shares), data.cluster_ids)
    worth = 1 / np.maximum(of_mean / (shares * (1 - shares) + 1e-12), 1 / rows.sum())
    z = critical_value(data.freedom_of(rows))
    low = wilson(shares, worth, -z)
    high = wilson(shares, worth, z)
    p_value = data.p_value_of_gap(is_class, data.is_reference, rows)
    counted = replace(em, values=shares, low=low, high=high, p_value=p_value, identifiable=True)
    return counted.reaching(shares, shares)


def _under_covariate_shift(data: LabelledRows, posteriors: Floats, em: Shares) -> Shares:
    """The batch's mean probabilities. Being of a class is foreseen just as a loss is."""
    by_class = map(Losses, data.is_class.T, posteriors.T, (posteriors * (1 - posteriors)).T)
    found = [doubly_robust(data, each, data.covariate_weights) for each in by_class]
    values, corrections, spreads = np.transpose(found)
    # The correction widens the interval and leaves the value alone: on real streams, applying it
    # gained nothing.
    reach = critical_value(data.freedom) * np.sqrt(spreads)
    low = np.clip(values + np.minimum(corrections, 0) - reach, 0, 1)
    high = np.clip(values + np.maximum(corrections, 0) + reach, 0, 1)
    # Unsupported rows may be of any class.
    unknown = data.mean(data.unsupported, data.is_incoming)
    return replace(em, values=values, low=low * (1 - unknown), high=high + unknown * (1 - high))


def _is_nearly_all_labelled(data: LabelledRows) -> bool:
    return bool(data.is_labelled_incoming[data.is_incoming].mean() >= _NEARLY_ALL)
