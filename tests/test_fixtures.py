"""Files as users have stored them. Every later release must open them whole: never save them again.

Those of the first release come from the Wisconsin Diagnostic Breast Cancer data (Wolberg, Street
and Mangasarian), as it ships with scikit-learn. The later ones are of made-up rows.
"""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._monitoring.gate_status import read_gates

FIXTURES = Path(__file__).with_name("fixtures")
REPORT = FIXTURES / "report-v1"
GATE = FIXTURES / "gate-v1"
RUN = GATE / "runs" / "2025-01-21"


def assert_holds(now, stored):
    """All that was stored is still there. A later release may have added keys."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"format_version"}:  # It is saved again in today's format.
            assert_holds(now[key], stored[key])
    elif isinstance(stored, list):
        for pair in zip(now, stored, strict=True):
            assert_holds(*pair)
    else:
        assert now == stored


def test_the_first_report_format_opens_whole():
    report = sg.Report.load(REPORT)
    stored = json.loads((REPORT / "report.json").read_text())
    del stored["files"]
    assert_holds(report.to_dict(full=True), stored)
    assert report.policy.decide(report).action == report.verdict.action == "block"
    assert report.holds()
    assert {type(label) for label in report.priors.incoming} == {int}
    assert report.support.regions[0].rule in report.to_text()
    assert "<svg" in report.to_html()


def test_the_first_report_format_is_not_said_to_advise_against_weights():
    report = sg.Report.load(REPORT)
    shifted = replace(report.verdict, action=sg.Action.REWEIGHT)
    for each in (report, replace(report, verdict=shifted, override=None)):
        assert "training weights" not in each.to_text()
        assert "not expected to help" not in each.to_text()


def test_the_first_report_format_gives_its_rows_with_their_keys_and_index():
    report = sg.Report.load(REPORT)
    weights, flags = report.weights.sample_weight, report.support.unsupported
    assert (len(weights), len(flags)) == (report.reference_rows, report.incoming_rows)
    assert weights.mean() == pytest.approx(1)
    assert flags.tolist() == pd.read_parquet(REPORT / "unsupported.parquet")["unsupported"].tolist()
    assert report.reference_keys.tolist() == [f"s{row}" for row in weights.index]
    assert report.incoming_keys.tolist() == [f"s{row}" for row in flags.index]


def test_the_first_policy_format_opens_whole():
    policy = sg.Policy.load(FIXTURES / "policy-v1.json")
    assert_holds(policy.to_dict(), json.loads((FIXTURES / "policy-v1.json").read_text()))
    assert policy == sg.Report.load(REPORT, rows=False).policy


def test_the_first_history_format_opens_whole():
    history = sg.Replay.from_history(FIXTURES / "history-v1")
    [record] = (FIXTURES / "history-v1").iterdir()
    assert history.periods == ("2025-03-01",)
    assert_holds(history.reports[0].to_dict(full=True), json.loads(record.read_text())["report"])


def test_a_report_with_learned_limits_segments_and_text_opens_whole():
    report = sg.Report.load(RUN)
    stored = json.loads((RUN / "report.json").read_text())
    del stored["files"]
    assert_holds(report.to_dict(full=True), stored)
    assert report.policy.decide(report).action == "block"
    assert set(report.segments) == {"north", "south"}
    assert report.override.by is None
    assert len(report.weights.training_weight) == report.reference_rows
    assert "past periods" in report.to_html()


def test_a_saved_weight_function_still_gives_the_weights_that_it_gave():
    rows = pd.read_csv(GATE / "rows.csv")
    weights = sg.Report.load(RUN).weights.for_rows(rows)
    assert weights.tolist() == pytest.approx(rows["expected"].tolist(), rel=1e-4)


def test_the_second_policy_format_opens_whole():
    policy = sg.Policy.load(FIXTURES / "policy-v2.json")
    assert_holds(policy.to_dict(), json.loads((FIXTURES / "policy-v2.json").read_text()))
    assert policy.chosen == {"max_null_rise", "max_lag", "column_limits"}


def test_a_record_named_with_its_time_opens_whole_and_leads_to_its_report():
    [gate] = read_gates(GATE, runs=0)
    [record], [run] = (GATE / "history").iterdir(), gate.runs
    assert_holds(run.report.to_dict(full=True), json.loads(record.read_text())["report"])
    assert (gate.name, Path(run.folder)) == ("orders", RUN)


def test_the_third_policy_format_opens_whole():
    policy = sg.Policy.load(FIXTURES / "policy-v3.json")
    assert_holds(policy.to_dict(), json.loads((FIXTURES / "policy-v3.json").read_text()))
    assert (policy.max_faulty, list(policy.may_be_constant)) == (0.05, ["shop"])


def test_a_report_with_a_quarantine_opens_whole_with_its_faulty_rows():
    folder = FIXTURES / "report-quarantine"
    report, stored = sg.Report.load(folder), json.loads((folder / "report.json").read_text())
    del stored["files"]
    assert_holds(report.to_dict(full=True), stored)
    assert report.holds()
    assert report.faulty.sum() == report.quarantine.rows == 4
    assert report.quarantine.reasons[0].rule == "price = -9999"
    rows = pd.DataFrame({"price": [50.0], "size": 0.0, "shop": "web", "returned": 1})
    assert report.weights.for_rows(rows).tolist() == pytest.approx([1], rel=0.2)
