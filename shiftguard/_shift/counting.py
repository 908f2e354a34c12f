"""What rows are worth as evidence, and where they rank. Assumes weights that are not negative."""

from __future__ import annotations

from typing import Any

import numpy as np

from shiftguard._core.arrays import Array, Floats, Mask


def effective_rows(weights: Array) -> float:
    """How many equally weighted rows would give as precise a mean (Kish 1965)."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def middles(sizes: Array) -> Floats:
    """The mid-rank, from 0 to 1, of each of the ordered cells along the last axis."""
    totals = sizes.sum(axis=-1, keepdims=True)
    return (sizes.cumsum(axis=-1) - sizes / 2) / np.maximum(totals, 1e-300)


def wilson(share: Any, rows: Any, z: float) -> Any:
    """An end of Wilson's interval for a share: the upper, or the lower if `z` is negative."""
    imagined = z**2 / rows
    margin = z * np.sqrt((share * (1 - share) + imagined / 4) / rows)
    return np.clip((share + imagined / 2 + margin) / (1 + imagined), 0, 1)


def thinned(chosen: Mask, most: int, start: float = 0.0) -> Mask:
    """At most `most` of the chosen rows, evenly spaced so each fold and cluster keeps its share.

    Each `start` from 0 to 1 picks other rows.
    """
    count = np.count_nonzero(chosen)
    if count <= most:
        return chosen.copy()
    kept = np.zeros_like(chosen)
    places = (np.arange(most) + start) * (count / most)
    kept[np.flatnonzero(chosen)[places.astype(np.intp)]] = True
    return kept
