import os
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import SGDClassifier

from shiftguard.airflow import training_rows
from shiftguard.airflow._pages import page
from tests.airflow.harness import register

DAGS = Path(__file__).parents[2] / "dags"
WORK = Path(os.environ["AIRFLOW_HOME"], "churn")
BRANCHES = ("train", "train_weighted", "update_model")


@pytest.fixture
def load(run):
    """Parses a file of `dags/` afresh, with no data prepared, as in a fresh clone."""
    shutil.rmtree(WORK, ignore_errors=True)

    def load(name):
        from airflow.models import DagBag

        bag = DagBag(DAGS / f"{name}.py")
        assert not bag.import_errors
        for dag in bag.dags.values():
            for each in dag.tasks:
                each.retry_delay = timedelta(0)
        return bag.dags

    return load


@pytest.fixture
def retrain(run, load):
    # The day seeds the batch.
    return lambda scenario, day: run(
        load("retrain")["shiftguard_retrain"], day=day, scenario=scenario
    )


def taken(result):
    return [name for name in (*BRANCHES, "stop") if result.tries[name] > 0]


def test_the_first_dag_trains_on_final_labels_and_leaves_out_a_week_that_it_stopped(run, load):
    def week(scenario, number):
        return run(load("churn")["shiftguard_churn"], day=7 * number, scenario=scenario)

    stopped, later = week("new_plan", 1), week("steady", 5)
    assert (stopped.states["check"], stopped.states["train"]) == ("failed", "upstream_failed")
    assert later.state == "success", later.errors
    rows, _ = training_rows(later.xcom("check"))
    assert later.xcom("train") == len(rows) == 600 * (27 - 3 - 1)
    assert "satellite" not in set(rows.plan) and later.xcom("publish") == {"published": True}
    assert rows.groupby(rows.signed_up.dt.date).churned.mean().min() > 0


def test_the_first_dag_publishes_only_a_model_that_is_no_worse(run, load, monkeypatch):
    def outcome():
        result = run(load("churn")["shiftguard_churn"], day=7, scenario="steady")
        assert result.state == "success", result.errors
        return result.xcom("publish")

    stored, fit = WORK / "models" / "churn.json", SGDClassifier.fit
    stored.parent.mkdir(parents=True)
    stored.write_text('{"coef": [[0, 0, 0, 0, 0]], "intercept": [0]}')
    better = outcome()
    in_service = stored.read_text()
    assert better["published"] and better["helps"] and "[0]" not in in_service

    def fit_on_inverted_labels(self, X, y, sample_weight=None):
        return fit(self, X, 1 - y, sample_weight=sample_weight)

    monkeypatch.setattr(SGDClassifier, "fit", fit_on_inverted_labels)
    assert not outcome()["published"] and stored.read_text() == in_service


def test_a_steady_batch_trains_as_usual_and_a_changed_one_then_updates_that_model(retrain):
    steady = retrain("steady", day=1)
    assert (steady.state, taken(steady)) == ("success", ["train"])
    stored = WORK / "models" / "retrain.json"
    before = stored.read_text()

    changed = retrain("changed", day=2)
    assert (changed.state, taken(changed)) == ("success", ["update_model"])
    update = changed.xcom("update_model")
    assert update["accepted"]
    assert update["new"] < 0.85 * update["old"]
    assert stored.read_text() != before
    assert {path.suffix for path in WORK.rglob("*") if path.is_file()} == {
        ".html",
        ".json",
        ".parquet",
    }


def test_an_older_batch_trains_with_the_checks_weights_and_gains_by_them(retrain, monkeypatch):
    seen, fit = [], SGDClassifier.fit

    def watched_fit(self, X, y, sample_weight=None):
        seen.append(sample_weight)
        return fit(self, X, y, sample_weight=sample_weight)

    monkeypatch.setattr(SGDClassifier, "fit", watched_fit)
    result = retrain("older", day=3)
    assert (result.state, taken(result)) == ("success", ["train_weighted"])
    written = pd.read_parquet(result.xcom("check")["outputs"]["weights"]).training_weight
    np.testing.assert_allclose(seen[0], written)
    losses = result.xcom("train_weighted")
    assert losses["weighted"] < 0.97 * losses["unweighted"]


def test_a_new_plan_stops_the_run_and_names_its_customers(retrain):
    result = retrain("new_plan", day=4)
    assert (result.state, taken(result)) == ("failed", ["stop"])
    assert result.tries["check"] == 1
    batch = pd.read_parquet(result.xcom("prepare", "batch")).set_index("customer_id")
    named = result.xcom("stop", "first_unsupported")
    assert batch.plan[named].tolist() == ["satellite"] * 20
    assert not (WORK / "models").exists()


def test_label_priors_are_found_without_labels_and_improve_the_model(run, load):
    result = run(load("label_priors")["shiftguard_label_priors"], day=1)
    assert result.state == "success"
    truth = pd.read_parquet(result.xcom("prepare", "held_out")).churned.mean()
    summary = result.xcom("estimate_priors")
    assert summary["weights"]["basis"] == "label"
    assert summary["priors"]["incoming"]["1"]["value"] == pytest.approx(truth, abs=0.06)
    assert summary["priors"]["reference"]["1"] < truth - 0.15
    losses = result.xcom("train_for_new_priors")
    assert losses["weighted"] < 0.97 * losses["unweighted"]


def test_the_asset_dag_trains_on_the_last_weights_that_passed_the_gate(run, load):
    dags = load("weights_asset")
    register(dags["shiftguard_train_on_weights"])
    held = run(dags["shiftguard_publish_weights"], scenario="older")
    blocked = run(dags["shiftguard_publish_weights"], scenario="new_plan")
    assert (held.state, len(held.asset_events)) == ("success", 1)
    assert (blocked.state, blocked.asset_events) == ("failed", [])
    trained = run(dags["shiftguard_train_on_weights"])
    assert trained.xcom("train_on_latest_weights") == held.asset_events[0]["outputs"]["folder"]


@pytest.mark.parametrize(("scenario", "state"), [("steady", "success"), ("new_plan", "failed")])
def test_the_gx_dag_fails_on_a_critical_expectation_without_retries(run, load, scenario, state):
    pytest.importorskip("great_expectations")
    result = run(load("gx_batch_check")["shiftguard_gx_batch_check"], scenario=scenario)
    assert result.states == {"prepare": "success", "run_checkpoint": state}
    assert result.tries["run_checkpoint"] == 1
    assert result.xcom("run_checkpoint")["success"] is (state == "success")
    task = {"dag_id": result.dag_id, "run_id": result.run_id, "task_id": "run_checkpoint"}
    shown = page("data-docs", task, lambda dag_id: True)
    assert (shown.status, b"next to no rows" in shown.body) == (200, True)
