"""The public tables, and which of them no estimator was tuned on. README.md credits them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from benchmarks.scope import SCOPE

DATA = Path(
    os.environ.get("SHIFTGUARD_BENCHMARK_DATA", Path(__file__).resolve().parents[2] / "shared/data")
)


@dataclass(frozen=True)
class Layout:
    target: str
    task: str
    #: Ids, dates, names of splits, and columns that give the target away.
    ignore: tuple[str, ...] = ()


TABLES = {
    "adult": Layout("income", "classification", ("split",)),
    "airfoil": Layout("sound", "regression"),
    "bank_marketing": Layout("y", "classification", ("duration", "month_start")),
    "bike_hourly": Layout(
        "cnt", "regression", ("instant", "dteday", "timestamp", "yr", "casual", "registered")
    ),
    "california_housing": Layout("median_house_value", "regression"),
    "diabetes_readmission": Layout("readmitted", "classification", ("encounter_id", "patient_nbr")),
    "dry_bean": Layout("class", "classification"),
    "elec2": Layout("class", "classification"),
    "noaa_weather": Layout("rain", "classification", ("day_index",)),
    "nyc_flights": Layout(
        "arr_delay",
        "regression",
        ("year", "time_hour", "flight", "tailnum", "arr_time", "air_time"),
    ),
    "wine_quality": Layout("quality", "regression"),
}
TUNING = ("adult", "bank_marketing", "bike_hourly", "dry_bean", "noaa_weather", "nyc_flights")
HELD_OUT = ("california_housing", "diabetes_readmission", "elec2", "wine_quality")


def groups() -> dict[str, tuple[str, ...]]:
    """The tables of this run, by the heading under which they are reported."""
    return {"tuning": TUNING} | ({"held out": HELD_OUT} if SCOPE.held_out else {})


@cache
def load(name: str) -> pd.DataFrame:
    """The whole table. It is shared between callers, so copy it before changing it."""
    path = DATA / f"{name}.parquet"
    if not path.exists():
        raise SystemExit(f"{path} is missing. benchmarks/README.md says where the tables are from.")
    return pd.read_parquet(path)


@cache
def features(name: str) -> pd.DataFrame:
    """The table without its target and its ignored columns. Shared, as in `load`."""
    layout = TABLES[name]
    return load(name).drop(columns=[layout.target, *layout.ignore])
