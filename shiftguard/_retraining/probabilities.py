"""Bayes' rule for new class shares (Saerens et al. 2002).

Assumes label shift, and probabilities that are calibrated on the reference.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.errors import InputError
from shiftguard._core.results.labels import Priors
from shiftguard._labels.classes import UNSEEN, Classes, numbers, plain


def adjust_probabilities(
    proba: Any, priors: Priors | Mapping[Any, float], *, classes: Iterable[Any] | None = None
) -> Any:
    """Move predicted probabilities to the incoming class shares, with no retraining.

    Assumes label shift, and a model that is calibrated on the reference and had no weights.

    Args:
        proba: Rows by classes. A frame comes back as a frame, anything else as an array.
        priors: `report.priors`, or its `class_weight`: {class: p(y) / q(y)}.
        classes: The class of each column, such as `model.classes_`. By default a frame's
            column names, or the sorted classes.

    Raises:
        InputError: The priors are not `identifiable`, or the columns do not fit them.

    Examples:
        >>> import shiftguard as sg
        >>> sg.adjust_probabilities([[0.5, 0.5]], {"healthy": 0.5, "ill": 1.5}).tolist()
        [[0.25, 0.75]]
    """
    if not isinstance(priors, Priors | Mapping):
        raise InputError(
            f"priors={priors!r} must be report.priors or a mapping {{class: weight}}. "
            "A report has priors only when it was made with target=."
        )
    if isinstance(priors, Priors) and not priors.identifiable:
        raise InputError(
            "These priors are not identifiable: the data cannot tell what the batch's class shares "
            "are. Use the probabilities as they are, or label a few hundred rows of the batch."
        )
    class_weight = priors.class_weight if isinstance(priors, Priors) else priors
    if classes is None and isinstance(proba, pd.DataFrame):
        classes = proba.columns
    elif classes is None:
        classes = sorted(class_weight)
        # JSON turns classes into text, where "10" sorts before "2".
        as_numbers = numbers(pd.Series(classes))
        if isinstance(priors, Mapping) and (np.diff(as_numbers) < 0).any():
            raise InputError(
                "These classes sort in one order as text and in another as numbers. Name the "
                "class of each column with classes=, such as model.classes_."
            )
    factors = _factors(class_weight, list(classes))
    values = np.asarray(proba, dtype=float)
    if values.ndim != 2 or values.shape[1] != len(factors):
        raise InputError(f"proba has shape {values.shape}, but needs {len(factors)} columns.")
    if not ((values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.01)):
        raise InputError("proba must hold probabilities: none negative, each row summing to 1.")
    adjusted = values * factors
    # A row that is sure of a vanished class has nothing to scale, and stays as it was.
    adjusted = np.where(adjusted.any(axis=1, keepdims=True), adjusted, values)
    adjusted /= adjusted.sum(axis=1, keepdims=True)
    if isinstance(proba, pd.DataFrame):
        return pd.DataFrame(adjusted, index=proba.index, columns=proba.columns)
    return adjusted


def _factors(class_weight: Mapping[Any, float], classes: list[Any]) -> np.ndarray:
    # As text, a name matches its class however either is spelt.
    places = Classes(tuple(map(plain, class_weight))).positions(map(str, classes))
    if UNSEEN in places:
        raise InputError(
            f"The priors have no class {classes[places.index(UNSEEN)]!r}; theirs are "
            f"{list(class_weight)}. Name the class of each column with classes=."
        )
    factors = np.array(list(class_weight.values()), dtype=float)[places]
    if not (np.isfinite(factors).all() and (factors >= 0).all()):
        raise InputError("Class weights must be finite and not negative.")
    return factors
