import json
from datetime import timedelta

import great_expectations as gx
import numpy as np
import pandas as pd
import pytest
from great_expectations.expectations.row_conditions import Column

import shiftguard as sg
import shiftguard.gx as sgx
from shiftguard.gx import _metric
from tests.gx.batches import add_checkpoint, all_four, causes, customers, validate


@pytest.fixture
def comparisons(monkeypatch):
    calls = []

    def counted(*arguments, **options):
        calls.append(options)
        return sg.compare(*arguments, **options)

    monkeypatch.setattr(_metric, "compare", counted)
    return calls


@pytest.mark.parametrize(
    ("change", "met", "action"),
    [
        ({}, [True, True, True, True], "pass"),
        ({"churn": 0.7}, [False, True, False, True], "reweight"),
        ({"new_plans": 30}, [True, False, True, False], "block"),
    ],
)
def test_each_expectation_fails_on_its_own_finding_and_observes_what_compare_does(
    context, reference, change, met, action
):
    batch = customers(1, **change).drop(columns="left")
    results = validate(context, batch, all_four(reference))
    report = sg.compare(reference, batch, target="left", key="id")
    assert [result.success for result in results] == met
    assert [result.result["observed_value"] for result in results] == [
        report.shift.auc.value,
        report.support.unsupported_fraction.value,
        report.priors.largest_change,
        action,
    ]
    stored = json.loads(json.dumps(results[3].to_json_dict(), allow_nan=False))
    assert sg.Report.from_dict(stored["result"]["details"]).verdict == report.verdict


def test_a_suite_shares_one_comparison_whatever_the_limits(context, reference, comparisons):
    expectations = all_four(reference, ignore=["plan", "paperless"])
    expectations[0].max_auc = 0.9
    expectations[1].ignore = ["paperless", "plan"]
    expectations[3].policy = sg.Policy(min_rows=1000)
    results = validate(context, customers(1, churn=0.7), expectations)
    assert [result.success for result in results] == [True, True, False, False]
    assert len(comparisons) == 1


def test_other_options_get_their_own_comparison(context, reference):
    options = {"reference": reference, "key": "id"}
    expectations = [
        sgx.ExpectBatchToBeSupportedByReference(**options),
        sgx.ExpectBatchToBeSupportedByReference(**options, ignore="plan"),
    ]
    results = validate(context, customers(1, new_plans=60), expectations)
    assert [result.success for result in results] == [False, True]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda batch: batch.drop(columns="calls"), "calls"),
        (lambda batch: batch.assign(calls="many"), "calls"),
        (lambda batch: batch.assign(calls=None), "calls"),
        (lambda batch: batch.assign(calls=batch.calls.mask(batch.id % 4 == 0, -9999)), "calls"),
        (lambda batch: batch.assign(calls=0.5), "calls"),
        (lambda batch: batch[:0], "rows"),
        (lambda batch: batch[:40], "rows"),
    ],
)
def test_a_bad_batch_fails_all_four_with_the_cause(context, reference, spoil, cause):
    results = validate(context, spoil(customers(1)), all_four(reference))
    assert [result.success for result in results] == [False] * 4
    assert all(cause in causes(result) for result in results)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reference": "absent.parquet"}, "SourceError: .*absent.parquet"),
        ({"target": "absent"}, "InputError: .*absent"),
        ({"policy": "absent.json"}, "SourceError: .*absent.json"),
        ({"reference": "${ABSENT_FOLDER}/x.csv"}, "InputError: Set ABSENT_FOLDER"),
    ],
)
def test_an_error_fails_all_four_with_the_cause_and_is_not_retried(
    context, reference, comparisons, options, cause
):
    expectations = all_four(**{"reference": reference, **options})
    for result in validate(context, customers(1), expectations, result_format="BOOLEAN_ONLY"):
        assert result.success is False
        assert pd.Series([result.exception_info["exception_message"]]).str.match(cause).all()
    assert len(comparisons) <= 1


def test_priors_that_cannot_be_estimated_do_not_pass(context, reference):
    blind = all_four(reference, ignore="calls")[2]
    result = validate(context, customers(1).drop(columns="left"), blind)
    assert (result.success, result.result["observed_value"]) == (False, None)


def test_a_policy_file_and_fail_on_decide_the_outcome(context, reference, tmp_path):
    lenient = sg.Policy(max_auc=0.95, max_prior_change=0.9, max_expected_loss=0.5)
    lenient.save(tmp_path / "lenient.json")
    options = {"reference": reference, "target": "left", "key": "id", "fail_on": "Reweight"}
    expectations = [
        sgx.ExpectBatchToPassShiftPolicy(**options),
        sgx.ExpectBatchToPassShiftPolicy(**options, policy=tmp_path / "lenient.json"),
    ]
    results = validate(context, customers(1, churn=0.7), expectations)
    assert [result.success for result in results] == [False, True]


def test_time_learns_each_limit_that_the_expectation_does_not_set(context, tmp_path):
    def week(number):  # More customers leave in some weeks than in others.
        days = pd.Timestamp("2025-01-06") + pd.to_timedelta(7 * number + np.arange(400) % 7, "D")
        return customers(number, 400, churn=(0.1, 0.3, 0.5)[number % 3]).assign(day=days)

    pd.concat(map(week, range(12))).to_parquet(reference := tmp_path / "weeks.parquet")
    batch, dated = week(14), {"time": "day", "every": timedelta(days=7)}
    chosen = all_four(reference, **dated)
    chosen[0].max_auc, chosen[2].max_prior_change = 0.55, 0.05
    checkpoint = add_checkpoint(context, all_four(reference, **dated))
    assert checkpoint.run({"dataframe": batch}).success
    for strict in (chosen, all_four(reference, ignore="day")):
        results = validate(context, batch, strict)
        assert [result.success for result in results] == [False, True, False, True]


def test_suite_parameters_fill_any_argument(context, reference):
    placeholders = {name: {"$PARAMETER": name} for name in ("reference", "max_auc", "ignore")}
    checkpoint = add_checkpoint(context, [sgx.ExpectBatchToMatchReference(**placeholders)])
    batch = {"dataframe": customers(1, churn=0.7)}
    values = {"reference": reference, "ignore": ["id", "left"]}
    assert not checkpoint.run(batch, {**values, "max_auc": 0.55}).success
    assert checkpoint.run(batch, {**values, "max_auc": 0.95}).success


def test_severity_is_reported_as_for_built_in_expectations(context, reference):
    checkpoint = add_checkpoint(context, all_four(reference, severity="warning"))
    (result,) = checkpoint.run({"dataframe": customers(1, new_plans=60)}).run_results.values()
    assert result.get_max_severity_failure().value == "warning"


def test_a_saved_suite_with_numbered_classes_runs(project, tmp_path):
    def scored(frame):
        p = 1 / (1 + 2.718 ** (2.85 - 2 * frame["calls"]))
        return frame.assign(p0=1 - p, p1=p)

    scored(customers(0)).to_parquet(tmp_path / "scored.parquet")
    expectation = all_four(tmp_path / "scored.parquet", proba={0: "p0", 1: "p1"})[2]
    batch = scored(customers(1, churn=0.7)).drop(columns="left")
    (suite,) = add_checkpoint(project, [expectation]).run({"dataframe": batch}).run_results.values()
    assert suite.results[0].result["observed_value"] == pytest.approx(0.4, abs=0.08)


def test_a_row_condition_narrows_the_batch(context, reference):
    expectation = all_four(reference, row_condition=Column("plan") != "trial")[1]
    result = validate(context, customers(1, new_plans=60), expectation)
    assert (result.success, result.result["element_count"]) == (True, 540)


@pytest.mark.parametrize(
    "result_format",
    [
        "BOOLEAN_ONLY",
        "BASIC",
        "SUMMARY",
        "COMPLETE",
        {
            "result_format": "SUMMARY",
            "partial_unexpected_count": 3,
            "include_unexpected_rows": True,
        },
    ],
)
def test_unexpected_rows_are_those_of_the_equivalent_built_in(context, reference, result_format):
    batch = customers(1, new_plans=60).set_index(pd.Index(range(1200, 0, -2)))
    expectations = [
        gx.expectations.ExpectColumnValuesToNotBeInSet(column="plan", value_set=["trial"]),
        sgx.ExpectBatchToBeSupportedByReference(reference=reference, ignore="id"),
    ]
    built_in, ours = (
        validate(context, batch, each, result_format=result_format).to_json_dict()["result"]
        for each in expectations
    )
    names = (
        *("element_count", "unexpected_count", "unexpected_percent", "unexpected_rows"),
        *("partial_unexpected_index_list", "unexpected_index_list"),
    )
    assert [ours.get(name) for name in names] == [built_in.get(name) for name in names]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reference": customers(0)}, "Save a frame as Parquet"),
        ({"reference": {"month": 1}}, "unknown keys"),
        ({"reference": {"previous": 0}}, "counts from 1"),
        ({"reference": {"asset": "other"}}, "batch_definition"),
        ({"policy": {"max_auk": 0.6}}, "max_auk"),
        ({"assume": "concept"}, "covariate, label"),
        ({"max_auc": 60}, "from 0.5 to 1"),
    ],
)
def test_a_wrong_argument_is_refused_before_it_is_saved(options, cause):
    with pytest.raises(ValueError, match=cause):
        sgx.ExpectBatchToMatchReference(**{"reference": "reference.csv", **options})


def test_a_result_holds_no_value_of_a_variable_in_its_reference(context, tmp_path, monkeypatch):
    monkeypatch.setenv("LINK", "S3CRET")
    customers(0).to_parquet(tmp_path / "S3CRET.parquet")
    result = validate(context, customers(1), all_four(f"{tmp_path}/${{LINK}}.parquet")[3])
    details = result.result["details"]
    assert details["tables"]["reference"]["name"].endswith("/${LINK}.parquet")
    assert "S3CRET" not in str(details)
