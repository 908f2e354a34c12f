"""The posterior of class shares, given a Gaussian likelihood, by expectation propagation.

Beforehand each class has moved a little from the reference's share, or moved far, or taken a
share that owes nothing to it. How common each is, is learnt across the classes. A flat prior
alone would inflate every rare class that the scores cannot see.

Each class's prior is stood in for by a Gaussian, its site. A site is refined until it gives the
class the same mean and variance as the true prior would.
"""

from __future__ import annotations

import numpy as np

from shiftguard._labels.inference import Floats

#: Shapes of the log-logistic priors on p/q. Half of each lies within a factor of 3 ** (1 / shape).
_SHAPES = (4.0, 1.0)
#: Imagined classes of each sort: one per shape, then those with a fresh share.
_IMAGINED = np.array([0.3, 0.7, 1.5])
_GRID = np.linspace(0, 1, 65)
#: Each round halves what is left to settle.
_ROUNDS = 12


def posterior(reference: Floats, precision: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
    """Each share's posterior median, and its estimate and standard error without its own prior.

    The log likelihood of a change d from `reference` is pull @ d - d @ precision @ d / 2.
    """
    classes = len(reference)
    site_precision, site_pull = 1 / (reference + 1 / classes) ** 2, np.zeros(classes)
    sorts = np.zeros((len(_IMAGINED), classes))
    for _ in range(_ROUNDS):
        # The Gaussian posterior, given that the changes sum to 0.
        free = np.linalg.inv(precision + np.diag(site_precision))
        total = free.sum(axis=1)
        covariance = free - np.outer(total, total) / total.sum()
        change, spread = covariance @ (pull + site_pull), np.maximum(covariance.diagonal(), 1e-16)

        # What all else says of each class, once its own site is taken out.
        others_precision = np.maximum(1 / spread - site_precision, 1e-2)
        others_pull = change / spread - site_pull
        centres, errors = reference + others_pull / others_precision, others_precision**-0.5

        # Each class learns how common each sort is from the other classes alone.
        mixing = _IMAGINED[:, None] + sorts.sum(axis=1, keepdims=True) - sorts
        edges, joint = _marginals(reference, centres, errors, mixing)
        sorts, masses = joint.sum(axis=2), joint.sum(axis=0)
        points = (edges[:, 1:] + edges[:, :-1]) / 2
        means = (masses * points).sum(axis=1)
        spreads = (masses * (points - means[:, None]) ** 2).sum(axis=1) + 1e-16

        # The sites move halfway to those that would give these moments.
        wanted = np.maximum(1 / spreads - others_precision, 1.0)
        wanted_pull = (means - reference) * (wanted + others_precision) - others_pull
        site_pull, site_precision = (site_pull + wanted_pull) / 2, (site_precision + wanted) / 2

    below = np.cumsum(np.pad(masses, ((0, 0), (1, 0))), axis=1)
    medians = np.array([np.interp(0.5, *pair) for pair in zip(below, edges, strict=True)])
    # What the medians lack of summing to 1 goes where the posterior is least sure.
    medians = np.maximum(medians + (1 - medians.sum()) * spreads / spreads.sum(), 0)
    return medians / medians.sum(), centres, errors


def _marginals(
    reference: Floats, centres: Floats, errors: Floats, mixing: Floats
) -> tuple[Floats, Floats]:
    """Per class the edges of a grid, and the posterior mass by sort, class and cell."""
    scale = reference[:, None]
    low = np.clip(np.minimum(centres, 1) - 6 * errors, 0, 1)[:, None]
    high = np.clip(np.maximum(centres, 0) + 6 * errors, 0, 1)[:, None]
    # One grid resolves the likelihood, and the other the prior's peak near 0.
    geometric = (low + scale) * ((high + scale) / (low + scale)) ** _GRID - scale
    edges = np.clip(np.sort(np.hstack([low + (high - low) * _GRID, geometric]), axis=1), 0, 1)
    above = [1 / (1 + (edges / scale) ** shape) for shape in _SHAPES]
    above.append(np.exp(-len(reference) * edges))
    points = (edges[:, 1:] + edges[:, :-1]) / 2
    log_masses = np.log(np.maximum(-np.diff(above, axis=2) * mixing[:, :, None], 1e-300))
    log_masses -= ((points - centres[:, None]) / errors[:, None]) ** 2 / 2
    masses = np.exp(log_masses - log_masses.max(axis=(0, 2), keepdims=True))
    return edges, masses / masses.sum(axis=(0, 2), keepdims=True)
