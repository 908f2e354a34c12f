import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._report.store.saved_function import SCHEMA, function_bytes, with_saved_function
from shiftguard._table.kinds.base import Kind
from tests.batches import customers, tilted
from tests.weights.test_weights import RATIOS


@pytest.fixture(scope="module")
def shifted():
    reference, incoming, _ = tilted(1500, 0, lambda f: RATIOS["tilt"](f) * RATIOS["category"](f))
    return reference, incoming


@pytest.fixture(scope="module")
def report(shifted):
    return sg.compare(*shifted)


def labelled(seed, share):
    random = np.random.default_rng(seed)
    y = random.random(1500) < share
    return pd.DataFrame({"x": random.normal(2 * y), "y": np.where(y, "yes", "no")})


def of_every_kind(seed, move):
    random = np.random.default_rng(seed)
    rows = customers(600, seed)
    words = np.array(
        [
            "late",
            "parcel",
            "refund",
            "thanks",
            "broken",
            "great",
            "price",
            "size",
            "colour",
            "the",
            "my",
        ]
    )
    return rows.assign(
        score=rows.score + move,
        vector=list(random.normal(move, size=(600, 8))),
        note=[" ".join(random.choice(words, 12)) for _ in range(600)],
        seen=pd.Series(pd.date_range("2024-01-01", periods=600)).where(random.random(600) < 0.9),
    )


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (["age", "channel"], {}),  # Most rows share all their bins with another.
        (["age", "channel", "income", "spend", "tenure"], {}),
        (["age", "channel", "income"], {"max_rows": 700}),
        (["age", "channel", "customer"], {"group": "customer"}),
    ],
)
def test_on_the_reference_it_gives_sample_weight(shifted, columns, options):
    reference, incoming = (
        side.assign(customer=np.arange(1500) // 2 + start)[columns]
        for side, start in zip(shifted, (0, 1000), strict=True)
    )
    reference = reference.set_axis(reference.index[::-1] * 3)
    weights = sg.estimate_weights(reference, incoming, **options)
    assert weights.sample_weight.std() > 0.3
    pd.testing.assert_series_equal(weights.for_rows(reference), weights.sample_weight, rtol=1e-12)
    # A row's weight owes nothing to the rows beside it.
    few = reference.iloc[7:10]
    np.testing.assert_allclose(weights.for_rows(few), weights.sample_weight[few.index], rtol=1e-12)
    assert weights.for_rows(reference.head(0)).empty
    assert weights.for_rows(reference.drop(columns="customer", errors="ignore")).std() > 0.3


def test_on_unseen_rows_it_is_as_near_the_true_ratio_as_on_the_reference():
    seen, unseen, uniform = [], [], []
    for seed, ratio in enumerate(RATIOS.values()):
        reference, incoming, truth = tilted(2000, seed, ratio)
        weights, fresh = sg.estimate_weights(reference, incoming), customers(2000, [seed, 9])
        seen.append(np.abs(weights.sample_weight - truth).mean())
        fresh_truth = ratio(fresh) / ratio(reference).mean()
        unseen.append(np.abs(weights.for_rows(fresh) - fresh_truth).mean())
        uniform.append(np.abs(fresh_truth - 1).mean())
    assert np.mean(unseen) < 1.1 * np.mean(seen)
    assert np.mean(unseen) < 0.3 * np.mean(uniform)


def test_the_same_rows_get_the_same_weights_however_they_are_saved(report, tmp_path):
    rows = customers(300, 5)
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.rename(columns=str.upper).to_csv(tmp_path / "rows.csv", sep=";", decimal=",", na_rep="NA")
    expected = report.weights.for_rows(rows)
    for table in (tmp_path / "rows.parquet", tmp_path / "rows.csv", rows[rows.columns[::-1]]):
        np.testing.assert_array_equal(report.weights.for_rows(table), expected)


def test_a_table_that_does_not_fit_is_refused_by_column(report):
    rows = customers(300, 5)
    with pytest.raises(sg.InputError, match="lacks `age`"):
        report.weights.for_rows(rows.drop(columns="age"))
    with pytest.raises(sg.InputError, match="`age` holds text"):
        report.weights.for_rows(rows.assign(age=rows.age.astype(str) + " years"))


def test_a_reference_in_a_file_is_read_again_as_it_was(shifted, tmp_path):
    codes = {"web": "007", "store": "7", "phone": "NA"}
    for side, name in zip(shifted, ("old.csv", "new.csv"), strict=True):
        side.assign(channel=side.channel.map(codes)).to_csv(tmp_path / name, index=False)
    weights = sg.estimate_weights(tmp_path / "old.csv", tmp_path / "new.csv")
    np.testing.assert_array_equal(weights.for_rows(tmp_path / "old.csv"), weights.sample_weight)


def test_label_weights_need_only_the_target(tmp_path):
    reference = labelled(0, 0.2)
    sg.compare(reference, labelled(1, 0.6)[["x"]], target="y", assume="label").save(tmp_path)
    weights = sg.Report.load(tmp_path).weights
    np.testing.assert_array_equal(weights.for_rows(reference[["y"]]), weights.sample_weight)
    with pytest.raises(sg.InputError, match=r"lacks `y`.*labels"):
        weights.for_rows(reference[["x"]])


def test_it_is_equal_after_save_and_load_for_every_kind_of_column(tmp_path):
    report, rows = sg.compare(of_every_kind(0, 0), of_every_kind(1, 0.4)), of_every_kind(2, 0)
    report.save(tmp_path / "first")
    sg.Report.load(tmp_path / "first").save(tmp_path / "second")
    expected = report.weights.for_rows(rows)
    assert expected.std() > 0.3
    assert sg.Report.load(tmp_path / "second").weights.for_rows(rows).equals(expected)


def test_a_report_without_a_function_says_why(shifted, report, tmp_path):
    report.save(tmp_path / "whole")
    report.save(tmp_path / "bare", values=False)
    other = sg.compare(*shifted, classifier="logistic")
    other.save(tmp_path / "other")
    older = report.to_dict(full=True)
    del older["weights"]["function_state"]
    for lacking, why in [
        (sg.Report.load(tmp_path / "whole", rows=False), "rows=False"),
        (sg.Report.load(tmp_path / "bare"), "values=False"),
        (other, "default classifier"),
        (sg.Report.load(tmp_path / "other"), "default classifier"),
        (sg.Report.from_dict(older), "older shiftguard"),
    ]:
        with pytest.raises(sg.InputError, match=why):
            lacking.weights.for_rows(shifted[0])
    assert not any(b"phone" in file.read_bytes() for file in (tmp_path / "bare").glob("*.json"))


@pytest.mark.parametrize(
    "value",
    [
        ["Popen", {"args": "true"}],
        ["Side", {"source": None}],
        ["array", ["O", [1], "AAAAAAAAAAA="]],
        ["array", ["<f8", [10**12], "AAAAAAAAAAA="]],
        ["WeightFunction", {"clip": 1}],
        ["list", [1]],
        "cut short",
    ],
)
def test_a_tampered_function_builds_nothing_and_says_so(shifted, report, value):
    data = json.dumps({"format_version": 1, "value": value}).encode()
    if value == "cut short":
        data = function_bytes(report.weights.function)[:-100]
    weights = with_saved_function(sg.Report.from_dict(report.to_dict()).weights, data)
    with pytest.raises(sg.InputError, match="damaged"):
        weights.for_rows(shifted[0])


def test_the_schema_holds_every_field_of_every_part_and_every_kind_of_column():
    for part, stored in SCHEMA.values():
        assert stored.split() == [field.name for field in fields(part) if field.init]
    assert set(Kind.__subclasses__()) <= {part for part, _ in SCHEMA.values()}
