"""How much less rows tell when they come in clusters (Kish's design effect)."""

from __future__ import annotations

import numpy as np

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._table.kinds.column import BINS


class Clusters:
    """Assumes one correlation between any two rows of a cluster, estimated for each score.

    That holds for clusters of any size, and for clusters with rows on both sides.
    """

    def __init__(self, cluster_ids: Places, is_incoming: Mask) -> None:
        sizes = np.bincount(cluster_ids)
        self._rows = np.flatnonzero(sizes[cluster_ids] > 1)
        self._cluster_ids = np.unique(cluster_ids[self._rows], return_inverse=True)[1]
        self._pairs = float(np.sum(sizes * (sizes - 1.0)))
        contrast = is_incoming - is_incoming.mean()
        #: The design effect, less 1, of a score that is constant within clusters.
        self._clumping = float(
            np.sum(np.bincount(cluster_ids, contrast) ** 2) / np.sum(contrast**2) - 1
        )

    def correlation(self, score: Array) -> float:
        return self._correlation(score[self._rows] - score.mean(), score.var())

    def _correlation(self, centred: Array, variance: float) -> float:
        """`centred` is the score on the rows that share a cluster, less its mean on all rows."""
        if self._pairs == 0 or variance == 0:
            return 0.0
        products = np.sum(np.bincount(self._cluster_ids, centred) ** 2) - centred @ centred
        return float(products / self._pairs / variance)

    def design_effect(self, score: Array) -> float:
        """Of the difference in a score's mean between the sides. Never below 1."""
        if self._clumping <= 0:
            return 1.0
        return 1 + max(self.correlation(score), 0) * self._clumping

    def binned_design_effect(self, scores: Array, bins: Array, sizes: Array) -> float:
        """`design_effect` of a score for each bin. It reads only the rows that share a cluster."""
        if self._clumping <= 0:
            return 1.0
        centred = scores - sizes @ scores / len(bins)
        variance = sizes @ centred**2 / len(bins) if np.ptp(scores[sizes > 0]) else 0.0
        return 1 + max(self._correlation(centred[bins[self._rows]], variance), 0) * self._clumping

    def bin_design_effects(self, bins: Array, sizes: Array) -> Floats:
        """`design_effect` of every bin's indicator, in one pass."""
        if self._clumping <= 0:
            return np.ones(BINS)
        shares = sizes / len(bins)
        clustered = bins[self._rows]
        cells, counts = np.unique(self._cluster_ids * BINS + clustered, return_counts=True)
        both = np.bincount(cells % BINS, counts * (counts - 1.0), BINS)
        one = np.bincount(clustered, np.bincount(self._cluster_ids)[self._cluster_ids] - 1.0, BINS)
        covariance = (both - 2 * shares * one) / self._pairs + shares**2
        return 1 + np.maximum(covariance, 0) / (shares * (1 - shares) + 1e-12) * self._clumping
