import numpy as np
import pytest
from sklearn import metrics

import shiftguard as sg
from shiftguard._labels.metrics import EXPANDED, expanded_losses
from tests.labels.worlds import batches, scored_classes, with_model

CLASSES = {"proba": {"yes": "p_yes"}, "ignore": ["call", "guess"]}
VALUES = {"prediction": "guess", "ignore": ["call", "p_yes"]}
MEASURES = {
    "accuracy": lambda f: metrics.accuracy_score(f.y, f.call),
    "f1": lambda f: metrics.f1_score(f.y, f.call, pos_label="yes"),
    "average_precision": lambda f: metrics.average_precision_score(f.y == "yes", f.p_yes),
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


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "f1"])
def test_with_many_classes_a_metric_is_the_mean_of_each_against_the_rest(metric):
    rng = np.random.default_rng(0)
    sides = batches("none", rows=300)
    for side in sides:
        side["y"], side[["p0", "p1", "p2"]] = scored_classes([3, 2, 1], 300, rng, separation=1)
    proba = {"2": "p2", "0": "p0", "1": "p1"}
    found = sg.compare(*sides, target="y", proba=proba, metric=metric).performance
    truth, scores = sides[1].y, sides[1][["p0", "p1", "p2"]].to_numpy()
    expected = {
        "roc_auc": metrics.roc_auc_score(truth, scores, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(np.eye(3)[truth], scores),
        "f1": metrics.f1_score(truth, scores.argmax(axis=1), average="macro"),
    }
    assert found.observed == pytest.approx(expected[metric])


@pytest.mark.parametrize("metric", EXPANDED)
def test_an_expansion_gives_the_slope_of_its_metric(metric):
    rng = np.random.default_rng(0)
    masses, nudge = rng.random((40, 2)), 1e-6 * rng.normal(size=(40, 2))
    scores = rng.integers(2 if metric == "f1" else 9, size=(40, 2)).astype(float)
    tables = [expanded_losses(metric, scores, m, [1]) for m in (masses, masses + nudge)]
    start, foreseen, exact = (
        np.average(table, weights=weights)
        for table, weights in zip(
            [tables[0], *tables], [masses, *[masses + nudge] * 2], strict=True
        )
    )
    assert foreseen - start == pytest.approx(exact - start, rel=1e-3)


def test_one_column_of_probabilities_is_the_later_class_unless_another_is_named():
    reference, incoming, options = setting("label", "average_precision", rows=300)
    named, plain = (
        sg.compare(reference, incoming, **options | {"proba": proba}).performance
        for proba in ({"yes": "p_yes"}, "p_yes")
    )
    assert named == plain
    sides = [side.assign(p_yes=1 - side.p_yes) for side in (reference, incoming)]
    found = sg.compare(*sides, **options | {"proba": {"no": "p_yes"}}).performance
    truth = metrics.average_precision_score(incoming.y == "no", sides[1].p_yes)
    assert found.observed == pytest.approx(truth)
    with pytest.raises(sg.InputError, match="one column, which fits two classes"):
        sg.compare(reference.assign(y=reference.index % 3), incoming, target="y", proba="p_yes")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["covariate", "label"])
def test_the_expected_metric_covers_the_truth_and_beats_assuming_no_change(kind):
    covered, errors = [], []
    for seed, metric in enumerate([*MEASURES] * 3):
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
