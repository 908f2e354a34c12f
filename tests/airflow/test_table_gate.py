"""The operators on one growing table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from airflow.timetables.interval import DeltaDataIntervalTimetable

import shiftguard as sg
from dags.churn_example.sdk import task
from shiftguard._gate.log import read_events
from shiftguard.airflow import ShiftCheckOperator, training_rows
from shiftguard.airflow._sdk import AirflowFailException
from tests.airflow.harness import DAY, START, days, new_dag

GATE = {"time": "at", "window": "12D", "target": "y", "key": "id"}


@pytest.fixture
def rows():
    rows = days(-14, 6)
    return rows.assign(y=(np.random.default_rng(0).random(len(rows)) < rows.x).astype(int))


def daily():
    return new_dag(schedule=DeltaDataIntervalTimetable(DAY))


def start_of(summary):
    return pd.Timestamp(summary["metadata"]["period_start"])


def test_a_run_checks_its_interval_and_trains_on_what_a_gate_gives(run, rows, tmp_path):
    rows.to_parquet(file := tmp_path / "table.parquet")
    with daily() as dag:
        ShiftCheckOperator(
            task_id="check", table=file, label_delay="{{ '2D' }}", output_dir=tmp_path, **GATE
        )
    summary = run(dag, day=1).xcom("check")
    gate = sg.Gate(tmp_path / "direct", every="D", label_delay="2D", **GATE)
    direct = gate.check(file, start_of(summary))
    assert start_of(summary) in (START, START + DAY)  # Airflow 2 and 3 date a manual run apart.
    assert summary["shift"] == direct.to_dict()["shift"]
    assert all(Path(summary["outputs"][name]).exists() for name in ("report", "html"))
    for got, expected in zip(training_rows(summary), gate.training_rows(file), strict=True):
        assert got.equals(expected)
    with pytest.raises(AirflowFailException, match="no weights="):
        training_rows(summary, weights="sample")


def test_a_blocked_period_stays_out_of_later_training_until_it_is_allowed(run, rows, tmp_path):
    is_broken = rows["at"].between(START, START + DAY, inclusive="left")
    rows.assign(z=rows.z.mask(is_broken, -9999)).to_parquet(file := tmp_path / "table.parquet")
    with new_dag() as dag:  # With no schedule, a run checks the last period that ended before it.
        ShiftCheckOperator(
            task_id="check",
            table=file,
            every="D",
            output_dir=tmp_path,
            allow="{{ dag_run.conf.get('allow') }}",
            **GATE,
        )
    blocked, later = run(dag, day=1), run(dag, day=3)
    assert (blocked.state, blocked.tries, later.state) == ("failed", {"check": 1}, "success")
    assert start_of(blocked.xcom("check")) == START
    with pytest.raises(AirflowFailException, match="did not hold"):
        training_rows(blocked.xcom("check"))
    assert training_rows(later.xcom("check"))[0].z.min() >= 0
    allowed = run(dag, day=1, allow="It is a code")
    assert training_rows(allowed.xcom("check"))[0].z.min() == -9999


def test_the_decorators_function_may_return_the_table(run, rows, tmp_path):
    with daily() as dag:
        task.shift_check(task_id="check", output_dir=tmp_path, **GATE)(lambda: rows)()
    summary = run(dag, day=1).xcom("check")
    with pytest.raises(AirflowFailException, match="table="):
        training_rows(summary)
    assert len(training_rows(summary, table=rows)[0]) == 13 * 150


@pytest.mark.slow
def test_training_ignores_the_columns_of_an_index_as_the_check_did(run, rows, tmp_path):
    is_broken = rows["at"].between(START, START + 2 * DAY)
    rows.assign(z=rows.z.mask(is_broken, -9999)).to_parquet(file := tmp_path / "table.parquet")
    with daily() as dag:
        ShiftCheckOperator(
            task_id="check", table=file, ignore=pd.Index(["z"]), output_dir=tmp_path, **GATE
        )
    assert training_rows(run(dag, day=1).xcom("check"))[0].z.min() == -9999


@pytest.mark.slow
def test_a_mapped_gate_that_goes_by_its_index_takes_over_no_other_table(run, rows, tmp_path):
    for tenant in "ab":
        rows.to_parquet(tmp_path / f"{tenant}.parquet")
    with daily() as dag:
        table = f"{tmp_path}/{{{{ dag_run.conf.tenant }}}}.parquet"
        partial = ShiftCheckOperator.partial(task_id="check", output_dir=tmp_path, **GATE)
        partial.expand(table=[table])
    states = [run(dag, day=day, tenant=tenant).state for day, tenant in enumerate("aba", 1)]
    assert states == ["success", "failed", "success"]
    events, _ = read_events(tmp_path / dag.dag_id / "check" / "0" / "history")
    assert ["map_index_template" in x.reason for x in events if x.kind == "error"] == [True]


def test_each_error_is_recorded_once(run, rows, tmp_path):
    rows.to_parquet(file := tmp_path / "table.parquet")
    cases = {
        "absent.parquet": {"table": tmp_path / "absent.parquet"},
        "every=": {"every": None},
        "typo": {"target": "typo"},
    }
    with new_dag(default_args={"output_dir": tmp_path}) as dag:
        for number, change in enumerate(cases.values()):
            arguments = {**GATE, "table": file, "every": "D", **change}
            ShiftCheckOperator(task_id=f"t{number}", **arguments)
    result = run(dag, day=1)
    for number, cause in enumerate(cases):
        (event,), _ = read_events(tmp_path / dag.dag_id / f"t{number}" / "history")
        assert (event.kind, event.run_id, cause in event.reason) == ("error", result.run_id, True)


@pytest.mark.parametrize(
    "names",
    ["", "table", "reference", "table window reference", "reference incoming label_delay"],
)
def test_a_mix_of_the_two_forms_is_refused_when_the_dag_is_parsed(names):
    with pytest.raises(sg.InputError, match="either table= and window=, or reference="):
        ShiftCheckOperator(task_id="t", output_dir=".", **dict.fromkeys(names.split(), "7D"))
