import json
import pickle
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from shiftguard import InputError
from shiftguard._retraining import estimate_weighting_gain, fit_weighted

MOVE = 0.7


def draw(random, rows, bend, mean=0.0, per_group=1):
    """Rows of y = x + bend x^2 + noise, with their true weights towards x ~ N(MOVE, 1)."""
    x, noise = np.repeat(random.normal(size=(2, rows // per_group)), per_group, axis=1)
    x = x + mean
    return x[:, None], x + bend * x**2 + noise, np.exp(MOVE * x - MOVE**2 / 2)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        LinearRegression(),
        make_pipeline(StandardScaler(), make_pipeline(StandardScaler(), LinearRegression())),
        TransformedTargetRegressor(make_pipeline(StandardScaler(), LinearRegression())),
        GridSearchCV(Ridge(), {"alpha": [1e-9]}, cv=2),
    ],
)
def test_weights_reach_the_last_step_of_a_clone(estimator, routing):
    X, y, weights = draw(np.random.default_rng(0), 200, bend=1)
    with sklearn.config_context(enable_metadata_routing=routing):
        fitted = fit_weighted(estimator, X, y, weights)
    assert fitted is not estimator
    expected = np.polyval(np.polyfit(X[:, 0], y, 1, w=weights**0.5), X[:, 0])
    np.testing.assert_allclose(fitted.predict(X), expected, atol=1e-6)


def scaled_logistic():
    return make_pipeline(StandardScaler(), LogisticRegression())


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("member", [LogisticRegression, scaled_logistic])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda each: VotingClassifier([("a", each), ("b", "drop")], voting="soft"),
        lambda each: StackingClassifier([("a", each)], cv=2, passthrough=True),
        OneVsRestClassifier,
        OneVsOneClassifier,
        lambda each: make_pipeline(StandardScaler(), OneVsRestClassifier(each)),
        lambda each: GridSearchCV(OneVsRestClassifier(each), {}, cv=2),
        lambda each: GridSearchCV(OneVsRestClassifier(each), {}, cv=2, scoring="f1_macro"),
        lambda each: GridSearchCV(each, {}, cv=2, scoring=["accuracy"], refit="accuracy"),
        lambda each: GridSearchCV(each, {}, cv=2, scoring=lambda model, X, y: 0),
        lambda each: GridSearchCV(Pipeline([("last", SGDClassifier())]), {"last": [each]}, cv=2),
    ],
)
def test_weights_reach_the_members_of_a_meta_estimator(wrap, member, routing):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 1)), random.choice(3, 300, p=[0.6, 0.2, 0.2])
    with sklearn.config_context(enable_metadata_routing=routing):
        fitted = fit_weighted(wrap(member()), X, y, np.where(y == 2, 20, 1))
    assert (fitted.predict(X) == 2).mean() > 0.95


def flipped_labels():
    """Most rows say that the class falls with x. Those that weigh say that it rises."""
    X = np.random.default_rng(0).normal(size=(400, 2))
    counts = np.arange(400) % 4 == 0
    return X, (X[:, 0] > 0) == counts, np.where(counts, 1, 1e-4)


@pytest.mark.parametrize("member", [LogisticRegression, scaled_logistic])
@pytest.mark.parametrize(
    ("wrap", "inside"),
    [
        (CalibratedClassifierCV, lambda fitted: fitted.calibrated_classifiers_[0].estimator),
        (lambda each: TunedThresholdClassifierCV(each, cv=2), attrgetter("estimator_")),
        (FixedThresholdClassifier, attrgetter("estimator_")),
        (lambda each: RFECV(each, min_features_to_select=2, cv=2), attrgetter("estimator_")),
        (
            lambda each: RFECV(each, min_features_to_select=2, scoring="accuracy", cv=2),
            attrgetter("estimator_"),
        ),
        (
            lambda each: make_pipeline(StandardScaler(), CalibratedClassifierCV(each)),
            lambda fitted: fitted[-1].calibrated_classifiers_[0].estimator,
        ),
    ],
)
def test_the_model_inside_a_wrapper_is_itself_weighted(wrap, inside, member):
    X, y, weights = flipped_labels()
    given = wrap(member())
    before = pickle.dumps(given)
    fitted = pickle.loads(pickle.dumps(fit_weighted(given, X, y, weights)))
    assert (inside(fitted).predict(X) == (X[:, 0] > 0)).mean() > 0.9
    assert fitted.predict(X).shape == y.shape
    assert pickle.dumps(given) == before


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(make_pipeline(StandardScaler(), AdaBoostClassifier(n_estimators=3)), {}),
        VotingClassifier([("a", AdaBoostClassifier(n_estimators=3))]),
        GridSearchCV(BaggingClassifier(DecisionTreeClassifier(max_depth=1)), {}, cv=2),
        GridSearchCV(HistGradientBoostingClassifier(max_iter=20), {}, cv=2),
        GridSearchCV(LogisticRegression(), {}, cv=2, scoring="neg_max_error"),
    ],
)
def test_weights_reach_models_that_routing_treats_apart(estimator):
    X, y, weights = flipped_labels()
    fitted = fit_weighted(estimator, X, y.astype(int), weights)
    assert (fitted.predict(X) == (X[:, 0] > 0)).mean() > 0.9


def test_fit_parameters_are_routed_beside_the_weights():
    X, y, weights = flipped_labels()
    pipeline = Pipeline([("scale", StandardScaler()), ("last", SGDClassifier(random_state=0))])
    search = GridSearchCV(pipeline, {}, cv=GroupKFold(2))
    groups = np.arange(400) // 100
    fitted = fit_weighted(search, X, y, weights, groups=groups, last__coef_init=[[1.0, 0]])
    assert fitted.best_score_ > 0.9  # Without weights the score would be near 0.25.


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("scoring", [None, "f1", {"score": "roc_auc"}])
@pytest.mark.parametrize(
    "wrap", [lambda each: each, lambda each: make_pipeline(StandardScaler(), each)]
)
def test_a_search_that_routing_cannot_reach_is_scored_with_the_weights(wrap, scoring):
    X, y, weights = flipped_labels()
    refit = "score" if isinstance(scoring, dict) else True
    search = GridSearchCV(
        wrap(AdaBoostClassifier(n_estimators=3)), {}, scoring=scoring, refit=refit
    )
    fitted = pickle.loads(
        pickle.dumps(fit_weighted(search, X, pd.Series(y, np.arange(400) + 7), weights))
    )
    assert fitted.best_score_ > 0.9  # Without weights the score would be near 0.25.
    assert fitted.scoring == scoring and fitted.score(X, y) < 0.4


def test_a_frozen_model_is_only_calibrated():
    X, y, weights = flipped_labels()
    frozen = FrozenEstimator(KNeighborsClassifier().fit(X, X[:, 0] < 0))
    fitted = fit_weighted(CalibratedClassifierCV(frozen), X, y, weights)
    assert (fitted.predict(X) == (X[:, 0] > 0)).mean() > 0.9


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (CalibratedClassifierCV(KNeighborsClassifier()), "takes no sample_weight"),
        (CalibratedClassifierCV(make_pipeline(StandardScaler(), AdaBoostClassifier())), "routing"),
        (OneVsRestClassifier(AdaBoostClassifier()), "routing"),
    ],
)
def test_a_model_that_weights_cannot_reach_is_never_fitted_without_them(estimator, cause):
    with pytest.raises(InputError, match=cause):
        fit_weighted(estimator, *flipped_labels())


def test_an_estimator_that_takes_no_weights_is_refused_by_name():
    X, y, weights = draw(np.random.default_rng(0), 50, bend=0)
    with pytest.raises(InputError, match=r"KNeighborsRegressor\.fit takes no sample_weight"):
        fit_weighted(make_pipeline(StandardScaler(), KNeighborsRegressor()), X, y, weights)


@pytest.mark.parametrize("weights", [[1, 1], [1, -1, 1], [1, np.nan, 1], [0, 0, 0], list("abc")])
def test_unusable_weights_are_refused(weights):
    with pytest.raises(InputError, match="sample_weight"):
        fit_weighted(LinearRegression(), [[0], [1], [2]], [0, 1, 2], weights)


def test_weights_indexed_in_another_order_than_the_rows_are_refused():
    X = pd.DataFrame({"x": [0.0, 1, 2]})
    with pytest.raises(InputError, match="another order"):
        fit_weighted(LinearRegression(), X[::-1], [0, 1, 2], pd.Series([1.0, 2, 3]))


@pytest.mark.parametrize(
    ("bend", "metric", "per_group"),
    [(0.0, "mae", 1), (0.5, "mae", 1), (0.5, "rmse", 1), (0.5, "mae", 4)],
)
def test_the_interval_covers_the_true_gain(bend, metric, per_group):
    random = np.random.default_rng(1)
    X_new, y_new, _ = draw(random, 40_000, bend, mean=MOVE)
    power = 1 if metric == "mae" else 2
    covered, helps = [], []
    for _ in range(60):
        X, y, weights = draw(random, 600 * per_group, bend, per_group=per_group)
        groups = np.arange(len(y)) // per_group
        gain = estimate_weighting_gain(
            LinearRegression(), X, y, weights, metric=metric, groups=groups
        )
        errors = [
            fit_weighted(LinearRegression(), X, y, w).predict(X_new) - y_new
            for w in (None, weights)
        ]
        plain, weighted = (np.mean(np.abs(error) ** power) ** (1 / power) for error in errors)
        covered.append(gain.improvement.low <= plain - weighted <= gain.improvement.high)
        helps.append(gain.helps)
    assert np.mean(covered) >= 0.9
    assert np.mean(helps) <= 0.05 if bend == 0 else np.mean(helps) >= 0.2


def test_weighting_helps_a_line_on_a_curve_but_not_a_tree():
    X, y, weights = draw(np.random.default_rng(2), 4000, bend=1)
    line = estimate_weighting_gain(LinearRegression(), X, y, weights)
    tree = estimate_weighting_gain(DecisionTreeRegressor(random_state=0), X, y, weights)
    assert (line.helps, tree.helps) == (True, False)
    assert line.improvement.value == pytest.approx(line.before - line.after)
    assert json.loads(json.dumps(line.to_dict(), allow_nan=False))["helps"] is True


@pytest.mark.parametrize("metric", ["accuracy", "log_loss"])
def test_label_weights_show_as_a_positive_improvement_in_either_direction_of_metric(metric):
    random = np.random.default_rng(3)
    y = np.where(random.random(2000) < 0.1, "yes", "no")
    X = (random.normal(size=2000) + (y == "yes"))[:, None]
    weights = np.where(y == "yes", 7, 1 / 3)
    gain = estimate_weighting_gain(LogisticRegression(), X, y, weights, metric=metric)
    assert gain.helps
    assert (gain.after > gain.before) == (metric == "accuracy")


def test_a_wrong_metric_or_too_few_groups_is_refused():
    X, y, weights = draw(np.random.default_rng(0), 100, bend=0)
    with pytest.raises(InputError, match="mae, rmse"):
        estimate_weighting_gain(LinearRegression(), X, y, weights, metric="accuracy")
    with pytest.raises(InputError, match="there are 3"):
        estimate_weighting_gain(LinearRegression(), X, y, weights, groups=np.arange(100) % 3)
