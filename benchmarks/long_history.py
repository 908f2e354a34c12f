"""What a gate's check costs when the table holds ten times more history outside its window."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import psutil
import sqlalchemy

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.speed import machine
from tests.services import running_postgres

WINDOW = 12
ROWS_A_DAY = 300
#: Weeks before the window, in the short table and in the long one.
OUTSIDE = (52, 520)
END = pd.Timestamp("2025-06-02")
TARGET = 1.3

Clock = Callable[[], float]

METHOD = """
    A gate's second check, of one week against the {window} before it, at {rows} generated rows a
    day. The table holds one year before that window, or ten. It has five columns and no target, so
    that the comparison hides little of the reading. Figures are the median CPU seconds of
    {repeats} checks, with the database's own included. Measured on {machine}.
    """


def run(quick: bool) -> str:
    repeats, rows = 1 if quick else 3, []
    frames = [_orders(weeks + WINDOW + 2) for weeks in OUTSIDE]
    with tempfile.TemporaryDirectory() as folder, running_postgres() as server:
        engine = sqlalchemy.create_engine(server.url, pool_size=1)
        _gate(begun := Path(folder, "gate")).check(frames[0], END - pd.Timedelta(weeks=2))
        names = [f"orders_{weeks}" for weeks in OUTSIDE]
        for name, frame in zip(names, frames, strict=True):
            _load(engine, name, frame)
            frame.to_parquet(Path(folder, name), partition_cols=["day"], max_partitions=10_000)
        with engine.connect() as connection:
            backend = psutil.Process(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar())

        def clock() -> float:
            return time.process_time() + sum(backend.cpu_times()[:2])

        in_postgres = [sg.Table(engine, table=name) for name in names]
        rows += _rows("PostgreSQL, no index", in_postgres, clock, repeats, begun)
        with engine.begin() as connection:
            for name in names:
                connection.exec_driver_sql(f"CREATE INDEX ON {name} (day); ANALYZE {name}")
        rows += _rows("PostgreSQL, index on the time", in_postgres, clock, repeats, begun)
        in_files = [Path(folder, name) for name in names]
        rows += _rows("Parquet, a folder for each day", in_files, clock, repeats, begun)
        engine.dispose()
    method = METHOD.format(window=WINDOW, rows=ROWS_A_DAY, repeats=repeats, machine=machine())
    header = ["table", "start", "one year", "ten years", "ratio", f"at most {TARGET}"]
    return section("A long history", method, table(header, rows))


def _orders(weeks: int) -> pd.DataFrame:
    """The newest rows are the same however many weeks there are."""
    count = weeks * 7 * ROWS_A_DAY
    days = END - pd.to_timedelta(1 + np.arange(count) // ROWS_A_DAY, "D")
    draws = np.random.default_rng(0).normal(size=(count, 5))
    frame = pd.DataFrame(draws.round(3), columns=list("abcde"))
    return frame.assign(day=days.date)[::-1].reset_index(drop=True)


def _load(engine: Any, name: str, frame: pd.DataFrame) -> None:
    frame.head(0).to_sql(name, engine, index=False, dtype={"day": sqlalchemy.Date})
    with engine.begin() as connection, tempfile.TemporaryFile("w+") as file:
        frame.to_csv(file, index=False, header=False)
        file.seek(0)
        connection.connection.cursor().copy_expert(f"COPY {name} FROM STDIN CSV", file)
        # Parallel workers are other processes, whose time would go uncounted.
        connection.exec_driver_sql(f"ALTER TABLE {name} SET (parallel_workers = 0); ANALYZE {name}")


def _rows(name: str, tables: list[Any], clock: Clock, repeats: int, begun: Path) -> list[list[str]]:
    rows = []
    for how, start in (("given", END - pd.Timedelta(weeks=1)), ("found", None)):
        runs = [[_seconds(each, start, clock, begun) for each in tables] for _ in range(repeats)]
        short, long = (median(times) for times in zip(*runs, strict=True))
        figures = (f"{each:.2f}" for each in (short, long, long / short))
        rows.append([name, how, *figures, met(long / short <= TARGET)])
    return rows


def _gate(folder: Path) -> sg.Gate:
    return sg.Gate(folder, time="day", every="7D", window=f"{WINDOW}W", n_jobs=1)


def _seconds(source: Any, start: pd.Timestamp | None, clock: Clock, begun: Path) -> float:
    """`begun` is the folder of a gate that has checked the week before."""
    with tempfile.TemporaryDirectory() as folder:
        gate = _gate(shutil.copytree(begun, Path(folder, "gate")))
        began = clock()
        report = gate.check(source, start)
        seconds = clock() - began
    assert (report.metadata["run_id"], report.incoming_rows) == ("2025-05-26", 7 * ROWS_A_DAY)
    return seconds
