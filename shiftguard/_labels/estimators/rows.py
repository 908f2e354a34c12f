"""Check that per-row arguments line up with X. They are matched by position."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Array, Floats
from shiftguard._core.errors import InputError


def per_row(name: str, values: Any, X: Any) -> Array:
    """One value per row of X, by position. Refuses a Series of those rows in another order."""
    rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X, dtype=object))
    array = np.asarray(values)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        array = np.asarray(values, dtype=object)  # Or a NaN among texts would become "nan".
    if array.shape != (rows,):
        raise InputError(
            f"{name} has shape {array.shape}, but must hold one value for each of X's "
            f"{rows:,} rows."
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
