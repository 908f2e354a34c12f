"""A meta-estimator that compares its training rows with an incoming batch, then weights them.

Assumes that the labels follow the features in the batch as they do in the training rows.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from shiftguard._api import compare
from shiftguard._compare.policy.policy import as_policy
from shiftguard._core.errors import InputError
from shiftguard._core.results.verdict import Action
from shiftguard._core.results.weights import weight_column
from shiftguard._labels.estimators.fitting import fit_weighted, require_weights
from shiftguard._labels.estimators.rows import per_row
from shiftguard._table.reading.frames import read_frame

_TARGET = "(target)"


def _wrapped_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class ReweightedEstimator(MetaEstimatorMixin, BaseEstimator):
    """Fit any estimator or pipeline by weighted ERM towards an incoming batch.

    Assumes covariate shift or label shift: weights cannot mend a changed P(y given x).

    Args:
        estimator: A classifier, regressor or pipeline whose last step takes `sample_weight`.
        incoming: The batch that the model will meet, with X's columns: any source. It needs no
            labels. It is given here, since cross-validation would slice an argument of `fit`.
        weights: "training" for `training_weight`, as much of the correction as is likely to help.
            "sample" for `sample_weight`, the full correction, which often hurts a flexible model.
        allow_unsupported: Fit even if the training rows do not cover the batch. The model then
            extrapolates on the rows in `report_.support.unsupported`.
        on_block: What `fit` does where the comparison's action is `block`: "raise" an
            `InputError`, or "warn" and fit without weights. The second suits a search whose
            folds may be too small to compare.
        assume, ignore, categorical, group, policy, seed: As for `compare`. The estimator still
            receives every column.

    Attributes:
        estimator_: The fitted clone. Deploy this: unlike the wrapper, it holds no rows.
        report_: The comparison.
        sample_weight_: The weight of each training row, or None after a warning.

    Examples:
        >>> import numpy as np, shiftguard as sg
        >>> from sklearn.linear_model import LinearRegression
        >>> X, batch = np.random.default_rng(0).normal([[[0]], [[0.7]]], size=(2, 1000, 1))
        >>> model = sg.ReweightedEstimator(LinearRegression(), batch).fit(X, X[:, 0] ** 2)
        >>> bool(model.estimator_.coef_[0] > 0.5)  # Unweighted, the line would be flat.
        True
    """

    def __init__(
        self,
        estimator: Any,
        incoming: Any,
        *,
        weights: Literal["sample", "training"] = "training",
        allow_unsupported: bool = False,
        on_block: Literal["raise", "warn"] = "raise",
        assume: Literal["covariate", "label"] | None = None,
        ignore: Any = (),
        categorical: Any = (),
        group: str | None = None,
        policy: Any = None,
        seed: int = 0,
    ) -> None:
        self.estimator = estimator
        self.incoming = incoming
        self.weights = weights
        self.allow_unsupported = allow_unsupported
        self.on_block = on_block
        self.assume = assume
        self.ignore = ignore
        self.categorical = categorical
        self.group = group
        self.policy = policy
        self.seed = seed

    def fit(self, X: Any, y: Any) -> ReweightedEstimator:
        require_weights(self.estimator)  # Refuse an unsuitable estimator before the slow part.
        column = weight_column(self.weights)
        if self.on_block not in ("raise", "warn"):
            raise InputError(f"on_block={self.on_block!r} is not one of: raise, warn.")
        if y is None:
            raise InputError("Weighted ERM requires y to be passed, but the target y is None.")
        if sparse.issparse(X):
            raise InputError("X is sparse. Pass the raw columns, and encode them in a pipeline.")
        if not isinstance(y, pd.Series):
            y = column_or_1d(y, warn=True)
        report = self._compare(X, y)
        weights = self._weights_from(report, column)
        self.estimator_ = fit_weighted(self.estimator, X, y, weights)
        self.report_, self.sample_weight_ = report, weights
        return self

    def _weights_from(self, report: Any, column: str) -> Any:
        if report.verdict.action != Action.BLOCK and report.weights is not None:
            return getattr(report.weights, column).to_numpy()
        reasons = " ".join(r.message for r in report.verdict.reasons if r.action == Action.BLOCK)
        if self.on_block == "warn":
            warnings.warn(f"The model is fitted without weights. {reasons}", stacklevel=3)
            return None
        advice = report.verdict.next_step
        if replace(report.policy, max_unsupported=1.0).decide(report).action != Action.BLOCK:
            advice += " To fit all the same, set allow_unsupported=True."
        raise InputError(f"Weights cannot correct for this batch. {reasons} {advice}")

    def _compare(self, X: Any, y: Any) -> Any:
        table = read_frame(X) if hasattr(X, "columns") else pd.DataFrame(np.asarray(X))
        policy = as_policy(self.policy)
        return compare(
            table.assign(**{_TARGET: per_row("y", y, X)}),
            self.incoming,
            target=_TARGET,
            task="classification" if is_classifier(self.estimator) else "regression",
            assume=self.assume,
            ignore=self.ignore,
            categorical=self.categorical,
            group=self.group,
            policy=replace(policy, max_unsupported=1.0) if self.allow_unsupported else policy,
            seed=self.seed,
        )

    def predict(self, X: Any) -> Any:
        return self._fitted().predict(X)

    @available_if(_wrapped_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        return self._fitted().predict_proba(X)

    @available_if(_wrapped_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        return self._fitted().decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._fitted().score(X, y, **weights)

    @property
    def classes_(self) -> Any:
        return self._fitted().classes_

    @property
    def n_features_in_(self) -> int:
        return self._fitted().n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self._fitted().feature_names_in_

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        wrapped = get_tags(self.estimator)
        tags.estimator_type = wrapped.estimator_type
        tags.classifier_tags, tags.regressor_tags = wrapped.classifier_tags, wrapped.regressor_tags
        tags.input_tags = replace(wrapped.input_tags, sparse=False)
        tags.target_tags.required = True
        return tags
