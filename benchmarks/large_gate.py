"""What a gate costs a database and a Spark driver, and whether it finds the same faults there."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import sqlalchemy

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.speed import machine
from tests.services import running_postgres, running_spark

WEEKS, MONDAY = 50, pd.Timestamp("2024-01-01")
CHECKED, MAX_ROWS = MONDAY + pd.Timedelta(weeks=WEEKS), 100_000
#: The most that the driver's memory may grow, for ten times the rows, and still count as flat.
FLAT = 1.2
#: {fault: the week that it strikes, and what it makes of that week's rows}
FAULTS: dict[str, tuple[int, Callable[[pd.DataFrame], pd.DataFrame]]] = {
    "none": (WEEKS, lambda rows: rows),
    "sentinel in 3%": (WEEKS, lambda x: x.assign(price=x.price.mask(x.id % 33 == 0, -9999))),
    "cents": (WEEKS, lambda rows: rows.assign(price=100 * rows.price)),
    "loaded twice": (WEEKS, lambda rows: pd.concat([rows, rows])),
    "cut short": (WEEKS, lambda rows: rows[: len(rows) // 3]),
    "last week again": (
        WEEKS,
        lambda x: _week(WEEKS - 1, len(x)).assign(id=x.id, created=x.created),
    ),
    "an old week rewritten in place": (WEEKS - 9, lambda rows: rows.assign(price=-9999.0)),
}


def run(quick: bool) -> str:
    rows = 500_000 if quick else 5_000_000
    return section(
        "A gate on a large table",
        f"""
        The table is generated: a key, a time, two numbers and a label of three values, in
        {WEEKS} weeks and the week that is checked. PostgreSQL itself counts the rows that it sends.
        Spark runs two executors as processes of their own, on Parquet files. Each size has a fresh
        driver, whose memory is the peak resident size of its Python process and of its JVM in a
        first check. The faults are planted in a table of 20,000 rows a week, with `max_rows` at
        15,000. Each figure is from one run. Measured on {machine()}.
        """,
        table(["what", "measured", "target", ""], [*postgres(rows), *memory(rows), *faults()]),
    )


def _gate(folder: object, **options: Any) -> sg.Gate:
    return sg.Gate(f"{folder}", time="created", every="7D", window=f"{WEEKS}W", key="id", **options)


def _week(number: int, rows: int) -> pd.DataFrame:
    random, ids = np.random.default_rng(number), number * rows + np.arange(rows)
    size = random.normal(size=rows).round(3)
    return pd.DataFrame(
        {
            "id": ids,
            "created": MONDAY.as_unit("us") + (ids * 604_800 // rows).astype("m8[s]"),
            "price": (50 + 5 * size + random.normal(0, 8, rows)).round(2),
            "size": size,
            "shop": pd.Categorical.from_codes(random.integers(3, size=rows), ["a", "b", "c"]),
        }
    )


def _write(folder: Path, number: int, rows: pd.DataFrame) -> None:
    folder.mkdir(exist_ok=True)
    rows.to_parquet(folder / f"{number:02}.parquet", index=False, coerce_timestamps="us")


def postgres(rows: int) -> list[list[str]]:
    weekly = rows // WEEKS
    with (
        running_postgres("-c shared_preload_libraries=pg_stat_statements") as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        engine = sqlalchemy.create_engine(server.url, poolclass=sqlalchemy.pool.NullPool)
        with engine.begin() as connection:
            connection.exec_driver_sql(
                "CREATE EXTENSION pg_stat_statements; CREATE UNLOGGED TABLE orders AS SELECT id, "
                f"TIMESTAMP '{MONDAY}' + id::bigint * 604800 / {weekly} * INTERVAL '1s' "
                "AS created, random() AS price, random() AS size, chr(97 + mod(id, 3)) AS shop "
                f"FROM generate_series(0, {rows + weekly - 1}) AS id; "
                "CREATE INDEX ON orders (created)"
            )
        with counted(engine) as sent:
            started = time.perf_counter()
            report = _gate(folder).check(sg.Table(engine, table="orders", sample=True), CHECKED)
            seconds = time.perf_counter() - started
    counts = [each["rows"] for each in report.metadata["training"]]
    return [
        [
            f"PostgreSQL, `sample=True`, a first check of {rows:,} rows",
            f"{sent['rows']:,} rows sent; {sum(counts):,} counted; "
            f"`{report.verdict.action}` in {seconds:.0f} s",
            f"at most {3 * MAX_ROWS:,}, and exact counts",
            met(sent["rows"] <= 3 * MAX_ROWS and counts == [weekly] * (WEEKS + 1)),
        ]
    ]


@contextmanager
def counted(engine: Any) -> Iterator[dict[str, int]]:
    """How many `rows` the database sent during the block."""
    counts: dict[str, int] = {}
    with engine.begin() as connection:
        connection.exec_driver_sql("SELECT pg_stat_statements_reset()")
    yield counts
    with engine.begin() as connection:
        found = connection.exec_driver_sql("SELECT query, rows FROM pg_stat_statements").all()
    counts["rows"] = sum(rows for query, rows in found if query.startswith(("FETCH", "SELECT")))


def memory(rows: int) -> list[list[str]]:
    def measure(size: int) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            for number in range(WEEKS + 1):
                _write(Path(folder, "table"), number, _week(number, size // WEEKS))
            command = [sys.executable, "-m", "benchmarks.large_gate", folder]
            printed = subprocess.check_output(command, env=peers.environment(threads=1))
        return json.loads(printed.splitlines()[-1])

    small, large = measure(rows), measure(10 * rows)
    sizes = ", ".join(
        f"{part} {large[part] / 1e6:,.0f} MB against {small[part] / 1e6:,.0f} MB"
        for part in ("Python", "JVM")
    )
    is_flat = all(large[part] < FLAT * small[part] for part in ("Python", "JVM"))
    return [
        [
            f"Spark's driver, windows of {10 * rows:,} against {rows:,} rows",
            f"{sizes}; {large['cpu']:.0f} against {small['cpu']:.0f} CPU seconds in all; "
            f"`{large['action']}`",
            f"under {FLAT} times",
            met(is_flat),
        ]
    ]


def faults() -> list[list[str]]:
    def outcome(folder: Path, name: str, orders: Any) -> tuple[str, list[str]]:
        shutil.copytree(folder / "first", folder / name)
        report = _gate(folder / name, max_rows=15_000).check(orders, CHECKED)
        out = [x["period"] for x in report.metadata["training"] if not x["kept"]]
        return f"{report.verdict.action} for {report.verdict.reasons[0].code}", out

    rows = []
    with running_spark() as spark, tempfile.TemporaryDirectory() as scratch:
        folder, orders = Path(scratch), Path(scratch, "table")
        for number in range(WEEKS + 1):
            _write(orders, number, _week(number, 20_000))
        _gate(folder / "first", max_rows=15_000).check(orders, CHECKED - pd.Timedelta(weeks=1))
        for name, (number, change) in FAULTS.items():
            _write(orders, number, change(_week(number, 20_000)))
            expected = outcome(folder, f"{name} files", orders)
            found = outcome(folder, f"{name} spark", spark.read.parquet(str(orders)))
            _write(orders, number, _week(number, 20_000))
            struck = str((MONDAY + pd.Timedelta(weeks=number)).date())
            words = f"{found[0]}; periods out: {', '.join(found[1]) or 'none'}"
            is_met = found == expected and (struck in found[1]) == (name != "none")
            rows.append([f"on Spark, fault: {name}", words, "as from Parquet", met(is_met)])
    return rows


def peak_memory(pid: object) -> int:
    return 1024 * int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1])


def cpu_seconds() -> float:
    """Of the driver, the executors and their workers, with those that have ended."""
    driver = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (driver, *driver.children(recursive=True)))


def _one_check(folder: str) -> None:
    """In a driver of its own."""
    with running_spark() as spark:
        report = _gate(f"{folder}/gate").check(spark.read.parquet(f"{folder}/table"), CHECKED)
        figures = {
            "Python": peak_memory("self"),
            "JVM": peak_memory(spark._jvm.ProcessHandle.current().pid()),
            "cpu": cpu_seconds(),
            "action": report.verdict.action,
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    _one_check(sys.argv[1])
