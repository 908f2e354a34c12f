"""A backtest's conclusion, on losses whose truth is known."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftguard._core.results.backtest import Backtest
from shiftguard._report.timeline.backtest import conclusion

#: A difference that is stated with no doubt.
SURE = r"% (better|worse) than (always retraining|it)\."


def said(gate, always, sound=()):
    losses = {"never": tuple(gate), "always": tuple(always), "gate": tuple(gate)}
    periods = tuple(map(str, range(len(gate))))
    return conclusion(Backtest("MAE", periods, (100,) * len(gate), losses, 0, sound), periods)


@pytest.mark.parametrize("periods", [6, 12, 50])
def test_equal_strategies_are_seldom_told_apart(periods):
    losses = np.random.default_rng(0).lognormal(sigma=0.3, size=(500, 2, periods))
    assert np.mean([bool(re.search(SURE, said(*pair))) for pair in losses]) < 0.085


@given(st.integers(0, 19), st.floats(0, 1e9), st.booleans())
def test_no_single_period_reverses_it(place, loss, hits_the_gate):
    gate, always = np.random.default_rng(0).normal([[1.0], [1.25]], 0.05, size=(2, 20))
    (gate if hits_the_gate else always)[place] = loss
    for first, second, way in ((gate, always, "better"), (always, gate, "worse")):
        assert {found[0] for found in re.findall(SURE, said(first, second))} <= {way}


@given(st.lists(st.tuples(st.floats(0.1, 1e4), st.floats(0.1, 1e4)), min_size=6, max_size=12))
def test_the_sentence_gives_the_gain_that_the_table_shows(losses):
    gate, always = np.transpose(losses)
    gain = 1 - gate.mean() / always.mean()
    found = re.match(r"Obeying the gate did (?:over )?([\d.]+)% (\w+) than al", said(gate, always))
    stated = float(found[1]) / 100 * (1 if found[2] == "better" else -1) if found else 0
    assert stated == pytest.approx(gain, abs=0.0051)


def test_a_gain_that_one_period_made_is_given_with_that_period():
    gate, always = np.random.default_rng(0).normal(145, 1, size=(2, 12))
    always[7] = 3100
    words = "63% better than always retraining, but one period made most of that: 7."
    assert words in said(gate, always)


def test_broken_periods_do_not_count_and_too_few_give_no_conclusion():
    gate, always = [1.0] * 8 + [9.0] * 4, [2.0] * 8 + [1.0] * 4
    assert "50% better than always" in said(gate, always, (True,) * 8 + (False,) * 4)
    assert "has 5 sound periods" in said(gate, always, (True,) * 5 + (False,) * 7)
