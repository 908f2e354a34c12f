import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftguard import InputError, Policy, Report
from tests.report import reports


def through_json(content):
    """As a database keeps it: strict, and with its keys in another order."""
    return json.loads(json.dumps(content, allow_nan=False, sort_keys=True))


def test_the_dict_mirrors_the_report_s_names_and_holds_no_rows():
    content = reports.report().to_dict()
    assert content["format_version"] == 1
    assert type(content["verdict"]["action"]) is str
    assert content["shift"]["auc"] == {"value": 0.7, "low": 0.65, "high": 0.75}
    assert content["priors"]["incoming"]["1"]["value"] == 0.5
    assert "sample_weight" not in content["weights"]
    assert "unsupported" not in content["support"]
    assert content["concept"]["loss_change"]["relation"] == 0.2


def test_a_full_dict_gives_the_report_back():
    report = reports.report(names=("z", "a", "m")).allow("planned").with_metadata(run_id="r1")
    back = Report.from_dict(through_json(report.to_dict(full=True)))
    for name in ("verdict", "policy", "shift", "priors", "concept", "profiles", "override"):
        assert getattr(back, name) == getattr(report, name)
    assert list(back.shift.importances) == ["z", "a", "m"]
    assert back.to_dict(full=True) == report.to_dict(full=True)


labels = (
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)


@given(st.lists(labels, min_size=2, max_size=5, unique=True) | st.just([1, "1", "true"]))
def test_class_labels_keep_their_types_and_order(classes):
    back = Report.from_dict(through_json(reports.report(classes=classes).to_dict(full=True)))
    for shares in (back.priors.reference, back.priors.incoming, back.priors.class_weight):
        assert [(type(y), y) for y in shares] == [(type(y), y) for y in classes]


def test_a_summary_holds_nothing_that_postgresql_refuses():
    summary = reports.report(value="a\0b\ud800c\\u0000").to_dict()
    assert summary["support"]["regions"][0]["rule"] == "age = 'a?b?c\\u0000'"


def test_numpy_scalars_become_plain_json():
    report = reports.report(classes=(np.int64(3), np.int64(4))).with_metadata(ok=np.bool_(True))
    content = replace(report, overlap=np.float32(0.5), incoming_rows=np.int64(7)).to_dict()
    assert through_json(content) == content
    assert content["priors"]["classes"] == [3, 4]


@pytest.mark.parametrize("name_length", [10, 400])
def test_a_summary_of_a_wide_table_fits_in_xcom_and_says_what_it_lacks(name_length):
    names = tuple(str(place).zfill(name_length) for place in range(1_000))
    policy = Policy(column_limits={name: {"distance": 0.1} for name in names})
    report = Report.from_findings(reports.findings(names=names, classes=range(1_000)), policy)
    summary = report.to_dict()
    assert len(json.dumps(summary)) <= 48_000
    assert len(summary["shift"]["importances"]) + summary["omitted"]["shift.importances"] == 1_000
    assert Report.from_dict(summary).verdict.action == "block"
    assert "1,000 columns compared" in Report.from_dict(summary).to_text()
    assert len(report.to_dict(full=True)["shift"]["columns"]) == 1_000


def test_keys_added_by_a_later_release_are_ignored():
    content = reports.report().to_dict()
    content["later"] = content["shift"]["later"] = 1
    assert Report.from_dict(content).shift.auc.value == 0.7


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"verdict": None}, "verdict"),
        ({"shift": {"auc": 0.7}}, "shift.auc"),
        ({"priors": {"method": "em"}}, "classes"),
    ],
)
def test_a_damaged_dict_is_refused_with_the_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        Report.from_dict({**reports.report().to_dict(), **change})


def test_a_fault_that_an_old_report_holds_only_as_figures_is_still_judged_once():
    content = reports.passing().to_dict(full=True)
    del content["faulty_rows"]
    content["shift"]["columns"][0].update(incoming_nulls=0.4, nulls_p_value=1e-9)
    loaded = Report.from_dict(content)
    again = Report.from_dict(loaded.to_dict(full=True))
    assert [reason.code for reason in Policy().decide(again).reasons] == ["null_rise"]
    assert again.marks == loaded.marks


def test_a_fault_that_was_stored_as_a_mark_and_as_a_problem_gives_one_reason():
    content = reports.passing().to_dict(full=True)
    mark = {"measure": "wild_labels", "column": "y", "value": 3, "description": "Far."}
    content["marks"] = [{**mark, "is_fault": True}]
    content["problems"] = [{"code": "wild_labels", "message": "Far.", "columns": ["y"]}]
    assert len(Policy().decide(Report.from_dict(content)).reasons) == 1
