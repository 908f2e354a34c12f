"""The curves that a feature's effect on the log density ratio may take.

A fit is the posterior mean over a dictionary of simple curves, and its evidence is their log
Bayes factor against no effect. So a smooth tilt costs one parameter, a bump or a step a few,
and a column with many values has no advantage.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from shiftguard._core.arrays import Floats, Places
from shiftguard._table.kinds.column import BINS, NULL

#: Prior precisions for a free effect in every bin.
_FREE_PRECISIONS = np.array([[1.0], [5.0], [25.0], [125.0]])
_KNOTS = np.linspace(0.1, 0.9, 9)[:, None]
_BUMPS = np.array(
    [
        (centre, width)
        for width in (0.025, 0.04, 0.06, 0.08, 0.105, 0.135, 0.17, 0.22)
        for centre in np.linspace(0, 1, min(round(3.5 / width), 48) + 1)
    ]
)


@dataclass(frozen=True, eq=False)
class Shapes:
    #: The bins that hold rows.
    used: Places
    #: Used bins by curves, scaled so that a coefficient of 1 is a large but ordinary effect.
    curves: Floats
    squares: Floats
    #: One per curve, then one per free precision.
    log_priors: Floats

    @classmethod
    def of_categories(cls, sizes: Floats) -> Shapes:
        return cls._of(sizes, [(0.5, np.eye(BINS)[sizes > 0])], free=0.5)

    @classmethod
    def of_numbers(cls, sizes: Floats, ranks: Floats, means: Floats) -> Shapes:
        used = np.flatnonzero(sizes[:NULL] > 0)
        if len(used) < 3:
            return cls.of_categories(sizes)
        shares = sizes[used] / sizes[used].sum()
        rank, value = ranks[used], means[used]

        def standard(curve: Floats) -> Floats:
            centred = curve - curve @ shares
            # A curve can be flat, as when the only other values are infinities.
            return centred / (np.sqrt(centred**2 @ shares) or 1.0)

        def on_all_bins(curves: Floats) -> Floats:
            full = np.zeros((len(curves), BINS))
            full[:, used] = curves - (curves @ shares)[:, None]
            return full

        score, normal = standard(value), ndtri(rank)
        lines = [standard(rank), score, standard(normal), standard(np.clip(score, -2.5, 2.5))]
        if value[0] > 0:
            lines.append(standard(np.log(value)))
        bends = [(2 * rank - 1) ** 2 * 1.5, np.abs(2 * rank - 1) * 1.5, normal**2 / 3]
        ramps = np.vstack([np.maximum(rank - _KNOTS, 0), np.minimum(rank - _KNOTS, 0)]) * 2
        families = [
            (0.50, np.array(lines) / 2),
            (0.04, np.array(bends)),
            (0.06, np.vstack([ramps, np.tanh((rank - _KNOTS) * 6) / 2])),
            (0.15, np.exp(-0.5 * np.minimum(((rank - _BUMPS[:, :1]) / _BUMPS[:, 1:]) ** 2, 40))),
            (0.12, np.tri(len(used))[:-1]),
        ]
        curves = [(prior, on_all_bins(family)) for prior, family in families]
        curves.append((0.07, np.eye(BINS)[used]))
        if sizes[NULL]:
            curves.append((0.1, np.eye(BINS)[[NULL]]))
        return cls._of(sizes, curves, free=0.05)

    @classmethod
    def _of(cls, sizes: Floats, families: list[tuple[float, Floats]], *, free: float) -> Shapes:
        used = np.flatnonzero(sizes)
        curves = np.vstack([family.take(used, axis=1) for _, family in families]).T.copy()
        priors = [np.full(len(family), prior / len(family)) for prior, family in families]
        priors.append(np.full(len(_FREE_PRECISIONS), free / len(_FREE_PRECISIONS)))
        return cls(used, curves, curves**2, np.log(np.concatenate(priors)))

    def evidence(self, gradient: Floats, curvature: Floats) -> float:
        """The log Bayes factor of an effect against none, in nats."""
        return self._posterior(gradient.take(self.used), curvature.take(self.used))[0]

    def fit(self, gradient: Floats, curvature: Floats) -> tuple[Floats, float]:
        """The effect in each bin, of weighted mean 0, and its evidence."""
        curvature = curvature.take(self.used)
        evidence, posterior, coefficients, free = self._posterior(
            gradient.take(self.used), curvature
        )
        count = len(coefficients)
        found = self.curves.dot(posterior[:count] * coefficients) + posterior[count:].dot(free)
        effect = np.zeros(BINS)
        effect[self.used] = found - found.dot(curvature) / max(curvature.sum(), 1e-12)
        return effect, evidence

    def _posterior(
        self, gradient: Floats, curvature: Floats
    ) -> tuple[float, Floats, Floats, Floats]:
        """The evidence, each shape's probability, the curves' coefficients and the free effects."""
        total = max(curvature.sum(), 1e-12)
        gradient = gradient - curvature * (gradient.sum() / total)
        pull, mean = gradient.dot(self.curves), curvature.dot(self.curves)
        precision = curvature.dot(self.squares) - mean * mean / total + 1
        coefficients, free = pull / precision, gradient / (curvature + _FREE_PRECISIONS)
        twice_log_factors = np.concatenate(
            [
                pull * coefficients - np.log(precision),
                free.dot(gradient) - np.log1p(curvature / _FREE_PRECISIONS).sum(axis=1),
            ]
        )
        log_posterior = twice_log_factors / 2 + self.log_priors
        best = log_posterior.max()
        posterior = np.exp(np.maximum(log_posterior - best, -40))
        mass = posterior.sum()
        return float(best + math.log(mass)), posterior / mass, coefficients, free
