"""Fit the user's estimator with weights, through any pipeline or meta-estimator around it.

Weights travel by scikit-learn's metadata routing. A plain keyword serves where nothing but a
pipeline surrounds the model, and for models that routing cannot reach, such as CatBoost's.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from copy import copy, deepcopy
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.ensemble import BaseEnsemble
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from shiftguard._core.errors import InputError
from shiftguard._labels.estimators.rows import checked_weights

#: Fit parameters of the boosting libraries that hold rows to stop early on.
_VALIDATION_ROWS = frozenset({"eval_set", "eval_X", "X_val"})


def fit_weighted(estimator: Any, X: Any, y: Any, sample_weight: Any, **fit_params: Any) -> Any:
    """Fit a clone of an estimator, handing the weights to a pipeline's last step.

    Assumes that a row's weight says how much it should count. A search is scored by them too.

    Args:
        estimator: A scikit-learn, LightGBM, XGBoost or CatBoost estimator, or a pipeline, search
            or ensemble of them. It is never changed.
        X: The training rows.
        y: Their labels.
        sample_weight: Usually `report.weights.training_weight`. None gives a plain fit.
        **fit_params: Passed on to `fit`. In a pipeline, a name without a `step__` prefix goes to
            the last step, and the rows of `eval_set` first pass through the earlier steps.

    Examples:
        >>> import shiftguard as sg
        >>> from sklearn.dummy import DummyRegressor
        >>> sg.fit_weighted(DummyRegressor(), [[0], [0]], [0, 8], [3, 1]).predict([[0]]).tolist()
        [2.0]
    """
    model = _unfitted_copy(estimator)
    if isinstance(model, Pipeline) and len(model) > 1 and _VALIDATION_ROWS & fit_params.keys():
        return _fit_step_by_step(model, X, y, sample_weight, fit_params)
    prefix, last = _last_step(model)
    params = {name if "__" in name else prefix + name: value for name, value in fit_params.items()}
    if sample_weight is not None:
        require_weights(model)
        weights = checked_weights(sample_weight, X)
        with config_context(enable_metadata_routing=True):
            routed = _with_requests(model, fit_params) if _members(last) else None
            if routed is not None:
                return routed.fit(X, y, sample_weight=weights, **fit_params)
        params[_weight_keyword(model)] = weights
        if hasattr(last, "return_train_score"):  # Every search has it, and nothing else.
            return _fit_search(model, last, X, y, weights, params)
    return _fit_by_keyword(model, X, y, params)


def _fit_by_keyword(model: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    # With routing on, a pipeline refuses `step__sample_weight`.
    with config_context(enable_metadata_routing=False):
        try:
            return model.fit(X, y, **params)
        except ValueError as error:
            if "enable_metadata_routing" not in str(error):
                raise
            raise _unreachable(_last_step(model)[1]) from None


def _fit_search(
    model: Any, search: Any, X: Any, y: Any, weights: Any, params: dict[str, Any]
) -> Any:
    """Without routing a scorer is given no weights. It finds them by the index of its labels."""

    def by_index(scorer: Any) -> Any:
        return lambda fitted, rows, y: scorer(fitted, rows, y, sample_weight=weights[y.index])

    given = search.scoring
    plain = _scorers(search, copy)
    weighted = _scorers(search, by_index)

    def score(*scored: Any, sample_weight: Any = None) -> Any:
        if isinstance(weighted, dict):
            return {name: scorer(*scored) for name, scorer in weighted.items()}
        return weighted(*scored)

    search.scoring = score
    _fit_by_keyword(model, X, pd.DataFrame(np.asarray(y)).squeeze(axis="columns"), params)
    search.scoring, search.scorer_ = given, plain
    return model


def require_weights(estimator: Any) -> None:
    """Raises InputError if some model inside takes no weights."""
    members = _members(estimator)
    if not members and not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(
            f"{type(estimator).__name__}.fit takes no sample_weight, so it cannot be weighted. "
            "Choose an estimator that does, or resample the rows in proportion to the weights."
        )
    for member in members:
        require_weights(member)


def _members(estimator: Any) -> list[Any]:
    """The models directly inside an estimator that must see the weights."""
    if isinstance(estimator, Pipeline):
        return [estimator.steps[-1][1]]
    if isinstance(estimator, BaseEnsemble):  # Bagging and boosting apply weights themselves.
        return []
    return [part for part in _parts(estimator) if hasattr(part, "predict")]


def _parts(estimator: Any) -> Iterator[Any]:
    """The estimators among an estimator's parameters, such as the candidates of a search."""
    waiting = list(estimator.get_params(deep=False).values()) if _is_estimator(estimator) else []
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
        elif _is_estimator(value) and not isinstance(value, FrozenEstimator):
            yield value


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)


def _with_requests(model: Any, fit_params: Collection[str]) -> Any:
    """A copy whose parts ask for the weights and the parameters. None if routing cannot serve."""
    model = _unfitted_copy(model)
    names = {"sample_weight", *fit_params}
    try:
        _request(model, fit_params, prefix="", is_weighted=True)
        return model if model.get_metadata_routing().consumes("fit", names) == names else None
    except NotImplementedError:
        return None


def _request(part: Any, fit_params: Collection[str], *, prefix: str, is_weighted: bool) -> None:
    """`prefix` names the part's place in pipelines. Their earlier steps are not weighted."""
    if not hasattr(part, "get_metadata_routing"):
        if is_weighted:
            raise NotImplementedError
        return
    if isinstance(part, Pipeline):
        for name, step in part.steps:
            wants = is_weighted and step is part.steps[-1][1]
            if not isinstance(step, FrozenEstimator):
                _request(step, fit_params, prefix=f"{prefix}{name}__", is_weighted=wants)
    else:
        for inner in _parts(part):
            wants = is_weighted and hasattr(inner, "predict")
            _request(inner, fit_params, prefix=prefix, is_weighted=wants)
    part.get_metadata_routing()  # AdaBoost raises NotImplementedError here.
    requests: dict[str, Any] = {"sample_weight": is_weighted}
    for given in fit_params:
        if is_weighted or given.startswith(prefix):
            requests[given.removeprefix(prefix)] = given
    taken = {name: each for name, each in requests.items() if has_fit_parameter(part, name)}
    if taken:
        part.set_fit_request(**taken)
    if hasattr(part, "set_score_request"):
        part.set_score_request(sample_weight=is_weighted)
    # With no `scoring`, most use the model's `score`. RFECV's own scorer asks for no weights.
    if is_weighted and (
        getattr(part, "scoring", None) not in (None, "loss") or isinstance(part, RFECV)
    ):
        part.scoring = _scorers(part, lambda scorer: scorer.set_score_request(sample_weight=True))


def _scorers(part: Any, weighted: Callable[[Any], Any]) -> Any:
    """Its `scoring`, with `weighted` applied to each scorer whose metric takes weights."""

    def adapted(scoring: Any) -> Any:
        scorer = get_scorer(scoring)
        metric = getattr(scorer, "_score_func", None)  # A plain function is no scorer object.
        takes_weights = metric is not None and "sample_weight" in signature(metric).parameters
        return weighted(scorer) if takes_weights else scorer

    scoring = part.scoring or ("accuracy" if is_classifier(part) else "r2")
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: adapted(each) for name, each in scoring.items()}
    return adapted(scoring)


def _weight_keyword(estimator: Any) -> str:
    """The keyword by which weights reach every model inside, without routing."""
    prefix, last = _last_step(estimator)
    keywords = {_weight_keyword(member) for member in _members(last)} or {"sample_weight"}
    # A wrapper that takes weights itself, or has several members, passes on only the plain name.
    if has_fit_parameter(last, "sample_weight") or hasattr(last, "estimators"):
        keywords.add("sample_weight")
    if len(keywords) > 1:
        raise _unreachable(last)
    return prefix + keywords.pop()


def _unreachable(wrapper: Any) -> InputError:
    return InputError(
        f"{type(wrapper).__name__} hands weights and fit parameters on only by scikit-learn's "
        "metadata routing, which does not reach every model inside it. Fit that model on its own, "
        "or choose one that supports routing."
    )


def _unfitted_copy(estimator: Any) -> Any:
    try:
        return clone(estimator)
    except RuntimeError:  # CatBoost copies list parameters such as cat_features; clone objects.
        return deepcopy(estimator)


def _last_step(model: Any) -> tuple[str, Any]:
    """The prefix of the parameters of a pipeline's last step, however nested, and that step."""
    if not isinstance(model, Pipeline):
        return "", model
    name, step = model.steps[-1]
    prefix, last = _last_step(step)
    return f"{name}__{prefix}", last


def _fit_step_by_step(
    model: Pipeline, X: Any, y: Any, sample_weight: Any, fit_params: dict[str, Any]
) -> Pipeline:
    """A pipeline would hand validation rows to its last step untransformed."""
    head, (name, last) = model[:-1], model.steps[-1]
    params = {key.removeprefix(f"{name}__"): value for key, value in fit_params.items()}
    earlier = tuple(f"{step}__" for step in head.named_steps)
    for_head = {key: params.pop(key) for key in fit_params if key.startswith(earlier)}
    weights = None if sample_weight is None else checked_weights(sample_weight, X)
    transformed = head.fit_transform(X, y, **for_head)
    for key in _VALIDATION_ROWS & params.keys():
        given = params[key]
        if key == "eval_set":
            pairs = [given] if isinstance(given, tuple) else given
            params[key] = [(head.transform(rows), labels) for rows, labels in pairs]
        elif isinstance(given, tuple):
            params[key] = tuple(map(head.transform, given))
        else:
            params[key] = head.transform(given)
    model.steps = [*head.steps, (name, fit_weighted(last, transformed, y, weights, **params))]
    return model
