"""Whether a suggested policy stays quiet on real streams, and still blocks planted faults."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.shifts import UNIT_FACTORS, generator, graded_columns
from benchmarks.tables import features, load

FAULTS = {"other units": 30, "gone null": 10, "swapped": 30}
OPTIONS = {"max_rows": 5000, "n_jobs": 1}

METHOD = f"""
    A policy is suggested from the earlier half, or quarter, of a stream's periods, and judges all
    the later ones: untouched, and with one fault in numeric columns drawn at random. Other units
    multiply a column by one of {", ".join(f"{factor:g}" for factor in UNIT_FACTORS)}. Calendar
    columns such as the month stay in, as a hurried user would leave them. The margins of
    `suggest_policy` were chosen on the first three streams; `elec2` was held out.
    """


@dataclass(frozen=True)
class Stream:
    table: str
    description: str
    reference: pd.DataFrame
    history: pd.DataFrame
    #: Rows a period, or None for weeks of the column `time`.
    rows: int | None = None

    def batches(self) -> list[pd.DataFrame]:
        if self.rows is None:
            periods = (self.history["time"] - self.history["time"].min().normalize()).dt.days // 7
        else:
            periods = np.arange(len(self.history)) // self.rows
        batches = [batch for _, batch in self.history.groupby(periods)]
        return batches[:-1]  # The last is cut short.


def streams() -> Iterator[Stream]:
    weather = features("noaa_weather")
    yield Stream("noaa_weather", "5 years, then 90 rows", weather[:1825], weather[1825:], 90)

    bikes = features("bike_hourly").assign(time=load("bike_hourly")["timestamp"])
    early = bikes["time"] < "2012"
    yield Stream("bike_hourly", "2011, then weeks", bikes[early], bikes[~early])

    dates = pd.to_datetime(load("nyc_flights")[["year", "month", "day"]])
    flights = features("nyc_flights").assign(time=dates)
    early = flights["month"] == 1
    yield Stream("nyc_flights", "January, then weeks", flights[early], flights[~early])

    if SCOPE.held_out:
        # Three of its columns were not yet recorded in the first 17,424 rows.
        prices = features("elec2")[17_424:]
        yield Stream("elec2", "16 weeks, then weeks", prices[:5376], prices[5376:], 336)


def run(quick: bool) -> str:
    rows = [row for stream in streams() for row in _judge(stream, quick)]
    header = ["stream", "reference, then period", "periods: earlier, later"]
    header += ["untouched blocked: default policy", "suggested (target 10%)"]
    return section(
        "Suggested policies on real streams",
        METHOD,
        table([*header, *FAULTS, "faults blocked (target 95%)"], rows),
    )


def _judge(stream: Stream, quick: bool) -> Iterator[list[object]]:
    batches = stream.batches()[: 30 if quick else None]
    reference = stream.reference.drop(columns="time", errors="ignore")
    cut = {"time": "time", "every": "7D"} if stream.rows is None else {"every": stream.rows}
    replay = sg.replay(reference, pd.concat(batches), **cut, **OPTIONS)
    rng, half = generator("streams", stream.table), len(batches) // 2
    faulty = {
        fault: [
            sg.compare(reference, _broken(batches[period], fault, stream.table, rng), **OPTIONS)
            for period in rng.integers(half, len(batches), count // 5 if quick else count)
        ]
        for fault, count in FAULTS.items()
    }
    for earlier in (half, half // 2):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            policy = replay.suggest_policy(exclude=replay.periods[earlier:])
        later = replay.reports[earlier:]
        untouched = _blocked(policy, later)
        caught = _blocked(policy, [report for reports in faulty.values() for report in reports])
        yield [
            f"`{stream.table}`",
            stream.description,
            f"{earlier}, {len(later)}",
            f"{_blocked(sg.Policy(), later):.0%}",
            f"{untouched:.0%}, {met(untouched <= 0.1)}",
            *(f"{_blocked(policy, reports):.0%}" for reports in faulty.values()),
            f"{caught:.0%} of {sum(map(len, faulty.values()))}, {met(caught >= 0.95)}",
        ]


def _broken(batch: pd.DataFrame, fault: str, name: str, rng: Generator) -> pd.DataFrame:
    first, second = rng.choice(graded_columns(name), 2, replace=False).tolist()
    changed = {
        "other units": {first: batch[first] * rng.choice(UNIT_FACTORS)},
        "gone null": {first: np.nan},
        "swapped": {first: batch[second], second: batch[first]},
    }
    return batch.assign(**changed[fault])


def _blocked(policy: sg.Policy, reports: list[sg.Report]) -> float:
    return np.mean([policy.decide(report).action == "block" for report in reports])
