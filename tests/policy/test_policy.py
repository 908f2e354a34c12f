from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._api import check_faults
from shiftguard._core.options import Options
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.labels import Concept, Performance, Priors
from tests.batches import holed, pair, tilted
from tests.reason_codes import reason_codes


@pytest.fixture(scope="module")
def shifted():
    return sg.compare(*tilted(1000, 0, lambda f: np.exp(f.age / 30))[:2])


def outcome(report, **limits):
    verdict = sg.Policy(**limits).decide(report)
    return verdict.action, verdict.reasons[0].code


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, ("reweight", "shift")),
        ({"max_auc": 0.9}, ("pass", "small_shift")),
        ({"min_effective_rows": 990}, ("block", "uneven_weights")),
        ({"min_effective_rows": 990, "max_auc": 0.9}, ("pass", "small_shift")),
        ({"min_rows": 1001}, ("block", "too_few_rows")),
        ({"column_limits": {"age": {"distance": 0.1}}}, ("block", "column_limit")),
        ({"column_limits": {"age": {"distance": 0.9}}}, ("reweight", "shift")),
        ({"max_expected_loss": 1}, ("reweight", "shift")),
    ],
)
def test_each_limit_moves_the_verdict_with_nothing_recomputed(shifted, limits, expected):
    assert outcome(shifted, **limits) == expected


def test_a_large_shift_must_also_be_significant(shifted):
    doubtful = replace(shifted, shift=replace(shifted.shift, p_value=0.03))
    assert outcome(doubtful) == ("pass", "no_shift")
    assert outcome(doubtful, alpha=0.05) == ("reweight", "shift")


def test_weights_that_leave_the_shift_in_place_block(shifted):
    futile = replace(shifted, weights=replace(shifted.weights, residual_auc=0.9))
    assert outcome(futile) == ("block", "uncorrected_shift")


def test_harmless_drift_passes_only_within_the_expected_loss(shifted):
    expected = sg.Estimate(0.88, 0.87, 0.89)
    report = replace(shifted, performance=Performance("accuracy", 0.9, expected, None, "user"))
    assert outcome(report, max_expected_loss=0.03) == ("pass", "harmless_shift")
    assert outcome(report, max_expected_loss=0.01) == ("reweight", "expected_loss")


def test_an_observed_loss_that_the_shift_explains_reweights_if_it_is_clear(shifted):
    expected = sg.Estimate(0.8, 0.78, 0.82)
    for p_value, code in ((1e-4, "observed_loss"), (0.5, "shift")):
        worse = Performance("accuracy", 0.9, expected, 0.8, "user", 1.0, p_value, 0.02)
        assert outcome(replace(shifted, performance=worse)) == ("reweight", code)


def test_new_class_shares_reweight_only_past_their_limit(shifted):
    shares = {"a": sg.Estimate(0.6, 0.58, 0.62), "b": sg.Estimate(0.4, 0.38, 0.42)}
    priors = Priors({"a": 0.5, "b": 0.5}, shares, {"a": 1.2, "b": 0.8}, "em", 1e-6)
    report = replace(shifted, priors=priors, weights=replace(shifted.weights, basis="label"))
    assert outcome(report, max_auc=0.9) == ("reweight", "prior_change")
    assert outcome(report, max_auc=0.9, max_prior_change=0.2) == ("pass", "small_shift")


def test_every_reason_code_is_named_in_some_test():
    files = Path(__file__).parents[1].rglob("test_*.py")
    tests = "".join(path.read_text(encoding="utf-8") for path in files)
    assert [code for code in reason_codes() if f'"{code}"' not in tests] == []


def test_the_worst_action_wins_and_every_reason_is_kept(shifted):
    report = replace(shifted, concept=Concept(1e-5, 0.2, 500, {}, "error"))
    verdict = sg.Policy(min_rows=5000).decide(report)
    assert [reason.action for reason in verdict.reasons] == ["block", "block", "update", "reweight"]
    assert outcome(report) == ("update", "concept_shift")
    assert outcome(report, max_concept_size=0.3) == ("reweight", "shift")


def test_missing_support_blocks_although_the_auc_barely_moves():
    report = sg.compare(*holed(3000, 0, lambda f: f.score > 1.9)[:2])
    assert report.shift.auc.value < 0.55
    assert outcome(report) == ("block", "missing_support")
    assert outcome(report, max_unsupported=0.1)[0] == "pass"


def test_missing_support_quotes_its_rule_unless_the_rule_is_too_long_to_read():
    reference, incoming = holed(3000, 0, lambda f: f.score > 1.9)[:2]
    assert "They lie where `score > " in sg.compare(reference, incoming).verdict.reasons[0].message
    renamed = (side.rename(columns={"score": "score" * 40}) for side in (reference, incoming))
    reason = sg.compare(*renamed).verdict.reasons[0]
    assert "They lie in `score" in reason.message and "score" * 40 in reason.rule


def test_a_rise_in_nulls_blocks_where_the_reference_has_some_too():
    reference, incoming = pair(1000, 0)
    report = sg.compare(
        reference, incoming.assign(tenure=incoming.tenure.mask(incoming.index < 90))
    )
    assert outcome(report) == ("block", "null_rise")
    assert outcome(report, column_limits={"tenure": {"null_rise": 0.5}})[0] != "block"


def test_findings_that_hold_no_check_never_pass():
    assert outcome(Findings(reference_rows=500, incoming_rows=500)) == ("block", "not_checked")


def test_a_summary_that_lacks_columns_is_not_judged_again():
    wide = [pd.DataFrame(np.random.default_rng(seed).normal(size=(100, 300))) for seed in (0, 1)]
    report = sg.compare(*wide)
    assert outcome(sg.Report.from_dict(report.to_dict(full=True))) == outcome(report)
    with pytest.raises(sg.InputError, match="summary"):
        outcome(sg.Report.from_dict(report.to_dict()))


def test_a_pass_says_that_concept_shift_was_not_checked():
    verdict = sg.compare(*pair(200, 0)).verdict
    assert "Concept shift was not checked" in verdict.next_step
    with pytest.raises(TypeError, match="action"):
        bool(verdict)


def test_a_policy_saves_and_loads(tmp_path):
    policy = sg.Policy(max_auc=0.7, column_limits={"age": {"outside": 0.2}})
    policy.save(tmp_path / "policy.json")
    assert sg.Policy.load(tmp_path / "policy.json") == policy


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"alpha": 1.5}, "alpha=1.5"),
        ({"max_auc": float("nan")}, "max_auc"),
        ({"min_rows": "50"}, "min_rows"),
        ({"max_acu": 0.6}, "max_acu"),
        ({"format_version": 99}, "Upgrade"),
        ({"column_limits": {"age": {"size": 1}}}, "measures"),
    ],
)
def test_a_bad_limit_is_named(limits, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.Policy.from_dict(limits)


def test_the_checks_alone_say_nothing_of_drift():
    reference, incoming = pair(500, 0)
    moved = incoming.assign(score=incoming.score + 0.5)
    assert check_faults(reference, moved, Options(), sg.Policy()).reasons[0].code == "no_fault"
