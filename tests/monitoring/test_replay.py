import numpy as np
import pandas as pd
import pytest

import shiftguard as sg

ROWS = 150


def weather(seed, season=None, rows=ROWS):
    """One period at a point of the seasonal cycle, or rows from all of it."""
    rng = np.random.default_rng(seed)
    phase = rng.uniform(0, 2 * np.pi, rows) if season is None else season
    low = 10 + 10 * np.sin(phase) + rng.normal(0, 3, rows)
    return pd.DataFrame(
        {
            "low": low.round(1),
            "high": (low + rng.normal(7, 1.5, rows)).round(1),
            "wind": rng.gamma(4, 2, rows).round(1),
            "sky": rng.choice(["clear", "cloud", "rain"], rows),
        }
    )


def dated(periods):
    days = pd.date_range("2024-01-01", periods=len(periods))
    return pd.concat([rows.assign(day=day) for rows, day in zip(periods, days, strict=True)])


def daily(periods, **options):
    return sg.replay(REFERENCE, dated(periods), time="day", every="D", n_jobs=1, **options)


REFERENCE = weather(0, rows=1200)
SEASONS = [weather(1 + day, season=day) for day in range(14)]


@pytest.fixture(scope="module")
def seasonal():
    return daily(SEASONS)


def test_each_report_is_that_of_comparing_the_period(seasonal):
    alone = sg.compare(REFERENCE, SEASONS[3])
    assert seasonal.periods[3] == "2024-01-04"
    assert seasonal.reports[3].shift == alone.shift
    frame = seasonal.to_frame()
    assert frame["period"].tolist() == list(seasonal.periods)
    assert frame.loc[3, ["rows", "auc"]].tolist() == [ROWS, alone.shift.auc.value]


def test_seasons_are_neither_a_break_nor_drift(seasonal):
    assert seasonal.to_frame()["auc"].max() > 0.75
    assert (seasonal.trend.kind, seasonal.trend.period) == ("stable", None)


def test_a_change_of_units_is_a_sudden_break_at_its_period_in_its_column():
    replay = daily(SEASONS[:8] + [p.assign(wind=p["wind"] * 3.6) for p in SEASONS[8:]])
    assert (replay.trend.kind, replay.trend.period) == ("sudden", "2024-01-09")
    assert replay.trend.columns[0] == "wind"
    with pytest.warns(UserWarning, match="both sides of that break"):
        replay.suggest_policy()
    policy = replay.suggest_policy(exclude=replay.periods[8:])
    blocked = [policy.decide(report).action == "block" for report in replay.reports]
    assert blocked == [False] * 8 + [True] * 6


def test_a_creeping_column_is_gradual_drift():
    trend = daily([p.assign(wind=p["wind"] + day / 2) for day, p in enumerate(SEASONS)]).trend
    assert trend.kind == "gradual"
    assert "wind" in trend.columns


def test_a_column_that_goes_null_for_good_is_a_sudden_break():
    trend = daily(SEASONS[:5] + [p.assign(wind=np.nan) for p in SEASONS[5:]]).trend
    assert (trend.kind, trend.period, trend.columns) == ("sudden", "2024-01-06", ("wind",))


def test_a_suggested_policy_passes_later_seasons(seasonal, tmp_path):
    seasonal.suggest_policy().save(tmp_path / "policy.json")
    later = daily(
        [weather(day, season=day) for day in range(20, 30)], policy=tmp_path / "policy.json"
    )
    assert (later.to_frame()["action"] == "pass").sum() >= 9
    assert sum(sg.Policy().decide(report).action == "pass" for report in later.reports) <= 2


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(lambda p: p.assign(low=p["low"] * 1.8 + 32), id="fahrenheit"),
        pytest.param(lambda p: p.assign(wind=p["wind"] * 1.151), id="knots to miles"),
        pytest.param(lambda p: p.assign(low=p["high"], high=p["low"]), id="swapped"),
        pytest.param(lambda p: p.assign(wind=p["wind"].mask(p.index < 45)), id="30% null"),
        pytest.param(lambda p: p.assign(sky=p["sky"].str.upper()), id="recoded"),
    ],
)
def test_a_suggested_policy_blocks_faults_in_any_season(seasonal, fault):
    policy = seasonal.suggest_policy()
    for season in (0.0, 1.5, 4.5):
        report = sg.compare(REFERENCE, fault(weather(99, season)), policy=policy, n_jobs=1)
        assert report.verdict.action == "block"


def test_a_policy_from_steady_batches_passes_later_ones_however_many_columns_are_alike():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 30)))
    replay = sg.replay(rows[:1000], rows[1000:], every=100, n_jobs=1)
    policy = replay.suggest_policy(exclude=replay.periods[8:])
    assert sum(policy.decide(report).action == "pass" for report in replay.reports[8:]) >= 11
    assert policy.max_auc < 0.7
    assert policy.max_unsupported < 0.1


def test_one_faulty_period_in_the_history_does_not_widen_the_limits():
    periods = [*SEASONS[:4], SEASONS[4].assign(wind=SEASONS[4]["wind"] * 1000), *SEASONS[5:]]
    replay = daily(periods)
    policy = replay.suggest_policy()
    assert [n for n, r in enumerate(replay.reports) if policy.decide(r).action == "block"] == [4]


def test_too_few_periods_are_skipped_with_the_reason_and_a_short_one_does_not_count():
    replay = daily([*SEASONS[:5], SEASONS[5][:60]])
    assert len(replay.reports) == 6
    assert replay.trend is None
    assert "at least 10 full periods" in replay.skipped["trend"]
    with pytest.raises(sg.InputError, match="this has 5") as error:
        replay.suggest_policy()
    assert str(error.value) == replay.skipped["policy"]


def test_batches_under_the_default_size_get_a_limit_that_lets_them_through():
    replay = sg.replay(REFERENCE, weather(5, rows=240), every=30)
    assert set(replay.to_frame()["action"]) == {"block"}
    policy = replay.suggest_policy()
    assert {policy.decide(report).action for report in replay.reports} == {"pass"}


def test_files_in_any_row_order_give_the_same_periods_and_inputs_stay_as_they_were(tmp_path):
    history = dated(SEASONS[:2]).sample(frac=1, random_state=0)
    before, steps = history.copy(), []
    history.to_csv(tmp_path / "history.csv", index=False)
    REFERENCE.to_parquet(tmp_path / "reference.parquet")
    files = tmp_path / "reference.parquet", tmp_path / "history.csv"
    from_files = sg.replay(*files, time="day", every="1D", progress=steps.append)
    from_frames = sg.replay(REFERENCE, history, time="day", every=ROWS)
    assert [r.shift.auc for r in from_files.reports] == [r.shift.auc for r in from_frames.reports]
    assert steps == ["period 1 of 2: 2024-01-01", "period 2 of 2: 2024-01-02"]
    pd.testing.assert_frame_equal(history, before)


def test_compare_options_reach_each_period():
    report = daily(SEASONS[:1], target="sky", ignore="wind").reports[0]
    assert set(report.shift.importances) == {"low", "high"}
    assert set(report.priors.reference) == {"clear", "cloud", "rain"}


def test_recorded_runs_give_the_same_trend_and_policy(seasonal, tmp_path):
    for period, report in zip(seasonal.periods, seasonal.reports, strict=True):
        sg.record_run(tmp_path, report, run_id=f"run {period}", time=period)
    stored = sg.Replay.from_history(tmp_path)
    assert (stored.periods, stored.trend) == (seasonal.periods, seasonal.trend)
    assert stored.suggest_policy() == seasonal.suggest_policy()
    assert "2024-01-14" in stored.to_html()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time": "date"}, "time='date' must name"),
        ({}, "time=None must name"),
        ({"time": "day", "traget": "sky"}, "no option `traget`"),
        ({"time": "day", "target": "skye"}, "skye"),
    ],
)
def test_a_wrong_call_names_its_cause(options, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.replay(REFERENCE, dated(SEASONS[:2]), every="D", **options)


def test_excluding_a_period_that_does_not_exist_is_refused(seasonal):
    with pytest.raises(sg.InputError, match="`2023-01-01`"):
        seasonal.suggest_policy(exclude=["2023-01-01"])


@pytest.mark.filterwarnings("ignore:Ordinary periods")
def test_a_policy_from_one_season_allows_for_the_others_that_a_dated_reference_holds():
    year = [weather(day, season=day / 2) for day in range(13)]
    table = dated(year + [weather(50 + day, season=1.5) for day in range(8)])
    is_late = table["day"] >= "2024-01-14"
    policy = sg.replay(table[~is_late], table[is_late], time="day", every="D").suggest_policy()
    reference, winter = pd.concat(year), weather(99, season=4.7)
    assert sg.compare(reference, winter, policy=policy).holds()
    assert not sg.compare(reference, winter.assign(high=winter.high * 100), policy=policy).holds()
