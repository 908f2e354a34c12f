"""Standard errors and p-values for sums over rows, where rows of one cluster may be dependent.

A statistic is given by its influence: one term per row, centred, that sum to its error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse, special

from shiftguard._core.arrays import Array, Floats, Places
from shiftguard._shift.counting import thinned

_SMALLEST_P_VALUE = 1e-300
#: Up to so many columns are summed sooner one by one than by building a sparse matrix.
_FEW_COLUMNS = 6


def normalised(masses: Array) -> Floats:
    """Rows scaled to sum to 1. A row of zeros becomes uniform."""
    totals = np.einsum("...i->...", masses)[..., None]
    if not totals.all():
        return normalised(masses + (totals == 0))
    return masses / totals


def some(rows: Places, most: int) -> Places:
    """At most `most` of the rows, evenly spaced."""
    return rows[thinned(np.ones(len(rows), dtype=bool), most)]


def trimmed(values: Floats) -> Floats:
    """Wild values pulled in, so that a few rows cannot decide a fit."""
    low, high = np.nanquantile(values, [0.005, 0.995])
    return np.clip(values, low - (high - low), high + (high - low)) if high > low else values


def sum_by(
    ids: Places, values: np.ndarray, count: int = 0, weights: Floats | None = None
) -> Floats:
    """Add up the rows of `values` that share an id."""
    weights = np.ones(len(ids)) if weights is None else weights
    if values.ndim == 1:
        return np.bincount(ids, values * weights, count).astype(float)
    if values.shape[1] <= _FEW_COLUMNS:
        return np.column_stack([sum_by(ids, column, count, weights) for column in values.T])
    shape = (max(count, int(ids.max()) + 1), len(ids))
    return sparse.csc_array((weights, ids, np.arange(len(ids) + 1)), shape=shape) @ values


def variance(influence: Floats, cluster_ids: Places) -> Floats:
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
