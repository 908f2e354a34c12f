"""The posterior of class shares, given a Gaussian likelihood, by expectation propagation.

Beforehand each class's weight p/q is log-logistic: as likely to be above 1 as below, with a
tail long enough for a rare class to take over. A flat prior would inflate every rare class
that the scores cannot see.
"""

from __future__ import annotations

import numpy as np

from shiftguard._labels.inference import Floats

#: The prior's mass on shares near 1/classes, whatever the reference's share.
_FRESH_START = 0.3
_GRID = np.linspace(0, 1, 65)
_ROUNDS = 12


def posterior(reference: Floats, precision: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
    """Each share's posterior median, and its estimate and standard error without its own prior.

    The log likelihood of a change d from `reference` is pull @ d - d @ precision @ d / 2.
    """
    classes = len(reference)
    site_precision, site_pull = 1 / (reference + 1 / classes) ** 2, np.zeros(classes)
    for _ in range(_ROUNDS):
        free = np.linalg.inv(precision + np.diag(site_precision))
        total = free.sum(axis=1)
        covariance = free - np.outer(total, total) / total.sum()
        change, spread = covariance @ (pull + site_pull), np.maximum(covariance.diagonal(), 1e-16)
        others_precision = np.maximum(1 / spread - site_precision, 1e-2)
        others_pull = change / spread - site_pull
        centres, errors = reference + others_pull / others_precision, others_precision**-0.5

        edges, masses = _marginals(reference, centres, errors)
        points = (edges[:, 1:] + edges[:, :-1]) / 2
        means = (masses * points).sum(axis=1)
        spreads = (masses * (points - means[:, None]) ** 2).sum(axis=1) + 1e-16
        wanted = np.maximum(1 / spreads - others_precision, 1.0)
        site_pull += (
            (means - reference) * (wanted + others_precision) - others_pull - site_pull
        ) / 2
        site_precision += (wanted - site_precision) / 2

    below = np.cumsum(np.pad(masses, ((0, 0), (1, 0))), axis=1)
    medians = np.array([np.interp(0.5, *pair) for pair in zip(below, edges, strict=True)])
    # What the medians lack of summing to 1 goes where the posterior is least sure.
    medians = np.maximum(medians + (1 - medians.sum()) * spreads / spreads.sum(), 0)
    return medians / medians.sum(), centres, errors


def _marginals(reference: Floats, centres: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Per class, the edges of a grid of cells and the posterior mass of each cell."""
    scale, even = reference[:, None], 1 / len(reference)
    low = np.clip(np.minimum(centres, 1) - 6 * errors, 0, 1)[:, None]
    high = np.clip(np.maximum(centres, 0) + 6 * errors, 0, 1)[:, None]
    # One grid resolves the likelihood, and the other the prior's peak near 0.
    geometric = (low + scale) * ((high + scale) / (low + scale)) ** _GRID - scale
    edges = np.clip(np.sort(np.hstack([low + (high - low) * _GRID, geometric]), axis=1), 0, 1)
    prior = (1 - _FRESH_START) * edges / (edges + scale) + _FRESH_START * edges / (edges + even)
    points = (edges[:, 1:] + edges[:, :-1]) / 2
    log_masses = np.log(np.maximum(np.diff(prior, axis=1), 1e-300))
    log_masses -= ((points - centres[:, None]) / errors[:, None]) ** 2 / 2
    masses = np.exp(log_masses - log_masses.max(axis=1, keepdims=True))
    return edges, masses / masses.sum(axis=1, keepdims=True)
