"""What a gate makes of its place among runs: its interval, the run before, and its tenant."""

import re
import subprocess
import sys
import sysconfig
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pendulum
import pytest
from airflow.timetables.interval import DeltaDataIntervalTimetable

import shiftguard as sg
from shiftguard._monitoring.gate_status import read_gates
from shiftguard.airflow import ShiftCheckOperator, run_check, training_rows
from shiftguard.airflow._run import GateRun
from shiftguard.airflow._sdk import AirflowFailException
from shiftguard.airflow._timing import RunTiming
from tests.airflow.harness import DAY, START, day, new_dag, table
from tests.monitoring.gates import read_history


def codes(summary):
    return {reason["code"] for reason in summary["verdict"]["reasons"]}


@pytest.fixture
def check(tmp_path):
    """Checks a batch as the run of one day would, against the twelve days before START."""
    pd.concat(map(day, range(-12, 0))).to_parquet(tmp_path / "reference.parquet", index=False)

    def check(batch, number, length=DAY, **more):
        start = START + number * DAY
        ids = {"dag_id": "d", "task_id": "t", "run_id": f"day{number}"}
        options = {"key": "id", "time": "at", "interval": (start, start + length), **more}
        return run_check(
            tmp_path / "reference.parquet", batch, output_dir=tmp_path, **ids, **options
        )

    return check


def test_the_operator_takes_period_and_freshness_from_the_data_interval(run, check, tmp_path):
    with new_dag(schedule=DeltaDataIntervalTimetable(DAY)) as dag:
        for name, shift in {"fresh": 0, "stale": -3}.items():
            for number in range(10):
                day(number + shift).to_parquet(
                    tmp_path / f"{name}-{START + number * DAY:%F}.parquet"
                )
            ShiftCheckOperator(
                task_id=name,
                reference=tmp_path / "reference.parquet",
                incoming=f"{tmp_path}/{name}-{{{{ data_interval_start | ds }}}}.parquet",
                output_dir=tmp_path,
                key="id",
                time="at",
            )
    result = run(dag, day=6)
    assert result.states == {"fresh": "success", "stale": "failed"}
    assert "stale" in codes(result.xcom("stale"))
    summary = result.xcom("fresh")
    assert summary["ordinary"]["periods"] == 12
    start, end = map(pendulum.parse, summary["metadata"]["interval"])
    assert (end - start, summary["metadata"]["gate"]) == (DAY, f"{dag.dag_id}.fresh")
    assert f"/shiftguard/report?dag_id={dag.dag_id}&" in summary["url"]


def test_a_lag_can_be_allowed_and_an_interval_of_no_length_says_nothing(check):
    assert check(day(2), 5)["refusal"]
    assert not check(day(2), 5, policy={"max_lag": "3D"})["refusal"]
    assert not check(day(2), 5, length=timedelta(0))["refusal"]


def test_a_day_cut_short_shows_against_the_interval(check):
    assert check(day(1, 600)[:150], 1)["refusal"]


def test_a_batch_that_repeats_the_previous_runs_is_stale_but_a_backfill_or_a_retry_is_not(check):
    undated = {"time": None, "ignore": ["at"]}
    refused = [
        check(day(rows), number, **undated)["refusal"] is not None
        for rows, number in [(5, 5), (5, 5), (3, 3), (4, 4), (5, 5)]
    ]
    assert refused == [False] * 5
    assert "repeated_batch" in codes(check(day(5)[::-1], 6, **undated))


@pytest.mark.parametrize(
    ("start", "end", "period"),
    [
        ("2025-02-01", "2025-03-01", "1M"),
        ("2024-10-01", "2025-01-01", "3M"),
        ("2025-03-30", "2025-03-31", DAY),  # 23 hours: the clocks went forward.
        ("2025-03-01", "2025-03-01", None),
    ],
)
def test_the_period_follows_the_calendar(start, end, period):
    ends = tuple(pendulum.parse(each, tz="Europe/Berlin") for each in (start, end))
    assert RunTiming(ends[0], ends).every == period


def test_a_tenant_keeps_its_history_when_the_list_of_tenants_changes(run, tmp_path):
    table(0).to_parquet(tmp_path / "reference.parquet")

    def tenants(number, *names):
        for name in names:
            table(number, 300 + len(name)).to_parquet(tmp_path / f"{name}.parquet")
        dag = new_dag()
        dag.dag_id = "tenants"
        with dag:
            ShiftCheckOperator.partial(
                task_id="check",
                reference=str(tmp_path / "reference.parquet"),
                output_dir=str(tmp_path),
                key="id",
                map_index_template="{{ task.params.tenant }}",
            ).expand_kwargs(
                [{"incoming": f"{tmp_path}/{n}.parquet", "params": {"tenant": n}} for n in names]
            )
        assert run(dag, day=number).state == "success"

    tenants(1, "a", "bb")
    tenants(2, "bb")
    rows = {
        name: [
            r.report.incoming_rows
            for r in read_history(tmp_path / "tenants/check" / name / "history")
        ]
        for name in ("a", "bb")
    }
    assert rows == {"a": [301], "bb": [302, 302]}


def test_no_two_labels_share_a_folder_and_none_leaves_the_tasks_own():
    labels = [0, "0", "history", "runs", "..", "a/b", "a-b", "a b", "é", "è", "x" * 300, "x" * 301]
    ids = {"output_dir": ".", "dag_id": "d", "task_id": "t", "run_id": "r", "fail_on": "block"}
    names = [GateRun(**ids, label=label, timing=RunTiming(START)).path[-1] for label in labels]
    assert len({*names, "history", "runs"}) == len(labels) + 2
    assert all(re.fullmatch(r"[\w-]{1,255}", name, re.ASCII) for name in names)


def test_a_run_cleared_after_its_batch_was_promoted_keeps_its_block(check, tmp_path):
    undated = {"time": None, "ignore": ["at"]}
    batch = day(1, 400).assign(shop="airport")
    assert check(batch, 1, **undated)["refusal"]
    reference = tmp_path / "reference.parquet"
    sg.promote(pd.concat([pd.read_parquet(reference), batch]), reference, reason="A new shop")
    again = check(batch, 1, **undated)
    assert "first verdict stands" in again["refusal"]
    with pytest.raises(AirflowFailException, match="did not hold"):
        training_rows(again)

    folder = again["outputs"]["folder"]
    sg.Report.load(folder).allow("It is the reference now").save(folder)
    rows, weights = training_rows(check(batch, 1, **undated))
    assert (len(rows), set(weights)) == (12 * 150 + 400, {1})
    later = check(day(2, 400), 2, **undated)
    assert later["metadata"]["promotion"]["reason"] == "A new shop"
    first, _ = read_history(tmp_path / "d/t/history")
    assert first.report.verdict.action == "block"


@pytest.fixture
def python_without_airflow(tmp_path):
    """A virtual environment with every installed package but Airflow's."""
    home = tmp_path / "elsewhere"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "airflow" not in package.name:
            (packages / package.name).symlink_to(package)
    python = home / "bin" / "python"
    assert subprocess.run([python, "-Ic", "import airflow"], capture_output=True).returncode
    return python


def test_the_documented_recipe_checks_and_trains_in_an_environment_without_airflow(
    run, python_without_airflow, tmp_path
):
    from airflow.models import DagBag

    page = (Path(__file__).parents[2] / "docs" / "guides" / "deployment.md").read_text()
    recipe = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1]
    imports = "from datetime import datetime\nfrom dags.churn_example.sdk import DAG, task\n"
    code = imports + recipe.replace("/data", str(tmp_path))
    code = code.replace("/opt/shiftguard/bin/python", str(python_without_airflow))
    (tmp_path / "recipe.py").write_text(code)
    table(0).to_parquet(tmp_path / "reference.parquet")
    table(2, tilt=1.2).to_parquet(tmp_path / "2025-01-02.parquet")
    table(3, new_share=0.3).to_parquet(tmp_path / "2025-01-03.parquet")

    held, blocked = (
        run(DagBag(tmp_path / "recipe.py").dags["churn_elsewhere"], day=number) for number in (1, 2)
    )
    assert (held.state, held.xcom("train")) == ("success", 600), held.errors
    assert blocked.states == {"check": "success", "gate": "failed", "train": "upstream_failed"}
    (gate,) = read_gates(tmp_path / "checks")
    assert (gate.path, len(gate.runs)) == (("churn_elsewhere", "check"), 2)
