"""Standard errors and p-values for sums over rows, where rows of one cluster may be dependent.

A statistic is given by its influence: one term per row, centred, that sum to its error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from shiftguard._core.arrays import Array, Floats, Hashes, Mask, Places

Singles = NDArray[np.float32]
Ints = Places
#: Class numbers, or the values of a continuous target.
Numbers = Array
Keys = Hashes

_SMALLEST_P_VALUE = 1e-300
#: Up to so many columns are summed sooner one by one than by building a sparse matrix.
_FEW_COLUMNS = 6


def normalised(masses: Numbers) -> Floats:
    """Rows scaled to sum to 1. A row of zeros becomes uniform."""
    totals = np.einsum("...i->...", masses)[..., None]
    if not totals.all():
        return normalised(masses + (totals == 0))
    return masses / totals


def thinned(chosen: Mask, most: int, start: float = 0.0) -> Mask:
    """At most `most` of the chosen rows, evenly spaced so each fold and cluster keeps its share.

    Each `start` from 0 to 1 picks other rows.
    """
    count = np.count_nonzero(chosen)
    if count <= most:
        return chosen.copy()
    kept = np.zeros(len(chosen), dtype=bool)
    places = (np.arange(most) + start) * (count / most)
    kept[np.flatnonzero(chosen)[places.astype(np.intp)]] = True
    return kept


def some(rows: Ints, most: int) -> Ints:
    return rows[thinned(np.ones(len(rows), dtype=bool), most)]


def trimmed(values: Floats) -> Floats:
    """Wild values pulled in, so that a few rows cannot decide a fit."""
    low, high = np.nanquantile(values, [0.005, 0.995])
    return np.clip(values, low - (high - low), high + (high - low)) if high > low else values


def sum_by(ids: Ints, values: np.ndarray, count: int = 0, weights: Floats | None = None) -> Floats:
    """Add up the rows of `values` that share an id."""
    weights = np.ones(len(ids)) if weights is None else weights
    if values.ndim == 1:
        return np.bincount(ids, values * weights, count).astype(float)
    if values.shape[1] <= _FEW_COLUMNS:
        return np.column_stack([sum_by(ids, column, count, weights) for column in values.T])
    shape = (max(count, int(ids.max()) + 1), len(ids))
    return sparse.csc_array((weights, ids, np.arange(len(ids) + 1)), shape=shape) @ values


def effective_clusters(cluster_ids: Ints) -> float:
    """Kish's count of clusters, which is lower when a few hold most of the rows."""
    sizes = np.bincount(cluster_ids).astype(float)
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def degrees_of_freedom(cluster_ids: Ints, is_incoming: Mask) -> float:
    """Those of the side with fewer clusters, which is the cautious choice for two samples."""
    fewest = min(effective_clusters(cluster_ids[side]) for side in (is_incoming, ~is_incoming))
    return max(fewest - 1, 1.0)


def variance(influence: Floats, cluster_ids: Ints) -> Floats:
    """The variance of each column's sum."""
    by_cluster = sum_by(cluster_ids, influence)
    return np.einsum("i...,i...->...", by_cluster, by_cluster)


def distance_of(auc: float) -> float:
    """How many standard deviations apart two normal samples lie that have this AUC."""
    return float(2**0.5 * special.ndtri(np.clip(auc, 0.5, 1 - 1e-9)))


def critical_value(freedom: float) -> float:
    """Standard errors on either side of a 95% interval."""
    return float(special.stdtrit(freedom, 0.975))


def p_value_of_largest(z_scores: Floats, freedom: float, *, sides: int = 2) -> float:
    """Bonferroni's p-value for the most extreme of several t statistics."""
    scores = np.atleast_1d(np.abs(z_scores) if sides == 2 else z_scores)
    tail = sides * len(scores) * special.stdtr(freedom, -scores.max())
    return float(np.clip(tail, _SMALLEST_P_VALUE, 1.0))


def standardised(gaps: Any, variances: Any) -> Floats:
    """Gaps in standard errors, and 0 where nothing varies."""
    return gaps / np.sqrt(variances + 1e-20)


def p_value_of_equal_means(
    values: Floats, is_incoming: Mask, cluster_ids: Ints, weights: Floats
) -> float:
    """Test that each column has one weighted mean on both sides."""
    contrast = normalised(weights * is_incoming) - normalised(weights * ~is_incoming)
    centred = values - normalised(weights) @ values
    influence = contrast[:, None] * centred
    # A rare class may show on one side only, so the spread pooled over both sets a floor.
    pooled = normalised(weights) @ centred**2 * (contrast @ contrast)
    spread = np.maximum(variance(influence, cluster_ids), pooled)
    z_scores = standardised(influence.sum(axis=0), spread)
    if len(z_scores) == 2 and np.isclose(z_scores[0], -z_scores[1]):
        z_scores = z_scores[:1]
    return p_value_of_largest(z_scores, degrees_of_freedom(cluster_ids, is_incoming))
