import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from shiftguard import InputError, compare
from shiftguard._retraining import adjust_probabilities


def posterior(x, priors):
    joint = norm.pdf(x[:, None], loc=[-1, 0, 2]) * priors
    return joint / joint.sum(axis=1, keepdims=True)


shares = st.lists(st.floats(0.01, 1), min_size=3, max_size=3).map(lambda p: np.divide(p, sum(p)))


@given(shares, shares)
def test_the_old_posterior_becomes_the_exact_new_one(old, new):
    x = np.linspace(-3, 3, 13)
    adjusted = adjust_probabilities(posterior(x, old), dict(zip("abc", new / old, strict=True)))
    np.testing.assert_allclose(adjusted, posterior(x, new))


def test_a_frame_is_matched_by_class_name_even_after_json_and_is_not_changed():
    proba = pd.DataFrame({1: [0.5], 0: [0.5]}, index=["row"])
    adjusted = adjust_probabilities(proba, {"0": 1.0, "1": 3.0})
    pd.testing.assert_frame_equal(adjusted, pd.DataFrame({1: [0.75], 0: [0.25]}, index=["row"]))
    assert proba.loc["row", 1] == 0.5


def test_a_row_sure_of_a_vanished_class_stays_finite():
    assert adjust_probabilities([[1, 0], [0.5, 0.5]], {0: 0, 1: 2}).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("proba", "priors", "cause"),
    [
        ([[0.5, 0.5]], None, "target="),
        ([0.5, 0.5], {0: 1, 1: 1}, "needs 2 columns"),
        ([[2, 3]], {0: 1, 1: 1}, "summing to 1"),
        ([[np.nan, 1]], {0: 1, 1: 1}, "summing to 1"),
        ([[0.5, 0.5]], {0: -1, 1: 1}, "not negative"),
        (pd.DataFrame({"p0": [0.5], "p1": [0.5]}), {0: 1, 1: 1}, "no class 'p0'"),
    ],
)
def test_wrong_input_names_its_cause(proba, priors, cause):
    with pytest.raises(InputError, match=cause):
        adjust_probabilities(proba, priors)


def test_priors_that_say_nothing_are_refused_and_their_class_weights_change_nothing():
    """Nine tenths of the batch lie where the reference has no rows, so may be of any class."""
    random = np.random.default_rng(0)
    reference, batch = (
        pd.DataFrame(random.normal(size=(600, 2)), columns=["a", "b"]) for _ in "12"
    )
    reference["y"] = reference.a + random.normal(0, 0.5, 600) > 0
    near = compare(reference, batch, target="y").priors
    far = compare(reference, batch.assign(b=batch.b + 20 * (batch.index >= 60)), target="y").priors
    assert near.identifiable and not far.identifiable
    assert set(far.class_weight.values()) == {1}
    assert adjust_probabilities([[0.5, 0.5]], near).shape == (1, 2)
    with pytest.raises(InputError, match="not identifiable"):
        adjust_probabilities([[0.5, 0.5]], far)


def test_classes_that_json_turned_into_text_are_never_matched_to_the_wrong_columns():
    class_weight = json.loads(json.dumps({label: label + 1.0 for label in range(12)}))
    proba = np.full((1, 12), 1 / 12)
    with pytest.raises(InputError, match="one order as text and in another as numbers"):
        adjust_probabilities(proba, class_weight)
    adjusted = adjust_probabilities(proba, class_weight, classes=np.arange(12))
    assert np.allclose(adjusted, np.arange(1, 13) / 78)

    flags = json.loads(json.dumps({False: 0.5, True: 1.5}))
    for classes in (None, np.array([False, True])):
        assert adjust_probabilities([[0.5, 0.5]], flags, classes=classes).tolist() == [[0.25, 0.75]]
