import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftguard as sg
from shiftguard._core.options import MAX_CLASSES
from tests.labels.worlds import scored_classes


def shares_of(priors):
    return np.array([share.value for share in priors.incoming.values()])


def draw(before, after, seed=0, rows=(1000, 500), **settings):
    rng = np.random.default_rng(seed)
    labels, reference = scored_classes(before, rows[0], rng, **settings)
    return labels, reference, scored_classes(after, rows[1], rng, **settings)[1]


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_the_confusion_matrix_solves_the_cats_and_dogs_example_exactly(as_probabilities):
    truth = ["cat"] * 100 + ["dog"] * 50
    calls = [np.repeat([0, 1, 0, 1], [70, 30, 10, 40]), np.repeat([0, 1], [35, 65])]
    outputs = np.array([[0.8, 0.2], [0.4, 0.6]] if as_probabilities else ["cat", "dog"])
    priors = sg.estimate_priors(truth, *(outputs[side] for side in calls), method="bbse")
    assert shares_of(priors) == pytest.approx([0.3, 0.7], abs=1e-9)
    assert priors.class_weight == pytest.approx({"cat": 0.45, "dog": 2.1}, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["em", "bbse"])
def test_intervals_cover_the_truth_when_the_reference_is_small(method):
    covered, widths = [], []
    for seed in range(150):
        scores = draw([0.7, 0.3], [0.35, 0.65], seed, rows=(200, 1000), separation=1.2)
        share = sg.estimate_priors(*scores, method=method).incoming[1]
        covered.append(share.low <= 0.65 <= share.high)
        widths.append(share.high - share.low)
    assert np.mean(covered) >= 0.92
    assert np.mean(widths) < 0.4


@pytest.mark.slow
def test_unchanged_shares_are_significant_at_the_stated_rate():
    sides = (draw([8, 2, 0.3], [8, 2, 0.3], seed, rows=(600, 100)) for seed in range(300))
    p_values = np.array([sg.estimate_priors(*side, method="bbse").p_value for side in sides])
    assert (p_values < 0.05).mean() <= 0.07


def test_badly_calibrated_scores_of_many_classes_give_accurate_shares():
    rng = np.random.default_rng(1)
    truth, bias = rng.dirichlet(np.ones(22)), rng.lognormal(0, 2, 22)
    labels, *sides = draw(np.ones(22), truth, rows=(2000, 2000), separation=2.5)
    sides = [side**6 * bias / (side**6 @ bias)[:, None] for side in sides]
    errors = {
        method: np.abs(shares_of(sg.estimate_priors(labels, *sides, method=method)) - truth).mean()
        for method in ("em", "bbse")
    }
    assert errors["em"] < min(0.008, errors["bbse"])


def test_rare_classes_are_not_inflated_when_nothing_changed():
    shares = np.array([0.6, 0.3, *[0.01] * 10])
    found = [sg.estimate_priors(*draw(shares, shares, seed, separation=1.0)) for seed in range(4)]
    assert np.mean([shares_of(priors)[2:].sum() for priors in found]) < 0.14


@pytest.mark.parametrize("method", ["em", "bbse"])
def test_a_class_that_vanished_gets_a_share_near_zero(method):
    share = sg.estimate_priors(*draw([1, 1, 1], [1, 1, 0], separation=3), method=method).incoming[2]
    assert share.low == 0 and share.value < 0.015


@pytest.mark.parametrize("method", ["em", "bbse"])
def test_scores_that_know_nothing_are_said_not_to_identify_the_shares(method):
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(2, size=1000), rng.dirichlet([1, 1], 2000)
    for sides in (np.split(scores, 2), np.full((2, 1000, 2), 0.5)):
        priors = sg.estimate_priors(labels, *sides, method=method)
        assert not priors.identifiable
        assert priors.incoming[0].high - priors.incoming[0].low > 0.6


@pytest.mark.parametrize("method", ["em", "bbse"])
def test_three_reference_rows_of_a_class_give_a_wide_interval(method):
    labels, reference, incoming = draw([1, 1, 1], [0.3, 0.3, 0.4], separation=2.5)
    few = (labels != 2) | (np.cumsum(labels == 2) <= 3)
    plenty, scarce = (
        sg.estimate_priors(labels[rows], reference[rows], incoming, method=method).incoming[2]
        for rows in (slice(None), few)
    )
    assert scarce.low <= 0.4 <= scarce.high
    assert scarce.high - scarce.low > 2 * (plenty.high - plenty.low)


def test_frames_are_matched_by_class_name_and_row_order_does_not_matter():
    labels, reference, incoming = draw([3, 2, 1], [1, 2, 3], rows=(300, 200))
    names = np.array(["a", "b", "c"])
    expected = sg.estimate_priors(names[labels], reference, incoming)
    frames = (pd.DataFrame(side, columns=names)[["c", "a", "b"]] for side in (reference, incoming))
    assert sg.estimate_priors(names[labels][::-1], *(f[::-1] for f in frames)) == expected


@pytest.mark.parametrize("names", [[False, True], [0.0, 1.0], [-1, 1], [0.5, 1.5], ["no", "yes"]])
def test_labels_of_any_type_and_one_column_of_probabilities_give_the_same_shares(names):
    labels, reference, incoming = draw([3, 1], [1, 3])
    priors = sg.estimate_priors(np.array(names)[labels], reference[:, 1], incoming[:, 1])
    assert list(priors.incoming) == names
    assert priors.incoming[names[1]].value == pytest.approx(0.75, abs=0.05)


@given(
    classes=st.integers(2, 5),
    rows=st.tuples(st.integers(0, 60), st.integers(1, 60)),
    sharpness=st.sampled_from([0.001, 0.05, 1.0, 1000.0]),
    method=st.sampled_from(["em", "bbse"]),
)
def test_priors_are_finite_shares_inside_their_intervals(classes, rows, sharpness, method):
    rng = np.random.default_rng(rows)
    labels = np.append(np.arange(classes), rng.integers(classes, size=rows[0]))
    sides = (rng.dirichlet(np.full(classes, sharpness), size) for size in (len(labels), rows[1]))
    priors = sg.estimate_priors(labels, *sides, method=method)
    assert shares_of(priors).sum() == pytest.approx(1)
    assert all(0 <= e.low <= e.value <= e.high <= 1 for e in priors.incoming.values())
    assert np.isfinite(list(priors.class_weight.values())).all() and 0 < priors.p_value <= 1


GOOD = np.array([[0.9, 0.1], [0.2, 0.8]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, 1], GOOD, 100 * GOOD), "incoming_proba holds values outside 0 to 1"),
        (([0, 1], GOOD / 2, GOOD), "reference_proba has rows that do not sum to 1"),
        (([0, 1, 1], GOOD, GOOD), "the same rows"),
        (([0, 1], GOOD, GOOD[:0]), "no rows"),
        (([0, 1], GOOD, [[np.nan, 1.0]]), "nulls"),
        (([0, 1], GOOD, [[0.2, 0.3, 0.5]]), "3 columns for 2 classes"),
        (([0, 1], GOOD, pd.DataFrame(GOOD, columns=["x", "y"])), "one column for each class"),
        ((["a", "b"], ["a", "b"], ["c"]), "'c', which is not among"),
        (([1, 1], GOOD, GOOD), "two classes"),
        ((np.eye(2), GOOD, GOOD), "one label per row"),
        ((np.arange(MAX_CLASSES + 1), GOOD, GOOD), "the limit is"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.estimate_priors(*arguments)
