"""A weekly gate on one table in PostgreSQL. tests/airflow/weekly.py fills it, and answers it."""

import json
import os
from datetime import datetime, timedelta
from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, task
from airflow.timetables.interval import CronDataIntervalTimetable

from shiftguard.airflow import ShiftCheckOperator, SqlTable, training_rows

SCRATCH = Path(os.environ["TEST_SCRATCH"])
LOAD_THE_WEEK_AND_THE_LABELS_NOW_DUE = """
    INSERT INTO bookings SELECT * FROM arrivals
    WHERE arrival_date >= '{{ data_interval_start | ds }}'
    AND arrival_date < '{{ data_interval_end | ds }}';
    UPDATE bookings SET is_canceled = label FROM outcomes
    WHERE outcomes.id = bookings.id AND is_canceled IS NULL
    AND arrival_date < DATE '{{ data_interval_end | ds }}' - 21;
    {{ updates.get(data_interval_start | ds, 'SELECT 1') }}
"""

with DAG(
    "bookings",
    schedule=CronDataIntervalTimetable("0 0 * * 1", timezone="UTC"),
    start_date=datetime.fromisoformat(os.environ["TEST_FIRST_WEEK"]),
    end_date=datetime.fromisoformat(os.environ["TEST_LAST_WEEK"]),
    catchup=True,
    max_active_runs=1,
    user_defined_macros={"updates": json.loads(os.environ["TEST_UPDATES"])},
):
    load = SQLExecuteQueryOperator(
        task_id="load", conn_id="bookings", sql=LOAD_THE_WEEK_AND_THE_LABELS_NOW_DUE
    )
    check = ShiftCheckOperator(
        task_id="check",
        table=SqlTable(conn_id="bookings", table="bookings"),
        time="arrival_date",
        window="52W",
        label_delay="21D",
        target="is_canceled",
        key="id",
        policy={"max_faulty": 0.05},
        output_dir=os.environ["TEST_BOOKINGS_OUTPUT"],
        wait_for_approval=timedelta(days=1),
    )

    @task
    def train(check, ds=None):
        rows, weights = training_rows(check)
        trained_on = rows[["id", "is_canceled", "adr", "lead_time"]].assign(weight=weights)
        trained_on.to_parquet(SCRATCH / f"trained-{ds}.parquet")

    load >> check >> train(check.output)
