"""A quick linear model, to see whether training weights would help a simple model.

It is ridge regression, or logistic regression of each common class against the rest. Each fit
starts from the one before, so a further set of weights costs a Newton step or two.
"""

from __future__ import annotations

import numpy as np

from shiftguard._core.linear import fit_logistic, fit_ridge
from shiftguard._core.results.labels import METRICS
from shiftguard._labels.inference import Floats, Ints
from shiftguard._labels.labelled import LabelledRows

#: These bound the cost at about a tenth of a comparison's.
_MOST_TERMS = 64
_MOST_CLASSES = 3
_PENALTY = 1.0


class LinearModel:
    """Rows are named by their position in `data`."""

    def __init__(self, data: LabelledRows) -> None:
        self._terms = data.features.terms.with_constant(_MOST_TERMS)[0]
        self._own, self._power = data.weights, METRICS[data.target.metric].power
        self._is_logistic = data.outcomes is None
        if data.outcomes is None:
            common = np.argsort(-data.sample.masses, kind="stable")
            chosen = common[: 1 if len(common) == 2 else _MOST_CLASSES]
            self._targets = (data.codes == chosen[:, None]).astype(float)
        else:
            known = data.outcomes[data.is_reference]
            self._targets = (data.outcomes - known.mean())[None] / (known.std() or 1)
        self._slopes = np.zeros((len(self._targets), len(self._terms)))

    def fit(self, rows: Ints, weights: Floats | None = None) -> Floats:
        weights = self._own[rows] if weights is None else self._own[rows] * weights
        terms, weights = self._terms.take(rows, axis=1), weights / (weights.mean() or 1)
        for slopes, target in zip(self._slopes, self._targets[:, rows], strict=True):
            if self._is_logistic:
                slopes[:] = fit_logistic(terms, target, weights, _PENALTY, start=slopes)
            else:
                slopes[:] = fit_ridge(terms, target, weights, _PENALTY)
        return self._slopes.copy()

    def losses(self, fitted: Floats, rows: Ints) -> Floats:
        scores, targets = fitted @ self._terms.take(rows, axis=1), self._targets[:, rows]
        if self._is_logistic:
            return (np.logaddexp(0, scores) - targets * scores).sum(axis=0)
        return np.abs(scores - targets)[0] ** self._power
