"""The one solver for the package's small linear fits. Terms are laid out as terms by rows.

A fit needs only sums over rows. So sums of separate periods or folds can be added and
subtracted, and each further fit then costs one small solve.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from shiftguard._core.arrays import Floats, Places

Reals = NDArray[np.floating[Any]]

#: Keeps a Newton step finite where the model is all but sure of its rows.
_LEAST_CURVATURE = 1e-6
#: Enough for a model whose loss, and not whose slopes, is read: the last step leaves far less.
_ROUGHLY = 1e-3
_MOST_STEPS = 30


def gram_of(terms: Reals, weights: Reals | None = None) -> Floats:
    """The weighted sums of each term times each term."""
    scaled = terms if weights is None else terms * np.sqrt(weights, dtype=terms.dtype)
    return (scaled @ scaled.T).astype(np.float64)


def solve_ridge(gram: Reals, sums: Reals, penalty: float | Reals) -> Floats:
    """Ridge slopes. `sums` holds each term times the target, or a column for each target."""
    return np.linalg.solve(gram + penalty * np.eye(len(gram)), sums).astype(np.float64)


def fit_ridge(terms: Reals, target: Reals, weights: Reals, penalty: float | Reals) -> Floats:
    return solve_ridge(gram_of(terms, weights), (terms * weights) @ target, penalty)


def cross_fit_ridge(
    terms: Reals, target: Reals, weights: Reals, penalty: float, folds: Places
) -> Floats:
    """Each row's prediction from a fit to the rows of the other folds."""
    predictions = np.zeros(target.shape)
    for fold in np.unique(folds):
        is_held = folds == fold
        slopes = fit_ridge(terms, target, weights * ~is_held, penalty)
        predictions[is_held] = terms[:, is_held].T @ slopes
    return predictions


def fit_logistic(
    terms: Reals,
    target: Reals,
    weights: Reals,
    penalty: float | Reals,
    start: Floats | None = None,
    *,
    tolerance: float = _ROUGHLY,
) -> Floats:
    """Penalised logistic slopes. `tolerance` is a fall in the mean loss too small to pursue."""

    def loss_of(slopes: Floats) -> tuple[float, Reals]:
        scores = slopes.astype(terms.dtype) @ terms
        losses = np.log1p(np.exp(-np.abs(scores))) + np.maximum(scores, 0) - target * scores
        return float(weights @ losses), expit(scores)

    def derivatives_of(fitted: Reals) -> tuple[Reals, Reals]:
        curvature = weights * np.maximum(fitted * (1 - fitted), _LEAST_CURVATURE)
        return terms @ (weights * (target - fitted)).astype(terms.dtype), gram_of(terms, curvature)

    start = np.zeros(len(terms)) if start is None else start
    return fit_by_newton(loss_of, derivatives_of, start, penalty, tolerance * weights.sum())


def fit_by_newton(
    loss_of: Callable[[Floats], tuple[float, Reals]],
    derivatives_of: Callable[[Reals], tuple[Reals, Reals]],
    slopes: Floats,
    penalty: float | Reals,
    tolerance: float,
) -> Floats:
    """Minimise a convex loss plus a ridge penalty. From good `slopes` it takes a step or two.

    `loss_of` gives the loss and the fitted values. From those, `derivatives_of` gives the loss's
    downhill gradient and its curvature. A step that promises less than `tolerance` is the last.
    """
    loss, fitted = loss_of(slopes)
    for _ in range(_MOST_STEPS):
        pull, curvature = derivatives_of(fitted)
        pull = pull - penalty * slopes
        step = solve_ridge(curvature, pull, penalty)
        if step @ pull < tolerance:
            return slopes + step
        # A full step overshoots where one class is rare, so it is halved until it helps.
        before = loss
        for _ in range(_MOST_STEPS):
            loss, fitted = loss_of(slopes + step)
            if loss + (penalty * step) @ (slopes + step / 2) <= before:
                break
            step /= 2
        slopes = slopes + step
    return slopes
