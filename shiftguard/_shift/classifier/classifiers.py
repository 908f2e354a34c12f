"""A scikit-learn classifier in place of the default one.

It is assumed to need finite numbers on one scale, and to give a probability or a logit.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from shiftguard._core.arrays import Floats, Places
from shiftguard._core.errors import InputError
from shiftguard._shift.classifier.design import Design
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import NULL, Codes

_ONE_HOT_CATEGORIES = 30


@dataclass(frozen=True, eq=False)
class Matrix:
    """Standardised numbers, and indicators of nulls and common categories. All finite."""

    #: {column: (mean, standard deviation, least, greatest)}
    numbers: dict[int, tuple[float, float, float, float]]
    indicators: list[tuple[int, int]]

    @classmethod
    def of(cls, design: Design) -> Matrix:
        numbers, indicators = {}, []
        for j, column in enumerate(design.table.columns):
            values = design.table.values[j]
            finite = values[np.isfinite(values)].astype(float)
            if column.is_category:
                indicators += [
                    (j, b) for b in range(min(len(column.distinct), _ONE_HOT_CATEGORIES))
                ]
            elif len(finite):
                numbers[j] = finite.mean(), finite.std() or 1.0, finite.min(), finite.max()
            if design.sizes[j, NULL]:
                indicators.append((j, NULL))
        return cls(numbers, indicators)

    def build(self, values: Values, codes: Codes) -> Floats:
        numbers = [
            np.nan_to_num((np.clip(values[j].astype(float), least, greatest) - mean) / spread)
            for j, (mean, spread, least, greatest) in self.numbers.items()
        ]
        return np.column_stack(
            numbers + [(codes[j] == b).astype(float) for j, b in self.indicators]
        )


@dataclass(frozen=True, eq=False)
class ClassifierModel:
    matrix: Matrix
    classifier: Any
    #: The log odds of an incoming row in training, which turn a logit into a log ratio.
    prior: float

    def log_ratio(self, values: Values, codes: Codes) -> NDArray[np.float32]:
        features = self.matrix.build(values, codes)
        if hasattr(self.classifier, "predict_proba"):
            chance = np.clip(self.classifier.predict_proba(features)[:, 1], 1e-4, 1 - 1e-4)
            return (np.log(chance / (1 - chance)) - self.prior).astype(np.float32)
        return self.classifier.decision_function(features).astype(np.float32)


def fit_classifier(choice: Any, design: Design, rows: Places, seed: int) -> ClassifierModel:
    matrix, table = Matrix.of(design), design.table
    labels = table.is_incoming[rows].astype(int)
    try:
        classifier = _seeded(choice, seed % 2**32)
        classifier.fit(matrix.build(table.values[:, rows], design.codes[:, rows]), labels)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"classifier={choice!r} could not be fitted: {error} Mend its settings, or leave "
            "classifier= out to use the default."
        ) from error
    return ClassifierModel(matrix, classifier, float(np.log(labels.mean() / (1 - labels.mean()))))


def _seeded(choice: Any, seed: int) -> Any:
    if isinstance(choice, str):
        if choice == "logistic":
            return LogisticRegression(max_iter=500)
        return HistGradientBoostingClassifier(
            max_leaf_nodes=8, l2_regularization=5, early_stopping=False, random_state=seed
        )
    classifier = clone(choice)
    unseeded = [
        name
        for name, value in classifier.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return classifier.set_params(**dict.fromkeys(unseeded, seed))
