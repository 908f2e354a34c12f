"""A rolling reference, and the backtest of a model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import shiftguard as sg

ROWS = 120


def days(first, count, drift=0.0):
    """A relation that turns a little each day, if it drifts."""
    random = np.random.default_rng(first)
    day = np.repeat(np.arange(first, first + count), ROWS)
    x, z = random.normal(size=(2, len(day)))
    y = x + drift * day * z + random.normal(0, 0.3, len(day))
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"x": x, "z": z, "y": y, "day": dates})


def replay(reference, history, **options):
    return sg.replay(reference, history, time="day", every="D", n_jobs=1, **options)


@pytest.mark.parametrize("window", ["3D", 3 * ROWS])
def test_each_period_is_compared_with_the_window_before_it(window, tmp_path):
    rows = days(0, 9)
    rows[5 * ROWS :].sample(frac=1, random_state=0).to_parquet(
        tmp_path / "h.parquet", row_group_size=50
    )
    reference = rows[: 5 * ROWS].sample(frac=1, random_state=0)
    rolled = replay(reference, tmp_path / "h.parquet", window=window)
    for day, report in enumerate(rolled.reports, start=5):
        before, batch = rows[(day - 3) * ROWS : day * ROWS], rows[day * ROWS : (day + 1) * ROWS]
        assert report.shift == sg.compare(before, batch, time="day", every="D").shift
    assert len(rolled.reports) == 4


def test_a_reference_without_times_stays_until_the_window_has_passed():
    rolled = replay(days(0, 5).drop(columns="day"), days(5, 4), window="2D")
    assert [report.reference_rows // ROWS for report in rolled.reports] == [5, 6, 2, 2]


def test_a_window_never_holds_rows_from_after_its_period():
    rolled = replay(days(0, 6), days(4, 2), window="30D")
    assert "reference rows" in rolled.skipped
    assert rolled.reports[0].reference_rows == 4 * ROWS


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 12}, "12 rows.*'12W'"),
        ({"window": "soon"}, "window='soon'"),
        ({"model": LinearRegression()}, "needs target="),
        ({"model": LinearRegression(), "target": "z"}, "history lacks 'z'"),
    ],
)
def test_a_wrong_window_or_model_names_its_cause(options, cause):
    with pytest.raises(sg.InputError, match=cause):
        replay(days(0, 2), days(2, 2).drop(columns="z"), **options)


def test_each_loss_is_that_of_a_model_trained_on_earlier_rows_only():
    rows = days(0, 9, drift=0.1)
    options = {"target": "y", "window": "3D", "model": LinearRegression()}
    backtest = replay(rows[: 3 * ROWS], rows[3 * ROWS :], **options).backtest

    def loss(trained_until, day):
        train, test = rows[(trained_until - 3) * ROWS :][: 3 * ROWS], rows[day * ROWS :][:ROWS]
        line = LinearRegression().fit(train[["x", "z"]], train["y"])
        return np.abs(line.predict(test[["x", "z"]]) - test["y"]).mean()

    assert backtest.losses["never"] == pytest.approx([loss(3, day) for day in range(3, 9)])
    assert backtest.losses["always"] == pytest.approx([loss(day, day) for day in range(3, 9)])
    assert backtest.totals == pytest.approx(dict(backtest.to_frame()[list(backtest.losses)].mean()))
    assert backtest.totals["gate"] == pytest.approx(backtest.totals["always"], rel=0.03)
    assert (backtest.loss, backtest.blocks) == ("MAE", 0)


@pytest.mark.parametrize("window", [None, "4D"])
def test_a_blocked_batch_stays_out_of_the_gates_training(window):
    history = days(4, 5)
    history.loc[ROWS : 2 * ROWS - 1, "x"] += 500
    result = replay(days(0, 4), history, target="y", window=window, model=LinearRegression())
    assert result.backtest.blocks == 1
    later = result.backtest.to_frame()[2:]
    assert later["gate"].max() < 0.3 < 0.6 < later["always"].min()


def test_a_period_that_cannot_be_scored_is_left_out_of_the_totals():
    history = days(4, 3)
    history.loc[ROWS : 2 * ROWS - 1, "x"] = np.nan
    backtest = replay(days(0, 4), history, target="y", model=LinearRegression()).backtest
    assert [loss is None for loss in backtest.losses["always"]] == [False, True, False]
    assert backtest.totals["always"] == pytest.approx(0.24, abs=0.04)


def test_a_broken_period_does_not_decide_the_totals():
    history = days(6, 4)
    history.loc[ROWS : 2 * ROWS - 1, "x"] += 500
    backtest = replay(
        days(0, 6), history, target="y", window="6D", model=LinearRegression()
    ).backtest
    assert backtest.sound == (True, False, True, True)
    assert backtest.totals["gate"] < 0.3 < backtest.totals["always"] < 1


def test_the_backtest_gives_the_verdicts_and_references_of_a_gate(tmp_path):
    rows = days(0, 13)
    rows.loc[8 * ROWS : 11 * ROWS - 1 : 10, "x"] = -9999
    options = {"target": "y", "window": "7D", "model": LinearRegression()}
    replayed = replay(rows[: 8 * ROWS], rows[8 * ROWS :], **options)
    gate = sg.Gate(tmp_path, time="day", every="D", n_jobs=1, **options)
    for period, report in zip(replayed.periods, replayed.reports, strict=True):
        checked = gate.check(rows, period)
        assert checked.reference_rows == report.reference_rows
        assert checked.verdict.reasons == report.verdict.reasons
    assert replayed.backtest.blocks == 3
