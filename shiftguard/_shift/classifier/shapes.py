"""The curves that a feature's effect on the log density ratio may take.

A fit is the posterior mean over a dictionary of simple curves, and its evidence is their log
Bayes factor against no effect. So a smooth tilt costs one parameter, a bump or a step a few,
and a column with many values has no advantage.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtri

from shiftguard._core.arrays import Floats
from shiftguard._shift.counting import middles
from shiftguard._table.kinds.column import BINS, NULL

#: Prior precisions for a free effect in every bin.
_FREE_PRECISIONS = np.array([[1.0], [5.0], [25.0], [125.0]])
#: Each bump's centre and width, in ranks.
_BUMPS = np.array(
    [
        (centre, width)
        for width in (0.025, 0.04, 0.06, 0.08, 0.105, 0.135, 0.17, 0.22)
        for centre in np.linspace(0, 1, min(round(3.5 / width), 48) + 1)
    ]
)


class Shapes:
    """`sizes` counts the rows in each bin. `means` holds their values, if they have an order."""

    def __init__(self, sizes: Floats, means: Floats | None) -> None:
        #: The bins that hold rows.
        self._used = np.flatnonzero(sizes)
        families = [(0.5, np.eye(len(self._used)))]
        free = 0.5
        if means is not None and np.count_nonzero(sizes[:NULL]) > 2:
            families, free = _of_numbers(sizes, means), 0.05
        #: Used bins by curves, scaled so that a coefficient of 1 is a large but ordinary effect.
        self._curves = np.vstack([family for _, family in families]).T.copy()
        self._squares = self._curves**2
        priors = [
            np.full(len(family), prior / len(family))
            for prior, family in [*families, (free, _FREE_PRECISIONS)]
        ]
        self._log_priors = np.log(np.concatenate(priors))

    def fit(self, gradient: Floats, curvature: Floats) -> tuple[Floats, float]:
        """The effect in each bin, of weighted mean 0, and its log Bayes factor against none."""
        gradient, curvature = gradient.take(self._used), curvature.take(self._used)
        # The intercept is free, so what it can explain is taken out first.
        total = max(curvature.sum(), 1e-12)
        gradient = gradient - curvature * (gradient.sum() / total)

        # Each curve alone, and each free effect, has a Gaussian posterior.
        pull, mean = gradient.dot(self._curves), curvature.dot(self._curves)
        precision = curvature.dot(self._squares) - mean * mean / total + 1
        coefficients = pull / precision
        free = gradient / (curvature + _FREE_PRECISIONS)
        of_curves = pull * coefficients - np.log(precision)
        of_free = free.dot(gradient) - np.log1p(curvature / _FREE_PRECISIONS).sum(axis=1)

        # They are averaged by how probable each is.
        log_posterior = np.concatenate([of_curves, of_free]) / 2 + self._log_priors
        best = log_posterior.max()
        posterior = np.exp(np.maximum(log_posterior - best, -40))
        mass, count = posterior.sum(), len(coefficients)
        found = self._curves.dot(posterior[:count] * coefficients) + posterior[count:].dot(free)
        effect = np.zeros(BINS)
        effect[self._used] = (found - found.dot(curvature) / total) / mass
        return effect, best + math.log(mass)


def _of_numbers(sizes: Floats, means: Floats) -> list[tuple[float, Floats]]:
    """Families of curves over the used bins, each with its prior probability."""
    filled = np.flatnonzero(sizes[:NULL])
    has_nulls = int(sizes[NULL] > 0)
    shares = sizes[filled] / sizes[filled].sum()
    rank = middles(shares)

    def centred(curves: Floats) -> Floats:
        return curves - (curves @ shares)[:, None]

    normal = ndtri(rank)
    lines = centred(np.array([rank, means[filled], normal]))
    # A line can be flat, as when the only other values are infinities.
    lines /= 2 * np.sqrt(lines**2 @ shares + 1e-300)[:, None]
    bends = np.array([(2 * rank - 1) ** 2 * 1.5, normal**2 / 3])
    bumps = np.exp(-0.5 * np.minimum(((rank - _BUMPS[:, :1]) / _BUMPS[:, 1:]) ** 2, 40))
    steps = np.tri(len(rank))[:-1]
    # These are all 0 at a null, whose bin comes last.
    families = [
        (prior, np.pad(centred(curves), ((0, 0), (0, has_nulls))))
        for prior, curves in ((0.5, lines), (0.04, bends), (0.15, bumps), (0.18, steps))
    ]
    single_bins = np.eye(len(rank) + has_nulls)
    return [*families, (0.07, single_bins), *[(0.1, single_bins[-1:])] * has_nulls]
