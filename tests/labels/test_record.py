"""With `time=`, the advice follows what has worked in the table's own past periods."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression

import shiftguard as sg
from shiftguard._labels.past.record import SHARE, TrackRecord

WEEKS, ROWS = 16, 250


def weekly(seed, rows=ROWS):
    """A generator, each row's week, and a frame of two features and the day."""
    rng, week = np.random.default_rng(seed), np.repeat(np.arange(WEEKS + 1), rows)
    frame = pd.DataFrame(rng.normal(size=(len(week), 2)), columns=["a", "b"])
    days = pd.to_timedelta(7 * week + np.arange(len(week)) % 7, "D")
    return rng, week, frame.assign(day=pd.Timestamp("2024-01-01") + days)


def compare(frame, week, *, labelled=False, **options):
    batch = frame[week == WEEKS]
    batch = batch if labelled else batch.drop(columns="y")
    return sg.compare(frame[week < WEEKS], batch, target="y", time="day", **options)


def seasonal(seed, bend):
    """`a` swings with the season. With a bend, a line is too simple for the data."""
    rng, week, frame = weekly(seed)
    frame["a"] += np.cos(week * np.pi / 4)
    return frame.assign(y=frame.a + bend * frame.a**2 + rng.normal(0, 0.5, len(week))), week


def outbreak(seed, share, rows=ROWS):
    rng, week, frame = weekly(seed, rows)
    frame["y"] = rng.random(len(week)) < np.where(week == WEEKS, share, 0.2)
    return frame.assign(a=frame.a + 2.5 * frame.y), week


@pytest.mark.parametrize("seed", range(2))
def test_weights_are_advised_where_they_helped_in_past_periods(seed):
    frame, week = seasonal(seed, bend=1)
    weights = compare(frame, week).weights
    assert weights.record.improved >= 8 and weights.record.mean_gain > 0.03
    assert f"In {weights.record.periods} past periods" in weights.training_reason
    before, batch = frame[week < WEEKS], frame[week == WEEKS]
    trained, plain = (
        np.abs(LinearRegression().fit(before[["a"]], before.y, w).predict(batch[["a"]]) - batch.y)
        for w in (weights.training_weight, None)
    )
    assert trained.mean() < 0.95 * plain.mean()
    assert weights.for_rows(batch, weights="training").between(0.1, 20).all()


@pytest.mark.parametrize("labelled", [False, True])
def test_with_no_gain_in_the_past_every_row_weighs_exactly_the_same(labelled):
    frame, week = seasonal(0, bend=0)
    weights = compare(frame, week, labelled=labelled).weights
    assert weights.sample_weight.std() > 0.3 and "no clear gain" in weights.training_reason
    assert (weights.for_rows(frame, weights="training") == 1).all()


@pytest.mark.parametrize(("bend", "helps"), [(1, True), (0, False)])
def test_the_record_is_that_of_the_users_model(bend, helps):
    weights = compare(*seasonal(0, bend), model=LinearRegression()).weights
    assert weights.helps_model is helps and (weights.training_strength > 0) is helps
    assert "loss of your model" in weights.training_reason and weights.record.periods == 8


@pytest.mark.parametrize("bend", [0, 1])
def test_a_shift_unlike_any_in_the_past_is_a_reweight_that_promises_no_more_than_it_gives(bend):
    rng, week, frame = weekly(0, rows=400)
    frame["a"] += 0.8 * (week == WEEKS)
    frame["y"] = frame.a + bend * frame.a**2 + rng.normal(0, 0.5, len(week))
    report = compare(frame, week, assume="covariate")
    assert report.verdict.action == "reweight"
    assert (report.weights.training_strength > 0) == bool(bend)
    assert ("changes nothing" in report.verdict.next_step) != bool(bend)
    assert bend or not report.warnings


def test_an_outbreak_comes_through_a_steady_past():
    errors = []
    for seed in range(3):
        frame, week = outbreak(seed, 0.5)
        report = compare(frame, week)
        assert (report.verdict.action, report.weights.basis) == ("reweight", "label")
        errors.append(abs(report.priors.incoming[True].value - frame.y[week == WEEKS].mean()))
    assert np.mean(errors) < 0.05


def test_an_outbreak_that_the_record_doubts_is_still_inside_the_interval():
    """The features say so little that the estimate is no news, but the shares clearly moved."""
    covered = []
    for seed in range(12):
        rng, week, frame = weekly(seed)
        frame["y"] = rng.random(len(week)) < np.where(week == WEEKS, 0.55, 0.2)
        report = compare(frame.assign(a=frame.a + 0.6 * frame.y), week)
        if report.kind == "label" and report.priors.method == "covariate":
            share = report.priors.incoming[True]
            covered.append(share.low <= frame.y[week == WEEKS].mean() <= share.high)
    assert covered and all(covered)


def test_label_weights_stop_at_the_near_end_of_the_interval():
    frame, week = outbreak(0, 0.6, rows=60)
    reference = frame[week < WEEKS]
    for options in ({"time": "day"}, {"ignore": "day"}):
        batch = frame[week == WEEKS].drop(columns="y")
        report = sg.compare(reference, batch, target="y", assume="label", **options)
        trained = np.average(reference.y, weights=report.weights.training_weight)
        assert reference.y.mean() + 0.05 < trained < report.priors.incoming[True].low + 0.01


def test_a_class_that_a_small_batch_happens_to_lack_is_still_trained_on():
    frame, week = outbreak(0, 0.0, rows=100)
    weights = compare(frame, week, labelled=True, assume="label").weights
    assert weights.sample_weight.min() == 0 < weights.training_weight.min()


def test_a_move_that_never_came_true_is_not_foreseen_again():
    """Each week has its own level of `a`, and only a row's place within its week counts."""
    errors = []
    for seed in range(4):
        rng, week, frame = weekly(seed)
        frame["y"] = rng.random(len(week)) < expit(2 * frame.a)
        frame["a"] += 0.5 * (-1) ** week
        priors, truth = compare(frame, week).priors, frame.y[week == WEEKS].mean()
        assert priors.trust < 0.5
        errors.append([priors.incoming[True].value - truth, priors.reference[True] - truth])
    ours, no_change = np.abs(errors).mean(axis=0)
    assert ours < no_change + 0.01


def test_intervals_cover_at_a_useful_width_and_follow_the_batchs_size():
    rng, covered, widths, errors = np.random.default_rng(0), [], [], []
    before = np.full((13, 1), 0.4)
    for _ in range(400):
        estimated = before + rng.normal(0, 0.1, before.shape)
        actual = estimated + rng.normal(0, 0.03, before.shape)
        record = TrackRecord(before, estimated, actual[:-1], np.full((13, 1), 0.02**2), SHARE)
        value = 0.4 + record.trust * (estimated[-1] - 0.4)
        low, high = record.interval(value)
        covered.append(low <= actual[-1] <= high)
        widths.append(high - low)
        errors.append(abs(value - actual[-1]))
    assert np.mean(covered) > 0.86 and np.mean(widths) < 6 * np.mean(errors)
    record.chance[-1] = 0.1**2
    assert np.ptp(record.interval(value)) > 2 * np.mean(widths)


@pytest.mark.parametrize("is_needed", [False, True])
def test_a_column_that_only_follows_the_date_is_named_and_a_needed_season_is_not(is_needed):
    rng, week, frame = weekly(0)
    frame["age"] = week / 3 + rng.normal(size=len(week))
    frame["y"] = frame.a + is_needed * frame.age + rng.normal(size=len(week))
    report = compare(frame, week)
    assert report.weights.date_columns == (() if is_needed else ("age",))
    assert any("`age` only follows the date" in text for text in report.warnings) != is_needed
    assert (abs(report.weights.sample_weight.corr(frame.age)) > 0.3) == is_needed
    assert sg.Report.from_dict(report.to_dict()).weights.date_columns == report.weights.date_columns


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["accuracy", "f1", "roc_auc", "mae", "rmse"])
def test_gaps_late_labels_and_infinite_values_leave_the_record_standing(metric):
    frame, week = seasonal(0, bend=1) if metric in ("mae", "rmse") else outbreak(0, 0.2)
    frame["y"] = frame.y.astype(float).mask(np.isin(week, [WEEKS - 2, WEEKS - 1]))
    frame.loc[::97, "b"] = np.inf
    is_kept = ~np.isin(week, [6, 9])
    report = compare(frame[is_kept], week[is_kept], labelled=True, metric=metric)
    expected = report.performance.expected
    assert report.performance.past_periods == 8
    assert 0 < expected.low < expected.value < expected.high < np.inf
    if metric in ("mae", "rmse"):
        assert "class " not in report.kind_evidence and "classes" not in report.kind_evidence
