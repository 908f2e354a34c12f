"""Two fitted models are held against each other, with an interval that keeps its promise."""

import doctest
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression

import shiftguard as sg
from shiftguard._core.results.weights import Weights


class Column(RegressorMixin, BaseEstimator):
    """Predicts one column of X, so that a test can choose a model's errors."""

    def __init__(self, column):
        self.column = column

    def predict(self, X):
        return np.asarray(X)[:, self.column]


def classified(rows=400, classes=2):
    random = np.random.default_rng(0)
    X = random.normal(size=(2 * rows, 2))
    y = np.array(list("abc"))[
        np.digitize(X.sum(1) + random.normal(size=2 * rows), [0, 1][: classes - 1])
    ]
    weak = LogisticRegression().fit(X[:rows] * [1, 0], y[:rows])
    return weak, LogisticRegression().fit(X[:rows], y[:rows]), X[rows:], y[rows:]


@pytest.mark.parametrize(
    ("metric", "scorer", "classes"),
    [
        ("accuracy", "accuracy", 3),
        ("log_loss", "neg_log_loss", 3),
        ("f1", "f1_macro", 3),
        ("roc_auc", "roc_auc", 2),
        ("roc_auc", "roc_auc_ovr", 3),
    ],
)
def test_weighted_metrics_are_those_of_scikit_learn(metric, scorer, classes):
    weak, strong, X, y = classified(classes=classes)
    weights = 1 + np.arange(len(y)) % 3
    gain = sg.compare_models(weak, strong, X, y, weights=weights, metric=metric)
    truth = [
        abs(metrics.get_scorer(scorer)(m, X, y, sample_weight=weights)) for m in (weak, strong)
    ]
    assert [gain.before, gain.after] == pytest.approx(truth)
    assert json.loads(json.dumps(gain.to_dict(), allow_nan=False))["helps"] is True


@pytest.mark.parametrize(("per_group", "tilt"), [(1, 0), (1, 1.0), (10, 0)])
def test_an_equally_good_model_helps_in_at_most_one_comparison_in_twenty(per_group, tilt):
    random, helps = np.random.default_rng(0), []
    groups = np.arange(300) // per_group
    for _ in range(400):
        errors = random.normal(size=(300, 2))[groups]
        weights = np.exp(tilt * random.normal(size=300))
        helps.append(
            sg.compare_models(Column(0), Column(1), errors, np.zeros(300), weights, groups).helps
        )
    assert np.mean(helps) <= 0.05


def test_with_weights_old_rows_pick_the_model_that_suits_an_unlabelled_batch():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"x": random.normal(size=3000)})
    y, batch = x.x**2 + random.normal(0, 0.3, 3000), x[:1000].assign(x=random.normal(1, 1, 1000))
    weights = sg.estimate_weights(x[:2000], batch)
    plain, aimed = (
        sg.fit_weighted(LinearRegression(), x[:2000], y[:2000], each)
        for each in (None, weights.sample_weight)
    )
    assert sg.compare_models(plain, aimed, batch, batch.x**2, metric="rmse").helps
    old = {"X": x[2000:], "y": y[2000:], "metric": "rmse"}
    assert sg.compare_models(plain, aimed, **old).improvement.high < 0
    assert (
        sg.compare_models(plain, aimed, **old, weights=weights.for_rows(x[2000:])).improvement.value
        > 0
    )


@given(st.integers(0, 1000), st.integers(2, 40), st.sampled_from(["mae", "rmse"]))
def test_swapping_the_models_mirrors_the_interval(seed, rows, metric):
    X = np.random.default_rng(seed).normal(size=(rows, 3))
    one, other = (
        sg.compare_models(Column(k), Column(1 - k), X, X[:, 2], metric=metric).improvement
        for k in (0, 1)
    )
    assert (one.low, one.value) == pytest.approx((-other.high, -other.value))


def test_rows_without_a_label_are_left_out_and_a_model_never_beats_itself():
    weak, strong, X, y = classified()
    late = pd.Series(y).mask(np.arange(400) >= 300)
    assert sg.compare_models(weak, strong, X, late) == sg.compare_models(
        weak, strong, X[:300], y[:300]
    )
    assert not sg.compare_models(strong, strong, X, y).helps


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"challenger": LogisticRegression()}, "challenger cannot score"),
        ({"challenger": Column(0)}, "two of one kind"),
        ({"y": np.zeros(400)}, "none of the model's classes"),
        ({"y": [None] * 400}, "there are 0"),
        ({"y": ["a"] * 400, "metric": "roc_auc"}, "two classes"),
        ({"groups": np.zeros(400)}, "there are 1"),
        ({"weights": np.ones(3)}, "400 rows"),
        ({"metric": "mae"}, "accuracy, f1"),
    ],
)
def test_a_wrong_call_names_its_cause(change, cause):
    arguments = dict(zip(("champion", "challenger", "X", "y"), classified(), strict=True))
    with pytest.raises(sg.InputError, match=cause):
        sg.compare_models(**arguments | change)


@pytest.mark.parametrize(
    "public",
    [
        *(sg.Gain, sg.ReweightedEstimator, sg.adjust_probabilities, sg.compare_models),
        *(sg.estimate_priors, sg.estimate_weighting_gain, sg.fit_weighted, sg.update_model),
        Weights.for_rows,
    ],
)
def test_the_docstring_example_runs(public):
    example = doctest.DocTestParser().get_doctest(public.__doc__, {}, public.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_a_missing_label_in_a_list_of_texts_is_left_out_and_not_counted_as_a_mistake():
    X, y = np.arange(40.0)[:, None], pd.Series(["low"] * 20 + ["high"] * 20)
    model = LogisticRegression().fit(X, y)
    with_gaps = [np.nan if row % 2 else label for row, label in enumerate(y)]
    assert sg.compare_models(model, model, X, with_gaps).before == 1
