"""A run checks the period that it is for, however Airflow dates it."""

from types import SimpleNamespace

import pandas as pd
import pendulum
import pytest
from airflow.timetables.interval import CronDataIntervalTimetable, DeltaDataIntervalTimetable

from shiftguard.airflow import ShiftCheckOperator
from shiftguard.airflow._timing import RunTiming
from tests.airflow.harness import DAY, START, days

DAILY = DeltaDataIntervalTimetable(DAY)
NOW = START + 9 * DAY + pd.Timedelta("14:23:11")


def context(timetable, start=None, end=None, *, kind="manual", zone="UTC", **dates):
    name = f"{kind}_{start}_{dates}"
    return {
        "ti": SimpleNamespace(
            dag_id="d", task_id="t", run_id=name, map_index=-1, try_number=1, xcom_push=dict
        ),
        "dag": SimpleNamespace(timetable=timetable, timezone=pendulum.timezone(zone)),
        "dag_run": SimpleNamespace(run_type=kind, run_after=NOW),
        "run_id": name,
        "data_interval_start": start,
        "data_interval_end": end,
        **dates,
    }


@pytest.fixture
def checked(tmp_path):
    def checked(context, table=None, **options):
        table = days(-8, 10) if table is None else table
        task = ShiftCheckOperator(
            task_id="t", table=table, time="at", window="7D", output_dir=tmp_path, **options
        )
        return pd.Timestamp(task.execute(context)["metadata"]["period_start"])

    return checked


@pytest.mark.parametrize(
    ("run", "day"),
    [
        (context(DAILY, NOW - DAY, NOW, logical_date=START + 2 * DAY), 2),
        (context(None, NOW, NOW, logical_date=START + 2 * DAY), 1),
        (context(None, kind="asset_triggered", partition_date=START + 2 * DAY), 2),
        (context(DAILY, NOW - DAY, NOW, logical_date=NOW), 8),
        (context(None), 8),
    ],
    ids=["past date", "past date, no intervals", "partition", "now", "no date"],
)
def test_a_run_for_a_past_date_checks_that_date_and_any_other_the_last_day(checked, run, day):
    assert checked(run, every="D") == START + day * DAY


def test_a_manual_run_does_not_fix_where_periods_start(checked):
    checked(context(DAILY, NOW - DAY, NOW))
    six = START + 7 * DAY + pd.Timedelta(hours=6)
    assert checked(context(DAILY, six, six + DAY, kind="scheduled")) == six
    assert checked(context(DAILY, NOW - DAY, NOW, logical_date=NOW)) == six + DAY


def test_a_run_with_no_date_checks_the_last_interval_of_its_schedule():
    mondays = CronDataIntervalTimetable("0 0 * * 1", timezone="UTC")
    timing = RunTiming.of(context(mondays), needs_period=True)
    assert (timing.interval[0].isoformat(), timing.every) == ("2024-12-30T00:00:00+00:00", 7 * DAY)


def test_a_schedule_of_24_hours_goes_on_when_the_clocks_change(checked):
    first = pd.Timestamp("2025-03-29", tz="Europe/Berlin").tz_convert("UTC")
    table = days(78, 92)
    for day in range(3):
        start, end = (first + number * DAY for number in (day, day + 1))
        run = context(DAILY, start, end, kind="scheduled", zone="Europe/Berlin")
        assert f"{checked(run, table):%d %H}" == f"{29 + day} 00"


def test_28_days_in_february_are_no_month():
    ends = pd.to_datetime(["2025-02-01", "2025-03-01"], utc=True)
    run = context(DeltaDataIntervalTimetable(28 * DAY), *ends, kind="scheduled")
    assert RunTiming.of(run, needs_period=True).every == 28 * DAY
