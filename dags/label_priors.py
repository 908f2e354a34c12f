"""Estimate how many customers now leave, with no new labels, and retrain for that share."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from shiftguard.airflow import LabelPriorsOperator, training_rows

sys.path.append(str(Path(__file__).parent))  # So that this folder works wherever it is put.
from churn_example import REFERENCE, REPORTS, RETRIES
from churn_example.sdk import DAG, task


@task(multiple_outputs=True)
def prepare(run_id=None):
    from churn_example import customers

    return customers.prepare("more_churn", run_id, labelled=False)


@task
def train_for_new_priors(check, held_out):
    from churn_example import model

    print("Class weights p(y)/q(y):", check["priors"]["class_weight"])
    rows, weights = training_rows(check)
    trained = model.fit(rows, sample_weight=weights)
    model.save(trained, "label_priors")
    return model.losses(held_out, weighted=trained, unweighted=model.fit(rows))


with DAG(
    "shiftguard_label_priors",
    schedule="@weekly",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    default_args=RETRIES,
    doc_md=__doc__,
    tags=["shiftguard"],
) as dag:
    data = prepare()
    priors = LabelPriorsOperator(
        task_id="estimate_priors",
        reference=REFERENCE,
        incoming=data["batch"],
        output_dir=REPORTS,
        target="churned",
        key="customer_id",
    )
    train_for_new_priors(priors.output, data["held_out"])
