"""Each training row's logit, and the derivatives of the log likelihood there.

This is where a fit spends its time. It uses only arithmetic that every processor rounds alike,
because one different last digit can change which term enters next.
"""

from __future__ import annotations

from math import log

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from shiftguard._core.arrays import Mask

PerRow = NDArray[np.float32]

#: The logistic function as a table, since NumPy's `exp` and `tanh` differ between processors.
_RANGE = 12
_STEPS = 512
_CHANCES = expit(np.linspace(-_RANGE, _RANGE, 2 * _RANGE * _STEPS + 1)).astype(np.float32)
#: The sides are apart when the squared error is this share of a constant's.
_SEPARATED = 0.004
#: Newton steps overshoot where one side is rare, so those of the intercept are capped.
_MAX_INTERCEPT_STEP = 1.0


class Logits:
    """Starts from the log odds of an incoming row."""

    def __init__(self, is_incoming: Mask, weights: PerRow | None) -> None:
        self._labels = is_incoming.astype(np.float32)
        self._weights = weights
        reference, incoming = np.bincount(is_incoming, weights)
        # Each logit is kept as its place in the table, plus a half so that truncation rounds it.
        start = (log(incoming / reference) + _RANGE) * _STEPS + 0.5
        self._places = np.full(len(is_incoming), start, dtype=np.float32)
        #: How far the intercept has moved from there.
        self.offset = 0.0
        self._update()

    def move(self, changes: PerRow) -> None:
        """Move each logit, and the intercept with them as far as a Newton step would."""
        left = (self._gradient - self._curvature * changes).sum() / (self._curvature.sum() + 1)
        drift = min(max(float(left), -_MAX_INTERCEPT_STEP), _MAX_INTERCEPT_STEP)
        self.offset += drift
        self._places += (changes + drift) * _STEPS
        self._update()

    def derivatives(self, scale: PerRow | None = None) -> tuple[PerRow, PerRow]:
        """The gradient and the curvature, for a parameter that moves each logit by `scale`."""
        if scale is None:
            return self._gradient, self._curvature
        return self._gradient * scale, self._curvature * scale * scale

    def are_separated(self) -> bool:
        share = self._labels.mean()
        return bool(np.mean(self._gradient**2) < _SEPARATED * share * (1 - share))

    def _update(self) -> None:
        chance = _CHANCES.take(self._places.astype(np.intp), mode="clip")
        self._gradient: PerRow = self._labels - chance
        chance *= 1 - chance
        self._curvature: PerRow = chance
        if self._weights is not None:
            self._gradient *= self._weights
            self._curvature *= self._weights
