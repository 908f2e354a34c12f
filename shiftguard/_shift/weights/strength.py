"""How much of the correction to train with: the power that flattens p/q (Shimodaira 2000).

Full weights aim a model at the batch, but leave it fewer effective rows to learn from. A model
that is too simple for the data gains more than it pays, and a flexible one only pays. With labels
a model is tried, in `_labels.training`. Here are the rules that need none.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftguard._core.phrases import percent
from shiftguard._core.results.weights import WeightsRecord
from shiftguard._shift.weights.weights import Floats, rows_kept

#: Weights of mean 1 with a smaller variance than this are too even to change a model.
_EVEN = 0.005
#: With more of the batch unsupported, the weights pick out rows that merely lie nearest to it.
#: Beyond this share, models lost as much as they gained on real streams, and more on transfers.
_MOST_UNSUPPORTED = 0.1
#: The share of rows kept effective where no model can be tried. It keeps about 90% of the gain
#: on planted shifts, and stays mild on real streams, whose full weights are far more uneven.
_ROWS_KEPT = 0.5


@dataclass(frozen=True)
class Strength:
    power: float
    reason: str
    #: Whether weights helped the user's model. None where there is no such model.
    helps_model: bool | None = None
    record: WeightsRecord | None = None


def obstacle(weights: Floats, own: Floats, unsupported: float) -> str:
    """Why no model need be tried, if so. `weights` is p/q of mean 1, and `own` what rows carry."""
    if np.average((weights - 1) ** 2, weights=own) < _EVEN:
        return "There is next to no shift for weights to correct."
    if unsupported > _MOST_UNSUPPORTED:
        return "Too much of the batch has no reference rows like it to weight."
    return ""


def untried_strength(weights: Floats, own: Floats, unsupported: float) -> Strength:
    refusal = obstacle(weights, own, unsupported)
    if refusal:
        return Strength(0.0, refusal)
    return Strength(
        strongest_keeping(_ROWS_KEPT, weights, own),
        f"This is the most that keeps {percent(_ROWS_KEPT)} of the rows effective. No model was "
        "tried: give target= and model= to set it for yours.",
    )


def strongest_keeping(share: float, weights: Floats, own: Floats) -> float:
    """The highest power of the weights that keeps this share of the rows effective."""
    powers = (step / 20 for step in range(20, 0, -1))
    return next((power for power in powers if rows_kept(weights**power, own) >= share), 0.0)
