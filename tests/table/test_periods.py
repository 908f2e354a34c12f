from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftguard import InputError
from shiftguard._core.durations import parse_every
from shiftguard._table.time.periods import Grid, split

DAYS = pd.Series(pd.date_range("2024-01-03 06:00", periods=100, freq="D"))


def cut(times, every):
    periods, skipped = split(pd.DataFrame({"t": times}), "t", parse_every(every))
    return {label: rows.tolist() for label, rows in periods.items()}, skipped


@pytest.mark.parametrize(
    ("every", "labels", "first_rows"),
    [
        ("7D", ["2024-01-03", "2024-01-10"], 7),
        ("7 days", ["2024-01-03", "2024-01-10"], 7),
        (timedelta(days=7), ["2024-01-03", "2024-01-10"], 7),
        ("36h", ["2024-01-03 00:00:00", "2024-01-04 12:00:00"], 2),
        ("W", ["2024-01-01", "2024-01-08"], 5),
        ("2w", ["2024-01-01", "2024-01-15"], 12),
        ("M", ["2024-01-01", "2024-02-01"], 29),
        ("1MS", ["2024-01-01", "2024-02-01"], 29),
        ("Q", ["2024-01-01", "2024-04-01"], 89),
        (90, ["rows 1-90", "rows 91-100"], 90),
        ("90", ["rows 1-90", "rows 91-100"], 90),
        (np.int64(90), ["rows 1-90", "rows 91-100"], 90),
    ],
)
def test_periods_start_where_every_says(every, labels, first_rows):
    periods, _ = cut(DAYS, every)
    assert list(periods)[:2] == labels
    assert periods[labels[0]] == list(range(first_rows))


def test_quarters_follow_the_calendar_wherever_the_history_starts():
    periods, skipped = cut(pd.to_datetime(["2024-05-20", "2024-06-30", "2024-07-01"]), "Q")
    assert periods == {"2024-04-01": [0, 1], "2024-07-01": [2]}
    assert not skipped


@given(
    st.lists(st.integers(0, 10**8), min_size=1, max_size=60),
    st.sampled_from([1, 7, "3D", "5h", "W", "M", "Y"]),
)
def test_every_row_is_in_one_period_and_periods_are_in_order(seconds, every):
    periods, _ = cut(pd.to_datetime(seconds, unit="s"), every)
    rows = [row for positions in periods.values() for row in positions]
    assert sorted(rows) == list(range(len(seconds)))
    assert [seconds[row] for row in rows] == sorted(seconds)


@pytest.mark.parametrize(
    "spell",
    [
        lambda days: days.astype(str),
        lambda days: days.dt.date,
        lambda days: days.dt.to_period("D"),
        lambda days: days.astype("category"),
        lambda days: days.astype(str).astype("category"),
        lambda days: days.astype("timestamp[us][pyarrow]"),
        lambda days: days.astype("timestamp[us][pyarrow]").dt.tz_localize("Asia/Tokyo"),
        lambda days: days.dt.date.astype("date32[pyarrow]"),
        lambda days: days.dt.tz_localize("Asia/Tokyo"),
        lambda days: days.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda days: days.dt.strftime("%m/%d/%y"),
        lambda days: days.dt.strftime("%d.%m.%Y %H:%M"),
        lambda days: days.dt.strftime("%d %b %Y"),
        lambda days: days.set_axis([0] * len(days)),
    ],
)
def test_how_dates_are_stored_does_not_move_a_row(spell):
    assert cut(spell(DAYS), "7D") == cut(DAYS, "7D")


def test_the_time_may_be_the_index_or_numbers_saved_as_text():
    indexed = pd.DataFrame({"x": range(100)}, index=DAYS.rename("t"))
    assert list(split(indexed, "t", parse_every("7D"))[0]) == list(cut(DAYS, "7D")[0])
    assert list(cut(["10", "9", "100"], 2)[0].values()) == [[1, 0], [2]]


def test_a_day_stays_a_local_day_when_the_clocks_change():
    hours = pd.date_range("2024-03-30", "2024-04-01 23:00", freq="h", tz="Europe/Paris")
    assert [len(rows) for rows in cut(hours, "D")[0].values()] == [24, 23, 24]


def test_rows_with_no_time_and_periods_with_no_rows_are_counted():
    periods, skipped = cut(["2024-01-01", None, " ", "2024-01-05"], "D")
    assert periods == {"2024-01-01": [0], "2024-01-05": [3]}
    assert skipped["rows"].startswith("2 of")
    assert skipped["periods"].startswith("3 of")


@pytest.mark.parametrize("every", [0, -3, 2.5, True, None, "", "0D", "soon", "5m", timedelta(0)])
def test_an_unclear_every_is_refused_with_examples(every):
    with pytest.raises(InputError, match="such as '30min'"):
        parse_every(every)


@pytest.mark.parametrize(
    ("times", "every", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "D", "day or the month"),
        (["13/02/2024", "02/13/2024"], "D", "day or the month"),
        (["2024-01-01", "monday"], "D", "“monday”, which is not a date"),
        ([1, 2, 3], "D", "holds numbers, not dates"),
        ([None, None], "D", "no value in `t`"),
        ([], "D", "no rows"),
        (range(10_001), 1, "the limit is 10,000"),
    ],
)
def test_times_that_cannot_be_cut_are_refused_with_the_cause(times, every, cause):
    with pytest.raises(InputError, match=cause):
        cut(times, every)


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=30),
    st.sampled_from(["90min", "D", "7D", "2W", "M", "Q", "Y"]),
    st.sampled_from(["2024-01-01", "2023-11-28 06:30"]),
)
def test_a_grid_puts_each_time_between_its_periods_start_and_end(seconds, every, start):
    grid = Grid.starting_at(parse_every(every), start)
    times = np.datetime64("2020-01-01", "us") + np.array(seconds, "m8[s]")
    numbers = grid.numbers(times)
    assert ((grid.starts(numbers) <= times) & (times < grid.starts(numbers + 1))).all()
    assert (grid.numbers(grid.starts(numbers)) == numbers).all()
    assert grid.start(0) == pd.Timestamp(start)


def test_months_start_on_the_same_day_and_hour_which_every_month_must_have():
    grid = Grid.starting_at(parse_every("M"), "2024-01-15 06:00")
    assert grid.end(1) == pd.Timestamp("2024-03-15 06:00")
    assert grid.number("2024-01-15 05:59") == -1
    with pytest.raises(InputError, match="first 28"):
        Grid.starting_at(parse_every("M"), "2024-01-31")
