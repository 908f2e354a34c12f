"""The AUC of held-out scores, with its interval and its test.

Assumes that no score comes from a model that saw its row, and that clusters are independent.
"""

from __future__ import annotations

import numpy as np

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._core.results.verdict import Estimate
from shiftguard._shift.classifier.clusters import Clusters
from shiftguard._shift.counting import middles

Z_95 = 1.959964


def auc(scores: Array, is_incoming: Mask, weights: Array | None = None) -> float:
    placements = _placements(scores, is_incoming, weights)[is_incoming]
    mean = np.average(placements, weights=None if weights is None else weights[is_incoming])
    # Rounding must not carry it past a limit of 1, which means that a check is off.
    return float(np.clip(mean, 0, 1))


def auc_estimate(scores: Array, is_incoming: Mask, cluster_ids: Places) -> Estimate:
    """DeLong's interval by cluster, never narrower than that of a score without ties."""
    placements = _placements(scores, is_incoming)
    value = float(placements[is_incoming].mean())
    m = int(is_incoming.sum())
    n = len(scores) - m
    influence = (placements - value) * np.where(is_incoming, 1 / m, 1 / n)
    untied = (value * (1 - value) + 1 / min(n, m)) / 3 * (1 / n + 1 / m)
    by_cluster = float(np.sum(np.bincount(cluster_ids, influence) ** 2))
    margin = Z_95 * np.sqrt(max(by_cluster, untied))
    return Estimate(value, float(max(value - margin, 0)), float(min(value + margin, 1)))


def rank_z(scores: Array, is_incoming: Mask, cluster_ids: Places | None) -> float:
    """Mann-Whitney's z, with the variance of clusters where rows come in them."""
    _, levels, counts = np.unique(scores, return_inverse=True, return_counts=True)
    if len(counts) < 2 or is_incoming.all() or not is_incoming.any():
        return 0.0
    ranks = middles(counts)[levels]
    z = np.corrcoef(ranks, is_incoming)[0, 1] * np.sqrt(len(scores) - 1)
    if cluster_ids is not None:
        z /= np.sqrt(Clusters(cluster_ids, is_incoming).design_effect(ranks))
    return float(z)


def _placements(scores: Array, is_incoming: Mask, weights: Array | None = None) -> Floats:
    """For each row, the share of the other side that it is ordered correctly against."""
    distinct, levels = np.unique(scores.astype(np.float32), return_inverse=True)
    cells = levels + len(distinct) * is_incoming
    below = middles(np.bincount(cells, weights, 2 * len(distinct)).reshape(2, -1))
    return np.concatenate([1 - below[1], below[0]])[cells]
