"""Draws the reference and each run's batch. The same arguments always give the same rows."""

import uuid
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from churn_example import LAST_YEAR, REFERENCE, SIGNUPS, WORK

ROWS = 4_000
ROWS_A_WEEK = 600
WEEK = timedelta(days=7)
WEEKS_IN_TABLE = 27
WEEKS_TO_A_LABEL = 3


def draw(scenario: str, seed: int, rows: int = ROWS, extra_spend: float = 0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    size = 20 * rows
    pool = pd.DataFrame(
        {
            "customer_id": seed * 20 * ROWS + np.arange(size),
            "age": (18 + 62 * random.beta(2, 3, size)).round(),
            "tenure_months": random.integers(1, 73, size),
            "monthly_spend": (random.uniform(20, 100, size) + extra_spend).round(2),
            "plan": random.choice(["basic", "family", "premium"], size, p=[0.5, 0.3, 0.2]),
        }
    )
    # The young and the old leave most. A linear model can follow only one side of that curve,
    # which is when weights help.
    log_odds = (
        -2.2
        + 0.007 * (pool.age - 45) ** 2
        - 0.02 * (pool.tenure_months - 36)
        + (-0.04 if scenario == "changed" else 0.04) * (pool.monthly_spend - 60)
        + 0.5 * (pool.plan == "basic")
    )
    pool["churned"] = (random.logistic(size=size) < log_odds).astype(int)
    chance = np.ones(size)
    if scenario == "older":
        chance = 0.1 + 1 / (1 + np.exp((50 - pool.age.to_numpy()) / 4))
    elif scenario == "more_churn":
        chance = 1.0 + 2 * pool.churned.to_numpy()
    elif scenario == "new_plan":
        pool.loc[random.random(size) < 0.15, "plan"] = "satellite"
    return pool.iloc[random.choice(size, rows, replace=False, p=chance / chance.sum())]


def draw_week(scenario: str, seed: int, start: datetime, rows: int = ROWS_A_WEEK) -> pd.DataFrame:
    """One week's sign-ups. Customers spend more in winter and less in summer, every year."""
    season = np.cos(2 * np.pi * start.timetuple().tm_yday / 365)
    minutes = np.random.default_rng(seed).integers(WEEK // timedelta(minutes=1), size=rows)
    signed_up = pd.Timestamp(start.astimezone(UTC).isoformat()) + pd.to_timedelta(minutes, "min")
    return draw(scenario, seed, rows, extra_spend=12 * season).assign(signed_up=signed_up)


def grow_table(scenario: str, start: datetime | None) -> None:
    """Write the week from `start`, any weeks before it that are missing, and the labels now due."""
    if start is None:  # A run with no date checks the last week that has ended.
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        start = today - timedelta(days=today.weekday()) - WEEK
    for age in range(WEEKS_IN_TABLE):
        monday = start - age * WEEK
        name = f"{monday:%Y-%m-%d}.parquet"
        outcomes, loaded = WORK / "outcomes" / name, Path(SIGNUPS, name)
        if age == 0 or not outcomes.exists():
            rows = draw_week("steady" if age else scenario, monday.toordinal(), monday)
            _write(rows, outcomes)
            _write(rows.assign(churned=0), loaded)  # Nobody is known to have left yet.
        if age >= WEEKS_TO_A_LABEL:
            publish(loaded, outcomes.read_bytes())


def prepare_week(scenario: str, run_id: str, start: datetime | None) -> dict[str, str]:
    """As `prepare`, for the week from `start`, and with the year 2024 as the reference."""
    if not Path(LAST_YEAR).exists():
        mondays = (datetime(2024, 1, 1, tzinfo=UTC) + number * WEEK for number in range(52))
        weeks = (draw_week("steady", 20_000 + n, monday) for n, monday in enumerate(mondays))
        _write(pd.concat(weeks), Path(LAST_YEAR))
    seed, start = _seed(run_id), start or datetime.now(UTC) - WEEK
    folder = WORK / "batches" / f"{scenario}-{seed}-{start:%Y%m%d}"
    return {
        "batch": _write(draw_week(scenario, seed, start), folder / "batch"),
        "held_out": _write(draw_week(scenario, seed + 1, start, ROWS), folder / "held_out"),
    }


def prepare(scenario: str, run_id: str, *, labelled: bool) -> dict[str, str]:
    """Write the reference if it is missing, the batch, and more rows like it to test on."""
    seed = _seed(run_id)
    if not Path(REFERENCE).exists():
        _write(draw("steady", seed=0), Path(REFERENCE))
    folder = WORK / "batches" / f"{scenario}-{seed}-{'labelled' if labelled else 'unlabelled'}"
    batch = draw(scenario, seed)
    return {
        "batch": _write(batch if labelled else batch.drop(columns="churned"), folder / "batch"),
        "held_out": _write(draw(scenario, seed + 1), folder / "held_out"),
    }


def _seed(run_id: str) -> int:
    return 2 * (zlib.crc32(run_id.encode()) % 5_000) + 1


def _write(rows: pd.DataFrame, path: Path) -> str:
    path = path.with_suffix(".parquet")
    publish(path, rows.to_parquet(index=False))
    return str(path)


def publish(path: Path, content: bytes) -> None:
    """Put a file in place in one step, since other runs may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    draft.write_bytes(content)
    draft.replace(path)
