"""Rank candidates so that the processor's rounding does not decide between equals.

Two columns that say the same thing, such as a month and its interest rate, earn scores that
differ only in the last digits, and those digits depend on the processor. Here such scores tie,
and the earlier candidate wins.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from shiftguard._core.arrays import Places


def best_first(scores: ArrayLike) -> Places:
    """Indices along the last axis, from the greatest float64 score down, judged on 7 digits."""
    return np.argsort(-np.asarray(scores, dtype=np.float32), kind="stable")
