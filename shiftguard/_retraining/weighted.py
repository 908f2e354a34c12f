"""A cross-validated estimate of what training with weights is worth.

Assumes that the weights are right: the weighted reference stands in for the incoming batch.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from shiftguard._core.errors import InputError
from shiftguard._weights.fitting import fit_weighted
from shiftguard._weights.gain import Gain, choose_metric, paired_gain, row_losses
from shiftguard._weights.rows import checked_weights, clusters_of, per_row, shuffled_ranks, take

_FOLDS = 5
_MIN_CLUSTERS = 20


def estimate_weighting_gain(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    metric: str | None = None,
    groups: Any = None,
    seed: int = 0,
) -> Gain:
    """Estimate how much weighting would improve this model on the incoming batch.

    Needs no incoming labels: both versions are cross-validated on the reference, and their
    held-out losses are averaged with the weights. Costs ten fits.

    Args:
        estimator: Any classifier, regressor or pipeline that `fit_weighted` takes.
        X: The reference's features.
        y: Its labels.
        sample_weight: `report.weights.sample_weight`.
        metric: accuracy (the default) or log_loss; mae (the default) or rmse.
        groups: One value per row. Rows that share one stay in one fold.
        seed: Fixes the folds.
    """
    metric = choose_metric(estimator, metric)
    labels, weights = per_row("y", y, X), checked_weights(sample_weight, X)
    cluster_ids = clusters_of(groups, X)
    if (count := len(np.unique(cluster_ids[weights > 0]))) < _MIN_CLUSTERS:
        raise InputError(
            f"Cross-validation needs at least {_MIN_CLUSTERS} rows or groups with weight; "
            f"there are {count}."
        )
    folds = shuffled_ranks(cluster_ids, seed) % _FOLDS
    plain, weighted = np.empty((2, len(labels)))
    for fold in range(_FOLDS):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        # At mean 1, weights leave the strength of a penalty as it is in the plain fit.
        scaled = weights[train] / weights[train].mean()
        for losses, fold_weights in ((plain, None), (weighted, scaled)):
            model = fit_weighted(estimator, take(X, train), labels[train], fold_weights)
            losses[test] = row_losses(model, take(X, test), labels[test], metric)
    return paired_gain(metric, plain, weighted, weights, cluster_ids, folds=_FOLDS)
