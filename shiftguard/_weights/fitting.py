"""Fit the user's estimator with weights, through any pipeline or meta-estimator around it.

Weights travel by scikit-learn's metadata routing. A plain keyword serves where nothing but a
pipeline surrounds the model, and for models that routing cannot reach, such as CatBoost's.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from copy import deepcopy
from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import BaseEnsemble
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from shiftguard._core.errors import InputError
from shiftguard._weights.rows import checked_weights

#: Fit parameters of the boosting libraries that hold rows to stop early on.
_VALIDATION_ROWS = frozenset({"eval_set", "eval_X", "X_val"})


def fit_weighted(estimator: Any, X: Any, y: Any, sample_weight: Any, **fit_params: Any) -> Any:
    """Fit a clone of an estimator, handing the weights to a pipeline's last step.

    Args:
        estimator: A scikit-learn, LightGBM, XGBoost or CatBoost estimator, or a pipeline, search
            or ensemble of them. It is never changed.
        X: The training rows.
        y: Their labels.
        sample_weight: Usually `report.weights.training_weight`. None gives a plain fit.
        **fit_params: Passed on to `fit`. In a pipeline, a name without a `step__` prefix goes to
            the last step, and the rows of `eval_set` first pass through the earlier steps.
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
            if _members(last) and (routed := _with_requests(model, fit_params)) is not None:
                return routed.fit(X, y, sample_weight=weights, **fit_params)
        params[_weight_keyword(model)] = weights
    # With routing on, a pipeline refuses `step__sample_weight`.
    with config_context(enable_metadata_routing=False):
        try:
            return model.fit(X, y, **params)
        except ValueError as error:
            if "enable_metadata_routing" not in str(error):
                raise
            raise _unreachable(last) from None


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
    model, names = _unfitted_copy(model), {"sample_weight", *fit_params}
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
    if taken := {name: each for name, each in requests.items() if has_fit_parameter(part, name)}:
        part.set_fit_request(**taken)
    if hasattr(part, "set_score_request"):
        part.set_score_request(sample_weight=is_weighted)
    if is_weighted and getattr(part, "scoring", None) not in (None, "loss"):
        part.scoring = _weighted_scoring(part.scoring)


def _weighted_scoring(scoring: Any) -> Any:
    """A search then tunes for the batch, as far as its metrics take weights."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _weighted_scoring(each) for name, each in scoring.items()}
    scorer = get_scorer(scoring)
    metric = getattr(scorer, "_score_func", None)  # A plain function is no scorer object.
    if metric is not None and "sample_weight" in signature(metric).parameters:
        return scorer.set_score_request(sample_weight=True)
    return scorer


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
