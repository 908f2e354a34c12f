"""A model's outputs, checked and put in the order of the classes.

Assumes that they are probabilities, at most rounded. Anything else is refused, never rescaled.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import cell, listed
from shiftguard._labels.classes import UNSEEN, Classes
from shiftguard._labels.inference import normalised

#: Room for probabilities that were rounded to two decimals on their way through a file.
_ROUNDING = 0.005


def by_class(table: Floats, names: list[Any], classes: Classes, source: str) -> Floats:
    """Probabilities with a column per class. Rows that hold a null stay NaN.

    One class may lack a column, and then takes what the others leave. A column for a class with
    no reference rows is left out.
    """
    positions = np.array(classes.positions(names))
    known = positions[positions != UNSEEN]
    missing = np.setdiff1d(np.arange(len(classes)), known)
    if len(missing) > 1 or not len(known) or len(set(known)) < len(known):
        raise InputError(
            f"{source} must have one column for each class. It names {names[:10]}, and the "
            f"classes are {listed(classes.labels, most=10, show=cell)}."
        )
    complete = table[~np.isnan(table).any(axis=1)]
    totals = complete.sum(axis=1)
    slack = np.clip(_ROUNDING * len(names), 0.01, 0.1) + 1e-9
    if (complete < -1e-6).any() or (complete > 1 + 1e-6).any():
        raise InputError(
            f"{source} holds values outside 0 to 1, so they are not probabilities. "
            "Pass the output of predict_proba, not logits or percentages."
        )
    if (totals > 1 + slack).any() or (not len(missing) and (totals < 1 - slack).any()):
        raise InputError(
            f"{source} has rows that do not sum to 1, so they are not probabilities. "
            "Divide each row by its sum, or add the columns that are missing."
        )
    ordered = np.empty((len(table), len(classes)))
    ordered[:, known] = table[:, positions != UNSEEN]
    ordered[:, missing] = 1 - table.sum(axis=1, keepdims=True)
    return normalised(np.clip(ordered, 0, 1))
