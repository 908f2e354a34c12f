"""A Checkpoint hands over the weights, the priors and the notices, and names its limits."""

from pathlib import Path

import great_expectations as gx
import pandas as pd
import pytest

import shiftguard as sg
import shiftguard.gx as sgx
from tests.gx.batches import add_checkpoint, all_four, customers, validate
from tests.test_docstrings import run_examples


def run(context, batch, **options):
    return sgx.run_checkpoint(context, "gate", batch_parameters={"dataframe": batch}, **options)


def test_a_run_holds_the_weights_and_priors_of_its_one_comparison(context, reference):
    batch = customers(1, churn=0.7).drop(columns="left")
    add_checkpoint(context, all_four(reference))
    (report,) = run(context, batch).reports
    direct = sg.compare(reference, batch, target="left", key="id")
    assert report.priors == direct.priors and report.weights.training_strength > 0
    pd.testing.assert_series_equal(report.weights.training_weight, direct.weights.training_weight)


def test_a_saved_suite_can_leave_its_report_for_another_process(project, reference, tmp_path):
    options = {"reference": reference, "target": "left", "key": "id"}
    saving = sgx.ExpectBatchToPassShiftPolicy(**options, output_dir={"$PARAMETER": "folder"})
    batch = {"dataframe": customers(1, churn=0.7)}
    result = add_checkpoint(project, [saving]).run(batch, {"folder": str(tmp_path / "monday")})
    (suite,) = result.run_results.values()
    assert len(pd.read_parquet(suite.results[0].result["outputs"]["weights"])) == 600
    assert sg.Report.load(tmp_path / "monday").priors.class_weight[1] > 2

    (tmp_path / "file").touch()
    unwritable = {"folder": str(tmp_path / "file" / "monday")}
    assert not project.checkpoints.get("gate").run(batch, unwritable).success


def test_two_expectations_that_disagree_each_name_their_limit(context, reference):
    options = {"reference": reference, "key": "id"}
    lenient = sgx.ExpectBatchToBeSupportedByReference(**options, max_unsupported=0.1)
    add_checkpoint(context, [lenient, sgx.ExpectBatchToPassShiftPolicy(**options)])
    failed, met = run(context, customers(1, new_plans=39)).to_dict()["expectations"]
    assert met["success"] and "`max_unsupported` is 0.1, set on this expectation" in met["message"]
    assert not failed["success"] and "`max_unsupported` is 0.01, the default" in failed["message"]


@pytest.mark.parametrize("policy", [dict, sg.Policy])
def test_severity_turns_a_block_into_a_notice_that_every_result_shows(project, reference, policy):
    batch, codes = customers(1, new_plans=60), ("missing_support", "new_values")
    assert not validate(project, batch, all_four(reference)[3]).success
    expectations = all_four(reference, policy=policy(severity=dict.fromkeys(codes, "notice")))
    actions = [gx.checkpoint.UpdateDataDocsAction(name="docs")]
    add_checkpoint(project, expectations[1::2], actions=actions)
    outcome = run(project, batch)
    (notice,) = outcome.to_dict()["notices"]
    assert outcome.success and "trial" in notice and f"notice   {notice}" in outcome.to_text()
    page = Path(outcome.data_docs.removeprefix("file://")).read_text()
    assert page.count("Notice: 10% of the incoming rows") == 2


@pytest.mark.parametrize("name", sgx.__all__)
def test_a_public_name_states_its_assumption_and_has_an_example(name):
    public = getattr(sgx, name)
    assert "assume" in public.__doc__
    run_examples(public)
