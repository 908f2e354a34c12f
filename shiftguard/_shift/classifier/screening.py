"""A quick, generous guess at which features have shifted, so that only those are fitted.

Each guess is a score test's chi-square, less about what the best of its kind reaches by chance.
"""

from __future__ import annotations

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._table.kinds.column import NULL

#: Taken off a test of one curve or one step, and off a test that looks at every bin.
_CURVE_DISCOUNT = 2
_BINS_DISCOUNT = 4


def screen(gradients: Floats, curvatures: Floats, ranks: Floats) -> Floats:
    """Nats for the best of a slope, a bend, a step and the single bins, along the last axis."""
    total = curvatures.sum(axis=-1, keepdims=True) + 1e-9
    gradients = gradients - curvatures * (gradients.sum(axis=-1, keepdims=True) / total)
    # The constants added to each curvature keep a nearly empty bin from scoring high.
    by_bin = gradients**2 / (curvatures + 1)
    chance = (curvatures / (curvatures + 1)).sum(axis=-1)
    below = curvatures[..., :NULL].cumsum(axis=-1)
    steps = gradients[..., :NULL].cumsum(axis=-1) ** 2 / (below * (1 - below / total) + 1)
    scores = [
        steps.max(axis=-1) - _CURVE_DISCOUNT,
        by_bin.max(axis=-1) - _BINS_DISCOUNT,
        by_bin.sum(axis=-1) - chance - np.sqrt(2 * chance) - _BINS_DISCOUNT,
    ]
    for curve in (ranks, np.cos(2 * np.pi * ranks), np.sin(3 * np.pi * ranks)):
        mean = np.einsum("...jb,jb->...j", curvatures, curve)
        spread = np.einsum("...jb,jb->...j", curvatures, curve**2) - mean**2 / total[..., 0]
        pull = np.einsum("...jb,jb->...j", gradients, curve)
        scores.append(pull**2 / (spread + 0.1) - _CURVE_DISCOUNT)
    return np.max(scores, axis=0) / 2
