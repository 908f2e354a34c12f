import json
from pathlib import Path

import pytest
from airflow.models import Variable

import shiftguard as sg
from dags.churn_example.sdk import task
from shiftguard._monitoring.gate_status import read_gates
from shiftguard.airflow import (
    ImportanceWeightsOperator,
    LabelPriorsOperator,
    PromoteBatchOperator,
    ShiftBranchOperator,
    ShiftCheckOperator,
    training_rows,
)
from shiftguard.airflow._sdk import Asset, BaseOperator
from tests.airflow.harness import new_dag, table
from tests.monitoring.gates import read_history

BRANCHES = {"pass": "usual", "reweight": "weighted"}


class Step(BaseOperator):
    def execute(self, context):
        return None


@pytest.fixture
def files(tmp_path):
    tables = {
        "reference": table(0),
        "same": table(1),
        "tilted": table(2, tilt=1.2),
        "uncovered": table(3, new_share=0.3),
        "empty": table(4).head(0),
    }
    for name, rows in tables.items():
        rows.to_parquet(tmp_path / f"{name}.parquet")
    return lambda name: str(tmp_path / f"{name}.parquet")


@pytest.fixture
def against(files, tmp_path):
    return {"reference": files("reference"), "output_dir": str(tmp_path / "out"), "key": "id"}


def test_a_check_gives_what_compare_gives_in_xcom_the_log_and_its_folder(
    run, files, against, logged
):
    with new_dag() as dag:
        ShiftCheckOperator(task_id="check", incoming=files("tilted"), **against)
    result = run(dag)
    direct = sg.compare(files("reference"), files("tilted"), key="id")
    summary = result.xcom("check")
    assert result.state == "success"
    assert summary["verdict"]["action"] == "reweight"
    assert summary["shift"] == direct.to_dict()["shift"]
    assert len(json.dumps(summary)) < 48_000
    folder = Path(against["output_dir"], dag.dag_id, "check", "runs", result.run_id)
    assert summary["outputs"]["folder"] == str(folder)
    assert sg.Report.load(folder).weights.sample_weight.tolist() == pytest.approx(
        direct.weights.sample_weight.tolist()
    )
    log = logged()
    assert all(line.strip() in log for line in direct.to_text().splitlines())


def test_a_block_fails_at_once_with_its_summary_and_no_asset_event(run, files, against):
    with new_dag() as dag:
        for name in ("uncovered", "empty"):
            check = ImportanceWeightsOperator(
                task_id=name, incoming=files(name), outlets=[Asset(f"weights_{name}")], **against
            )
            check >> Step(task_id=f"after_{name}")
    result = run(dag)
    assert result.state == "failed"
    assert result.asset_events == []
    for name in ("uncovered", "empty"):
        assert (result.states[name], result.tries[name]) == ("failed", 1)
        assert result.states[f"after_{name}"] == "upstream_failed"
        assert result.xcom(name)["verdict"]["action"] == "block"
    assert not any(region["examples"] for region in result.xcom("uncovered")["support"]["regions"])


def test_a_missing_file_is_retried_and_a_wrong_call_is_not(run, files, against):
    cases = {
        "missing_file": {"incoming": files("absent")},
        "missing_connection": {"incoming": {"conn_id": "absent", "table": "rows"}},
        "wrong_column": {"target": "absent"},
        "wrong_action": {"fail_on": "stop"},
        "wrong_limit": {"policy": {"max_auc": "high"}},
        "wrong_table": {"incoming": {"conn_id": "absent", "sql": "SELECT 1"}},
        "wrong_output": {"output_dir": "{{ '' }}"},
    }
    with new_dag() as dag:
        for name, change in cases.items():
            ShiftCheckOperator(task_id=name, **{**against, "incoming": files("same"), **change})
    result = run(dag)
    assert set(result.states.values()) == {"failed"}
    assert result.tries == {name: 2 if name.startswith("missing") else 1 for name in cases}
    assert "absent.parquet" in result.errors["missing_file"]
    assert "'absent'" in result.errors["wrong_column"]


def test_tables_limits_and_options_may_be_templates(run, files, against, tmp_path):
    sg.Policy(max_auc=0.99).save(tmp_path / "lenient.json")
    params = {"batch": "tilted", "auc": 0.99, "rows": 500, "gate": "reweight"}
    common = {
        **against,
        "incoming": files("{{ params.batch }}"),
        "max_rows": "{{ params.rows }}",
        "fail_on": "{{ params.gate }}",
    }
    with new_dag(params=params) as dag:
        ShiftCheckOperator(task_id="strict", **common)
        ShiftCheckOperator(task_id="limits", policy={"max_auc": "{{ params.auc }}"}, **common)
        ShiftCheckOperator(task_id="file", policy=tmp_path / "lenient.json", **common)
        ShiftCheckOperator(task_id="object", policy=sg.Policy(max_auc=0.99), **common)
    assert run(dag).states == {
        "strict": "failed",
        **dict.fromkeys(("limits", "file", "object"), "success"),
    }


@pytest.mark.parametrize(
    ("batch", "branches", "states"),
    [
        ("same", BRANCHES, ("success", "success", "skipped")),
        ("tilted", BRANCHES, ("success", "skipped", "success")),
        ("uncovered", BRANCHES, ("failed", "upstream_failed", "upstream_failed")),
        ("tilted", {"pass": "usual"}, ("failed", "upstream_failed", "upstream_failed")),
    ],
)
def test_a_branch_is_followed_and_an_action_without_one_fails_the_run(
    run, files, against, batch, branches, states
):
    with new_dag() as dag:
        check = ShiftBranchOperator(
            task_id="check", incoming=files(batch), branches=branches, **against
        )
        check >> [Step(task_id="usual"), Step(task_id="weighted")]
        check >> Step(task_id="alert", trigger_rule="one_failed")
    result = run(dag)
    assert tuple(result.states[name] for name in ("check", "usual", "weighted")) == states
    assert result.state == states[0]
    assert result.states["alert"] == ("success" if result.state == "failed" else "skipped")
    assert result.xcom("check")["incoming_rows"] == 600


def test_a_branch_for_block_is_refused_with_the_way_to_get_one(against):
    with pytest.raises(sg.InputError, match="one_failed"):
        ShiftBranchOperator(task_id="check", incoming="x", branches={"block": "stop"}, **against)


def test_an_asset_event_leads_to_the_training_rows(run, files, against):
    with new_dag() as dag:
        ShiftBranchOperator(
            task_id="check",
            incoming=files("tilted"),
            branches=BRANCHES,
            outlets=[Asset("tilted_weights")],
            **against,
        ) >> [Step(task_id="usual"), Step(task_id="weighted")]
    (event,) = run(dag).asset_events
    rows, weights = training_rows(event)
    assert event["action"] == "reweight"
    assert (rows.x * weights).mean() > rows.x.mean() + 0.05


def test_a_one_result_operator_fails_without_its_result(run, files, against, tmp_path):
    labelled = table(0).assign(y=1)
    labelled.to_parquet(tmp_path / "one_class.parquet")
    with new_dag() as dag:
        ImportanceWeightsOperator(
            task_id="weights", incoming=files("empty"), allow="Known to be empty", **against
        )
        LabelPriorsOperator(
            task_id="priors",
            incoming=files("same"),
            target="y",
            **{**against, "reference": files("one_class")},
        )
    result = run(dag)
    assert result.states == {"weights": "failed", "priors": "failed"}
    assert result.tries == {"weights": 1, "priors": 1}


def test_a_reason_in_the_run_lets_that_run_through_and_no_other(run, files, against):
    with new_dag() as dag:
        ShiftBranchOperator(
            task_id="check",
            incoming=files("uncovered"),
            allow="{{ dag_run.conf.get('allow') }}",
            branches=BRANCHES,
            **against,
        ) >> [Step(task_id="usual"), Step(task_id="weighted")]
    allowed, later = run(dag, allow="The airport shop is new"), run(dag, allow=False)
    assert allowed.states == {"check": "success", "usual": "success", "weighted": "skipped"}
    assert allowed.xcom("check")["verdict"]["action"] == "block"
    assert later.state == "failed"
    first, second = read_history(Path(against["output_dir"], dag.dag_id, "check", "history"))
    assert (first.run_id, second.run_id) == (allowed.run_id, later.run_id)
    assert first.report.override.reason == "The airport shop is new"
    assert second.report.override is None


def test_a_task_that_fails_after_its_check_is_an_open_error(run, files, against):
    told = []
    with new_dag() as dag:
        ShiftBranchOperator(
            task_id="typo", incoming=files("same"), branches={"pass": "usaul"}, retries=0, **against
        ) >> Step(task_id="usual")
        alert = {"on_failure_callback": told.append}
        ShiftCheckOperator(
            task_id="own", incoming=files("uncovered"), default_args=alert, **against
        )
    assert run(dag).states["typo"] == "failed"
    gates = {gate.path[-1]: gate for gate in read_gates(Path(against["output_dir"], dag.dag_id))}
    assert (gates["typo"].state, "usaul" in gates["typo"].open[0].latest.event.reason) == (
        "error",
        True,
    )
    assert (gates["own"].state, len(told)) == ("block", 1)


def test_a_variable_named_after_the_run_lets_it_through(run, files, against):
    with new_dag() as dag:
        ShiftCheckOperator(
            task_id="check",
            incoming=files("uncovered"),
            allow="{{ var.value.get('allow.' ~ dag.dag_id ~ '.' ~ run_id, '') }}",
            **against,
        )
    blocked = run(dag, day=1)
    assert (blocked.state, blocked.tries) == ("failed", {"check": 1})
    Variable.set(f"allow.{dag.dag_id}.{blocked.run_id}", "The airport shop is new")
    assert run(dag, day=1).xcom("check")["override"]["reason"] == "The airport shop is new"


def test_a_saved_override_holds_for_a_rerun_until_the_batch_changes(run, files, against):
    with new_dag() as dag:
        ShiftCheckOperator(task_id="check", incoming=files("uncovered"), **against)
    blocked = run(dag, day=1)
    assert blocked.state == "failed"
    folder = blocked.xcom("check")["outputs"]["folder"]
    sg.Report.load(folder).allow("The airport shop is new", by="ops").save(folder)
    assert run(dag, day=1).xcom("check")["override"]["by"] == "ops"
    table(5, new_share=0.6).to_parquet(files("uncovered"))
    assert run(dag, day=1).state == "failed"


def test_a_promoted_batch_is_the_next_checks_reference_and_the_old_one_is_kept(run, files, against):
    old = Path(files("reference")).read_bytes()
    table(5, new_share=0.3).to_parquet(files("next"))
    promotion = {"batch": files("uncovered"), "reference": files("reference")}
    with new_dag() as dag:
        PromoteBatchOperator(task_id="no_reason", reason="{{ None }}", **promotion)
        promote = PromoteBatchOperator(task_id="promote", reason="A new shop", **promotion)
        promote >> ShiftCheckOperator(task_id="check", incoming=files("next"), **against)
    result = run(dag)
    assert (result.states["no_reason"], result.tries["no_reason"]) == ("failed", 1)
    assert result.xcom("check")["verdict"]["action"] == "pass"
    assert Path(result.xcom("promote")["previous"]).read_bytes() == old


def test_a_batch_too_small_to_be_a_reference_is_promoted_only_by_force(run, files):
    table(5, 3).to_parquet(files("tiny"))
    with new_dag() as dag:
        for force in (False, True):
            PromoteBatchOperator(
                task_id=str(force),
                batch=files("tiny"),
                reference=files(f"for_{force}"),
                reason="A trial",
                force=f"{{{{ {force} }}}}",
            )
    result = run(dag)
    assert result.states == {"False": "failed", "True": "success"}
    assert result.xcom("True")["by"] is None


def test_the_decorator_checks_what_its_function_returns(run, files, against):
    with new_dag() as dag:

        @task.shift_check(**against)
        def frame(seed, ds=None):
            assert ds.startswith("2025")
            return table(seed, tilt=1.2)

        @task.shift_check(**against)
        def mapped(name):
            return files(name)

        @task.shift_check(**against)
        def nothing():
            return None

        @task
        def count(check):
            return len(training_rows(check)[0])

        count(frame(2))
        mapped.expand(name=["same"])
        nothing()
    result = run(dag)
    assert result.xcom("frame")["verdict"]["action"] == "reweight"
    assert result.xcom("count") == 600
    assert (result.states["nothing"], result.tries["nothing"]) == ("failed", 1)
    assert result.xcom("mapped", map_index=0)["verdict"]["action"] == "pass"


def test_a_mapped_check_keeps_each_batchs_outputs_apart(run, files, against):
    with new_dag() as dag:
        ShiftCheckOperator.partial(task_id="check", **against).expand(
            incoming=[files("same"), files("uncovered")]
        )
    result = run(dag)
    assert result.state == "failed"
    folders = [result.xcom("check", map_index=index)["outputs"]["folder"] for index in (0, 1)]
    assert [sg.Report.load(folder).verdict.action for folder in folders] == ["pass", "block"]


def test_values_false_keeps_raw_values_out_of_everything(run, files, against, logged):
    with new_dag() as dag:
        ShiftCheckOperator(task_id="check", incoming=files("uncovered"), values=False, **against)
    summary = run(dag).xcom("check")
    assert summary["verdict"]["action"] == "block"
    written = [
        path.read_bytes() for path in Path(against["output_dir"]).rglob("*.*") if path.is_file()
    ]
    assert len(written) == 6
    log = logged()
    assert "BLOCK" in log
    assert "airport" not in f"{summary} {log} {written}"
