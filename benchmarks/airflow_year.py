"""A year of weekly runs of a gate on one PostgreSQL table, under Airflow's real scheduler."""

from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
from sqlalchemy import create_engine, make_url, text

from benchmarks import markdown, tables
from benchmarks.scope import SCOPE
from tests.airflow import weekly
from tests.airflow.server import preload, started
from tests.services import running_postgres

_DAG = Path(weekly.__file__).parent / "deployed" / "bookings.py"
#: These are set at check-in, so they give the label away.
_LEAKS = ["required_car_parking_spaces", "assigned_room_type"]
_FIRST_MONDAY = pd.Timestamp("2016-08-29")
_YEAR = weekly.Story(_FIRST_MONDAY, 52, range(5, 15), 20, 28, 40, -10, rewrite=24, refresh=33)
_MONTHS = weekly.Story(_FIRST_MONDAY, 13, range(1, 3), 3, 5, 4, -10, rewrite=9, refresh=10)


def run(quick: bool) -> str:
    story = _MONTHS if quick else _YEAR
    shortened = " This is the shortened story of `--quick`." if quick else ""
    rows = story.told(tables.load("hotel_bookings").drop(columns=_LEAKS), SCOPE.seed)
    weeks = pd.DataFrame(_lived(story, rows))
    found = story.inverted_labels + weekly.WEEKS_TO_A_LABEL
    kinds = {
        "the first check finds -9999 ten weeks back": weeks.week == 0,
        "a fifth of `adr` is -9999": weeks.week.isin(story.fault),
        "2% of `lead_time` is -9999": weeks.week == story.few_bad_rows,
        "a new `meal` in 30% of the rows, for good": weeks.week == story.new_meal,
        "a week's labels mature, inverted": weeks.week == found,
        "an older week's `lead_time` is rewritten to -9999": weeks.week == story.rewrite,
        "a full refresh empties `adr`, until the next week": weeks.week == story.refresh,
    }
    kinds["nothing new is injected"] = ~pd.concat(kinds, axis=1).any(axis=1)
    counts = [
        (
            kind,
            chosen.sum(),
            weeks.answer[chosen].notna().sum(),
            ", ".join(weeks.answer[chosen].dropna().unique()),
            (weeks.trained[chosen] > 0).sum(),
        )
        for kind, chosen in kinds.items()
    ]
    faulty, unripe = weeks.faulty.sum(), weeks.unripe.sum()
    return markdown.section(
        "A year under the scheduler",
        f"""
        {story.weeks} weekly runs on `hotel_bookings` in PostgreSQL, with a window of 52 weeks,
        labels three weeks late and `max_faulty=0.05`. A script answers each approval as a person
        who knows the truth would.{shortened}
        """,
        markdown.table(("week in which", "runs", "asked a person", "answer", "trained"), counts),
        f"Of {rows.is_faulty.sum():,} rows that came faulty, and those that were rewritten, "
        f"{faulty:,} were trained on: "
        f"{markdown.met(faulty == 0)}. So were {unripe:,} rows whose label was not yet final.",
    )


def _lived(story: weekly.Story, rows: pd.DataFrame) -> list[dict[str, object]]:
    with running_postgres() as server, tempfile.TemporaryDirectory() as folder:
        scratch, url = Path(folder), make_url(server.url)
        engine = create_engine(url, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            connection.execute(text("CREATE DATABASE airflow"))
        engine.dispose()
        weekly.stage(url, rows, story)
        (scratch / "dags").mkdir()
        shutil.copy(_DAG, scratch / "dags")
        preload(scratch / "airflow")
        with started(
            scratch / "airflow",
            f"--dags={scratch / 'dags'}",
            f"--database={url.set(database='airflow').render_as_string(hide_password=False)}",
            AIRFLOW_CONN_BOOKINGS=server.url.replace("postgresql+psycopg2", "postgres"),
            TEST_SCRATCH=folder,
            TEST_BOOKINGS_OUTPUT=str(scratch / "checks"),
            **story.environment,
        ) as airflow:
            airflow.wait_for_dags(1)
            weeks = []
            for week in weekly.live_through(airflow, story, rows, scratch):
                shown = (value for name, value in week.items() if name != "weeks_trained")
                print(*shown, file=sys.stderr, flush=True)
                weeks.append(week)
            return weeks
