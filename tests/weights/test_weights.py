import numpy as np
import pandas as pd
import pytest
from scipy.stats import genpareto
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import shiftguard as sg
from shiftguard._shift.weights.weights import tail_index
from tests.batches import pair, tilted

RATIOS = {
    "tilt": lambda f: np.exp(f.age / 30),
    "step": lambda f: 1 + 2 * (f.income > 25_000),
    "bump": lambda f: 1 + 3 * np.exp(-2 * (f.score - 0.5) ** 2),
    "category": lambda f: f.channel.map({"web": 1.0, "store": 2.0, "phone": 4.0}),
    "nulls": lambda f: 1 + 5 * f.tenure.isna(),
    "interaction": lambda f: np.exp(np.tanh(f.score) * (f.age - 48) / 20),
}


def distance(weights, truth):
    return np.abs(weights.sample_weight.to_numpy() - truth).mean()


@pytest.mark.parametrize("shape", RATIOS)
def test_weights_recover_a_known_ratio(shape):
    cases = [tilted(2000, seed, RATIOS[shape]) for seed in range(4)]
    found = [sg.estimate_weights(reference, incoming) for reference, incoming, _ in cases]
    error = np.mean([distance(w, case[2]) for w, case in zip(found, cases, strict=True)])
    assert error < 0.3 * np.abs(cases[0][2] - 1).mean()
    assert max(weights.residual_auc for weights in found) < 0.55


@pytest.mark.slow
def test_a_clear_shift_in_hundreds_of_columns_is_mostly_corrected():
    rng = np.random.default_rng(0)
    reference, incoming = (pd.DataFrame(rng.normal(mean, size=(5000, 200))) for mean in (0, 0.08))
    log_weights = np.log(sg.estimate_weights(reference, incoming).sample_weight)
    assert np.corrcoef(log_weights, reference.sum(axis=1))[0, 1] > 0.85


def test_with_no_shift_weights_are_all_but_one():
    assert np.mean([distance(sg.estimate_weights(*pair(2000, s)), 1) for s in range(20)]) < 0.01


@pytest.mark.parametrize(
    "classifier",
    ["logistic", "trees", LinearSVC(), RandomForestClassifier(30, min_samples_leaf=50)],
)
def test_any_classifier_can_be_chosen_and_is_repeatable(classifier):
    reference, incoming, truth = tilted(1500, 0, RATIOS["tilt"])
    first, again = (sg.estimate_weights(reference, incoming, classifier=classifier) for _ in "12")
    assert distance(first, truth) < 0.6 * np.abs(truth - 1).mean()
    assert first.sample_weight.equals(again.sample_weight)
    assert not hasattr(classifier, "classes_")


def test_the_residual_auc_shows_what_a_linear_classifier_missed():
    reference, incoming, _ = tilted(2000, 0, lambda f: 1 + 4 * (f.score.abs() < 0.5))
    assert sg.estimate_weights(reference, incoming, classifier="logistic").residual_auc > 0.62


def test_a_classifier_that_cannot_fit_is_a_wrong_call():
    with pytest.raises(sg.InputError, match="could not be fitted"):
        sg.estimate_weights(*pair(200, 0), classifier=LogisticRegression(C=-1))


def test_extreme_ratios_are_clipped_and_the_diagnostics_say_so():
    reference, incoming = pair(1000, 0)
    weights = sg.estimate_weights(reference, incoming.assign(score=incoming.score + 3))
    values = weights.sample_weight
    assert weights.clipped_fraction == pytest.approx((values == values.max()).mean())
    assert weights.effective_sample_size == pytest.approx(values.sum() ** 2 / (values**2).sum())
    assert weights.effective_sample_size < 100


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_tail_index_recovers_a_known_pareto_shape(shape):
    fitted = [tail_index(genpareto(shape).rvs(5000, random_state=seed)) for seed in range(20)]
    assert np.mean(fitted) == pytest.approx(shape, abs=0.08)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(6))
def test_weights_that_leave_a_fold_without_reference_rows_still_give_a_report(seed):
    """Every incoming label is of one rare class, so only its few reference rows have weight."""
    random = np.random.default_rng(seed)
    reference = pd.DataFrame({"x": random.normal(size=200), "y": np.arange(200) < 2})
    batch = pd.DataFrame({"x": random.normal(size=100), "y": True})
    report = sg.compare(reference, batch, target="y", assume="label", seed=seed)
    assert report.weights.effective_sample_size == pytest.approx(2)


def test_a_small_batch_against_a_large_reference_gets_accurate_weights_for_every_row():
    random = np.random.default_rng(0)
    reference = pd.DataFrame(random.normal(size=(60_000, 2)), columns=["a", "b"])
    batch = pd.DataFrame(random.normal([0.5, 0], size=(400, 2)), columns=["a", "b"])
    found = sg.estimate_weights(reference, batch).sample_weight
    assert np.abs(found - np.exp(reference.a / 2 - 1 / 8)).mean() < 0.15
