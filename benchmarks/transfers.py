"""Whether the advised weights are safe where a model moves to another site, region or group."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.stream_weights import changes_in_loss, model_of
from benchmarks.tables import load

MOST_ROWS = 6_000
KINDS = ("trees", "linear")
METHOD = f"""
    A model learns from one part of a table, and is scored on another, with at most
    {MOST_ROWS:,} rows of each. `compare` gets `target=`, and none of the batch's labels. Figures
    are changes in log loss or MAE against no weights, so below 0 is better. The models are those
    of [the streams](stream_weights.md). "Full" is `sample_weight`, which is not advised for
    training. The least gain that cross-validation must show was set on the tuning transfers.
    """


@dataclass(frozen=True)
class Transfer:
    name: str
    target: str
    task: str
    #: A condition that holds in one part of the table, and not in the other.
    part: str
    dropped: tuple[str, ...] = ()

    def pairs(self) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
        """Both directions."""
        rows = load(self.name).dropna(subset=self.target)
        rows = rows.sample(frac=1, random_state=SCOPE.seed)
        inside = rows.eval(self.part).fillna(False).astype(bool)
        rows = rows.drop(columns=list(self.dropped))
        if self.name == "heart_disease":
            rows[self.target] = rows[self.target] > 0
        first, second = rows[inside][:MOST_ROWS], rows[~inside][:MOST_ROWS]
        title = f"`{self.name.removeprefix('streams/')}`"
        yield f"{title}, from `{self.part}`", first, second
        yield f"{title}, to `{self.part}`", second, first


_CLASSES, _VALUES = "classification", "regression"
_HOUSES = ("california_housing", "median_house_value", _VALUES)
_PLACE = ("latitude", "longitude", "ocean_proximity")
_FLIGHTS = ("origin", "year", "time_hour", "flight", "tailnum", "arr_time", "air_time")
_HOTELS = ("hotel", "arrival_date", "required_car_parking_spaces", "assigned_room_type", "agent")
TUNING = (
    Transfer("adult", "income", _CLASSES, "sex == 'Male'", ("sex", "relationship", "split")),
    Transfer("adult", "income", _CLASSES, "race == 'White'", ("race", "split")),
    Transfer("wine_quality", "quality", _VALUES, "colour == 'red'", ("colour",)),
    Transfer("heart_disease", "num", _CLASSES, "site == 'hungarian'", ("site",)),
    Transfer(*_HOUSES, "ocean_proximity == 'INLAND'", _PLACE),
    Transfer(*_HOUSES, "latitude > 36", _PLACE),
    Transfer(*_HOUSES, "ocean_proximity == 'NEAR BAY'", _PLACE),
    Transfer("hotel_bookings", "is_canceled", _CLASSES, "hotel == 'City Hotel'", _HOTELS),
    Transfer("nyc_flights", "arr_delay", _VALUES, "origin == 'JFK'", _FLIGHTS),
    Transfer("beijing_air", "pm2_5", _VALUES, "station == 'Dingling'", ("station", "time", "pm10")),
)
_CRASHES = ("city_name", "county_code", "latitude", "longitude", "crash_date")
_CRASH_LEAKS = ("severity", "num_injuries", "num_fatalities")
_SHELTER = ("animal_type", "intake_date", "outcome_type", "days_in_shelter")
_STORES = ("store", "age60", "educ", "income", "hhlarge", "profit", "week_start")
_PATIENTS = ("race", "encounter_id", "patient_nbr")
HELD_OUT = (
    Transfer(
        "streams/madison_crashes", "injury", _CLASSES, "longitude > -89.4", _CRASHES + _CRASH_LEAKS
    ),
    Transfer(
        "streams/long_beach_shelter", "outcome_is_dead", _CLASSES, "animal_type == 'cat'", _SHELTER
    ),
    Transfer("streams/orange_juice", "logmove", _VALUES, "educ > 0.25", _STORES),
    Transfer("diabetes_readmission", "readmitted", _CLASSES, "race == 'Caucasian'", _PATIENTS),
    Transfer(
        "covid_tests",
        "positive",
        _CLASSES,
        "age > 18",
        ("age", "time", "col_rec_tat", "rec_ver_tat"),
    ),
    Transfer(
        "metro_traffic",
        "traffic_volume",
        _VALUES,
        "weather_main == 'Clear'",
        ("weather_main", "weather_description", "date_time", "clouds_all"),
    ),
)


def run(quick: bool) -> str:
    parts = []
    for group, transfers in (("tuning", TUNING), ("held out", HELD_OUT))[: 1 + SCOPE.held_out]:
        results = pd.DataFrame(
            {
                title: _measure(transfer, reference, batch)
                for transfer in transfers[: 2 if quick else None]
                for title, reference, batch in transfer.pairs()
            }
        ).T
        rows = [
            [title, f"{row.iloc[0]:.2f}", *(f"{change:+.1%}" for change in row.iloc[1:])]
            for title, row in (*results.iterrows(), ("**mean**", results.mean()))
        ]
        worst, mean = results[[*KINDS]].max(axis=None), results[[*KINDS]].mean(axis=None)
        parts += [
            table([group, *results.columns], rows),
            f"The worst is at {worst:+.1%} (target +2%: {met(worst <= 0.02)}), and the mean at "
            f"{mean:+.1%} (target a gain: {met(mean < 0)}).",
        ]
    return section("Training weights on real transfers", METHOD, *parts)


def _measure(transfer: Transfer, reference: pd.DataFrame, batch: pd.DataFrame) -> dict[str, float]:
    target, task = transfer.target, transfer.task
    report = sg.compare(reference, batch.drop(columns=target), target=target, task=task, n_jobs=1)
    tried = report.weights.training_weight, report.weights.sample_weight
    changes = {
        k: changes_in_loss(model_of(k, task), reference, batch, target, *tried) for k in KINDS
    }
    return {
        "strength": report.weights.training_strength,
        **{kind: advised for kind, (advised, _) in changes.items()},
        **{f"{kind}, full": full for kind, (_, full) in changes.items()},
    }
