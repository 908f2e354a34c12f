import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftguard as sg
from shiftguard._core.options import Options
from shiftguard._labels.classes import Classes, LabelWeigher
from shiftguard._labels.target import read_target
from tests.labels.worlds import batches, with_model


def on_labels(report):
    return report.kind, report.priors, report.performance, report.concept


def numbered(kind="label", rows=300):
    return [side.assign(y=(side.y == "yes").astype(int)) for side in batches(kind, rows=rows)]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_results_do_not_depend_on_threads_or_on_the_order_of_rows_and_columns(task):
    sides = [
        s.assign(customer=s.index // 3 + 1000 * i)
        for i, s in enumerate(batches("label", task, rows=300))
    ]
    options = {"target": "y", "group": "customer"}
    shuffled = (side.sample(frac=1, random_state=1).iloc[:, ::-1] for side in sides)
    first, second = (
        sg.compare(*sides, n_jobs=1, **options),
        sg.compare(*shuffled, n_jobs=3, **options),
    )
    assert (first.kind, first.priors) == (second.kind, second.priors)
    assert first.concept.p_value == pytest.approx(second.concept.p_value, rel=1e-4)
    assert first.performance.expected.low == pytest.approx(
        second.performance.expected.low, rel=1e-4
    )


@pytest.mark.parametrize(
    "dtype", ["float32", "bool", "boolean", "Int64", "int64[pyarrow]", "category", Decimal]
)
def test_the_target_may_be_stored_in_another_way_on_one_side(dtype):
    reference, incoming = numbered()
    stored = reference.y.map(Decimal) if dtype is Decimal else reference.y.astype(dtype)
    report = sg.compare(reference.assign(y=stored), incoming, target="y")
    assert on_labels(report) == on_labels(sg.compare(reference, incoming, target="y"))
    json.dumps(report.to_dict(), allow_nan=False)


def test_a_class_that_the_reference_lacks_is_missing_support():
    reference, incoming = batches("none", rows=300)
    incoming.loc[:29, "y"] = "maybe"
    report = sg.compare(reference, incoming, target="y")
    assert report.verdict.action == "block"
    assert report.support.unsupported.tolist() == (incoming.y == "maybe").tolist()
    assert report.priors.incoming["maybe"].value == pytest.approx(0.1)
    assert report.concept.loss_change["unsupported"] > 0.05


def test_a_batch_of_new_labels_only_is_blocked_with_finite_weights():
    reference, incoming = batches("label", rows=300)
    report = sg.compare(reference, incoming.assign(y=incoming.y.str.upper()), target="y")
    assert report.support.unsupported.all() and "YES" in report.support.regions[-1].rule
    assert report.weights.sample_weight.mean() == pytest.approx(1)


def test_a_blank_label_is_a_missing_one():
    reference, incoming = batches("none", rows=300)
    blank, null = (incoming.assign(y=incoming.y.mask(incoming.a > 1, gap)) for gap in ("", None))
    reports = [sg.compare(reference, batch, target="y") for batch in (blank, null)]
    assert on_labels(reports[0]) == on_labels(reports[1])


def test_a_batch_of_one_class_has_a_share_of_zero_for_the_other():
    reference, incoming = batches("none")
    report = sg.compare(reference, incoming[incoming.y == "no"], target="y", metric="roc_auc")
    assert (report.kind, report.priors.class_weight["yes"]) == ("label", 0)
    assert report.performance.observed is None


def test_reference_rows_with_no_label_get_a_neutral_weight():
    reference, incoming = batches("label")
    reference.loc[::4, "y"] = None
    weights = sg.compare(reference, incoming, target="y").weights.sample_weight
    by_label = weights.groupby(reference.y.fillna("null")).mean()
    assert by_label["no"] < by_label["null"] == pytest.approx(1)


def test_a_label_weigher_survives_pickling_and_unknown_labels():
    weigher = pickle.loads(pickle.dumps(LabelWeigher(Classes(("a", "b")), (0.5, 2.0))))
    assert weigher(pd.Series(["b", None, "z", "a"])).tolist() == [2, 1, 1, 0.5]


def test_the_reference_against_itself_is_no_shift():
    reference, _ = batches("none", "regression", rows=300)
    report = sg.compare(reference, reference, target="y")
    assert (report.kind, report.priors.largest_change) == ("none", 0)


@pytest.mark.parametrize(
    ("labels", "why"), [([1] * 300, "one value"), ([0, 1] * 5 + [None] * 290, "fewer than 30")]
)
def test_a_reference_that_can_teach_nothing_skips_the_steps_on_labels(labels, why):
    reference, incoming = batches("none", rows=300)
    report = sg.compare(reference.assign(y=labels), incoming.drop(columns="y"), target="y")
    assert report.priors is None and why in report.skipped["priors"]


@pytest.mark.parametrize(
    ("damage", "code", "column"),
    [
        (lambda f: f.drop(columns="p"), "missing_column", "p"),
        (lambda f: f.assign(p=np.nan), "all_null", "p"),
        (lambda f: f.assign(y=f.a), "type_changed", "y"),
        (lambda f: f.assign(p="high"), "type_changed", "p"),
        (lambda f: f.assign(y=f.y.map({0: "no", 1: "yes"})), "type_changed", "y"),
    ],
)
def test_a_batch_with_a_broken_target_or_model_column_is_blocked(damage, code, column):
    reference, incoming = (side.assign(p=side.a.rank(pct=True)) for side in numbered())
    verdict = sg.compare(reference, damage(incoming), target="y", proba={1: "p"}).verdict
    assert verdict.action == "block"
    assert (verdict.reasons[0].code, verdict.reasons[0].columns) == (code, (column,))


def test_rows_that_the_model_did_not_score_are_left_out_with_a_warning():
    reference, incoming = (side.assign(p=side.a.rank(pct=True)) for side in numbered())
    incoming.loc[:9, "p"] = np.nan
    report = sg.compare(reference, incoming, target="y", proba={"true": "p"})
    assert report.concept.labelled_rows == 290
    assert any(warning.startswith("10 rows have no output") for warning in report.warnings)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prediction": "call"}, "prediction needs target="),
        ({"assume": "label"}, "needs target="),
        ({"target": "y", "proba": {"yes": "guess"}}, "not probabilities"),
        ({"target": "y", "proba": {"yes": "p_yes", "no": "p_yes"}}, "do not sum to 1"),
        ({"target": "y", "proba": {"sure": "p_yes"}}, "one column for each class"),
        ({"target": "y", "prediction": "p_yes"}, "Pass probabilities as proba="),
        ({"target": "y", "prediction": "y"}, "Name two columns"),
        ({"target": "y", "metric": "mae"}, "does not fit classification"),
        ({"target": "y", "task": "regression"}, "which regression needs"),
        ({"target": "y", "prediction": "call", "metric": "roc_auc"}, "needs the model's prob"),
        ({"target": "a", "task": "classification"}, "the limit is 1,000"),
    ],
)
def test_a_wrong_call_names_its_cause(options, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.compare(*map(with_model, batches("none", rows=1100)), **options)


@pytest.mark.parametrize(
    ("values", "is_continuous"),
    [
        (np.arange(2600) % 26, False),
        (np.arange(2600) % 3 / 2, False),
        (np.random.default_rng(0).poisson(np.arange(2600) % 20), True),
        (18 + np.arange(2600) % 60, True),
        (np.arange(2600) / 7, True),
    ],
)
def test_numbered_classes_are_told_from_counts_and_measurements(values, is_continuous):
    target = read_target(pd.DataFrame({"y": values}), Options(target="y"))
    assert target.is_continuous == is_continuous


@given(st.lists(st.floats(-1e18, 1e18) | st.sampled_from([0.0, 1.0, 1 + 1e-12]), min_size=1))
def test_every_quantile_bin_has_rows_and_a_name_of_its_own(values):
    bins = Classes.of_quantiles(pd.Series(values))
    assert len(set(bins.labels)) == len(bins)
    assert set(bins.codes(pd.Series(values))) == set(range(len(bins)))


@pytest.mark.slow
@given(
    rows=st.tuples(st.integers(30, 120), st.integers(30, 120)),
    target=st.sampled_from(["rare", "many", "zeros", "wild", "exact", "constant"]),
)
def test_odd_targets_on_few_rows_give_a_finite_report(rows, target):
    rng = np.random.default_rng(rows)
    total = sum(rows)
    frame = pd.DataFrame({"x": rng.normal(size=total), "kind": rng.choice(["a", "b", None], total)})
    frame["y"] = {
        "rare": np.arange(total) == 0,
        "many": rng.integers(25, size=total).astype(str),
        "zeros": rng.exponential(size=total) * (np.arange(total) % 10 == 0),
        "wild": np.append(1e12 * rng.standard_cauchy(total - 1), np.inf),
        "exact": frame.x,
        "constant": frame.x.where(frame.index < rows[0], 0.0),
    }[target]
    task = "classification" if target in ("rare", "many") else "regression"
    report = sg.compare(frame[: rows[0]], frame[rows[0] :], target="y", task=task)
    expected = report.performance.expected
    assert expected.low <= expected.value <= expected.high
    assert sum(share.value for share in report.priors.incoming.values()) == pytest.approx(1)
    assert np.isfinite([expected.high, *report.priors.class_weight.values()]).all()
