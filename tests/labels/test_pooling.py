"""Periods with too few labels to show a loss alone show it together, and seldom cry wolf."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._labels.past.pooling import clearest_pool

OPTIONS = {"time": "day", "target": "y", "prediction": "call"}


def scoring_table(accuracies, seed=0, rows=60):
    """A model's calls, a day for each accuracy. Its mistakes have nothing to do with `x`."""
    random = np.random.default_rng(seed)
    accuracy = np.repeat(accuracies, rows)
    x = random.normal(size=len(accuracy))
    days = pd.date_range("2025-01-01", periods=len(accuracies)).repeat(rows)
    is_right = random.random(len(x)) < accuracy
    return pd.DataFrame({"day": days, "x": x, "call": x > 0, "y": (x > 0) == is_right})


def check_last_day(table, **options):
    is_last = table.day == table.day.max()
    return sg.compare(table[~is_last], table[is_last], **OPTIONS, **options)


def lasting(report):
    return [reason for reason in report.verdict.reasons if reason.code == "lasting_loss"]


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_a_lasting_loss_calls_for_an_update_that_names_its_periods(metric):
    table = scoring_table([0.9] * 30 + [0.7] * 6, rows=100)
    report = check_last_day(table, metric=metric)
    pooled, (reason,) = report.performance.pooled, lasting(report)
    assert report.verdict.action == "update"
    assert (pooled.periods, pooled.since, pooled.labelled_rows) == (6, "2025-01-31", 600)
    assert "6 periods from 2025-01-31" in reason.message
    if metric == "accuracy":
        assert pooled.observed == pytest.approx((table.call == table.y)[-600:].mean())
    assert sg.Report.from_dict(report.to_dict()).performance.pooled == pooled
    assert sg.Policy(max_expected_loss=0.4).decide(report).reasons[0].code != "lasting_loss"


def test_a_dozen_labels_a_day_add_up():
    table = scoring_table([0.95] * 40 + [0.4] * 10)
    report = check_last_day(table.assign(y=table.y.astype(float).where(table.index % 5 == 0)))
    assert report.performance.observed is None and lasting(report)


@pytest.mark.parametrize(
    "accuracies",
    [[0.9] * 36, [0.9] * 28 + [0.65] * 6 + [0.9] * 2, [0.9] * 32 + [0.3] + [0.9] * 3],
    ids=["steady", "mended", "one bad day"],
)
def test_a_model_that_is_as_good_as_before_is_left_alone(accuracies):
    assert not lasting(check_last_day(scoring_table(accuracies, rows=100)))


def rate_of_alarms(loss, luck, lasts=0.0, rows=150, trials=300):
    """Over 56 days at an error of 20%, of which the last seven have the further `loss`."""
    random, alarms = np.random.default_rng(0), 0
    for _ in range(trials):
        levels = random.normal(0, luck, 56)
        for day in range(1, 56):
            levels[day] = lasts * levels[day - 1] + (1 - lasts**2) ** 0.5 * levels[day]
        errors = random.binomial(rows, (0.2 + levels + loss * (np.arange(56) < 7)).clip(0, 1))
        mean = errors.mean() / rows
        by_chance = errors * (1 - mean) ** 2 + (rows - errors) * mean**2
        size, p_value = clearest_pool(errors.astype(float), np.full(56, float(rows)), by_chance)
        alarms += size > 1 and p_value < 0.01
    return alarms / trials


@pytest.mark.parametrize(
    ("luck", "lasts", "rows"), [(0, 0, 150), (0, 0, 10), (0.04, 0, 150), (0.04, 0.6, 150)]
)
def test_false_alarms_keep_to_alpha_where_days_have_luck_of_their_own(luck, lasts, rows):
    assert rate_of_alarms(0, luck, lasts, rows) <= 0.02


def test_ten_points_show_after_a_week_of_150_rows():
    assert rate_of_alarms(0.1, luck=0.01) > 0.8
