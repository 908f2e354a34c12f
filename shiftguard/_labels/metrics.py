"""Each metric as a loss per row, so that one estimator and one standard error serve them all.

F1, ROC AUC and average precision are no mean over rows. Each is replaced by its linear expansion,
whose mean is the metric itself, and whose spread gives the metric's standard error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shiftguard._core.arrays import Array, Floats, Places
from shiftguard._core.results.labels import METRICS, Metric
from shiftguard._labels.inference import normalised, sum_by
from shiftguard._shift.counting import middles

#: A metric of one class against the rest, from the positive and negative mass at each score, in
#: rising order. It comes with its slopes along both masses.
_OneClass = Callable[[Floats, Floats], tuple[float, Floats, Floats]]
_LEAST_PROBABILITY = np.finfo(float).eps


class Outputs(NamedTuple):
    """A model's outputs."""

    #: Of each class, or of each bin of a continuous target.
    probabilities: Floats
    #: The class number or the value that is predicted.
    predictions: Array


def class_losses(
    metric: str, scores: Outputs, codes: Places, masses: Floats, positive: int = 1
) -> tuple[Floats, Floats]:
    """Each row's loss for each class that it might be, and for the class that it is.

    `masses` holds each row's weight in each class, which is where a metric is expanded. A row has
    the loss NaN if it has no label, or if the metric has no place for its class.
    """
    classes = masses.shape[1]
    is_predicted = scores.predictions[:, None] == np.arange(classes)
    unknown: Array | float = np.nan
    if metric == "accuracy":
        table = 1.0 - is_predicted
        unknown = scores.predictions != codes
    elif metric == "log_loss":
        table = -np.log(np.maximum(scores.probabilities, _LEAST_PROBABILITY))
        unknown = -np.log(_LEAST_PROBABILITY)
    else:
        is_counted = masses.any(axis=0)
        outputs = scores.probabilities
        if metric == "f1":
            # A class that is only ever predicted counts too, as in scikit-learn.
            is_counted |= is_predicted[masses.any(axis=1)].any(axis=0)
            outputs = is_predicted
        labels = np.array([positive]) if classes == 2 else np.flatnonzero(is_counted)
        table = expanded_losses(metric, outputs, masses, labels)
    own = table[np.arange(len(codes)), np.clip(codes, 0, classes - 1)]
    own = np.where(codes < classes, own, unknown)
    return table, np.where(codes < 0, np.nan, own)


def as_metric(loss: float, metric: Metric) -> float:
    loss = max(float(loss), 0.0)
    if METRICS[metric].is_rate:
        return max(1 - loss, 0.0)
    return loss**0.5 if METRICS[metric].is_root else loss


def as_loss(value: float, metric: Metric) -> float:
    if METRICS[metric].is_rate:
        return 1 - value
    return value**2 if METRICS[metric].is_root else value


def expanded_losses(metric: str, scores: Array, masses: Floats, labels: Places) -> Floats:
    """1 less the metric, as a loss per row and per class that the row might be.

    The expansion is about `masses`, each row's weight in each class. The metric is the mean over
    `labels` of each class against the rest. For F1, `scores` says which class is predicted.
    """
    masses = masses / masses.sum()
    totals, values = masses.sum(axis=1), []
    as_positive, as_negative = np.zeros(masses.shape), np.zeros(masses.shape)
    for label in labels:
        levels = scores[:, label].astype(np.intp)
        if metric != "f1":
            levels = np.unique(scores[:, label], return_inverse=True)[1]
        sides = masses[:, label], np.maximum(totals - masses[:, label], 0)
        value, *slopes = EXPANDED[metric](*(sum_by(levels, side, 2) for side in sides))
        as_positive[:, label], as_negative[:, label] = (slope[levels] for slope in slopes)
        values.append(value)
    expansion = as_positive + as_negative.sum(axis=1, keepdims=True) - as_negative
    return 1 - np.mean(values) - expansion / len(labels)


def _roc_auc(positives: Floats, negatives: Floats) -> tuple[float, Floats, Floats]:
    totals = max(positives.sum(), 1e-12), max(negatives.sum(), 1e-12)
    positives, negatives = normalised(positives), normalised(negatives)
    # At each score: the negatives that a positive beats, and the positives that beat a negative.
    beats = middles(negatives)
    is_beaten = 1 - middles(positives)
    auc = float(positives @ beats)
    return auc, (beats - auc) / totals[0], (is_beaten - auc) / totals[1]


def _average_precision(positives: Floats, negatives: Floats) -> tuple[float, Floats, Floats]:
    found = np.cumsum(positives[::-1])[::-1]
    flagged = np.maximum(found + np.cumsum(negatives[::-1])[::-1], 1e-12)
    precision = found / flagged
    total = max(found[0], 1e-12)
    value = float(positives @ precision / total)
    # A row moves the precision at every threshold that flags it.
    raised = np.cumsum(positives * (1 - precision) / flagged)
    lowered = np.cumsum(positives * precision / flagged)
    return value, (precision - value + raised) / total, -lowered / total


def _f1(positives: Floats, negatives: Floats) -> tuple[float, Floats, Floats]:
    # F1 is twice the hits over the positives plus the calls. A score of 1 is a call.
    total = max(positives.sum() + positives[1] + negatives[1], 1e-12)
    is_called = np.arange(2)
    value = float(2 * positives[1] / total)
    return value, (2 * is_called - value * (1 + is_called)) / total, -value * is_called / total


EXPANDED: dict[str, _OneClass] = {
    "roc_auc": _roc_auc,
    "average_precision": _average_precision,
    "f1": _f1,
}
