"""Tables and outputs behind Airflow's connections, and the training rows read back from them."""

import json
import os
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import event
from sqlalchemy.engine import Engine, make_url

import shiftguard as sg
from dags.churn_example.sdk import task
from shiftguard.airflow import (
    CheckpointOperator,
    ShiftCheckOperator,
    SqlTable,
    run_check,
    training_rows,
)
from shiftguard.airflow._fingerprint import fingerprint
from shiftguard.airflow._locations import describe, resolve, without_conn_id
from shiftguard.airflow._sdk import AirflowFailException, ObjectStoragePath
from tests.airflow.harness import new_dag, stored, table
from tests.services import POSTGRES_PASSWORD, running_postgres


@pytest.fixture
def warehouse(tmp_path, monkeypatch):
    path = tmp_path / "warehouse.db"
    monkeypatch.setenv("AIRFLOW_CONN_LOCAL", json.dumps({"conn_type": "sqlite", "host": str(path)}))
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")  # Or each row waits for the disk.
        table(0).to_sql("reference", database, index=False)
        days = [table(1).assign(day="2025-01-02"), table(2, tilt=1.2).assign(day="2025-01-03")]
        pd.concat(days).to_sql("events", database, index=False)
        yield database


def daily_check(tmp_path, **changes):
    (tmp_path / "day.sql").write_text("SELECT id, x, z, shop FROM events WHERE day = :day")
    with new_dag(template_searchpath=str(tmp_path)) as dag:
        check = ShiftCheckOperator(
            task_id="check",
            reference=SqlTable(conn_id="local", table="reference"),
            incoming=SqlTable(conn_id="local", query="day.sql", params={"day": "{{ ds }}"}),
            output_dir=str(tmp_path / "out"),
            **{"key": "id", **changes},
        )
    return dag, check


def test_each_run_reads_its_own_day_through_templated_sql(run, warehouse, tmp_path):
    actions = [
        run(daily_check(tmp_path)[0], day=day).xcom("check")["verdict"]["action"]
        for day in (1, 2, 3)
    ]
    assert actions == ["pass", "reweight", "block"]


def test_weights_follow_their_key_when_the_database_reorders_its_rows(run, warehouse, tmp_path):
    dag, check = daily_check(tmp_path)
    with dag:

        @task
        def train(check):
            table(0).sample(frac=1, random_state=0).to_sql(
                "reference", warehouse, index=False, if_exists="replace"
            )
            rows, weights = training_rows(check)
            return [rows.id.tolist(), weights.tolist()]

        train(check.output)
    result = run(dag, day=2)
    ids, weights = result.xcom("train")
    saved = pd.read_parquet(result.xcom("check")["outputs"]["weights"]).set_index("id")
    assert ids != sorted(ids)
    assert weights == saved.sample_weight[ids].tolist()


@pytest.mark.parametrize(
    ("key", "day", "change", "message"),
    [
        ("id", 2, "UPDATE reference SET z = z + 0.001 WHERE id = 7", "has changed since"),
        ("id", 3, "SELECT 1", "gate did not hold"),
        (None, 2, "SELECT 1", "keeps no row order"),
    ],
)
def test_training_rows_refuses_weights_that_may_not_fit(
    run, warehouse, tmp_path, key, day, change, message
):
    dag, check = daily_check(tmp_path, key=key, ignore=[] if key else ["id"])
    with dag:

        @task(trigger_rule="all_done")
        def train(check):
            warehouse.execute(change)
            with pytest.raises(AirflowFailException, match=message):
                training_rows(check)

        train(check.output)
    assert run(dag, day=day).states["train"] == "success"


def test_without_a_key_weights_go_by_position_and_a_reordered_file_is_refused(run, tmp_path):
    reference = table(0).drop(columns="id")
    reference.to_csv(tmp_path / "reference.csv", index=False)
    table(2, tilt=1.2).drop(columns="id").to_csv(tmp_path / "batch.csv", index=False)
    with new_dag() as dag:
        ShiftCheckOperator(
            task_id="check",
            reference=tmp_path / "reference.csv",
            incoming=tmp_path / "batch.csv",
            output_dir=tmp_path / "out",
        )
    summary = run(dag).xcom("check")
    rows, weights = training_rows(summary)
    assert rows.x.corr(weights) > 0.7
    reference[::-1].to_csv(tmp_path / "reference.csv", index=False)
    with pytest.raises(AirflowFailException, match="has changed since"):
        training_rows(summary)


def test_inputs_and_outputs_go_to_object_storage_by_conn_id(run, s3_bucket, monkeypatch):
    for name, rows in {"reference": table(0), "2025-01-02": table(2, tilt=1.2)}.items():
        rows.to_parquet(f"{s3_bucket}/airflow/{name}.parquet")
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    lake = {
        "conn_type": "aws",
        "login": os.environ["AWS_ACCESS_KEY_ID"],
        "password": secret,
        "extra": {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]},
    }
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps(lake))
    root = s3_bucket.replace("://", "://lake@") + "/airflow"
    with new_dag() as dag:
        check = ShiftCheckOperator(
            task_id="check",
            reference=f"{root}/reference.parquet",
            incoming=ObjectStoragePath(root + "/{{ ds }}.parquet"),
            output_dir=f"{root}/out",
            key="id",
        )

        @task
        def train(check):
            rows, weights = training_rows(check)
            return float(rows.x.corr(weights))

        train(check.output)
    result = run(dag, day=1)
    assert result.xcom("train") > 0.7
    folder = result.xcom("check")["outputs"]["folder"]
    assert folder == f"{root}/out/{dag.dag_id}/check/runs/{result.run_id}"
    store = fsspec.filesystem("s3", skip_instance_cache=True)
    assert sorted(Path(path).name for path in store.ls(folder.replace("lake@", ""))) == [
        "report.html",
        "report.json",
        "unsupported.parquet",
        "weight_function.json",
        "weights.parquet",
    ]


def test_an_unreachable_database_is_retried_and_its_password_shows_nowhere(
    run, tmp_path, monkeypatch, logged
):
    with running_postgres() as server:
        url = make_url(server.url)
        server.stop()
        connection = {"conn_type": "postgres", "host": url.host, "port": url.port}
        connection |= {"login": url.username, "password": "other-s3cret", "schema": "postgres"}
        monkeypatch.setenv("AIRFLOW_CONN_DOWN", json.dumps(connection))
        monkeypatch.setenv("AIRFLOW_VAR_WAREHOUSE", server.url)
        tables = {
            "connection": SqlTable(conn_id="down", table="events"),
            "url": f"{server.url}#events",
            "templated_url": "{{ var.value.warehouse }}#events",
        }
        with new_dag() as dag:
            for name, source in tables.items():
                ShiftCheckOperator(
                    task_id=name, reference=source, incoming=source, output_dir=tmp_path
                )
        result = run(dag)
    assert result.states == dict.fromkeys(tables, "failed")
    assert result.tries == dict.fromkeys(tables, 2)
    rendered = result.rows("rendered_fields", "rendered_task_instance_fields")
    log = logged()
    assert "tester:***@" in str(rendered)
    assert all("SourceError: Cannot read" in result.errors[name] for name in tables)
    everything = f"{log} {result.errors} {rendered} {stored('SELECT data FROM serialized_dag')}"
    assert POSTGRES_PASSWORD not in everything
    assert "other-s3cret" not in everything


def test_a_password_in_a_suite_parameter_is_masked_once_rendered(run, tmp_path, monkeypatch):
    pytest.importorskip("great_expectations")
    monkeypatch.setenv("AIRFLOW_VAR_REFERENCE", "postgresql://me:suite-s3cret@/db#reference")
    with new_dag() as dag:
        CheckpointOperator(
            task_id="check",
            project=tmp_path,
            checkpoint="daily",
            expectation_parameters={"reference": "{{ var.value.reference }}"},
        )
    result = run(dag)
    assert (result.state, result.tries) == ("failed", {"check": 1})
    assert "is not a GX project" in result.errors["check"]
    assert "me:***@/db" in str(result.rows("rendered_fields", "rendered_task_instance_fields"))


def test_a_reference_that_was_not_recorded_can_be_handed_to_training_rows(run, tmp_path):
    table(2, tilt=1.2).to_parquet(tmp_path / "batch.parquet")
    with new_dag() as dag:
        ShiftCheckOperator(
            task_id="check",
            reference=table(0),
            incoming=tmp_path / "batch.parquet",
            output_dir=tmp_path,
            key="id",
        )
    summary = run(dag).xcom("check")
    with pytest.raises(AirflowFailException, match="reference="):
        training_rows(summary)
    rows, weights = training_rows(summary, reference=table(0)[::-1])
    direct = sg.estimate_weights(table(0), tmp_path / "batch.parquet", key="id").sample_weight
    assert weights.tolist() == pytest.approx(direct[rows.index].tolist())


def test_a_check_runs_each_query_once_and_a_sampled_reference_is_weighted_whole(
    run, warehouse, tmp_path
):
    table(0, 3_000).to_sql("large", warehouse, index=False)
    executed = []

    def note(connection, cursor, statement, *_):
        executed.extend(re.findall(r"/\* (\w+) \*/", statement))

    with new_dag(default_args={"key": "id", "output_dir": tmp_path}) as dag:
        query = "SELECT id, x, z, shop FROM events WHERE day = '2025-01-03'"
        ShiftCheckOperator(
            task_id="whole",
            reference=SqlTable(conn_id="local", query="SELECT * /* old */ FROM reference"),
            incoming=SqlTable(conn_id="local", query=query.replace("FROM", "/* new */ FROM")),
        )
        ShiftCheckOperator(
            task_id="sampled",
            reference=SqlTable(conn_id="local", table="large", sample=True),
            incoming=SqlTable(conn_id="local", query=query),
            max_rows=600,
        )
    event.listen(Engine, "before_cursor_execute", note)
    try:
        result = run(dag)
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert sorted(executed) == ["new", "old"]
    assert len(pd.read_parquet(result.xcom("sampled")["outputs"]["weights"])) < 1_000
    rows, weights = training_rows(result.xcom("sampled"))
    assert len(rows) == 3_000
    assert rows.x.corr(weights) > 0.7


def test_training_rows_reads_the_snapshot_that_the_check_read(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path / "delta", table(0))
    ids = {"dag_id": "d", "task_id": "t", "run_id": "r", "output_dir": tmp_path, "key": "id"}
    summary = run_check(tmp_path / "delta", table(2, tilt=1.2), **ids)
    deltalake.write_deltalake(tmp_path / "delta", table(5), mode="overwrite")
    assert sorted(training_rows(summary)[0].id) == sorted(table(0).id)


def test_training_weights_are_the_default_and_an_older_report_advises_none(tmp_path):
    ids = {"dag_id": "d", "task_id": "t", "run_id": "r", "output_dir": tmp_path}
    summary = run_check(table(0), table(2, tilt=1.2), key="id", **ids)
    report = sg.Report.load(folder := summary["outputs"]["folder"])
    ratio = report.weights.sample_weight
    for saved, expected in [(ratio**0.5, ratio**0.5), (None, ratio**0)]:
        replace(report, weights=replace(report.weights, training_weight=saved)).save(folder)
        _, by_default = training_rows(summary, reference=table(0))
        _, on_request = training_rows(summary, reference=table(0), weights="sample")
        assert (by_default.tolist(), on_request.tolist()) == (expected.tolist(), ratio.tolist())


@pytest.mark.parametrize(
    "host",
    [
        "account.dfs.core.windows.net",
        "account.blob.core.usgovcloudapi.net",
        "account.dfs.core.chinacloudapi.cn",
        "onelake.dfs.fabric.microsoft.com",
    ],
)
def test_an_azure_container_is_not_taken_for_a_connection(host):
    url = f"abfss://container@{host}/rows.parquet"
    assert resolve(url) == without_conn_id(url) == url
    assert without_conn_id(f"abfs://conn@container/{host}") == f"abfs://container/{host}"


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("databricks", "apache-airflow-providers-databricks"),
        ("google_cloud_platform", "apache-airflow-providers-google"),
        ("smtp", "SmtpHook.* reads no SQL"),
    ],
)
def test_a_connection_without_a_sql_hook_names_what_it_needs(run, monkeypatch, kind, advice):
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", json.dumps({"conn_type": kind}))
    with pytest.raises(sg.InputError, match=advice):
        resolve(SqlTable(conn_id="other", table="rows"))


@pytest.mark.parametrize("shops", [{1, 2}, np.array([1, 2]), pd.Series([1, 2])], ids=type)
def test_the_values_after_in_are_recorded_as_a_list_for_training_rows(shops):
    named = SqlTable(conn_id="db", query="SELECT 1 WHERE shop IN (:shops)", params={"shops": shops})
    assert describe(named)["params"] == {"shops": [1, 2]}


def test_a_fingerprint_is_the_one_that_stored_reports_hold():
    rows = pd.DataFrame({"n": [1, 2, None], "t": ["a", "b", None], "f": [0.5, 1.25, 3]})
    rows["d"] = pd.Timestamp("2025-01-01")
    assert fingerprint([rows], ordered=True) == "3-3194be09e5082e1a"
    assert fingerprint([rows], ordered=False) == "3-56c2c2368d29189f"


RECORDS = st.lists(
    st.tuples(
        st.none() | st.integers(-5, 5),
        st.none() | st.booleans(),
        st.none() | st.sampled_from(["a", "b", ""]),
    ),
    min_size=1,
    max_size=12,
)


@given(RECORDS, st.integers(1, 5), st.randoms())
def test_a_fingerprint_ignores_order_and_chunks_but_not_a_lost_row(records, size, random):
    def mark(rows, step):
        chunks = (rows[start : start + step] for start in range(0, len(rows), step))
        frames = (pd.DataFrame(chunk, columns=["n", "flag", "text"]) for chunk in chunks)
        return fingerprint(frames, ordered=False)

    assert mark(random.sample(records, len(records)), size) == mark(records, 99)
    assert mark([(9, True, "c"), *records[1:]], size) != mark(records, 99)


def test_a_fingerprint_sees_swapped_cells_and_the_inside_of_a_long_vector():
    vectors = [np.zeros(2_000), np.zeros(2_000)]
    rows = pd.DataFrame({"a": [1, 2], "b": [3, 4], "vector": vectors})
    nudged = np.zeros(2_000)
    nudged[1_000] = 1e-12
    variants = [
        rows,
        rows.assign(a=[2, 1]),
        rows.assign(a=rows.b, b=rows.a),
        rows.assign(vector=[vectors[0], nudged]),
    ]
    assert len({fingerprint([each], ordered=False) for each in variants}) == len(variants)
