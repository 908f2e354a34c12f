"""The DAGs that test_scheduler.py runs in a real Airflow, on a warehouse and an object store."""

import json
import os
import resource
import signal
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, task
from airflow.timetables.interval import CronDataIntervalTimetable

from shiftguard.airflow import ShiftBranchOperator, ShiftCheckOperator, SqlTable, training_rows

SCRATCH = Path(os.environ["TEST_SCRATCH"])
WEIGHTS = Asset("digit_weights")
SETTINGS = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "is_paused_upon_creation": False,
    "default_args": {
        "retries": 1,
        "retry_delay": timedelta(seconds=1),
        "target": "digit",
        "key": "id",
        "n_jobs": 1,
    },
}

with DAG(
    "digits",
    schedule=CronDataIntervalTimetable("@daily", timezone="UTC"),
    end_date=datetime(2025, 1, 9, tzinfo=UTC),
    catchup=False,
    **SETTINGS,
):
    check = ShiftBranchOperator(
        task_id="check",
        reference=SqlTable(conn_id="warehouse", table="reference"),
        incoming=SqlTable(
            conn_id="warehouse",
            query="SELECT * FROM scans WHERE scanned_at >= :start AND scanned_at < :end",
            params={"start": "{{ data_interval_start }}", "end": "{{ data_interval_end }}"},
        ),
        ignore=["scanned_at"],
        output_dir="s3://lake@tests/scheduler",
        branches={"pass": "train", "reweight": "train_weighted", "update": "update_model"},
    )
    check >> [EmptyOperator(task_id=name) for name in ("train", "train_weighted", "update_model")]


def break_first_try(fault):
    def before(context):
        import shiftguard as sg

        ti = context["ti"]
        if ti.try_number == 1:
            fault()
            return
        folder = SCRATCH / "out" / ti.dag_id / ti.task_id / "runs" / ti.run_id
        try:
            loads = bool(sg.Report.load(folder))
        except sg.SourceError:
            loads = False
        left = {
            "loads": loads,
            "files": {path.name: path.stat().st_size for path in folder.glob("*")},
        }
        (SCRATCH / f"{ti.task_id}.json").write_text(json.dumps(left))

    return before


def fill_disk():
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_096, 4_096))


def die_in_mid_file():
    # The kernel then kills the process at the write that passes the limit.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    fill_disk()


def die_between_files():
    def watch(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith("weights.parquet"):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


DROPS_ON_FIRST_TRY = """
    SELECT * FROM tilted WHERE CASE WHEN id = (SELECT max(id) FROM tilted) AND :try = '1'
    THEN pg_terminate_backend(pg_backend_pid()) ELSE true END
"""

with DAG("faults", **SETTINGS):
    files = {
        "reference": SCRATCH / "reference.parquet",
        "incoming": SCRATCH / "tilted.parquet",
        "output_dir": SCRATCH / "out",
    }
    for fault in (fill_disk, die_in_mid_file, die_between_files):
        ShiftCheckOperator(task_id=fault.__name__, pre_execute=break_first_try(fault), **files)
    ShiftCheckOperator(task_id="undisturbed", outlets=[WEIGHTS], **files)
    dropping = SqlTable(
        conn_id="warehouse", query=DROPS_ON_FIRST_TRY, params={"try": "{{ ti.try_number ~ '' }}"}
    )
    ShiftCheckOperator(
        task_id="dropped_connection",
        pre_execute=break_first_try(lambda: None),
        **{**files, "incoming": dropping},
    )
    ShiftCheckOperator(
        task_id="by_url", **{**files, "reference": os.environ["TEST_URL"] + "#reference"}
    )

with DAG("on_weights", schedule=[WEIGHTS], **SETTINGS):

    @task
    def train(triggering_asset_events=None):
        rows, weights = training_rows(triggering_asset_events[WEIGHTS][-1].extra, weights="sample")
        return float(weights[rows.digit < 5].mean() / weights[rows.digit >= 5].mean())

    train()
