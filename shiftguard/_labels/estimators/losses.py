"""The metrics that suit a user's model, and its loss on each row.

Assumes scikit-learn's interface: `predict`, and for a log loss `predict_proba` and `classes_`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from shiftguard._core.arrays import Array, Floats
from shiftguard._core.errors import InputError
from shiftguard._core.results.labels import METRICS

# Bounds the log loss of a row, which is infinite where a model is sure and wrong.
_LEAST_PROBABILITY = 1e-6


def choose_metric(estimator: Any, metric: str | None) -> str:
    if not hasattr(estimator, "__sklearn_tags__") or isinstance(estimator, type):
        raise InputError(f"{estimator!r} is not an instance of a scikit-learn estimator.")
    if is_classifier(estimator):
        outputs = (
            ["classes", "probabilities"] if hasattr(estimator, "predict_proba") else ["classes"]
        )
    elif is_regressor(estimator):
        outputs = ["values"]
    else:
        raise InputError(f"{type(estimator).__name__} is neither a classifier nor a regressor.")
    choices = [name for name, facts in METRICS.items() if facts.reads in outputs]
    if metric is not None and metric not in choices:
        raise InputError(f"metric={metric!r} does not suit this model. Use: {', '.join(choices)}.")
    return metric or choices[0]


def row_losses(model: Any, X: Any, y: Array, metric: str) -> Floats:
    """Each row's loss; for RMSE its square, and for accuracy 1 where the model is wrong."""
    if metric == "log_loss":
        is_true_class = y[:, None] == np.asarray(model.classes_)
        likelihood = (model.predict_proba(X) * is_true_class).sum(axis=1)
        return -np.log(np.maximum(likelihood, _LEAST_PROBABILITY))
    predicted = np.ravel(model.predict(X))
    if metric == "accuracy":
        return (predicted != y).astype(float)
    return np.abs(predicted - y.astype(float)) ** METRICS[metric].power
