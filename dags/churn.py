"""Retrain a churn model every week on one table that grows, whose labels come three weeks late.

The check compares each week with the half year before it, and keeps broken rows out of training.
The new model is published only if it is no worse than the one in service.
Trigger it with the scenario `new_plan` to see it stop.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

from airflow.timetables.interval import CronDataIntervalTimetable

from shiftguard.airflow import ShiftCheckOperator, training_rows

sys.path.append(str(Path(__file__).parent))  # So that this folder works wherever it is put.
from churn_example import REPORTS, RETRIES, SCENARIOS, SIGNUPS
from churn_example.sdk import DAG, Param, task


@task
def load(params=None, data_interval_start=None):
    """Stands in for whatever fills your table."""
    from churn_example import customers

    customers.grow_table(params["scenario"], data_interval_start)


@task
def train(check):
    from churn_example import model

    rows, weights = training_rows(check)
    is_taught = ~model.is_held_out(rows)
    model.save(model.fit(rows[is_taught], sample_weight=weights[is_taught]), "churn_candidate")
    return len(rows)


@task
def publish(check):
    from churn_example import model

    import shiftguard as sg

    champion, challenger = model.load("churn"), model.load("churn_candidate")
    outcome = {"published": True}
    if champion is not None:
        rows, _ = training_rows(check)
        rows = rows[model.is_held_out(rows)]
        X, y = model.features(rows), rows.churned
        gain = sg.compare_models(champion, challenger, X, y, metric="log_loss")
        outcome = {"published": gain.improvement.value >= 0, **gain.to_dict()}
    if outcome["published"]:
        model.save(challenger, "churn")
    return outcome


with DAG(
    "shiftguard_churn",
    schedule=CronDataIntervalTimetable("0 0 * * 1", timezone="UTC"),  # Monday to Monday
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,  # Each run may replace the one model.
    default_args=RETRIES,
    params={"scenario": Param("steady", enum=list(SCENARIOS), values_display=SCENARIOS)},
    doc_md=__doc__,
    tags=["shiftguard"],
) as dag:
    check = ShiftCheckOperator(
        task_id="check",
        table=SIGNUPS,
        time="signed_up",
        window="26W",
        label_delay="21D",
        target="churned",
        key="customer_id",
        policy={"max_faulty": 0.05},
        output_dir=REPORTS,
    )
    load() >> check >> train(check.output) >> publish(check.output)
