"""Continue a fitted model's training on new labelled rows, and keep it only if that helped.

Assumes that the rows to come are like the new rows, some of which are held out to judge by.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from shiftguard._core.arrays import Array, Floats
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.phrases import listed
from shiftguard._labels.estimators.losses import choose_metric
from shiftguard._retraining.boosters import extender_of, unknown_categories
from shiftguard._retraining.gain import Examples, Gain
from shiftguard._retraining.reweighted import ReweightedEstimator

_PASSES = 10
_ADDED_TREES = 50
_MIN_HELD_OUT_ROWS = 20
_MIN_HELD_OUT_CLUSTERS = 5


@dataclass(frozen=True, eq=False)
class Update:
    """The model to use from now on, and why. `update_model` returns one, and has an example.

    >>> import numpy as np
    >>> from sklearn.linear_model import SGDRegressor
    >>> X = np.random.default_rng(0).normal(size=(400, 1))
    >>> old = SGDRegressor(random_state=0).fit(X, X[:, 0])
    >>> bool(update_model(old, X, 3 * X[:, 0]).model.coef_[0] > old.coef_[0])
    True
    """

    #: The updated copy if `accepted`, else the very object that was passed in.
    model: Any
    accepted: bool
    #: Old against new on the held-out rows. None where no update could be tried.
    gain: Gain | None
    reason: str

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, without the model."""
        gain = None if self.gain is None else self.gain.to_dict()
        return {"accepted": self.accepted, "gain": gain, "reason": self.reason}


def update_model(
    model: Any,
    X: Any,
    y: Any,
    *,
    metric: str | None = None,
    groups: Any = None,
    holdout: float = 0.3,
    seed: int = 0,
) -> Update:
    """Train a copy of a model further on new rows; accept it if it clearly beats the original.

    Assumes that the rows to come are like the new rows. The two models are judged as by
    `compare_models`, on rows that are held out.

    Args:
        model: A fitted estimator or pipeline whose last step has `partial_fit` or `warm_start`,
            or comes from LightGBM, XGBoost or CatBoost. Earlier steps stay as they were fitted.
            It is never changed.
        X: The new rows, which the model has not been trained on.
        y: Their labels. Rows whose label is null are left out.
        metric: As for `compare_models`.
        groups: One value per row. Rows that share one are held out together.
        holdout: The share of rows, or of groups, kept back to judge the two models.
        seed: Fixes the split, and the order of rows in `partial_fit`.

    Examples:
        >>> import numpy as np, shiftguard as sg
        >>> from sklearn.linear_model import SGDRegressor
        >>> X = np.random.default_rng(0).normal(size=(300, 1))
        >>> old = SGDRegressor(random_state=0).fit(X, X[:, 0])
        >>> update = sg.update_model(old, X, -X[:, 0])
        >>> update.accepted, update.model is old
        (True, False)
    """
    metric = choose_metric(model, metric)
    _require_updatable(model)
    if not 0 < holdout < 1:
        raise InputError(f"holdout={holdout!r} must be a share between 0 and 1.")
    rows = Examples.of(X, y, None, groups)
    ranks = rows.shuffled_clusters(seed)
    held_out_clusters = int(holdout * len(np.unique(ranks)))
    is_held_out = ranks < held_out_clusters
    count = is_held_out.sum()
    if count < _MIN_HELD_OUT_ROWS or held_out_clusters < _MIN_HELD_OUT_CLUSTERS:
        return _kept(
            model,
            f"judging an update takes {_MIN_HELD_OUT_ROWS} held-out labelled rows in "
            f"{_MIN_HELD_OUT_CLUSTERS} groups, and there are {count} in {held_out_clusters}",
        )
    taught = rows.where(~is_held_out)
    held_out = rows.where(is_held_out)
    if not is_classifier(model):
        labels = taught.y.astype(float)
    else:
        obstacle = _class_obstacle(model, rows.y, taught.y)
        if obstacle:
            return _kept(model, obstacle)
        # Nulls turn integer and boolean labels into floats.
        labels = model.classes_[(taught.y[:, None] == model.classes_).argmax(axis=1)]

    with _explained(model):
        columns = _unknown_categories(model, X)
        if columns:
            why = f"the new rows hold categories of {listed(columns)} that it lacks"
            return _kept(model, f"{why}; train a new model")
        candidate = _trained_further(deepcopy(model), taught.X, labels, seed)
        before, after = held_out.losses(model, metric), held_out.losses(candidate, metric)
    if not np.isfinite(after).all():
        return _kept(model, "training on the new rows diverged")
    gain = held_out.gain(metric, before, after)
    change = f"{metric} went from {gain.before:.4g} to {gain.after:.4g} on {count:,} new rows"
    if gain.helps:
        return Update(candidate, True, gain, f"Updated the model: {change} held out.")
    return _kept(model, f"{change} held out, which is not clearly better", gain)


def _kept(model: Any, why: str, gain: Gain | None = None) -> Update:
    return Update(model, False, gain, f"Kept the old model: {why}.")


@contextmanager
def _explained(model: Any) -> Iterator[None]:
    """Each library has settings under which it cannot continue, and errors of its own for them."""
    try:
        yield
    except (ShiftguardError, MemoryError):
        raise
    except Exception as error:
        line = str(error).strip().partition("\n")[0]
        cause = re.sub(r"^.*\.(h|cc|cpp):\d+: ", "", line).rstrip(". ")  # Less its place in C++.
        raise InputError(
            f"{type(_learner(model)).__name__} cannot continue training on these rows: {cause}. "
            "Fit it afresh on the old and the new rows."
        ) from error


def _unknown_categories(model: Any, X: Any) -> list[str]:
    if isinstance(model, ReweightedEstimator):
        return _unknown_categories(model.estimator_, X)
    if isinstance(model, Pipeline) and extender_of(_learner(model)):
        return _unknown_categories(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return unknown_categories(model, X)


def _learner(model: Any) -> Any:
    if isinstance(model, ReweightedEstimator):
        return _learner(model.estimator_)
    return _learner(model[-1]) if isinstance(model, Pipeline) else model


def _require_updatable(model: Any) -> None:
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise InputError("The model is not fitted, so there is nothing to update.") from None
    learner = _learner(model)
    if not (
        extender_of(learner) or hasattr(learner, "partial_fit") or hasattr(learner, "warm_start")
    ):
        raise InputError(
            f"{type(learner).__name__} has neither partial_fit nor warm_start, so it cannot "
            "continue training. Fit it afresh on the new rows, or use boosted trees, a forest, "
            "or an SGD or MLP model."
        )


def _class_obstacle(model: Any, labels: Array, trained_on: Array) -> str | None:
    known = set(model.classes_.tolist())
    unseen = set(labels.tolist()) - known
    if unseen:
        return f"the new rows hold {len(unseen)} classes that it lacks; train a new model"
    if known - set(trained_on.tolist()) and not hasattr(_learner(model), "partial_fit"):
        return "a warm start needs every class among the new rows that it trains on"
    return None


def _trained_further(model: Any, X: Any, y: Array, seed: int) -> Any:
    """May change `model`."""
    extend = extender_of(model)
    if isinstance(model, ReweightedEstimator):
        model.estimator_ = _trained_further(model.estimator_, X, y, seed)
    elif isinstance(model, Pipeline):
        name, last = model.steps[-1]
        transformed = model[:-1].transform(X) if len(model) > 1 else X
        model.steps[-1] = name, _trained_further(last, transformed, y, seed)
    elif extend:
        return extend(model, X, y, _ADDED_TREES)
    elif hasattr(model, "partial_fit"):
        random = np.random.default_rng(seed)
        with _settings(model, early_stopping=False):
            if getattr(model, "best_loss_", 0) is None:
                model.best_loss_ = np.inf  # An MLP that stopped early never tracked it.
            for _ in range(_PASSES):
                order = random.permutation(len(y))
                model.partial_fit(_safe_indexing(X, order), y[order])
    elif isinstance(model, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        size = model.n_iter_ + _ADDED_TREES
        with _settings(model, warm_start=True, early_stopping=False, max_iter=size):
            _fit_on_old_bins(model, X, y)
    else:
        size = len(getattr(model, "estimators_", ())) + _ADDED_TREES
        with _settings(model, warm_start=True, oob_score=False, n_estimators=size):
            model.fit(X, y)
    return model


@contextmanager
def _settings(model: Any, **wanted: Any) -> Iterator[None]:
    """Set those of the parameters that the model has, then restore them for later clones."""
    original = {name: old for name, old in model.get_params(deep=False).items() if name in wanted}
    model.set_params(**{name: wanted[name] for name in original})
    yield
    model.set_params(**original)


def _fit_on_old_bins(model: Any, X: Any, y: Array) -> None:
    """Warm-start histogram boosting without letting it choose new bins and category codes.

    Left alone it does, then reads its old trees through them, and so fits the new trees to
    wrong residuals. No public route avoids that: `fit` takes neither bins nor a starting score,
    and a second model on the residuals would make the result another class than the user's. So
    this relies on private attributes, and then checks by public means that the old trees still
    predict as they did.
    """
    rounds = model.n_iter_
    before = _output_after(model, X, rounds)
    bins, encode = model._bin_mapper, model._preprocess_X

    def bin_as_before(values: Any, *_: Any, **__: Any) -> Any:
        model._bin_mapper = bins
        return bins.transform(values)

    def encode_as_before(values: Any, *, reset: bool) -> Any:
        encoded = encode(values, reset=False)
        return (encoded, bins.known_categories) if reset else encoded

    model._bin_data, model._preprocess_X = bin_as_before, encode_as_before
    model.fit(X, y)
    del model._bin_data, model._preprocess_X
    is_intact = np.allclose(before, _output_after(model, X, rounds))
    if not is_intact or model._bin_mapper is not bins:
        raise NotImplementedError(f"scikit-learn {sklearn.__version__} does not keep its bins")


def _output_after(model: Any, X: Any, rounds: int) -> Floats:
    stages = model.staged_decision_function if is_classifier(model) else model.staged_predict
    return next(islice(stages(X), rounds - 1, None))
