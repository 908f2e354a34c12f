"""The verdict follows what happens to the model, and says no more than the data can tell."""

from dataclasses import replace

import numpy as np
import pytest

import shiftguard as sg
from tests.labels.worlds import batches, signal, with_model
from tests.tables import real_table

CALLS = {"target": "y", "prediction": "call", "ignore": ["p_yes", "guess"]}
CHANCES = {"target": "y", "proba": "p_yes", "ignore": ["call", "guess"]}
GUESSES = {"target": "y", "prediction": "guess", "ignore": ["call", "p_yes"]}


def codes(verdict):
    return [reason.code for reason in verdict.reasons]


def scored(kind="none", task="classification", **settings):
    return [with_model(side) for side in batches(kind, task, **settings)]


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("options", "column", "fault"),
    [
        (CALLS, "call", lambda c: c.map({"yes": "no", "no": "yes"})),
        (CHANCES, "p_yes", lambda c: 1 - c),
        (CHANCES, "p_yes", lambda c: c.to_numpy()[::-1]),
        (GUESSES, "guess", lambda c: 3 * c),
        (GUESSES, "guess", lambda c: c + 1),
    ],
)
def test_outputs_that_moved_when_the_features_did_not_block(options, column, fault, labelled):
    reference, incoming = scored(task="regression" if column == "guess" else "classification")
    incoming = incoming.assign(**{column: fault(incoming[column])})
    report = sg.compare(reference, incoming if labelled else incoming.drop(columns="y"), **options)
    named = {reason.code: reason.columns for reason in report.verdict.reasons}
    assert (report.verdict.action, named["predictions_moved"]) == ("block", (column,))
    assert report.performance.worsening(report.performance.expected.value) > 0


@pytest.mark.parametrize("kind", ["none", "covariate", "label", "concept"])
def test_outputs_that_follow_the_features_do_not_block(kind):
    for task, options in (("classification", CHANCES), ("regression", GUESSES)):
        reference, incoming = scored(kind, task, strength=1.5)
        assert not sg.compare(reference, incoming.drop(columns="y"), **options).problems


def test_a_model_that_sees_more_than_the_features_may_move_without_them():
    sides = scored("label", strength=2)
    report = sg.compare(
        sides[0], sides[1].drop(columns="y"), **CHANCES | {"ignore": [*"abc", "call", "guess"]}
    )
    assert (report.kind, report.verdict.action) == ("label", "reweight")


def test_a_worse_model_is_never_a_pass_unless_within_the_users_limit():
    reference, incoming = batches("none", "regression")
    # More noise changes no mean, so the test for concept shift cannot see it.
    noisy = incoming.assign(y=incoming.y + np.random.default_rng(0).normal(size=len(incoming)))
    sides = [side.assign(guess=signal(side)) for side in (reference, noisy)]
    report = sg.compare(*sides, target="y", prediction="guess")
    assert (report.verdict.action, codes(report.verdict)) == ("update", ["relation_loss"])
    assert sg.Policy(max_expected_loss=0.1).decide(report).action == "update"
    assert sg.Policy(max_expected_loss=1.0).decide(report).action == "pass"


def test_a_loss_that_the_shift_explains_is_reweighted_unless_weights_cannot_help():
    reference, incoming = scored("covariate", "regression", strength=1.5)
    assert sg.compare(reference, incoming, **GUESSES).verdict.action == "reweight"
    report = sg.compare(reference, incoming.drop(columns="y"), **GUESSES)
    assert report.verdict.action == "reweight" and "expected_loss" in codes(report.verdict)

    useless = replace(report, weights=replace(report.weights, helps_model=False))
    verdict = sg.Policy().decide(useless)
    assert (verdict.action, verdict.reasons[0].code) == ("update", "worse_model")
    assert "labelled rows of this batch" in verdict.next_step
    sturdy = replace(useless, performance=replace(report.performance, ordinary_loss=10.0))
    assert codes(sg.Policy().decide(sturdy)) == ["model_holds_up"]


def test_an_empty_target_column_warns_and_an_absent_one_does_not():
    reference, incoming = batches("none", rows=300)
    empty, absent = (
        sg.compare(reference, batch, target="y")
        for batch in (incoming.assign(y=None), incoming.drop(columns="y"))
    )
    assert empty.warnings == ("`y` is empty in every incoming row, so no labels were checked.",)
    assert not absent.warnings


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, 2.7])
def test_a_constant_continuous_target_gives_one_message_and_no_library_warning(value):
    reference, incoming = scored(task="regression", rows=300)
    options = GUESSES | {"task": "regression"}
    report = sg.compare(reference.assign(y=value), incoming.assign(y=value), **options)
    assert set(report.skipped.values()) == {"the target has one value throughout the reference"}
    assert sg.compare(reference, incoming.assign(y=value), **options).verdict.action != "pass"


def test_a_few_supported_labels_cannot_speak_for_the_batch():
    reference, incoming = batches("none")
    report = sg.compare(
        reference, incoming.assign(d=incoming.d + 30 * (incoming.index >= 60)), target="y"
    )
    assert "cannot tell" in report.kind_evidence and "cannot tell" in report.to_markdown()
    assert "No change was found" not in report.to_markdown()


def test_a_mixed_shift_is_said_to_be_corrected_in_part():
    text = sg.compare(*batches("mixed"), target="y").to_markdown()
    assert "part" in text and "can correct for it" not in text


def test_bike_rentals_whose_loss_falls_on_the_relation_call_for_an_update():
    first, second = (year for _, year in real_table("bike_hourly").groupby("yr"))
    ignore = ["yr", "casual", "registered", "instant", "timestamp", "dteday"]
    report = sg.compare(
        first,
        second,
        target="cnt",
        ignore=ignore,
        policy={"max_concept_size": 1, "max_unsupported": 1},
    )
    assert (report.verdict.action, report.verdict.reasons[0].code) == ("update", "relation_loss")


def test_observed_labels_overrule_an_expected_loss():
    report = sg.compare(*scored("covariate", "regression", strength=1.5), **GUESSES)
    held = replace(report.performance, observed=report.performance.reference, observed_p_value=0.5)

    def reasons(**changes):
        return codes(sg.Policy().decide(replace(report, performance=replace(held, **changes))))

    assert "expected_loss" not in reasons()
    assert "expected_loss" in reasons(observed=None)
    assert "expected_loss" in reasons(observed_speaks_for_batch=False)


def test_a_model_is_not_said_to_hold_up_where_the_data_cannot_tell():
    report = sg.compare(*scored("covariate", "regression", strength=1.5), **GUESSES)
    useless = replace(report.weights, helps_model=False, training_strength=0.0)

    def verdict(*expected):
        figures = {"reference": 1.0, "expected": sg.Estimate(*expected), "expected_p_value": 0.2}
        performance = replace(report.performance, **figures, observed=None, ordinary_loss=0.1)
        found = sg.Policy().decide(replace(report, weights=useless, performance=performance))
        return found.action, found.reasons[0].code

    assert verdict(1.02, 0.96, 1.08) == ("pass", "model_holds_up")
    assert verdict(1.02, 0.8, 1.9) == ("pass", "cannot_tell")
    assert verdict(1.2, 0.8, 1.9) == ("reweight", "cannot_tell")


def test_a_report_that_holds_no_strength_and_no_ordinary_loss_opens_and_is_judged():
    stored = sg.compare(*scored("concept"), **CALLS).to_dict()
    stored["weights"]["training_strength"] = stored["performance"]["ordinary_loss"] = None
    report = sg.Report.from_dict(stored)
    assert report.weights.training_strength == 0
    assert sg.Policy().decide(report).action == "update"
