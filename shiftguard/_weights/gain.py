"""How much better one model is than another, from their losses on the same held-out rows.

Assumes that clusters (rows, or groups of rows) are independent of each other.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.base import is_classifier, is_regressor

from shiftguard._core.errors import InputError
from shiftguard._core.results.labels import METRICS
from shiftguard._core.results.verdict import Estimate

# Bounds the log loss of a row, which is infinite where a model is sure and wrong.
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Gain:
    """A metric before and after a change to a model, on held-out rows."""

    metric: str
    before: float
    after: float
    #: In the metric's units. Positive is better, whichever way the metric runs.
    improvement: Estimate

    @property
    def helps(self) -> bool:
        """Whether the whole 95% interval lies on the side of the change."""
        return self.improvement.low > 0

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "helps": self.helps}


def choose_metric(estimator: Any, metric: str | None) -> str:
    if not hasattr(estimator, "__sklearn_tags__") or isinstance(estimator, type):
        raise InputError(f"{estimator!r} is not an instance of a scikit-learn estimator.")
    if is_classifier(estimator):
        choices = ["accuracy", "log_loss"] if hasattr(estimator, "predict_proba") else ["accuracy"]
    elif is_regressor(estimator):
        choices = [name for name, facts in METRICS.items() if facts.reads == "values"]
    else:
        raise InputError(f"{type(estimator).__name__} is neither a classifier nor a regressor.")
    if metric is not None and metric not in choices:
        raise InputError(f"metric={metric!r} does not suit this model. Use: {', '.join(choices)}.")
    return metric or choices[0]


def row_losses(model: Any, X: Any, y: NDArray[Any], metric: str) -> NDArray[np.float64]:
    """Each row's loss; for RMSE its square, and for accuracy 1 where the model is wrong."""
    if metric == "log_loss":
        is_true_class = y[:, None] == np.asarray(model.classes_)
        likelihood = (model.predict_proba(X) * is_true_class).sum(axis=1)
        return -np.log(np.maximum(likelihood, _LEAST_PROBABILITY))
    predicted = np.ravel(model.predict(X))
    if metric == "accuracy":
        return (predicted != y).astype(float)
    return np.abs(predicted - y.astype(float)) ** METRICS[metric].power


def paired_gain(
    metric: str,
    before: NDArray[np.float64],
    after: NDArray[np.float64],
    weights: NDArray[np.float64],
    cluster_ids: NDArray[np.intp],
    *,
    folds: int | None = None,
) -> Gain:
    """The weighted mean difference in loss, with a t interval clustered by cluster.

    Give `folds` for cross-validated losses. Folds share training rows, which a variance over rows
    misses, so it gets the correction of Nadeau and Bengio (2003).
    """
    inflation = 1.0 if folds is None else 1 + folds / (folds - 1)
    shares = weights / weights.sum()
    old, new = float(shares @ before), float(shares @ after)
    influence = before - after - (old - new)
    if METRICS[metric].is_root:
        old, new = old**0.5, new**0.5
        influence = (before - old**2) / (2 * old or 1) - (after - new**2) / (2 * new or 1)
    effective_clusters = max(1 / (np.bincount(cluster_ids, shares) ** 2).sum(), 2.0)
    variance = (np.bincount(cluster_ids, shares * influence) ** 2).sum()
    variance *= inflation * effective_clusters / (effective_clusters - 1)
    margin = float(stats.t.ppf(0.975, effective_clusters - 1) * variance**0.5)
    if metric == "accuracy" and margin == 0:
        # No disagreement was seen, which bounds its rate by the rule of three and no lower.
        margin = min(3 / float(effective_clusters), 1.0)
    improvement = Estimate(old - new, old - new - margin, old - new + margin)
    if metric == "accuracy":
        old, new = 1 - old, 1 - new
    return Gain(metric, old, new, improvement)
