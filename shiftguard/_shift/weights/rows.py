"""Check that per-row arguments line up with X, and pick rows from any array or frame."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing  # Public in scikit-learn's reference, despite its name.

from shiftguard._core.arrays import Array, Floats, Places
from shiftguard._core.errors import InputError


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(np.asarray(X, dtype=object))


def take(X: Any, rows: Places) -> Any:
    return _safe_indexing(X, rows)


def per_row(name: str, values: Any, X: Any) -> Array:
    """One value per row of X, by position. Refuses a Series of those rows in another order."""
    array = np.asarray(values)
    if array.shape != (count_rows(X),):
        raise InputError(
            f"{name} has shape {array.shape}, but must hold one value for each of X's "
            f"{count_rows(X):,} rows."
        )
    if (
        isinstance(values, pd.Series)
        and isinstance(X, pd.DataFrame)
        and not values.index.equals(X.index)
        and X.index.is_unique
        and X.index.isin(values.index).all()
    ):
        raise InputError(
            f"{name} holds X's rows in another order. Pass {name}.loc[X.index], or "
            f"{name}.to_numpy() if the rows do match by position."
        )
    return array


def checked_weights(sample_weight: Any, X: Any) -> Floats:
    weights = pd.to_numeric(per_row("sample_weight", sample_weight, X), errors="coerce")
    weights = np.asarray(weights, dtype=float)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError(
            "The weights (sample_weight) must be finite numbers, none negative and not all 0."
        )
    return weights


def clusters_of(groups: Any, X: Any) -> Places:
    """A dense id per row, shared within a group. A row with no group stands alone."""
    if groups is None:
        return np.arange(count_rows(X))
    ids, known = pd.factorize(per_row("groups", groups, X))
    alone = ids < 0
    ids[alone] = len(known) + np.arange(alone.sum())
    return ids


def shuffled_ranks(cluster_ids: Places, seed: int) -> Places:
    """Each row's place in a random order of the clusters, so that splits keep clusters whole."""
    present, dense = np.unique(cluster_ids, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(present))[dense]
