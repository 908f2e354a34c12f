import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shiftguard import InputError
from shiftguard._retraining import update_model
from tests.tables import real_table


def draw(seed, slope, rows=600):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    return X, X["a"] + slope * X["b"] + 0.3 * random.normal(size=rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), SGDRegressor(random_state=0)),
        MLPRegressor(
            hidden_layer_sizes=16, early_stopping=True, learning_rate_init=0.01, random_state=0
        ),
        HistGradientBoostingRegressor(max_iter=30, early_stopping=True, random_state=0),
        GradientBoostingRegressor(n_estimators=30),
        RandomForestRegressor(30, oob_score=True, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_changed_relation_is_learned_on_a_copy(estimator):
    model = estimator.fit(*draw(0, slope=1))
    frozen = pickle.dumps(model)
    update = update_model(model, *draw(1, slope=-1))
    X, y = draw(2, slope=-1)
    assert update.accepted
    assert pickle.dumps(model) == frozen
    assert repr(update.model) == repr(model)
    restored = pickle.loads(pickle.dumps(update.model))
    assert np.abs(restored.predict(X) - y).mean() < 0.75 * np.abs(model.predict(X) - y).mean()
    assert json.loads(json.dumps(update.to_dict(), allow_nan=False))["gain"]["helps"]


def test_boosting_keeps_its_bins_and_category_codes_when_the_new_rows_lie_elsewhere():
    random = np.random.default_rng(0)

    def rows(low, shops, bonus):
        X = pd.DataFrame({"x": random.uniform(low, 10, 1500), "shop": random.choice(shops, 1500)})
        return X.astype({"shop": "category"}), X["x"] + 5 * (X["shop"] == "c") + bonus

    model = HistGradientBoostingRegressor(max_iter=60).fit(*rows(0, list("abc"), bonus=0))
    update = update_model(model, *rows(7, list("bc"), bonus=2))
    assert update.gain.after < 0.1
    # It still knows the range and the shop that the new rows did not show.
    X, y = rows(0, list("abc"), bonus=2)
    assert np.abs(update.model.predict(X) - y).mean() < 0.5


def test_boosting_is_refused_by_a_release_that_would_not_keep_its_bins(monkeypatch):
    model = HistGradientBoostingRegressor(max_iter=10).fit(*draw(0, slope=1))
    fit, kind = HistGradientBoostingRegressor.fit, HistGradientBoostingRegressor

    def fit_past_the_hook(self, X, y):
        self._bin_data = lambda *given, **named: kind._bin_data(self, *given, **named)
        return fit(self, X, y)

    monkeypatch.setattr(kind, "fit", fit_past_the_hook)
    with pytest.raises(InputError, match="does not keep its bins"):
        update_model(model, *draw(1, slope=-1))


def test_an_update_that_learns_nothing_is_rarely_accepted():
    model = SGDRegressor(random_state=0).fit(*draw(0, slope=1, rows=20_000))
    updates = [update_model(model, *draw(seed, slope=1, rows=200)) for seed in range(1, 41)]
    assert sum(update.accepted for update in updates) <= 3
    assert all(update.model is model for update in updates if not update.accepted)


def test_memorising_a_group_does_not_count_as_improvement():
    model = RandomForestRegressor(20, random_state=0).fit(*draw(0, slope=1, rows=2000))
    X, y = draw(1, slope=1, rows=60)
    y += np.random.default_rng(2).normal(size=60)
    copies = np.repeat(np.arange(60), 10)
    X, y = X.iloc[copies], y.iloc[copies]
    assert update_model(model, X, y).accepted
    assert not update_model(model, X, y, groups=copies).accepted


@pytest.mark.parametrize(
    "estimator",
    [
        SGDClassifier(random_state=0),
        LogisticRegression(),
        HistGradientBoostingClassifier(max_iter=9),
    ],
)
def test_rows_without_a_label_are_left_out(estimator):
    X, y = draw(0, slope=1)
    model = estimator.fit(X, y > 0)
    X, y = draw(1, slope=-1)
    update = update_model(model, X, (y > 0).astype("boolean").mask(X.index % 2 == 0))
    assert update.accepted
    assert "90 new rows" in update.reason
    assert update.model.predict(X).dtype == bool


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 1, 2] * 200, "classes that it lacks"),
        ([1] * 600, "every class"),
        ([None] * 600, "0 in 0"),
    ],
)
def test_the_old_model_is_kept_with_a_reason_where_no_update_can_be_tried(labels, cause):
    X, y = draw(0, slope=1)
    model = LogisticRegression().fit(X, (y > 0).astype(int))
    update = update_model(model, X, labels)
    assert (update.model, update.accepted, update.gain) == (model, False, None)
    assert cause in update.reason


def test_a_model_that_cannot_continue_is_refused():
    X, y = draw(0, slope=1)
    with pytest.raises(InputError, match="not fitted"):
        update_model(SGDRegressor(), X, y)
    with pytest.raises(InputError, match="neither partial_fit nor warm_start"):
        update_model(LinearRegression().fit(X, y), X, y)


def test_on_the_bike_stream_the_updated_model_beats_the_frozen_one():
    rides = real_table("bike_hourly")
    X = rides[["hr", "workingday", "season", "weathersit", "temp", "hum"]]
    y, month = rides["cnt"], rides["mnth"].where(rides["yr"] == 1, 0)
    model = frozen = HistGradientBoostingRegressor(max_iter=60).fit(X[month == 0], y[month == 0])
    errors = []
    for number in range(1, 7):
        seen, following = month == number, month == number + 1
        model = update_model(model, X[seen], y[seen], groups=rides["dteday"][seen]).model
        errors.append(
            [np.abs(m.predict(X[following]) - y[following]).mean() for m in (frozen, model)]
        )
    frozen_error, updated_error = np.mean(errors, axis=0)
    assert updated_error < 0.7 * frozen_error
