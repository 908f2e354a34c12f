"""DAGs that test_scheduler.py runs to see approvals, alerts, metrics, lineage and the overview."""

import os
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.providers.openlineage.utils.selective_enable import enable_lineage
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.sdk import DAG, task

from shiftguard.airflow import ShiftBranchOperator, ShiftCheckOperator, SqlTable, training_rows

SCRATCH = Path(os.environ["TEST_SCRATCH"])
SETTINGS = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "is_paused_upon_creation": False,
    "default_args": {
        "retries": 1,
        "retry_delay": timedelta(seconds=1),
        "key": "id",
        "n_jobs": 1,
        "output_dir": SCRATCH / "gates",
    },
}
#: The FAB auth manager numbers its users.
MARIA = "2"
SLACK = SlackWebhookNotifier(text="{{ macros.shiftguard.slack_alert(ti) }}")
EMAIL = SmtpNotifier(
    to="team@example.invalid",
    subject="{{ ti.dag_id }} stopped",
    html_content="{{ macros.shiftguard.email_alert(ti) }}",
)


def waiting(name, wait=timedelta(hours=1), **more):
    tables = {
        "reference": SCRATCH / f"{name}-reference.parquet",
        "incoming": SCRATCH / f"{name}-batch.parquet",
    }
    return ShiftCheckOperator(task_id=name, wait_for_approval=wait, **tables | more)


@task
def shops_trained_on(check):
    return sorted(set(training_rows(check)[0].shop))


with DAG("approved", **SETTINGS):
    for check in (waiting("allowed", on_waiting=SLACK, approvers=[MARIA]), waiting("promoted")):
        shops_trained_on.override(task_id=f"train_{check.task_id}")(check.output)

with DAG("refused", **SETTINGS):
    waiting("rejected")
    waiting("changed")
    waiting("timed_out", timedelta(seconds=1))

with DAG("promotions", **SETTINGS):
    for name in ("mended", "lossy", "empty"):
        waiting(name)
    waiting("csv", reference=SCRATCH / "shops.csv")
    for tenant in ("acme", "globex"):
        waiting(tenant, reference=SCRATCH / "acme-reference.parquet")

ON_S3 = {"output_dir": "s3://lake@tests/on-call", "retries": 0}

with DAG("troubled", **SETTINGS):
    waiting("vanishing", None, **ON_S3)
    waiting("misspelt", None, target="typo", **ON_S3)
    waiting("cleared", None, **ON_S3)
    waiting("strict", None, fail_on="reweight", **ON_S3)
    waiting("killed", None, pre_execute=lambda _: os.kill(os.getpid(), signal.SIGKILL), **ON_S3)
    waiting("hooked", None, post_execute=lambda *_: 1 / 0, **ON_S3)
    ShiftBranchOperator(
        task_id="branching",
        reference=SCRATCH / "hooked-reference.parquet",
        incoming=SCRATCH / "hooked-batch.parquet",
        branches={"pass": "no_such_task"},
        **ON_S3,
    )

with DAG("ended_from_outside", **SETTINGS):
    waiting("marked")
    waiting("forgotten", on_waiting=lambda _: 1 / 0)

for name in ("late_rows", "new_units"):
    with DAG(name, **SETTINGS):
        ShiftCheckOperator(
            task_id="check",
            table=SCRATCH / f"{name}.parquet",
            time="at",
            every="D",
            window="12D",
            wait_for_approval=timedelta(hours=1),
        )

with DAG("deleted", **SETTINGS):
    waiting("deleted", None, **ON_S3)

with DAG(
    "catching_up",
    schedule="@daily",
    end_date=datetime(2025, 1, 3, tzinfo=UTC),
    catchup=True,
    **SETTINGS | {"is_paused_upon_creation": True},
):
    waiting("daily", incoming=f"{SCRATCH}/{{{{ ds }}}}.parquet", **ON_S3)

with DAG("watched", **SETTINGS) as dag:
    ShiftCheckOperator(
        task_id="check",
        reference=os.environ["TEST_URL"] + "#shops",
        incoming=SqlTable(conn_id="warehouse", query="SELECT * FROM new_shops"),
        values=False,
        on_failure_callback=[SLACK, EMAIL],
    )
    enable_lineage(dag)
