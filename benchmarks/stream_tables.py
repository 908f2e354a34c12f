"""Ten real streams, each as batches in time order with the rows that came just before them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.scope import SCOPE
from benchmarks.tables import load


@dataclass(frozen=True)
class Stream:
    name: str
    time: str
    target: str
    task: str
    #: A batch's length: in days where `time` holds dates, and else in its own units.
    length: int
    #: How many batches' worth of rows the reference holds.
    window: int
    #: Columns that give the target away, or repeat `time`.
    dropped: tuple[str, ...] = ()
    is_held_out: bool = False

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The labelled rows in time order. Shared between callers, so copy before changing."""
        rows = _with_time(self.name, load(self.name)).drop(columns=list(self.dropped))
        rows = rows.dropna(subset=self.target).sort_values(self.time, kind="stable")
        return rows.reset_index(drop=True)

    @property
    def has_dates(self) -> bool:
        return self.rows[self.time].dtype.kind == "M"

    @property
    def every(self) -> str | int:
        """As `replay` takes it. Where `time` is a number, that is a count of rows."""
        return f"{self.length}D" if self.has_dates else self.length

    @property
    def options(self) -> dict[str, Any]:
        return {"time": self.time, "target": self.target, "task": self.task}

    @cached_property
    def periods(self) -> np.ndarray:
        """Each row's period, counted from 0."""
        if not self.has_dates:
            return np.arange(len(self.rows)) // self.length
        times = self.rows[self.time]
        return ((times - times.min().normalize()).dt.days // self.length).to_numpy()

    def pair(self, period: int, window: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        before = (self.periods < period) & (self.periods >= period - (window or self.window))
        return self.rows[before], self.rows[self.periods == period]

    def later_periods(self, count: int | None = None) -> list[int]:
        """The periods that follow a full window, or `count` of them spread evenly over the stream.

        The last period is left out, since the table ends before it does.
        """
        present = np.unique(self.periods)
        usable = [
            int(period)
            for period in present[:-1]
            if ((present < period) & (present >= period - self.window)).sum() == self.window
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
    Stream("metro_traffic", "date_time", "traffic_volume", "regression", 14, 26, is_held_out=True),
    Stream("elec2", "row", "class", "classification", 336, 16, is_held_out=True),
    Stream(
        "diabetes_readmission",
        "encounter_id",
        "readmitted",
        "classification",
        2000,
        12,
        is_held_out=True,
    ),
)


def streams() -> list[Stream]:
    """The streams of this run. Nothing is tuned on the held-out ones."""
    return [stream for stream in STREAMS if SCOPE.held_out or not stream.is_held_out]
