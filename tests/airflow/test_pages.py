"""What the web server shows of runs that failed, were cleared or were deleted."""

import html
import re
import shutil
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from airflow.utils.session import create_session
from sqlalchemy import text

from dags.churn_example.sdk import task
from shiftguard.airflow import ShiftBranchOperator, ShiftCheckOperator
from shiftguard.airflow._overview import visible_gates
from shiftguard.airflow._pages import page
from shiftguard.airflow._sdk import AirflowSkipException
from tests.airflow.harness import new_dag, register, table


@pytest.fixture
def tables(tmp_path):
    table(0).to_parquet(tmp_path / "reference.parquet")
    table(1).to_parquet(tmp_path / "batch.parquet")
    return {
        "reference": tmp_path / "reference.parquet",
        "incoming": tmp_path / "batch.parquet",
        "output_dir": tmp_path / "out",
        "key": "id",
    }


def get(address):
    url = urlsplit(html.unescape(address))
    return page(url.path.rpartition("/")[2], dict(parse_qsl(url.query)), lambda dag_id: True)


def links(shown):
    return {label: to for to, label in re.findall(r'<a [^>]*?href="([^"]+)"[^>]*>([^<]+)', shown)}


def states(dag):
    return {gate.path[1]: gate.state for gate in visible_gates(dag.dag_id.__eq__)}


def test_whatever_stopped_a_task_needs_a_look_and_a_skip_does_not(run, tables):
    def skip():
        raise AirflowSkipException

    with new_dag(default_args={"output_dir": tables.pop("output_dir")}) as dag:
        ShiftCheckOperator(task_id="misspelt", target="typo", **tables)
        ShiftCheckOperator(task_id="template", allow="{{ undefined }}", **tables)
        ShiftCheckOperator(task_id="wrong_action", fail_on="stop", **tables)
        ShiftBranchOperator(task_id="no_branch", branches={}, **tables)
        ShiftCheckOperator.partial(task_id="mapped", **tables).expand(target=["typo"])
        task.shift_check(task_id="skipped", reference=tables["reference"])(skip)()
    run(dag)
    assert states(dag) == dict.fromkeys(dag.task_dict, "error") | {"skipped": "no runs yet"}
    assert [len(gate.open) for gate in visible_gates(dag.dag_id.__eq__)] == [1] * 5 + [0]
    assert f"{dag.dag_id}.template" in page("overview", {}, dag.dag_id.__eq__).body


def test_a_gate_stays_when_its_only_run_is_deleted_and_has_no_runs_yet_before(run, tables):
    with new_dag() as dag:
        ShiftCheckOperator(task_id="check", **tables)
    register(dag)
    assert states(dag) == {"check": "no runs yet"}
    url = run(dag).xcom("check")["url"]
    with create_session() as session:
        for name in ("xcom", "task_instance"):
            session.execute(text(f"DELETE FROM {name} WHERE dag_id = :dag"), {"dag": dag.dag_id})
    assert list(states(dag)) == ["check"]
    assert "pass" in get(url).body


def test_each_try_keeps_its_own_page_until_that_is_pruned(run, tables):
    def mend_after_a_block(context):
        """Stands in for a person who mends the file and clears the task."""
        if context["ti"].try_number == 1:
            table(3, new_share=0.3).to_parquet(tables["incoming"])
            with pytest.raises(Exception, match="block"):
                context["task"].execute(context)
            table(1).to_parquet(tables["incoming"])
            raise OSError

    with new_dag() as dag:
        ShiftCheckOperator(task_id="check", pre_execute=mend_after_a_block, **tables)
    summary = run(dag).xcom("check")
    first, last = get(summary["url"].replace("try_number=2", "try_number=1")), get(summary["url"])
    assert ("airport" in first.body, "airport" in last.body) == (True, False)
    assert "an earlier try" in first.body
    assert list(links(last.body))[:4] == ["Overview", "Timeline", "DAG", "Task"]

    timeline = get(links(last.body)["Timeline"]).body
    reports = {get(to).body for to in re.findall(r'href="([^"]+/run\?[^"]+)"', timeline)}
    assert reports == {first.body, last.body}
    assert {"Overview", "DAG"} <= links(timeline).keys()

    shutil.rmtree(Path(summary["outputs"]["folder"]))
    gone = get(summary["url"])
    assert (gone.status, "pruned" in gone.body, "Timeline" in links(gone.body)) == (410, True, True)
