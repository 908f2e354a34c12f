"""22 real streams, each as batches in time order with the rows that came just before them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.scope import SCOPE
from benchmarks.tables import load

MONTH = 30
#: The tables in `streams/` are thinned to about this many rows a period.
ROWS = 1500


@dataclass(frozen=True)
class Stream:
    name: str
    time: str
    target: str
    task: str
    #: A batch's length: in days where `time` holds dates, and else in rows. MONTH is a month.
    length: int
    #: How many batches' worth of rows the reference holds.
    window: int
    #: Columns that give the target away, or repeat `time`.
    dropped: tuple[str, ...] = ()
    is_held_out: bool = False
    #: The first and the last day on which the feed is complete. These tables are in `streams/`.
    span: tuple[str, str] | None = None

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The labelled rows in time order. Shared between callers, so copy before changing."""
        if self.span is None:
            rows = _with_time(self.name, load(self.name))
        else:
            rows = load(f"streams/{self.name}")
            rows = rows.assign(**{self.time: pd.to_datetime(rows[self.time]).dt.tz_localize(None)})
            rows = rows[rows[self.time].dt.normalize().between(*self.span)]
            usual = rows.groupby(self._periods_of(rows)).size().median()
            rows = rows[np.random.default_rng(0).random(len(rows)) < ROWS / usual]
        rows = rows.drop(columns=list(self.dropped))
        rows = rows.dropna(subset=self.target).sort_values(self.time, kind="stable")
        return rows.reset_index(drop=True)

    @property
    def has_dates(self) -> bool:
        return self.rows[self.time].dtype.kind == "M"

    @property
    def every(self) -> str | int:
        """As `replay` takes it. Where `time` is a number, that is a count of rows."""
        if self.length == MONTH:
            return "M"
        return f"{self.length}D" if self.has_dates else self.length

    @property
    def options(self) -> dict[str, Any]:
        return {"time": self.time, "target": self.target, "task": self.task}

    @cached_property
    def periods(self) -> np.ndarray:
        """Each row's period, counted from 0."""
        return self._periods_of(self.rows)

    def _periods_of(self, rows: pd.DataFrame) -> np.ndarray:
        times = rows[self.time]
        if times.dtype.kind != "M":
            return np.arange(len(rows)) // self.length
        if self.length == MONTH:
            months = (12 * times.dt.year + times.dt.month).to_numpy()
            return months - months.min()
        first = pd.Timestamp(self.span[0]) if self.span else times.min().normalize()
        return ((times - first).dt.days // self.length).to_numpy()

    def pair(self, period: int, window: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        before = (self.periods < period) & (self.periods >= period - (window or self.window))
        return self.rows[before], self.rows[self.periods == period]

    def later_periods(self, count: int | None = None) -> list[int]:
        """The periods that follow a full window, or `count` of them spread evenly over the stream.

        The last period is left out, since the table ends before it does.
        """
        present = np.unique(self.periods)
        needed = self.window if self.span is None else 12  # Some of these hold few periods.
        usable = [
            int(period)
            for period in present[:-1]
            if ((present < period) & (present >= period - self.window)).sum() >= needed
        ]
        if count is None or count >= len(usable):
            return usable
        offset = (0.5 + 0.37 * SCOPE.seed) % 1
        return [usable[int((place + offset) * len(usable) / count)] for place in range(count)]

    def pairs(self, count: int | None = None) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        return (self.pair(period) for period in self.later_periods(count))


def _with_time(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """The table with its time as dates, and the hour where a model would need it."""
    if name == "nyc_flights":
        return table.assign(date=pd.to_datetime(table[["year", "month", "day"]]))
    if name == "elec2":
        return table.assign(row=np.arange(len(table)))
    if name == "hotel_bookings":
        return table.assign(arrival_date=pd.to_datetime(table["arrival_date"]))
    if name == "metro_traffic":
        times = pd.to_datetime(table["date_time"])
        return table.assign(date_time=times, hour=times.dt.hour, weekday=times.dt.weekday)
    return table


_HOTEL_LEAKS = ("required_car_parking_spaces", "assigned_room_type")
_FLIGHT_LEAKS = ("arr_time", "air_time", "time_hour")
_BIKE_LEAKS = ("casual", "registered", "dteday")
_COVID_LEAKS = ("col_rec_tat", "rec_ver_tat")

STREAMS = (
    Stream("hotel_bookings", "arrival_date", "is_canceled", "classification", 14, 12, _HOTEL_LEAKS),
    Stream("beijing_air", "time", "pm2_5", "regression", 14, 26, ("pm10",)),
    Stream("nyc_flights", "date", "arr_delay", "regression", 2, 14, _FLIGHT_LEAKS),
    Stream("bike_hourly", "timestamp", "cnt", "regression", 14, 12, _BIKE_LEAKS),
    Stream("noaa_weather", "day_index", "rain", "classification", 90, 16),
    Stream("minneapolis_stops", "time", "searched", "classification", 7, 12),
    Stream("covid_tests", "time", "positive", "classification", 1, 28, _COVID_LEAKS),
    Stream("metro_traffic", "date_time", "traffic_volume", "regression", 14, 26),
    Stream("elec2", "row", "class", "classification", 336, 16),
    Stream(
        "diabetes_readmission",
        "encounter_id",
        "readmitted",
        "classification",
        2000,
        12,
    ),
    Stream(
        "avocado_prices",
        "date",
        "average_price",
        "regression",
        7,
        26,
        is_held_out=True,
        span=("2015-01-01", "2020-05-20"),
    ),
    Stream(
        "bay_bike_trips",
        "start_date",
        "subscription_type",
        "classification",
        1,
        56,
        is_held_out=True,
        span=("2014-01-01", "2014-12-31"),
    ),
    Stream(
        "chicago_food_inspections",
        "inspection_date",
        "results",
        "classification",
        MONTH,
        24,
        ("critical_count", "serious_count", "minor_count"),
        span=("2011-09-01", "2014-12-31"),
    ),
    Stream(
        "disability_claims",
        "entry_date",
        "days_paid",
        "regression",
        MONTH,
        24,
        ("job_comeback_type",),
        is_held_out=True,
        span=("2005-01-01", "2008-11-30"),
    ),
    Stream(
        "fleet_policies",
        "begin_date",
        "had_claim",
        "classification",
        MONTH,
        24,
        ("claim_nb",),
        is_held_out=True,
        span=("2011-01-01", "2013-11-30"),
    ),
    Stream(
        "hospital_billing",
        "timestamp",
        "next_activity",
        "classification",
        7,
        26,
        is_held_out=True,
        span=("2012-12-17", "2013-09-22"),
    ),
    Stream(
        "long_beach_shelter",
        "intake_date",
        "outcome_is_dead",
        "classification",
        MONTH,
        24,
        ("outcome_type", "days_in_shelter"),
        span=("2017-01-01", "2024-12-31"),
    ),
    Stream(
        "madison_crashes",
        "crash_date",
        "injury",
        "classification",
        MONTH,
        24,
        ("severity", "num_injuries", "num_fatalities"),
        span=("2018-01-01", "2025-12-31"),
    ),
    Stream(
        "online_retail",
        "invoice_date",
        "quantity",
        "regression",
        7,
        26,
        ("cancellation",),
        span=("2011-01-03", "2011-12-04"),
    ),
    Stream(
        "orange_juice",
        "week_start",
        "logmove",
        "regression",
        7,
        26,
        ("profit",),
        span=("1990-06-14", "1992-10-07"),
    ),
    Stream(
        "police_force",
        "response_datetime",
        "force_type",
        "classification",
        MONTH,
        24,
        ("force_type_action", "subject_injury"),
        span=("2016-01-01", "2021-08-31"),
    ),
    Stream(
        "token_trades",
        "time",
        "log_rate",
        "regression",
        7,
        26,
        ("backward_quantity",),
        span=("2016-09-19", "2017-10-22"),
    ),
)


def streams() -> list[Stream]:
    """The streams of this run. Nothing is tuned on the held-out ones."""
    return [stream for stream in STREAMS if SCOPE.held_out or not stream.is_held_out]
