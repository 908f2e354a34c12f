"""The learner's rate of false alarms, on statistics that hold no fault."""

import numpy as np
import pytest

from shiftguard._checks.learner import Family, Learner
from shiftguard._table.time.rhythms import Rhythms
from tests.batches import most_by_chance

NOISE = {
    "normal": lambda rng, size: rng.normal(size=size),
    "t(3)": lambda rng, size: rng.standard_t(3, size),
    "lognormal": lambda rng, size: rng.lognormal(size=size),
}


def last_scores(values):
    """Periods by statistics. Each statistic is a family, as the columns of one check are."""
    families = [Family(each[:, None], 0.0, 1e-6) for each in values.T]
    learner = Learner(Rhythms.of_sequence(len(values) - 1), families, trusts_past=True)
    for period in range(len(values)):
        scores = learner.judge(period).scores
        learner.set_aside(period, scores > 1)
    return scores


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "rate"), [("normal", 0.01), ("t(3)", 0.05), ("lognormal", 0.05)])
def test_ten_statistics_with_26_past_periods_alarm_no_more_often_than_stated(noise, rate):
    runs, rng = 300, np.random.default_rng(0)
    alarms = sum(last_scores(NOISE[noise](rng, (27, 10))).max() > 1 for _ in range(runs))
    assert alarms <= most_by_chance(runs, rate)


def test_a_period_far_out_is_found_after_an_earlier_one_that_was_farther():
    for seed in range(10):
        values = np.random.default_rng(seed).normal(size=(27, 10))
        values[12, 0], values[-1, 0] = 40, 12
        assert last_scores(values)[0] > 1
