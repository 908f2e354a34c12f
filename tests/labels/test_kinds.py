import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from tests.labels.worlds import batches
from tests.tables import real_table

TASKS = ["classification", "regression"]


def compare(reference, incoming, **options):
    return sg.compare(reference, incoming, target="y", **options)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("kind", "action", "basis"),
    [
        ("none", "pass", "covariate"),
        ("covariate", "reweight", "covariate"),
        ("label", "reweight", "label"),
        ("mixed", "reweight", "covariate"),
        ("concept", "update", "covariate"),
    ],
)
def test_each_kind_is_named_and_decides_the_action_and_the_weights(kind, action, basis, task):
    report = compare(*batches(kind, task))
    assert (report.kind, report.verdict.action, report.weights.basis) == (kind, action, basis)
    assert report.priors.method == "observed"


def test_label_weights_restore_the_incoming_shares_without_incoming_labels():
    reference, incoming = batches("label", rows=2000)
    report = compare(reference, incoming.drop(columns="y"))
    weighted = np.average(reference.y == "yes", weights=report.weights.sample_weight)
    assert weighted == pytest.approx((incoming.y == "yes").mean(), abs=0.04)
    assert report.weights.sample_weight.nunique() == 2
    assert "cannot tell" in report.kind_evidence
    assert report.skipped == {"concept": "the incoming batch has no labels"}


def test_a_continuous_target_is_weighted_by_quantile_bins():
    reference, incoming = batches("label", "regression", rows=2000)
    report = compare(reference, incoming.drop(columns="y"))
    weighted = np.average(reference.y, weights=report.weights.sample_weight)
    assert abs(weighted - incoming.y.mean()) < abs(reference.y.mean() - incoming.y.mean()) / 4
    assert list(report.priors.reference.values()) == pytest.approx([0.2] * 5, abs=0.001)
    assert report.verdict.reasons[0].message.startswith("The target moved: the range")


@pytest.mark.parametrize(("truth", "assume"), [("label", "covariate"), ("covariate", "label")])
def test_a_stated_assumption_decides_the_weights(truth, assume):
    reference, incoming = batches(truth)
    report = compare(reference, incoming.drop(columns="y"), assume=assume)
    assert report.kind == report.weights.basis == assume
    assert any("was assumed" in warning for warning in report.warnings) == (assume == "label")


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_strong_covariate_or_label_shift_is_not_taken_for_concept_shift(task):
    p_values = [
        compare(*batches(kind, task, seed=seed, rows=400, strength=1.8)).concept.p_value
        for kind in ("covariate", "label", "mixed")
        for seed in range(10)
    ]
    assert np.sum(np.less(p_values, 0.05)) <= 3


def test_a_constant_added_to_the_target_is_concept_shift():
    reference, incoming = batches("none", "regression")
    report = compare(reference, incoming.assign(y=incoming.y + 1))
    assert (report.kind, report.verdict.action) == ("concept", "update")


def test_new_shares_of_classes_that_the_features_cannot_predict_are_label_shift():
    rng = np.random.default_rng(0)
    reference, incoming = batches("none")
    report = compare(
        reference.assign(y=rng.random(1000) < 0.2), incoming.assign(y=incoming.index < 500)
    )
    assert (report.kind, report.verdict.action) == ("label", "reweight")


def test_labels_on_a_tenth_of_the_rows_show_concept_shift_and_a_handful_are_skipped():
    reference, incoming = batches("concept", rows=1500)
    some, few = (incoming.assign(y=incoming.y.where(incoming.index < n)) for n in (150, 12))
    report = compare(reference, some)
    assert (report.verdict.action, report.concept.labelled_rows) == ("update", 150)
    report = compare(reference, few)
    assert report.concept is None and report.performance.observed is None
    assert "12 labelled" in report.skipped["concept"]


def test_labels_that_arrive_first_for_one_class_do_not_set_the_priors():
    reference, incoming = batches("none")
    arrived = (incoming.y == "yes") | (incoming.index < 150)
    report = compare(reference, incoming.assign(y=incoming.y.where(arrived)))
    assert report.priors.largest_change < 0.06 and report.verdict.action == "pass"
    assert any("not a random part" in warning for warning in report.warnings)


@pytest.mark.slow
def test_a_group_with_its_own_level_is_one_observation():
    def alarms(**options):
        count = 0
        for seed in range(8):
            rng = np.random.default_rng(seed)
            day = np.arange(1200) // 20
            frame = pd.DataFrame({"day": day, "x": rng.normal(size=1200)})
            level, slope = rng.normal(size=(2, 60))[:, day]
            frame["y"] = level + (1 + slope) * frame.x + rng.normal(size=1200) / 3
            count += compare(frame[:600], frame[600:], **options).kind != "none"
        return count

    assert alarms(group="day") <= 1
    assert alarms(ignore="day") >= 3


@pytest.mark.parametrize(
    ("kind", "cause"), [("covariate", "covariates"), ("label", "priors"), ("concept", "relation")]
)
def test_the_change_in_loss_is_laid_to_its_cause_and_adds_up(kind, cause):
    sides = (side.assign(guess=side.c / 2 - 1) for side in batches(kind, "regression", rows=2000))
    if kind == "concept":
        sides = (side.assign(guess=side.a + np.sin(2 * side.c)) for side in sides)
    report = compare(*sides, prediction="guess")
    change = report.performance.observed - report.performance.reference
    assert sum(report.concept.loss_change.values()) == pytest.approx(change)
    assert change > 0.25
    assert report.concept.loss_change[cause] == pytest.approx(change, abs=0.12)


def test_a_second_year_of_bike_rentals_calls_for_an_update():
    first, second = (year for _, year in real_table("bike_hourly").groupby("yr"))
    ignore = ["yr", "casual", "registered", "instant", "timestamp"]
    report = sg.compare(first, second, target="cnt", group="dteday", ignore=ignore)
    assert (report.kind, report.verdict.action) == ("concept", "update")


def test_resampled_beans_are_counted_without_their_labels():
    beans = real_table("dry_bean").sample(frac=1, random_state=0)
    reference, pool = beans[:2000], beans[2000:]
    odds = dict(zip(sorted(beans["class"].unique()), [5, 1, 0.3, 0.2, 2, 1, 0.5], strict=True))
    incoming = pool.sample(1000, weights=pool["class"].map(odds), random_state=0)
    report = sg.compare(reference, incoming.drop(columns="class"), target="class")
    truth = incoming["class"].value_counts(normalize=True)
    assert np.mean([abs(e.value - truth[y]) for y, e in report.priors.incoming.items()]) < 0.015
    assert report.kind == "label"


def test_features_that_know_nothing_never_identify_the_priors():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.random((1200, 3)) < [0.5, 0.5, 0.3], columns=["a", "b", "y"])
        assert not compare(frame[:600], frame[600:].drop(columns="y")).priors.identifiable


def test_the_stand_in_tells_many_classes_apart_nearly_as_well_as_the_truth():
    rng = np.random.default_rng(0)
    centres, labels = 1.2 * rng.normal(size=(100, 8)), rng.integers(100, size=3000)
    points = centres[labels] + rng.normal(size=(3000, 8))
    nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    rows = pd.DataFrame(points).assign(y=labels.astype(str))
    report = sg.compare(rows[:2500], rows[2500:].drop(columns="y"), target="y")
    assert report.performance.reference > 0.78 * np.mean(nearest == labels)
