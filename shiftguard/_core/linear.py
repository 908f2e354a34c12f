"""The one solver for the package's small linear fits. Terms are laid out as terms by rows.

A fit needs only sums over rows. So sums of separate periods or folds can be added and
subtracted, and each further fit then costs one small solve.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Floats = NDArray[np.float64]
Reals = NDArray[np.floating[Any]]

#: Keeps a Newton step finite where the model is all but sure of its rows.
_LEAST_CURVATURE = 1e-3
#: A Newton step that promises less than this fall in the mean loss is the last.
_CONVERGED = 1e-3
_MOST_STEPS = 12


def gram_of(terms: Reals, weights: Reals | None = None) -> Floats:
    """The weighted sums of each term times each term."""
    scaled = terms if weights is None else terms * np.sqrt(weights, dtype=terms.dtype)
    return (scaled @ scaled.T).astype(np.float64)


def solve_ridge(gram: Reals, sums: Reals, penalty: float | Reals) -> Floats:
    """Ridge slopes. `sums` holds each term times the target, or a column for each target."""
    return np.linalg.solve(gram + penalty * np.eye(len(gram)), sums).astype(np.float64)


def fit_ridge(terms: Reals, target: Reals, weights: Reals, penalty: float | Reals) -> Floats:
    return solve_ridge(gram_of(terms, weights), (terms * weights) @ target, penalty)


def fit_logistic(
    terms: Reals, target: Reals, weights: Reals, penalty: float | Reals, start: Floats | None = None
) -> Floats:
    """Penalised logistic slopes by Newton's method. From a good `start` it takes a step or two."""

    def evaluate(slopes: Floats) -> tuple[float, Reals]:
        scores = slopes.astype(terms.dtype) @ terms
        losses = np.log1p(np.exp(-np.abs(scores))) + np.maximum(scores, 0) - target * scores
        return float(weights @ losses + slopes @ (penalty * slopes) / 2), expit(scores)

    slopes = np.zeros(len(terms)) if start is None else start
    loss, fitted = evaluate(slopes)
    for _ in range(_MOST_STEPS):
        curvature = weights * np.maximum(fitted * (1 - fitted), _LEAST_CURVATURE)
        gradient = terms @ (weights * (target - fitted)).astype(terms.dtype) - penalty * slopes
        step = solve_ridge(gram_of(terms, curvature), gradient, penalty)
        if step @ gradient < _CONVERGED * weights.sum():
            return slopes + step
        # A full step overshoots where one class is rare.
        while (trial := evaluate(slopes + step))[0] > loss and np.abs(step).max() > 1e-9:
            step /= 2
        slopes, (loss, fitted) = slopes + step, trial
    return slopes
