"""LightGBM, XGBoost and CatBoost, each with a column of categories."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import shiftguard as sg

EFFECTS = {"east": -2.0, "north": 0.0, "south": 1.0, "west": 3.0}
STOPPING = {"early_stopping_rounds": 3}


@pytest.fixture(params=["lightgbm", "xgboost", "catboost"])
def make(request):
    library = pytest.importorskip(request.param)
    prefix, settings = {
        "lightgbm": ("LGBM", {"verbose": -1, "n_jobs": 1}),
        "xgboost": ("XGB", {"enable_categorical": True, "n_jobs": 1}),
        "catboost": (
            "CatBoost",
            {
                "cat_features": ["shop"],
                "verbose": 0,
                "allow_writing_files": False,
                "thread_count": 1,
            },
        ),
    }[request.param]
    settings |= {"n_estimators": 60, "max_depth": 3, "learning_rate": 0.3}
    return lambda task="Regressor", **more: getattr(library, prefix + task)(**settings | more)


def draw(seed, slope=1.0, shops=tuple(EFFECTS), mean=0.0, rows=800):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"x": random.normal(mean, 1, rows), "shop": random.choice(shops, rows)})
    y = slope * X["x"] + X["shop"].map(EFFECTS) + random.normal(0, 0.3, rows)
    return X.astype({"shop": "category"}), y


def error(model, X, y):
    return np.abs(model.predict(X) - y).mean()


def test_weights_and_validation_rows_reach_a_booster_in_a_pipeline(make):
    (X, y), (X_new, y_new) = draw(0), draw(1)
    is_corrupt = np.arange(len(y)) % 2
    # Validation rows that missed this step would lie far from the training rows.
    pipeline = make_pipeline(
        FunctionTransformer(lambda rows: rows.assign(x=100 - rows["x"])), make(**STOPPING)
    )
    model = sg.fit_weighted(
        pipeline, X, y + 5 * is_corrupt, 1.001 - is_corrupt, eval_set=[(X_new, y_new)]
    )
    assert error(model, X_new, y_new) < 0.4


@pytest.mark.parametrize("stopped_early", [False, True])
def test_an_update_adds_trees_and_keeps_what_the_old_ones_knew(make, stopped_early):
    if stopped_early:
        old = sg.fit_weighted(make(**STOPPING), *draw(0), None, eval_set=[draw(1, rows=50)])
    else:
        old = make().fit(*draw(0))
    later = draw(3, slope=2)
    before = old.predict(later[0])
    update = sg.update_model(old, *draw(2, slope=2, shops=("south", "west")))
    assert update.accepted
    # Half of the later rows are of shops that the new rows lack.
    assert error(update.model, *later) < 0.7 * error(old, *later)
    np.testing.assert_array_equal(old.predict(later[0]), before)
    assert update.model.get_params()["n_estimators"] == 60


def test_a_classifier_in_a_pipeline_is_updated(make):
    (X, y), (X_new, y_new) = draw(0), draw(1, slope=-1)
    old = make_pipeline(FunctionTransformer(), make("Classifier", learning_rate=0.05)).fit(
        X, np.digitize(y, [0, 2])
    )
    assert sg.update_model(old, X_new, np.digitize(y_new, [0, 2]), metric="log_loss").accepted


@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
def test_a_booster_can_be_the_model_of_a_comparison(make, task):
    (X, y), (X_new, _) = draw(0), draw(1, mean=0.4)
    reference = X.astype({"shop": str}).assign(y=y if task == "Regressor" else y > 0)
    report = sg.compare(reference, X_new.astype({"shop": str}), target="y", model=make(task))
    assert report.performance.model == "user"
    expected = (0.28, 0.06) if task == "Regressor" else (0.95, 0.04)
    assert report.performance.reference == pytest.approx(expected[0], abs=expected[1])


def test_weights_reach_a_booster_in_a_search(make):
    (X, y), (X_new, y_new) = draw(0), draw(1)
    is_corrupt = np.arange(len(y)) % 2
    booster = make()
    if "cat_features" in booster.get_params():  # A list would not survive the search's clones.
        booster = make(cat_features=("shop",))
    search = GridSearchCV(make_pipeline(FunctionTransformer(), booster), {}, cv=2)
    model = sg.fit_weighted(search, X, y + 5 * is_corrupt, 1.001 - is_corrupt)
    assert model.best_score_ > 0.5  # The corrupt rows would bring it below 0.
    assert error(model, X_new, y_new) < 0.4


@pytest.mark.parametrize("name", ["max_iter", "num_trees", "nrounds", "num_iterations"])
def test_lightgbm_gains_fifty_trees_under_any_name_for_their_count(name):
    old = pytest.importorskip("lightgbm").LGBMRegressor(verbose=-1, n_jobs=1, **{name: 20})
    update = sg.update_model(old.fit(*draw(0)), *draw(1, slope=3))
    assert update.model.booster_.num_trees() == 70
    assert update.model.get_params()[name] == 20


CATBOOST = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "iterations": 30}


def test_catboost_continues_from_its_trees_and_not_from_the_average():
    old = pytest.importorskip("catboost").CatBoostRegressor(
        **CATBOOST, cat_features=["shop"], boost_from_average=True
    )
    assert sg.update_model(old.fit(*draw(0)), *draw(1, slope=3)).accepted


@pytest.mark.parametrize(
    ("library", "kind", "settings"),
    [
        ("xgboost", "XGBRegressor", {"booster": "gblinear", "n_jobs": 1}),
        ("lightgbm", "LGBMRegressor", {"boosting_type": "rf", "colsample_bytree": 0.5}),
        ("catboost", "CatBoostRegressor", CATBOOST | {"text_features": ["shop"]}),
    ],
)
def test_a_booster_that_cannot_continue_is_refused_with_the_cause(library, kind, settings):
    (X, y), (X_new, y_new) = draw(0), draw(1, slope=3)
    if library == "xgboost":
        X, X_new = X[["x"]], X_new[["x"]]
    if "text_features" in settings:
        X, X_new = (rows.assign(shop="a " + rows["shop"].astype(str)) for rows in (X, X_new))
    old = getattr(pytest.importorskip(library), kind)(**settings).fit(X, y)
    with pytest.raises(sg.InputError, match=f"{kind} cannot continue training"):
        sg.update_model(old, X_new, y_new)


def test_xgboost_is_kept_when_the_new_rows_hold_a_category_that_it_lacks():
    booster = pytest.importorskip("xgboost", "3.1").XGBRegressor(enable_categorical=True, n_jobs=1)
    old = make_pipeline(FunctionTransformer(), booster).fit(*draw(0, shops=("east", "west")))
    update = sg.update_model(old, *draw(1, slope=3))
    assert update.model is old
    assert "categories of `shop`" in update.reason
