import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from shiftguard import InputError
from shiftguard._retraining import ReweightedEstimator, update_model


def curve(seed, mean, rows=1500):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"x": random.normal(mean, 1, rows), "shop": random.choice(["a", "b"], rows)})
    return X, X["x"] ** 2 + random.normal(0, 0.3, rows)


def line(regressor=None):
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]), remainder="passthrough"
    )
    return make_pipeline(encode, regressor or LinearRegression())


def test_a_pipeline_is_fitted_towards_a_batch_in_a_file(tmp_path):
    (X, y), (X_new, y_new) = curve(0, mean=0), curve(1, mean=0.6)
    X_new.to_parquet(tmp_path / "batch.parquet")
    model = ReweightedEstimator(line(), tmp_path / "batch.parquet", assume="covariate").fit(X, y)
    assert model.report_.verdict.action == "reweight"
    assert model.score(X_new, y_new) > line().fit(X, y).score(X_new, y_new) + 0.2
    assert list(X.columns) == list(model.feature_names_in_) == ["x", "shop"]


def test_arrays_under_label_shift_get_label_weights():
    def draw(seed, share):
        random = np.random.default_rng(seed)
        y = (random.random(1500) < share).astype(int)
        return random.normal(y[:, None], 1, (1500, 2)), y

    (X, y), (X_new, _) = draw(0, 0.2), draw(1, 0.7)
    model = ReweightedEstimator(LogisticRegression(), X_new).fit(X, y)
    assert is_classifier(model)
    assert model.report_.weights.basis == "label"
    assert model.predict_proba(X_new)[:, 1].mean() == pytest.approx(0.7, abs=0.06)


def test_missing_support_is_refused_unless_allowed():
    (X, y), (X_new, _) = curve(0, mean=0), curve(1, mean=0)
    X_new.loc[:200, "shop"] = "new"
    model = ReweightedEstimator(line(), X_new)
    with pytest.raises(InputError, match=r"shop.*allow_unsupported=True"):
        model.fit(X, y)
    assert not hasattr(model, "estimator_")
    model.set_params(allow_unsupported=True).fit(X, y)
    assert model.report_.support.unsupported.sum() == 201


def test_a_broken_batch_is_refused_even_when_missing_support_is_allowed():
    X, y = curve(0, mean=0)
    with pytest.raises(InputError, match="`x`"):
        ReweightedEstimator(line(), X[["shop"]], allow_unsupported=True).fit(X, y)


def test_it_can_be_tuned_and_then_updated():
    (X, y), (X_new, y_new) = curve(0, mean=0, rows=400), curve(1, mean=0.3, rows=400)
    model = ReweightedEstimator(line(SGDRegressor(random_state=0)), X_new, allow_unsupported=True)
    search = GridSearchCV(
        model, {"estimator__sgdregressor__alpha": [1e-4]}, cv=2, error_score="raise"
    )
    best = search.fit(X, y).best_estimator_
    assert best.report_.incoming_rows == 400
    assert update_model(best, X_new, y_new + 5).accepted


def test_a_blocked_batch_can_warn_and_be_fitted_without_weights():
    X, y = curve(0, mean=0)
    with pytest.warns(UserWarning, match="without weights.*`x`"):
        model = ReweightedEstimator(line(), X[["shop"]], on_block="warn").fit(X, y)
    assert model.sample_weight_ is None
    np.testing.assert_array_equal(model.predict(X), line().fit(X, y).predict(X))


# The checks bring tables of their own, of 1 to 300 rows and up to 10 columns. With these limits,
# each that has enough rows to compare is really weighted towards this batch.
BATCH = np.random.default_rng(0).normal(size=(100, 10))
LENIENT = {"min_rows": 0, "min_effective_rows": 0, "max_residual_auc": 1, "max_unsupported": 1}
CHECKED = [
    ReweightedEstimator(each, BATCH, weights="sample", policy=LENIENT, on_block="warn")
    for each in (Ridge(), LogisticRegression())
]


@pytest.mark.filterwarnings("ignore:The model is fitted without weights")
@parametrize_with_checks(CHECKED)
def test_it_keeps_the_conventions_of_scikit_learn(estimator, check):
    check(estimator)


def test_the_checked_estimators_do_weight_a_table_such_as_the_checks_bring():
    X, y = make_blobs(30, centers=[[0, 0, 0], [1, 1, 1]], cluster_std=0.1, random_state=0)
    for estimator in CHECKED:
        assert clone(estimator).fit(X, y).sample_weight_.std() > 0.1
