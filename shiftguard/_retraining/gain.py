"""How much better one model is than another, from their losses on the same held-out rows.

Assumes that clusters (rows, or groups of rows) are independent of each other. Where weights are
given it takes them as right: the weighted rows stand in for the batch.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing  # Public in scikit-learn's reference, despite its name.

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._core.errors import InputError
from shiftguard._core.results.labels import METRICS
from shiftguard._core.results.verdict import Estimate
from shiftguard._labels.estimators.fitting import fit_weighted
from shiftguard._labels.estimators.losses import choose_metric, row_losses
from shiftguard._labels.estimators.rows import checked_weights, per_row
from shiftguard._labels.inference import critical_value, variance
from shiftguard._labels.metrics import EXPANDED, Outputs, as_metric, class_losses
from shiftguard._shift.classifier.clusters import clusters_of
from shiftguard._shift.counting import effective_rows

_FOLDS = 5
#: The fewest rows or groups for a comparison, and for a cross-validation.
_LEAST_CLUSTERS, _LEAST_CLUSTERS_TO_SPLIT = 2, 20


@dataclass(frozen=True)
class Gain:
    """A metric before and after a change of model, on rows that neither model learnt from.

    Examples:
        >>> import shiftguard as sg
        >>> sg.Gain("mae", 2.0, 1.5, sg.Estimate(0.5, 0.2, 0.8)).helps
        True
    """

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
        """Plain JSON, with `helps`."""
        return {**asdict(self), "helps": self.helps}


def compare_models(
    champion: Any,
    challenger: Any,
    X: Any,
    y: Any,
    weights: Any = None,
    groups: Any = None,
    metric: str | None = None,
) -> Gain:
    """Score two fitted models on the same labelled rows, and say how much the second gains.

    Assumes that neither model has learnt from these rows, nor from their groups. Of two equally
    good models, the challenger then `helps` in about 2.5% of comparisons.

    Args:
        champion: The model in service: a fitted classifier, regressor or pipeline.
        challenger: The model that might replace it.
        X: The rows, as both models take them.
        y: Their labels. Rows whose label is null are left out.
        weights: One per row. With `report.weights.for_rows(rows)`, old labelled rows stand in for
            a batch that has no labels yet.
        groups: One value per row. Rows that share one count as one piece of evidence.
        metric: accuracy (the default), f1, log_loss, roc_auc or average_precision for
            classifiers; mae (the default) or rmse for regressors.

    Raises:
        InputError: The arguments do not line up, or a model cannot score the rows.

    Examples:
        >>> import numpy as np, shiftguard as sg
        >>> from sklearn.dummy import DummyRegressor
        >>> from sklearn.linear_model import LinearRegression
        >>> X = np.random.default_rng(0).normal(size=(200, 1))
        >>> y = 3 * X[:, 0]
        >>> old = DummyRegressor().fit(X[:100], y[:100])
        >>> new = LinearRegression().fit(X[:100], y[:100])
        >>> gain = sg.compare_models(old, new, X[100:], y[100:])
        >>> gain.metric, round(gain.after, 6), gain.helps
        ('mae', 0.0, True)
    """
    metric = choose_metric(champion, metric)
    if is_classifier(champion) != is_classifier(challenger):
        raise InputError("One model is a classifier and the other is not. Give two of one kind.")
    choose_metric(challenger, metric)
    rows = Examples.of(X, y, weights, groups, _LEAST_CLUSTERS)
    losses = []
    for name, model in (("champion", champion), ("challenger", challenger)):
        try:
            losses.append(rows.losses(model, metric))
        except Exception as error:  # The boosting libraries each raise errors of their own.
            raise InputError(f"The {name} cannot score these rows: {error}") from error
        if not np.isfinite(losses[-1]).all():
            raise InputError(f"The {name}'s loss is not finite. Check its outputs, and y.")
    return rows.gain(metric, *losses)


def estimate_weighting_gain(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    metric: str | None = None,
    groups: Any = None,
    seed: int = 0,
) -> Gain:
    """Estimate how much weighting would improve this model on the incoming batch.

    Needs no incoming labels: both versions are cross-validated on the reference, and their
    held-out losses are averaged with the weights. Costs ten fits, and assumes that P(y given x)
    holds.

    Args:
        estimator: Any classifier, regressor or pipeline that `fit_weighted` takes.
        X: The reference's features.
        y: Its labels. Rows whose label is null are left out.
        sample_weight: `report.weights.sample_weight`.
        metric: As for `compare_models`.
        groups: One value per row. Rows that share one stay in one fold.
        seed: Fixes the folds.

    Examples:
        >>> import numpy as np, shiftguard as sg
        >>> from sklearn.linear_model import LinearRegression
        >>> x = np.linspace(-2, 2, 400)
        >>> sg.estimate_weighting_gain(LinearRegression(), x[:, None], x**2, np.exp(2 * x)).helps
        True
    """
    metric = choose_metric(estimator, metric)
    rows = Examples.of(X, y, sample_weight, groups, _LEAST_CLUSTERS_TO_SPLIT)
    folds = rows.shuffled_clusters(seed) % _FOLDS
    losses = np.empty((2, len(rows.y)))
    for fold in range(_FOLDS):
        is_held = folds == fold
        taught = rows.where(~is_held)
        held = rows.where(is_held)
        # At mean 1, weights leave the strength of a penalty as it is in the plain fit.
        for version, scaled in enumerate((None, taught.weights / taught.weights.mean())):
            model = fit_weighted(estimator, taught.X, taught.y, scaled)
            losses[version, is_held] = held.losses(model, metric)
    # Folds share training rows, which a variance over rows misses (Nadeau and Bengio 2003).
    return rows.gain(metric, *losses, inflation=1 + _FOLDS / (_FOLDS - 1))


class Examples(NamedTuple):
    """Labelled rows, in the form that the user's model takes."""

    X: Any
    y: Array
    weights: Floats
    cluster_ids: Places

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any, groups: Any, least_clusters: int = 0) -> Examples:
        """Leaves out the rows whose label is null."""
        y = per_row("y", y, X)
        weights = np.ones(len(y)) if weights is None else checked_weights(weights, X)
        ids = np.arange(len(y)) if groups is None else clusters_of(per_row("groups", groups, X))
        rows = cls(X, y, weights, ids).where(pd.notna(y))
        count = len(np.unique(rows.cluster_ids[rows.weights > 0]))
        if count < least_clusters:
            raise InputError(
                f"This needs at least {least_clusters} labelled rows or groups with weight; there "
                f"are {count}."
            )
        # Nulls had turned the labels into objects.
        return rows._replace(y=pd.Series(rows.y).infer_objects().to_numpy())

    def where(self, is_kept: Mask) -> Examples:
        return Examples(*(_safe_indexing(part, np.flatnonzero(is_kept)) for part in self))

    def shuffled_clusters(self, seed: int) -> Places:
        """Each row's place in a random order of the clusters, so that splits keep those whole."""
        present, dense = np.unique(self.cluster_ids, return_inverse=True)
        return np.random.default_rng(seed).permutation(len(present))[dense]

    def losses(self, model: Any, metric: str) -> Floats:
        """Each row's loss, such that the metric follows from their weighted mean."""
        X, y, weights, _ = self
        if not is_classifier(model):
            return row_losses(model, X, y, metric)
        classes = np.asarray(model.classes_, dtype=object)
        is_class = y[:, None] == classes
        if not is_class.any():
            raise InputError(f"y holds none of the model's classes, such as {classes[0]!r}.")
        if metric not in EXPANDED:
            return row_losses(model, X, y, metric)
        if is_class.any(axis=0).sum() < 2 or not is_class.any(axis=1).all():
            raise InputError(
                f"{metric} needs two classes in y, and only those that the model knows."
            )
        predictions = (np.ravel(model.predict(X))[:, None] == classes).argmax(axis=1)
        scores = Outputs(np.empty(0) if metric == "f1" else model.predict_proba(X), predictions)
        return class_losses(metric, scores, is_class.argmax(axis=1), is_class * weights[:, None])[1]

    def gain(self, metric: Any, *losses: Floats, inflation: float = 1) -> Gain:
        """The mean fall from the first losses to the second, with a t interval by cluster."""
        shares = self.weights / self.weights.sum()
        (before, after) = losses
        old, new = float(shares @ before), float(shares @ after)
        influence = before - after - (old - new)
        if METRICS[metric].is_root:
            influence = (before - old) / (2 * old**0.5 or 1) - (after - new) / (2 * new**0.5 or 1)
        clusters = max(effective_rows(np.bincount(self.cluster_ids, shares)), 2.0)
        inflation *= clusters / (clusters - 1)
        spread = inflation * float(variance(shares * influence, self.cluster_ids))
        margin = critical_value(clusters - 1) * spread**0.5
        if metric == "accuracy" and margin < 1e-12:
            # No disagreement varied, which bounds its rate by the rule of three and no lower.
            margin = min(3 / clusters, 1.0)
        old, new = as_metric(old, metric), as_metric(new, metric)
        gain = new - old if METRICS[metric].is_rate else old - new
        return Gain(metric, old, new, Estimate(gain, gain - margin, gain + margin))
