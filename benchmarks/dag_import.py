"""What importing the operators adds to the parsing of a DAG file."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from statistics import median

from benchmarks.markdown import met, section, table

TARGET_MS = 100

_PROGRAM = """
import time

def timed(statement):
    started = time.perf_counter()
    exec(statement, {})
    return 1000 * (time.perf_counter() - started)

print(
    timed("from airflow.sdk import DAG, BaseOperator, task"),
    timed("from shiftguard.airflow import *"),
    timed("import pandas, sklearn.ensemble"),
)
"""


def run(quick: bool) -> str:
    repeats = 3 if quick else 11
    with tempfile.TemporaryDirectory() as home:
        _once(home)  # Writes Airflow's settings and the bytecode.
        airflow, ours, numerical = map(
            median, zip(*(_once(home) for _ in range(repeats)), strict=True)
        )
    target = f"under {TARGET_MS}: {met(ours < TARGET_MS)}"
    return section(
        "Parsing a DAG file",
        f"""Three imports in turn in a new process, by the clock, as the median of {repeats}
        processes. The last is what a DAG file would pay if the operators loaded their libraries.
        """,
        table(
            ["import", "milliseconds", "target"],
            [
                [f"Airflow {version('apache-airflow')}", f"{airflow:,.0f}", ""],
                ["all of `shiftguard.airflow`", f"{ours:,.0f}", target],
                ["pandas and scikit-learn", f"{numerical:,.0f}", ""],
            ],
        ),
    )


def _once(home: str) -> list[float]:
    printed = subprocess.check_output(
        [sys.executable, "-c", _PROGRAM], env={**os.environ, "AIRFLOW_HOME": home}, text=True
    )
    return [float(each) for each in printed.splitlines()[-1].split()]
