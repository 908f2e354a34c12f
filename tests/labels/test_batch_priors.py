"""The priors of a comparison: which estimate is used, and what widens its interval."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import shiftguard as sg
from tests.labels.worlds import batches, with_model


def unlabelled(reference, incoming, **options):
    return sg.compare(reference, incoming.drop(columns="y"), target="y", **options)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def test_under_covariate_shift_the_priors_are_the_mean_probability():
    errors, covered = [], 0
    for seed in range(6):
        reference, incoming = batches("covariate", seed=seed, strength=1.5)
        truth = (incoming.y == "yes").mean()
        priors, forced = (unlabelled(reference, incoming, assume=a).priors for a in (None, "label"))
        assert (priors.method, forced.method) == ("covariate", "em")
        covered += covers(priors.incoming["yes"], truth)
        errors.append([abs(p.incoming["yes"].value - truth) for p in (priors, forced)])
    ours, by_label_shift = np.mean(errors, axis=0)
    assert ours < by_label_shift / 2 and covered >= 5


def test_where_label_shift_fits_the_interval_spans_both_readings():
    reports = [unlabelled(*batches("label"), assume=a) for a in (None, "label", "covariate")]
    both, label, covariate = (report.priors.incoming["yes"] for report in reports)
    assert both == sg.Estimate(label.value, covariate.low, label.high)
    assert [report.priors.spans_both for report in reports] == [True, False, False]
    assert covariate.value < label.low


def weeks(seed, drift, count=13, rows=150):
    """Each week has a level of its own, of spread `drift`, which no feature shows."""
    rng = np.random.default_rng(seed)
    week = np.repeat(np.arange(count), rows)
    frame = pd.DataFrame(rng.normal(size=(len(week), 2)), columns=["a", "b"])
    frame["b"] += week % 2
    chance = expit(2 * frame.a - 1 + drift * rng.normal(size=count)[week])
    day = 7 * week + np.arange(len(week)) % 7
    frame["y"] = rng.random(len(week)) < chance
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    return frame[week < count - 1], frame[week == count - 1]


@pytest.mark.slow
def test_past_periods_widen_the_intervals_until_they_cover_a_drifting_stream():
    covered = np.zeros(3)
    for seed in range(16):
        reference, incoming = weeks(seed, drift=1.2)
        dated = unlabelled(reference, incoming, time="day", metric="log_loss")
        plain = unlabelled(reference, incoming, ignore="day")
        observed = sg.compare(
            reference, incoming, target="y", ignore="day", metric="log_loss"
        ).performance.observed
        covered += [
            covers(dated.priors.incoming[True], incoming.y.mean()),
            covers(dated.performance.expected, observed),
            covers(plain.priors.incoming[True], incoming.y.mean()),
        ]
    assert covered[:2].min() >= 13 and covered[2] <= 10


def test_a_steady_past_leaves_the_intervals_narrow_and_the_limits_tight():
    steady, drifting = (
        unlabelled(reference, incoming, time="day")
        for reference, incoming in (weeks(0, drift) for drift in (0, 1.2))
    )
    assert steady.priors.past_periods == steady.performance.past_periods == 8
    widths = [
        r.priors.incoming[True].high - r.priors.incoming[True].low for r in (steady, drifting)
    ]
    assert widths[0] < widths[1] / 2
    limits = [r.policy.in_force(r).max_prior_change for r in (steady, drifting)]
    assert limits[0] < limits[1] / 2


def test_a_loss_that_past_periods_had_too_is_ordinary():
    reference, incoming = weeks(0, drift=0)
    noise = np.random.default_rng(0).normal(size=len(reference) + len(incoming))

    def reasons(swing, **options):
        """Each week is as noisy as `swing` says, and the batch twice as noisy as the quietest."""
        spread = np.append(np.resize(swing, 12).repeat(150), np.full(150, 2.0))
        sides = (
            side.assign(y=side.a + (spread * noise)[side.index]) for side in (reference, incoming)
        )
        return {reason.code for reason in sg.compare(*sides, target="y", **options).verdict.reasons}

    assert "relation_loss" in reasons([1], time="day") & reasons([1, 1, 2], ignore="day")
    assert "relation_loss" not in reasons([1, 1, 2], time="day")


def thinned_negatives(frame, seed):
    """Keeps a quarter of one class, with the weights that restore it."""
    is_kept = (frame.y == "yes") | (np.random.default_rng(seed).random(len(frame)) < 0.25)
    return frame[is_kept].assign(w=lambda f: np.where(f.y == "yes", 1.0, 4.0))


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc"])
def test_carried_weights_stand_for_the_rows_that_were_left_out(metric):
    reference, incoming = map(with_model, batches("none", rows=3000))
    reference = thinned_negatives(reference, 0)
    options = {
        "proba": "p_yes",
        "ignore": ["call", "guess"],
        "metric": metric,
        "sample_weight": "w",
    }
    report = unlabelled(reference, incoming, **options)
    is_yes = reference.y == "yes"
    assert report.priors.reference["yes"] == pytest.approx(np.average(is_yes, weights=reference.w))
    share = report.priors.incoming["yes"]
    assert covers(share, (incoming.y == "yes").mean()) and not covers(share, is_yes.mean())
    score, output = {
        "accuracy": (metrics.accuracy_score, reference.p_yes > 0.5),
        "roc_auc": (metrics.roc_auc_score, reference.p_yes),
    }[metric]
    assert report.performance.reference == pytest.approx(
        score(is_yes, output, sample_weight=reference.w)
    )
    assert not report.problems


@pytest.mark.slow
def test_the_concept_test_honours_carried_weights():
    def p_value(kind, seed):
        reference, incoming = batches(kind, seed=seed)
        # Kept by label and feature together, which unweighted is a changed relation.
        is_thinned = (reference.y == "yes") == (reference.b > 0)
        is_kept = ~is_thinned | (reference.index % 3 == 0)
        reference = reference.assign(w=1.0 + 2 * is_thinned)[is_kept]
        return [
            sg.compare(reference, incoming, target="y", **options).concept.p_value
            for options in ({"sample_weight": "w"}, {"ignore": "w"})
        ]

    weighted, unweighted = np.median([p_value("none", seed) for seed in range(5)], axis=0)
    assert weighted > 0.05 and unweighted < 0.01
    assert p_value("concept", 0)[0] < 0.01
