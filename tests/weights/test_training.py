"""The training weights, weights that rows already carry, and the user's own model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import shiftguard as sg
from tests.batches import codes


def draw(seed, mean, bend=1.0, rows=2000):
    random = np.random.default_rng(seed)
    x, z = random.normal(mean, 1, rows), random.normal(size=rows)
    return pd.DataFrame({"x": x, "z": z, "y": x + bend * x**2 + random.normal(0, 0.5, rows)})


def compare(reference, incoming, **options):
    return sg.compare(reference, incoming.drop(columns="y"), target="y", **options)


def line_error(reference, weights, later):
    line = LinearRegression().fit(reference[["x", "z"]], reference["y"], weights)
    return np.abs(line.predict(later[["x", "z"]]) - later["y"]).mean()


@pytest.mark.parametrize("options", [{"ignore": "y"}, {"target": "y", "assume": "covariate"}])
def test_most_of_the_gain_is_kept_where_full_weights_clearly_help(options):
    errors = []
    for seed in range(3):
        reference, later = draw(seed, 0), draw(20 + seed, 1)
        weights = sg.compare(reference, draw(10 + seed, 1)[["x", "z"]], **options).weights
        tried = None, weights.training_weight, weights.sample_weight
        errors.append([line_error(reference, each, later) for each in tried])
        flattened = weights.sample_weight**weights.training_strength
        np.testing.assert_allclose(weights.training_weight, flattened / flattened.mean())
    plain, training, full = np.mean(errors, axis=0)
    assert full < 0.7 * plain
    assert plain - training > 0.8 * (plain - full)


def test_no_correction_is_advised_where_even_a_line_gains_nothing():
    reports = [
        compare(draw(seed, 0, bend=0), draw(10 + seed, 1, bend=0), assume="covariate")
        for seed in range(3)
    ]
    assert all(report.weights.sample_weight.std() > 0.8 for report in reports)
    assert all((report.weights.training_weight == 1).all() for report in reports)
    assert "apply none of this correction" in " ".join(str(reports[0]).split())


def test_a_sound_model_is_left_alone_where_a_covariate_shift_looks_like_a_label_shift():
    for seed in range(3):
        reference, incoming = draw(seed, 0, bend=0), draw(9 + seed, 0.5, bend=0)
        report = compare(reference, incoming, model=LinearRegression())
        assert report.weights.basis == "label"
        trained, plain = (
            line_error(reference, weights, incoming)
            for weights in (report.weights.training_weight, None)
        )
        assert trained < 1.005 * plain


def test_a_batch_that_is_mostly_unsupported_gets_no_correction_and_no_claim_of_one():
    report = compare(draw(0, 0), draw(1, 9))
    assert (report.weights.training_weight == 1).all()
    assert "full correction" not in str(report)
    assert "Weights cannot correct" in str(report)


@pytest.mark.parametrize("max_rows", [100_000, 900])
def test_training_weights_cover_every_row_and_survive_saving(tmp_path, max_rows):
    reference = draw(0, 0).assign(own=np.arange(2000) % 3)
    report = compare(reference, draw(1, 0.8), sample_weight="own", max_rows=max_rows)
    weights = report.weights
    assert weights.training_strength > 0.5
    assert np.average(weights.sample_weight, weights=reference["own"]) == pytest.approx(1)
    product = reference["own"] * weights.sample_weight**weights.training_strength
    np.testing.assert_allclose(weights.training_weight, product * 1999 / product.sum())
    report.save(tmp_path)
    loaded = sg.Report.load(tmp_path).weights
    assert loaded.training_weight.equals(weights.training_weight)
    assert loaded.training_reason == weights.training_reason
    again = loaded.for_rows(reference, weights="training")
    pd.testing.assert_series_equal(again, weights.training_weight, rtol=1e-12)
    with pytest.raises(sg.InputError, match="lacks `own`"):
        loaded.for_rows(reference[["x", "y", "z"]], weights="training")


def test_the_estimator_trains_with_them_by_default():
    reference, batch = draw(0, 0, bend=0), draw(1, 0.5, bend=0)[["x", "z"]]
    model = sg.ReweightedEstimator(LinearRegression(), batch)
    model.fit(reference[["x", "z"]], reference["y"])
    np.testing.assert_array_equal(model.sample_weight_, model.report_.weights.training_weight)
    assert model.sample_weight_.std() < model.report_.weights.sample_weight.std()
    with pytest.raises(sg.InputError, match="sample, training"):
        model.set_params(weights="train").fit(reference[["x", "z"]], reference["y"])


def thinned(rows):
    """One in five of the rows with x below 0, each weighted to stand for five."""
    rows = rows[(rows["x"] >= 0) | (np.arange(len(rows)) % 5 == 0)]
    return rows.assign(own=np.where(rows["x"] < 0, 5.0, 1.0))


def test_weights_that_already_undo_a_bias_are_not_applied_twice():
    reference, incoming = thinned(draw(0, 0, rows=5000)), draw(1, 0)
    assert sg.compare(reference, incoming, ignore=["y", "own"]).verdict.action == "reweight"
    report = sg.compare(reference, incoming, ignore="y", sample_weight="own")
    assert report.verdict.action == "pass"
    np.testing.assert_allclose(report.weights.training_weight, reference["own"], rtol=0.1)


def test_a_shift_on_top_of_carried_weights_is_corrected_once():
    reference = thinned(draw(0, 0, rows=8000))
    report = sg.compare(
        reference, thinned(draw(1, 0.6, rows=5000)), ignore="y", sample_weight="own"
    )
    whole = reference["own"] * report.weights.sample_weight
    assert np.average(reference["x"], weights=whole) == pytest.approx(0.6, abs=0.1)
    assert report.weights.residual_auc < 0.54
    assert report.weights.effective_sample_size == pytest.approx(whole.sum() ** 2 / (whole @ whole))


def test_a_correction_that_evens_out_the_carried_weights_is_still_applied():
    reference = thinned(draw(0, 0, rows=5000))
    incoming = thinned(draw(1, 0, rows=5000)).drop(columns="own")
    weights = sg.compare(reference, incoming, ignore="y", sample_weight="own").weights
    assert weights.training_strength == 1
    assert weights.training_weight.std() < 0.3 * reference["own"].std()


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, "heavy"])
def test_bad_weights_are_a_wrong_call_in_the_reference_and_block_in_the_batch(bad):
    good = draw(0, 0, rows=200).assign(own=1.0)
    broken = draw(1, 0, rows=200).assign(own=[bad, *[1.0] * 199])
    with pytest.raises(sg.InputError, match="`own` must be finite"):
        sg.compare(broken, good, sample_weight="own")
    assert "bad_weights" in codes(sg.compare(good, broken, sample_weight="own"))


def test_the_strength_is_set_for_the_users_model():
    reference, incoming = draw(0, 0), draw(1, 0.7)
    line, trees = (
        compare(reference, incoming, model=model, assume="covariate")
        for model in (LinearRegression(), HistGradientBoostingRegressor(max_iter=40, max_bins=64))
    )
    assert line.performance.model == trees.performance.model == "user"
    assert (line.weights.helps_model, trees.weights.helps_model) == (True, False)
    assert line.weights.training_strength > 0.5
    assert trees.weights.training_strength == 0
    assert line.performance.reference == pytest.approx(line_error(reference, None, reference), 0.02)
    assert list(reference.columns) == ["x", "z", "y"]


def test_a_model_that_memorises_is_scored_on_rows_and_groups_that_it_never_saw():
    once = draw(0, 0, bend=0, rows=500)
    reference = pd.concat([once.assign(z=once.z + k / 1e4, who=range(500)) for k in range(3)])
    incoming = draw(1, 0.5, bend=0, rows=500).assign(who=range(500, 1000))
    report = compare(reference, incoming, model=KNeighborsRegressor(1), group="who")
    assert report.performance.reference > 0.5
    assert report.weights.training_reason == "Your model takes no weights."


def test_a_classifier_gives_its_probabilities_whatever_the_labels_are_called():
    reference = draw(0, 0, bend=0).assign(y=lambda f: np.where(f.y > 0, "up", "down"))
    reference.loc[:99, "y"] = None
    report = compare(reference, draw(1, 0.3), model=LogisticRegression(), metric="roc_auc")
    assert report.performance.reference == pytest.approx(0.94, abs=0.02)


def test_a_batch_that_the_model_cannot_score_blocks():
    incoming = draw(1, 0)
    incoming.loc[0, "x"] = np.nan
    report = compare(draw(0, 0), incoming, model=LinearRegression())
    assert (report.verdict.action, codes(report)) == ("block", ["model_failed"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": None}, "needs target="),
        ({"prediction": "z"}, "not both"),
        ({"task": "classification"}, "is for regression"),
        ({"model": LinearRegression}, "not an instance"),
        ({"model": LinearRegression(n_jobs="many")}, "could not be fitted"),
    ],
)
def test_a_model_that_cannot_be_used_is_a_wrong_call(options, cause):
    options = {"target": "y", "model": LinearRegression()} | options
    with pytest.raises(sg.InputError, match=cause):
        sg.compare(draw(0, 0, rows=200), draw(1, 0, rows=200), **options)


@pytest.mark.parametrize("model", [LinearRegression(), HistGradientBoostingRegressor(max_iter=20)])
def test_a_fifth_of_the_batch_unsupported_gets_no_weights_and_no_word_that_the_model_holds(model):
    incoming = draw(1, 0.3)
    incoming.loc[:399, "z"] += 12
    report = compare(draw(0, 0), incoming, model=model, policy={"max_unsupported": 0.25})
    assert (report.weights.training_weight == 1).all()
    assert report.verdict.action != "pass" and "holds up" not in str(report)
