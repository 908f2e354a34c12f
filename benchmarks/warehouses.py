"""What a check costs a database and a Spark driver."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.speed import machine
from shiftguard._sources.opening import open_source
from tests.services import running_postgres

#: The most that the driver's memory may grow, for ten times the rows, and still count as flat.
FLAT = 1.2


def run(quick: bool) -> str:
    rows = [
        *postgres(1_000_000 if quick else 10_000_000),
        *spark(5_000_000 if quick else 50_000_000),
    ]
    return section(
        "Warehouses and Spark",
        f"""
        The tables are generated and narrow: a key and two real columns, of which one is shifted,
        and in PostgreSQL a text column too. PostgreSQL itself counts executions and rows sent,
        in `pg_stat_statements`, where a cursor's rows appear as those of its fetches.
        Spark runs two executors as processes of their own, and saves with `parts=True`. Each size
        has a fresh driver, whose memory is the peak resident size of its Python process and of
        its JVM. Each figure is from one run. Measured on {machine()}.
        """,
        table(["what", "measured", "target", ""], rows),
    )


def postgres(rows: int) -> list[list[str]]:
    with running_postgres("-c shared_preload_libraries=pg_stat_statements") as server:
        engine = sqlalchemy.create_engine(server.url, poolclass=sqlalchemy.pool.NullPool)
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE EXTENSION pg_stat_statements; SELECT setseed(0)")
            for name, size, power in (("history", rows, 1), ("batch", 150_000, 0.7)):
                connection.exec_driver_sql(
                    f"CREATE UNLOGGED TABLE {name} AS SELECT id, random() ^ {power} AS x, random() "
                    f"AS y, chr(97 + mod(id, 7)) AS word FROM generate_series(1, {size}) AS id"
                )
        batch = sg.Table(engine, table="batch")
        with counted(engine) as whole, open_source(sg.Table(engine, table="history")) as source:
            expected = sg.compare(source, batch, key="id")
            spooled = source.spool.size
        with counted(engine) as drawn:
            report = sg.compare(sg.Table(engine, table="history", sample=True), batch, key="id")
    share = (drawn["rows"] - report.incoming_rows) / rows
    actions = report.verdict.action, expected.verdict.action
    return [
        [
            f"executions, for {rows:,} rows against 150,000",
            f"{whole['history']} and {whole['batch']}; {spooled / rows:.0f} bytes a row on disk",
            "1 a side",
            met(whole["history"] == whole["batch"] == 1),
        ],
        [
            "the same with `sample=True`",
            f"{share:.2%} of the rows sent, by {drawn['history']} queries; `{actions[0]}`, and "
            f"`{actions[1]}` from all rows",
            "at most 2%, and the same action",
            met(0 < share <= 0.02 and actions[0] == actions[1]),
        ],
    ]


@contextmanager
def counted(engine: Any) -> Iterator[dict[str, int]]:
    """How often the block queried each table, and how many rows the database sent in all."""
    counts: dict[str, int] = {}
    with engine.begin() as connection:
        connection.exec_driver_sql("SELECT pg_stat_statements_reset()")
    yield counts
    with engine.begin() as connection:
        found = connection.exec_driver_sql(
            "SELECT query, calls, rows FROM pg_stat_statements"
        ).all()
    for name in ("history", "batch"):
        counts[name] = sum(calls for query, calls, _ in found if f"FROM {name}" in query)
    counts["rows"] = sum(rows for query, _, rows in found if query.startswith(("FETCH", "SELECT")))


def spark(rows: int) -> list[list[str]]:
    def measure(size: int) -> dict[str, Any]:
        command = [sys.executable, "-m", "benchmarks.spark_worker", str(size)]
        environment = peers.environment(threads=1)
        return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])

    tenth, whole = measure(rows // 10), measure(rows)
    memory = ", ".join(
        f"{part} {whole[part] / 1e6:,.0f} MB against {tenth[part] / 1e6:,.0f} MB"
        for part in ("Python", "JVM")
    )
    is_flat = all(whole[part] <= FLAT * tenth[part] for part in ("Python", "JVM"))
    per_row = (whole["cpu"] - tenth["cpu"]) / (rows - rows // 10)
    hours = (whole["cpu"] + per_row * (1e9 - rows)) / 3600
    return [
        [
            f"Spark's driver, {rows:,} against {rows // 10:,} reference rows",
            f"{memory}; {whole['written']:,} weights written",
            f"flat (at most {FLAT} times)",
            met(is_flat and whole["written"] == rows),
        ],
        [
            "a billion such rows, **an estimate** along the line through those two",
            f"{hours:.1f} CPU hours over all executors, from {whole['cpu']:.0f} s and "
            f"{tenth['cpu']:.0f} s",
            "",
            "",
        ],
    ]
