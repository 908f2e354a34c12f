"""Retrain a churn model every week, in the way that the week's batch calls for.

Spending rises and falls with the seasons. With `time=`, the check learns that from last year's
weeks, and lets an ordinary winter pass.

Trigger it with each `scenario` to see each branch: `steady` trains as usual, `older` trains
with weights, `changed` updates the model, and `new_plan` stops.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

from airflow.timetables.interval import CronDataIntervalTimetable

from shiftguard.airflow import ShiftBranchOperator, training_rows

sys.path.append(str(Path(__file__).parent))  # So that this folder works wherever it is put.
from churn_example import LAST_YEAR, REPORTS, RETRIES, SCENARIOS
from churn_example.sdk import DAG, AirflowFailException, Param, task

MODEL = "retrain"


@task(multiple_outputs=True)
def prepare(params=None, run_id=None, data_interval_start=None):
    from churn_example import customers

    return customers.prepare_week(params["scenario"], run_id, data_interval_start)


@task
def train(check, held_out):
    from churn_example import model

    rows, _ = training_rows(check)
    trained = model.fit(rows)
    model.save(trained, MODEL)
    return model.losses(held_out, unweighted=trained)


@task
def train_weighted(check, held_out):
    from churn_example import model

    rows, weights = training_rows(check)
    trained = model.fit(rows, sample_weight=weights)
    model.save(trained, MODEL)
    return model.losses(held_out, weighted=trained, unweighted=model.fit(rows))


@task
def update_model(batch, held_out):
    import pandas as pd
    from churn_example import model

    import shiftguard as sg

    old = model.load(MODEL) or model.fit(pd.read_parquet(LAST_YEAR))
    rows = pd.read_parquet(batch)
    # `update.model` is the old one, unless the new one is clearly better on held-out rows.
    update = sg.update_model(old, model.features(rows), rows.churned, metric="log_loss")
    print(update.reason)
    model.save(update.model, MODEL)
    return {**update.to_dict(), **model.losses(held_out, old=old, new=update.model)}


@task(trigger_rule="one_failed", retries=0)
def stop(ti=None):
    """Name the unsupported rows. This is the place to send an alert."""
    import shiftguard as sg

    check = ti.xcom_pull(task_ids="check")
    if check is None:
        raise AirflowFailException("The check did not finish. Its log says why.")
    report = sg.Report.load(check["outputs"]["folder"])
    message = " ".join(reason.message for reason in report.verdict.reasons)
    if report.support is not None and report.support.unsupported.any():
        customers = report.incoming_keys[report.support.unsupported].tolist()
        ti.xcom_push(key="first_unsupported", value=customers[:20])
        message += (
            f" The first unsupported customers are {customers[:20]}. All {len(customers):,} "
            f"are flagged in {check['outputs']['unsupported']}."
        )
    raise AirflowFailException(message)


with DAG(
    "shiftguard_retrain",
    schedule=CronDataIntervalTimetable("0 0 * * 1", timezone="UTC"),  # Monday to Monday
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,  # Each run replaces the one model.
    default_args=RETRIES,
    params={
        "scenario": Param("older", enum=list(SCENARIOS), values_display=SCENARIOS),
        "allow": Param(None, type=["null", "string"], description="Why a block may go through."),
    },
    doc_md=__doc__,
    tags=["shiftguard"],
) as dag:
    data = prepare()
    check = ShiftBranchOperator(
        task_id="check",
        reference=LAST_YEAR,
        incoming=data["batch"],
        output_dir=REPORTS,
        target="churned",
        key="customer_id",
        time="signed_up",
        allow="{{ params.allow }}",
        branches={"pass": "train", "reweight": "train_weighted", "update": "update_model"},
    )
    check >> [
        train(check.output, data["held_out"]),
        train_weighted(check.output, data["held_out"]),
        update_model(data["batch"], data["held_out"]),
        stop(),
    ]
