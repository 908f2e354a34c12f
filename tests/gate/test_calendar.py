"""Where a gate's periods lie, and which one it takes when none is named."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._gate import log
from tests.gate.weeks import ROWS, codes, gate_in, orders, recorded, start

TABLE = orders(10)


def timed(first, last, freq, zone=None):
    created = pd.date_range(first, last, freq=freq, tz=zone, inclusive="left")
    values = np.random.default_rng(0).normal(size=len(created))
    return pd.DataFrame({"id": range(len(created)), "created": created, "x": values, "returned": 0})


def checked(folder, table, start=None, **options):
    return gate_in(folder, **options).check(table, start).metadata["period_start"]


def test_a_period_holds_its_start_and_not_its_end(tmp_path):
    table = timed("2024-01-01", "2024-03-15", "h")
    gate = gate_in(tmp_path, window="30D")
    report = gate.check(table, date(2024, 3, 4))
    assert (report.reference_rows, report.incoming_rows) == (30 * 24, 7 * 24)
    times = gate.training_rows(table)[0]["created"].astype(str)
    assert (times.min(), times.max()) == ("2024-02-03 00:00:00", "2024-03-10 23:00:00")


def test_months_follow_the_calendar(tmp_path):
    table = timed("2023-01-01", "2024-04-01", "4h")
    report = gate_in(tmp_path, every="M", window="Y").check(table, "2024-02")
    assert (report.reference_rows, report.incoming_rows) == (365 * 6, 29 * 6)


@pytest.mark.parametrize(
    ("zone", "first", "second"),
    [
        ("Europe/Paris", "2024-03-25", "2024-04-01"),
        ("Europe/Paris", "2024-03-25T00:00+01:00", datetime(2024, 3, 31, 22, tzinfo=UTC)),
        ("UTC", pd.Timestamp("2024-03-25", tz="Europe/Paris"), "2024-04-01"),
    ],
)
def test_a_week_stays_a_local_week_when_the_clocks_change(tmp_path, zone, first, second):
    table = timed("2024-01-01", "2024-04-15", "h", zone)
    assert gate_in(tmp_path).check(table, first).incoming_rows == 7 * 24 - 1
    assert checked(tmp_path, table, second) == "2024-04-01T00:00:00+02:00"


def test_no_hour_is_doubled_when_the_clocks_go_back(tmp_path):
    table = timed("2024-10-26 12:00", "2024-10-27 06:00", "30s", "Europe/Paris")
    gate = gate_in(tmp_path, every="1h", window="8h")
    for hour in ("01:00", "02:00+02:00", "02:00+01:00"):
        assert gate.check(table, f"2024-10-27T{hour}").incoming_rows == 120
    assert len(set(recorded(tmp_path))) == 3


def test_dates_with_no_zone_are_read_on_the_clock_of_the_start(tmp_path):
    table = TABLE.assign(created=TABLE["created"].dt.normalize())
    gate = gate_in(tmp_path)
    gate.check(table, start(8).tz_localize("America/New_York"))
    assert gate.training_rows(table)[0]["id"].tolist() == list(range(9 * ROWS))


@pytest.mark.parametrize(
    ("options", "table", "when", "cause"),
    [
        ({}, TABLE, "2024-03-05", "nearest start at 2024-03-04 and 2024-03-11"),
        ({}, TABLE, 20240304, "must be a date"),
        ({"every": "14D"}, TABLE, start(8), "begun with periods of 1 week"),
        ({"time": "id"}, TABLE, start(9), "begun with time='created'"),
        (
            {},
            TABLE.assign(created=TABLE["created"].dt.tz_localize("Asia/Tokyo")),
            start(9),
            "had no time zone.*now has the time zone Asia/Tokyo",
        ),
    ],
)
def test_a_check_that_does_not_fit_the_first_is_refused(tmp_path, options, table, when, cause):
    gate_in(tmp_path).check(TABLE, start(8))
    with pytest.raises(sg.InputError, match=cause):
        gate_in(tmp_path, **options).check(table, when)


def test_another_spelling_of_the_same_length_fits(tmp_path):
    for every, week in (("W", 8), (timedelta(days=7), 9)):
        assert gate_in(tmp_path, every=every).check(TABLE, start(week)).holds()


def with_strays(table, *times):
    return pd.concat([table, table[: len(times)].assign(created=pd.to_datetime(list(times)))])


@pytest.mark.parametrize(
    ("table", "week"),
    [
        (TABLE, 9),
        (TABLE[: -ROWS // 2], 8),
        (TABLE[: -ROWS + 3], 8),
        (TABLE.assign(created=TABLE["created"].dt.normalize()), 9),
        (TABLE[TABLE["created"].dt.day_of_week < 5], 9),
        (with_strays(TABLE, "2099-01-01", "2025-06-01", "2024-03-20", "1970-01-01"), 9),
        (with_strays(TABLE[: -ROWS // 2], "2024-03-12"), 8),
    ],
)
def test_with_no_start_the_newest_period_that_has_ended_is_checked(tmp_path, table, week):
    assert checked(tmp_path, table) == start(week).isoformat()


def test_a_period_that_is_still_running_is_not_checked(tmp_path):
    today = pd.Timestamp.now("UTC").normalize()
    table = timed(today - pd.Timedelta(days=9), today + pd.Timedelta(days=3), "10min")
    found = pd.Timestamp(checked(tmp_path, table, every="D", window="7D"))
    assert found + pd.Timedelta(days=1) in (today, pd.Timestamp.now("UTC").normalize())


def test_a_feed_that_has_stopped_blocks_the_next_run_but_not_a_retry(tmp_path, monkeypatch):
    gate = gate_in(tmp_path / "retried")
    assert gate.check(TABLE).holds()
    assert gate.check(TABLE).holds()

    last_week, as_utc = datetime.now(UTC) - timedelta(days=7), log.as_utc
    with monkeypatch.context() as patch:
        patch.setattr(log, "as_utc", lambda time: as_utc(time or last_week))
        gate_in(tmp_path).check(TABLE)
    report = gate_in(tmp_path).check(TABLE)
    assert (report.metadata["run_id"], report.incoming_rows) == ("2024-03-11", 0)
    assert "too_few_rows" in codes(report)
