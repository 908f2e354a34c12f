import numpy as np
import pytest
from sklearn import metrics

import shiftguard as sg
from tests.labels.worlds import batches, scored_classes, with_model

CLASSES = {"proba": {"yes": "p_yes"}, "ignore": ["call", "guess"]}
VALUES = {"prediction": "guess", "ignore": ["call", "p_yes"]}
MEASURES = {
    "accuracy": lambda f: metrics.accuracy_score(f.y, f.call),
    "log_loss": lambda f: metrics.log_loss(f.y, f.p_yes),
    "roc_auc": lambda f: metrics.roc_auc_score(f.y, f.p_yes),
    "mae": lambda f: metrics.mean_absolute_error(f.y, f.guess),
    "rmse": lambda f: metrics.root_mean_squared_error(f.y, f.guess),
}


def setting(kind, metric, **settings):
    task, options = (
        ("regression", VALUES) if metric in ("mae", "rmse") else ("classification", CLASSES)
    )
    sides = map(with_model, batches(kind, task, **settings))
    return *sides, {"target": "y", "metric": metric, **options}


@pytest.mark.parametrize("metric", MEASURES)
def test_measured_metrics_match_scikit_learn_and_the_expected_one_ignores_labels(metric):
    reference, incoming, options = setting("concept", metric, rows=400)
    found = sg.compare(reference, incoming, **options).performance
    assert found.reference == pytest.approx(MEASURES[metric](reference))
    assert found.observed == pytest.approx(MEASURES[metric](incoming))
    blind = sg.compare(reference, incoming.drop(columns="y"), **options).performance
    assert blind.expected.value == pytest.approx(found.expected.value)
    assert (found.model, blind.observed) == ("user", None)


def test_the_auc_of_many_classes_is_the_mean_of_each_against_the_rest():
    rng = np.random.default_rng(0)
    sides = batches("none", rows=300)
    for side in sides:
        side["y"], side[["p0", "p1", "p2"]] = scored_classes([3, 2, 1], 300, rng, separation=1)
    proba = {"2": "p2", "0": "p0", "1": "p1"}
    found = sg.compare(*sides, target="y", proba=proba, metric="roc_auc").performance
    scores = sides[1][["p0", "p1", "p2"]]
    assert found.observed == pytest.approx(
        metrics.roc_auc_score(sides[1].y, scores, multi_class="ovr")
    )


@pytest.mark.parametrize("kind", ["covariate", "label"])
def test_the_expected_metric_covers_the_truth_and_beats_assuming_no_change(kind):
    covered, errors = [], []
    for seed, metric in enumerate([*MEASURES] * 4):
        reference, incoming, options = setting(kind, metric, seed=seed, strength=1.5)
        found = sg.compare(reference, incoming.drop(columns="y"), **options).performance
        truth = MEASURES[metric](incoming)
        covered.append(found.expected.low <= truth <= found.expected.high)
        errors.append(np.abs(np.array([found.expected.value, found.reference]) / truth - 1))
    ours, unchanged = np.mean(errors, axis=0)
    assert sum(covered) >= 18
    assert ours < unchanged / 2


def test_with_no_model_a_stand_in_is_judged_on_rows_that_it_has_not_seen():
    rng = np.random.default_rng(0)
    noise = (side.assign(y=rng.integers(2, size=1000)) for side in batches("none"))
    found = sg.compare(*noise, target="y").performance
    assert (found.model, found.metric) == ("stand-in", "accuracy")
    assert found.reference == pytest.approx(0.5, abs=0.05)


def test_unsupported_rows_widen_the_interval_to_what_they_might_do():
    reference, incoming = batches("none")
    broken = incoming.assign(a=incoming.a + 20 * (incoming.index < 500))
    found = sg.compare(reference, broken, target="y").performance
    assert found.expected.low <= found.observed < found.reference - 0.1


def test_a_model_that_memorised_the_reference_is_pointed_out_and_raises_no_concept_alarm():
    reference, incoming = map(with_model, batches("none"))
    options = {"target": "y", "prediction": "call", "ignore": ["p_yes", "guess"]}
    honest = sg.compare(reference, incoming, **options)
    memorised = sg.compare(reference.assign(call=reference.y), incoming, **options)
    assert not honest.warnings and "out-of-fold" in " ".join(memorised.warnings)
    assert memorised.verdict.action == "pass"
