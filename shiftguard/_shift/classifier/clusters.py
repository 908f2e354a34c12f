"""How much less rows tell when they come in clusters (Kish's design effect)."""

from __future__ import annotations

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._table.kinds.column import BINS


class Clusters:
    """Assumes one correlation between any two rows of a cluster, estimated for each score.

    That holds for clusters of any size, and for clusters with rows on both sides. Where every row
    stands alone, every effect is 1.
    """

    def __init__(self, cluster_ids: Places, is_incoming: Mask) -> None:
        others = np.bincount(cluster_ids)[cluster_ids] - 1.0
        #: The rows that share a cluster. No others need be read.
        self.rows = np.flatnonzero(others)
        self._others = others[self.rows]
        self._pairs = max(others.sum(), 1)
        self._cluster_ids = np.unique(cluster_ids[self.rows], return_inverse=True)[1]
        contrast = is_incoming - is_incoming.mean()
        #: The design effect, less 1, of a score that is constant within clusters.
        self.clumping = max(self._products(contrast[self.rows]) / (contrast @ contrast), 0)

    def _products(self, centred: Array) -> float:
        """The sum over all pairs of `rows` that are in one cluster."""
        return float(np.sum(np.bincount(self._cluster_ids, centred) ** 2) - centred @ centred)

    def correlation(self, centred: Array, variance: float) -> float:
        """`centred` is a score on `rows`, less its mean on all rows. Never below 0."""
        return max(self._products(centred) / self._pairs / variance, 0) if variance else 0.0

    def design_effect(self, score: Array) -> float:
        """Of the difference in a score's mean between the sides."""
        return 1 + self.clumping * self.correlation(score[self.rows] - score.mean(), score.var())

    def binned_design_effect(self, scores: Array, bins: Array, sizes: Array) -> float:
        """`design_effect` of a score for each bin. `bins` are those of all rows."""
        if not (self.clumping and np.ptp(scores[sizes > 0])):
            return 1.0
        centred = scores - sizes @ scores / len(bins)
        variance = sizes @ centred**2 / len(bins)
        return 1 + self.clumping * self.correlation(centred[bins[self.rows]], variance)

    def bin_design_effects(self, bins: Array, sizes: Array) -> Floats:
        """`design_effect` of every bin's indicator, in one pass. `bins` are those of `rows`."""
        shares = sizes / sizes.sum()
        cells, counts = np.unique(self._cluster_ids * BINS + bins, return_counts=True)
        # By bin, the pairs that have both rows in it, and those that have their first row in it.
        both = np.bincount(cells % BINS, counts * (counts - 1.0), BINS)
        first = np.bincount(bins, self._others, BINS)
        covariance = (both - 2 * shares * first) / self._pairs + shares**2
        return 1 + self.clumping * np.maximum(covariance, 0) / (shares * (1 - shares) + 1e-12)


def clusters_of(groups: Array | pd.Series) -> Places:
    """A dense id per row, shared within a group. A row with no group stands alone."""
    ids, known = pd.factorize(groups)
    is_alone = ids < 0
    ids[is_alone] = len(known) + np.arange(is_alone.sum())
    return ids
