"""One DAG publishes weights as an Asset, only when the gate holds. That starts the other."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from shiftguard.airflow import ImportanceWeightsOperator, training_rows

sys.path.append(str(Path(__file__).parent))  # So that this folder works wherever it is put.
from churn_example import REFERENCE, REPORTS, RETRIES, SCENARIOS
from churn_example.sdk import DAG, AirflowFailException, Asset, Param, task

WEIGHTS = Asset("churn_weights")
SETTINGS = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "catchup": False,
    "default_args": RETRIES,
    "doc_md": __doc__,
    "tags": ["shiftguard"],
}


@task
def prepare(params=None, run_id=None):
    from churn_example import customers

    return customers.prepare(params["scenario"], run_id, labelled=False)["batch"]


@task(inlets=[WEIGHTS])
def train_on_latest_weights(inlet_events=None):
    from churn_example import model

    events = inlet_events[WEIGHTS]
    if len(events) == 0:
        raise AirflowFailException("There are no weights yet. Run shiftguard_publish_weights.")
    rows, weights = training_rows(events[-1].extra)
    model.save(model.fit(rows, sample_weight=weights), "weights_asset")
    return events[-1].extra["outputs"]["folder"]


with DAG(
    "shiftguard_publish_weights",
    schedule="@daily",
    params={"scenario": Param("older", enum=list(SCENARIOS), values_display=SCENARIOS)},
    **SETTINGS,
):
    ImportanceWeightsOperator(
        task_id="estimate_weights",
        reference=REFERENCE,
        incoming=prepare(),
        output_dir=REPORTS,
        target="churned",
        key="customer_id",
        outlets=[WEIGHTS],
    )

with DAG("shiftguard_train_on_weights", schedule=[WEIGHTS], **SETTINGS):
    train_on_latest_weights()
