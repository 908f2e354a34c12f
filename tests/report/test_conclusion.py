"""A backtest's conclusion, on losses whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftguard._core.results.backtest import Backtest
from shiftguard._report.timeline.backtest import conclusion


def said(gate, always, sound=()):
    losses = {"never": tuple(gate), "always": tuple(always), "gate": tuple(gate)}
    periods = tuple(map(str, range(len(gate))))
    return conclusion(Backtest("MAE", periods, (100,) * len(gate), losses, 0, sound))


@pytest.mark.parametrize("periods", [6, 12, 50])
def test_equal_strategies_are_seldom_told_apart(periods):
    losses = np.random.default_rng(0).lognormal(sigma=0.3, size=(500, 2, periods))
    assert np.mean(["%" in said(*pair) for pair in losses]) < 0.085


@given(st.integers(0, 19), st.floats(0, 1e9), st.booleans())
def test_no_single_period_reverses_it(place, loss, hits_the_gate):
    gate, always = np.random.default_rng(0).normal([[1.0], [1.25]], 0.05, size=(2, 20))
    (gate if hits_the_gate else always)[place] = loss
    assert "% better than always retraining and as well as never" in said(gate, always)
    assert "% worse than always" in said(always, gate)


def test_broken_periods_do_not_count_and_too_few_give_no_conclusion():
    gate, always = [1.0] * 8 + [9.0] * 4, [2.0] * 8 + [1.0] * 4
    assert "50% better than always" in said(gate, always, (True,) * 8 + (False,) * 4)
    assert "has 5 sound periods" in said(gate, always, (True,) * 5 + (False,) * 7)
