"""Add trees to a fitted LightGBM, XGBoost or CatBoost model, by each library's public interface.

None of the three is imported here: a model that comes from one has imported it already.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

#: Takes the fitted model, new rows, their labels and a count of rounds. Gives a new model.
Extender = Callable[[Any, Any, Any, int], Any]

#: How LightGBM's names for early stopping and for the count of rounds begin.
_LIGHTGBM_ROUNDS = (
    *("early_stopping", "n_estimators", "n_iter", "nrounds", "max_iter"),
    *("num_iter", "num_boost", "num_round", "num_tree"),
)


def extender_of(model: Any) -> Extender | None:
    libraries = (base.__module__.partition(".")[0] for base in type(model).__mro__)
    return next((_EXTENDERS[name] for name in libraries if name in _EXTENDERS), None)


def unknown_categories(model: Any, X: Any) -> list[str]:
    """The columns with a category that an XGBoost model lacks. From 3.1 on, it refuses those."""
    if extender_of(model) is not _extend_xgboost or not isinstance(X, pd.DataFrame):
        return []
    trees = model.get_booster()
    if not hasattr(trees, "get_categories") or X.select_dtypes("category").columns.empty:
        return []
    return [
        name
        for name, known in trees.get_categories(export_to_arrow=True).to_arrow()
        if known is not None and name in X and not X[name].dropna().isin(known.to_pylist()).all()
    ]


def _extend_lightgbm(old: Any, X: Any, y: Any, rounds: int) -> Any:
    if isinstance(X, pd.DataFrame):
        # Left alone it numbers the new rows' categories afresh, and the old trees misread them.
        X, names = X.copy(), X.select_dtypes("category").columns
        for name, known in zip(names, old.booster_.pandas_categorical or (), strict=False):
            X[name] = X[name].cat.set_categories(known)
    given = old.get_params()
    changed = {name: given.pop(name) for name in list(given) if name.startswith(_LIGHTGBM_ROUNDS)}
    new = type(old)(**given, n_estimators=rounds)
    return new.fit(X, y, init_model=old.booster_).set_params(**changed)


def _extend_xgboost(old: Any, X: Any, y: Any, rounds: int) -> Any:
    trees = old.get_booster().copy()
    given = old.get_params()
    # A model that stopped early predicts with its best rounds only, and would ignore new ones.
    trees.set_attr(best_iteration=None, best_score=None)
    changed = {"n_estimators": rounds, "early_stopping_rounds": None, "callbacks": None}
    new = type(old)(**given | changed).fit(X, y, xgb_model=trees)
    return new.set_params(**{name: given[name] for name in changed})


def _extend_catboost(old: Any, X: Any, y: Any, rounds: int) -> Any:
    params = {name: value for name, value in old.get_params().items() if name != "use_best_model"}
    if params.get("boost_from_average"):  # The old trees are the starting point now.
        params["boost_from_average"] = False
    categories = None if "cat_features" in params else old.get_cat_feature_indices() or None
    return type(old)(**params).fit(
        X, y, cat_features=categories, init_model=old, callbacks=[_StopAfter(rounds)]
    )


@dataclass(frozen=True)
class _StopAfter:
    """Ends CatBoost's training. Fewer `iterations` would also change its learning rate."""

    rounds: int

    def after_iteration(self, info: Any) -> bool:
        return bool(info.iteration < self.rounds)


_EXTENDERS: dict[str, Extender] = {
    "lightgbm": _extend_lightgbm,
    "xgboost": _extend_xgboost,
    "catboost": _extend_catboost,
}
