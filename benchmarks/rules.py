"""Does each rule, run on its batch's own engine, select the rows of `report.faulty`?"""

from __future__ import annotations

import tempfile
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks.faults import FAULTS
from benchmarks.markdown import met, section, table
from benchmarks.stream_tables import STREAMS, Stream
from tests.services import running_mariadb, running_postgres, running_spark
from tests.sources.engines import Database, Spark

_STREAMS = ("bike_hourly", "beijing_air", "hotel_bookings")


def run(quick: bool) -> str:
    streams = [each for each in STREAMS if each.name in _STREAMS][: 1 if quick else None]
    cases = [case for stream in streams for case in _cases(stream)]
    rows = []
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        engines = {
            "SQLite": Database(f"sqlite:///{folder}/a.db"),
            "DuckDB": Database(f"duckdb:///{folder}/b.db"),
            "PostgreSQL": Database(stack.enter_context(running_postgres()).url),
            "MariaDB": Database(stack.enter_context(running_mariadb())),
            "Spark": Spark(stack.enter_context(running_spark())),
        }
        for name, engine in engines.items():
            found = Counter(_outcome(engine, *case) for case in cases)
            rows.append(
                [name, *(str(found[x]) for x in (True, False, None)), met(not found[False])]
            )
    return section(
        "Rules",
        f"""
        Each fault of `benchmarks/faults.py` is planted in one batch of {", ".join(_STREAMS)}. The
        {len(cases)} batches that give a rule are stored on each engine, with every other column of
        fractions as float32, and half of the nulls as NaN where the engine has it. The rules of
        the blocking reasons are run there, and their rows held against `report.faulty`.
        """,
        table(["engine", "the same rows", "other rows", "no rule there", ""], rows),
    )


def _cases(stream: Stream) -> list[tuple[pd.DataFrame, pd.DataFrame, str]]:
    reference, batch = (
        rows.drop(columns=stream.target).astype(
            dict.fromkeys(rows.select_dtypes("category"), object)
        )
        for rows in stream.pair(*stream.later_periods(1))
    )
    labelled, cases = batch.assign(**{stream.target: 0}), []
    for seed, fault in enumerate(FAULTS.values()):
        broken = fault(stream, reference, labelled, np.random.default_rng(seed))
        if broken is not None:
            rows = broken.batch.drop(columns=stream.target, errors="ignore")
            if _rule(sg.compare(reference, rows, time=stream.time)):
                numbered = (x.assign(row=np.arange(len(x))) for x in (reference, rows))
                cases.append((*numbered, stream.time))
    return cases


def _rule(report: sg.Report) -> str | None:
    rules = [each.rule for each in report.verdict.reasons if each.action == "block"]
    return " OR ".join(f"({rule})" for rule in rules) if all(rules) else None


def _outcome(
    engine: Database | Spark, reference: pd.DataFrame, batch: pd.DataFrame, time: str
) -> bool | None:
    stored = engine.store(batch.reset_index(drop=True), batch.select_dtypes("float").columns[::2])
    report = sg.compare(reference, stored, time=time, key="row")
    rule = _rule(report)
    return engine.selected(stored, rule) == engine.marked(report, report.faulty) if rule else None
