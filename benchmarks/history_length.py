"""What history outside a gate's window costs, in PostgreSQL and in partitioned Parquet."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import sqlalchemy

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.speed import machine
from tests.services import running_postgres
from tests.sources.stores import read_range

#: The most that ten times the history outside the window may cost.
FLAT = 1.3
ROWS_PER_DAY = 200
BATCH = pd.Timestamp("2024-06-03")
WEEK = pd.Timedelta(weeks=1)
OLDEST = BATCH - 52 * WEEK
YEARS_OUTSIDE = (1, 10)


def run(quick: bool) -> str:
    repeats, histories = 2 if quick else 3, [events(years) for years in YEARS_OUTSIDE]
    with tempfile.TemporaryDirectory() as folder:
        rows = [*parquet(histories, Path(folder), repeats), *postgres(histories, repeats)]
    return section(
        "History outside the window",
        f"""
        A generated table has {ROWS_PER_DAY} rows a day in seven columns. A gate checks its last
        week against the 52 before it, with one year of older rows and then with ten. Each figure
        is the least CPU time of {repeats} runs, to which PostgreSQL's own time for the queries is
        added. Measured on {machine()}.
        """,
        table(["table", "step", "1 year", "10 years", "ratio", f"at most {FLAT}"], rows),
    )


def events(years_outside: int) -> pd.DataFrame:
    """Drawn newest first, so that the window is the same whatever lies before it."""
    count = ROWS_PER_DAY * (53 * 7 + 365 * years_outside)
    ages = pd.to_timedelta((np.arange(count) + 1) * 86_400 // ROWS_PER_DAY, "s")
    numbers = np.random.default_rng(0).normal(size=(count, 6))
    rows = pd.DataFrame(numbers[:, :4], columns=list("abcd"))
    rows["kind"] = np.where(numbers[:, 4] > 0, "web", "shop")
    rows["label"] = numbers[:, 0] + numbers[:, 5] > 0
    rows["created"] = BATCH + WEEK - ages
    return rows[::-1]


def parquet(histories: list[pd.DataFrame], folder: Path, repeats: int) -> list[list[str]]:
    found = []
    for keys in (["year", "month", "day"], ["year", "month"]):
        places = [folder / f"{keys[-1]}-{len(rows)}" for rows in histories]
        for rows, place in zip(histories, places, strict=True):
            dated = rows.assign(**{key: getattr(rows["created"].dt, key) for key in keys})
            pyarrow.dataset.write_dataset(
                pa.Table.from_pandas(dated, preserve_index=False),
                place,
                format="parquet",
                partitioning=keys,
                partitioning_flavor="hive",
                max_partitions=5000,
            )
        found += _measured(f"Parquet, by {keys[-1]}", places, repeats, time.process_time)
    return found


def postgres(histories: list[pd.DataFrame], repeats: int) -> list[list[str]]:
    with running_postgres("-c shared_preload_libraries=pg_stat_statements") as server:
        engine = sqlalchemy.create_engine(server.url, isolation_level="AUTOCOMMIT")
        names = [f"events_{years}" for years in YEARS_OUTSIDE]
        with engine.connect() as connection:
            execute = connection.exec_driver_sql
            execute("CREATE EXTENSION pg_stat_statements")
            for rows, name in zip(histories, names, strict=True):
                rows.to_sql(name, connection, index=False, chunksize=50_000)
                execute(f"VACUUM ANALYZE {name}")

            def clock() -> float:
                spent = execute("SELECT sum(total_exec_time) FROM pg_stat_statements").scalar()
                return time.process_time() + float(spent or 0) / 1000

            tables = [f"{server.url}#{name}" for name in names]
            found = _measured("PostgreSQL, no index", tables, repeats, clock)
            for name in names:
                execute(f"CREATE INDEX ON {name} (created); ANALYZE {name}")
            found += _measured("PostgreSQL, indexed by time", tables, repeats, clock)
        engine.dispose()
    return found


def _measured(
    name: str, tables: list[Any], repeats: int, clock: Callable[[], float]
) -> list[list[str]]:
    def seconds(step: Callable[[], object]) -> float:
        started = clock()
        step()
        return clock() - started

    found = []
    for words, step in (("reading the rows", _read), ("`gate.check`", _check)):
        runs = [[seconds(partial(step, each)) for each in tables] for _ in range(repeats)]
        short, long = np.min(runs, axis=0)
        ratio = long / short
        found.append(
            [name, words, f"{short:.2f} s", f"{long:.2f} s", f"{ratio:.2f}", met(ratio <= FLAT)]
        )
    return found


def _read(history: Any) -> None:
    rows, _ = read_range(history, "created", OLDEST, BATCH + WEEK)
    assert len(rows) == 53 * 7 * ROWS_PER_DAY


def _check(history: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sg.Gate(folder, time="created", every="7D", window="52W", target="label").check(
            history, BATCH
        )
