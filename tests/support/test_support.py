import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import shiftguard as sg
from shiftguard._core.sql import STANDARD
from shiftguard._shift.support.cuts import ValueCounts
from tests.batches import customers, f1, holed, most_by_chance, pair, tilted

HOLES = {
    "tail": (lambda f: f.age > 73, {"age"}),
    "gap": (lambda f: f.score.between(0.2, 0.45), {"score"}),
    "box": (lambda f: f.age.between(30, 48) & f.score.between(-0.5, 0.3), {"age", "score"}),
    "category": (lambda f: f.channel == "phone", {"channel"}),
    "nulls": (lambda f: f.tenure.isna(), {"tenure"}),
    "category_tail": (lambda f: (f.channel == "store") & (f.age < 35), {"age", "channel"}),
    "boolean_tail": (lambda f: f.member & (f.score > 0.6), {"member", "score"}),
}


def selected_by(rule, frame):
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("batch", database, index=False)
        flags = database.execute(f"SELECT COALESCE({rule}, 0) FROM batch").fetchall()
    return np.array(flags, dtype=bool).ravel()


@pytest.mark.parametrize("kind", HOLES)
def test_a_hole_is_flagged_and_its_rule_selects_the_rows_in_real_sql(kind):
    hole, columns = HOLES[kind]
    reference, incoming, truth = holed(2000, 0, hole)
    support = sg.measure_support(reference, incoming)
    (region,) = support.regions
    assert f1(support.unsupported, truth) > 0.92
    assert set(region.columns) == columns
    assert (selected_by(region.rule, incoming) == support.unsupported).all()
    assert region.incoming_rows == support.unsupported.sum()
    assert region.reference_rows == selected_by(region.rule, reference).sum()
    assert columns <= set(region.examples[0])


@pytest.mark.parametrize("name", ['x"; DROP TABLE batch; --', "order", "Mixed Case"])
def test_names_and_values_stay_text_in_a_rule(name):
    reference, incoming = (side.rename(columns={"channel": name}) for side in pair(500, 0))
    incoming.loc[:49, name] = "it's') OR ('1'='1"
    (region,) = sg.measure_support(reference, incoming).regions
    assert selected_by(region.rule, incoming).sum() == 50


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gap", "box"])
def test_the_interval_covers_the_true_share(kind):
    hole = HOLES[kind][0]
    truth = hole(customers(400_000, 99)).mean()
    shares = [sg.measure_support(*holed(1000, s, hole)[:2]).unsupported_fraction for s in range(60)]
    assert sum(not share.low <= truth <= share.high for share in shares) <= most_by_chance(60, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "incoming_rows"), [(60, 60), (1000, 1000), (100, 3000)])
def test_a_covered_batch_is_almost_never_flagged(rows, incoming_rows):
    flagged = [sg.measure_support(*pair(rows, s, incoming_rows)).regions for s in range(60)]
    assert sum(map(bool, flagged)) <= most_by_chance(60, 0.005)


def test_thin_is_not_empty():
    cases = [tilted(2000, seed, lambda f: np.exp(f.age / 10)) for seed in range(10)]
    flagged = [sg.measure_support(*case[:2]).unsupported.mean() for case in cases]
    assert np.mean(flagged) < 0.005


def test_one_week_is_covered_by_a_year_that_holds_it():
    year = customers(52 * 168, 0).assign(week=np.repeat(np.arange(52), 168))
    assert not sg.measure_support(year, customers(168, 1).assign(week=30)).regions


def test_rare_new_labels_count_only_beyond_chance():
    rng = np.random.default_rng(0)
    reference, incoming = (
        side.assign(shop=[f"s{i}" for i in rng.zipf(1.9, 3000)]) for side in pair(3000, 0)
    )
    assert not incoming.shop.isin(reference.shop).all()
    assert sg.measure_support(reference, incoming).unsupported_fraction.value == 0
    incoming.loc[:449, "shop"] = [f"new{i}" for i in range(450)]
    support = sg.measure_support(reference, incoming)
    assert support.unsupported[:450].all()
    assert support.unsupported_fraction.value == pytest.approx(0.15, abs=0.01)


def test_a_hole_that_no_box_describes_is_flagged_by_the_classifier():
    found = []
    for rng in map(np.random.default_rng, range(3)):
        reference, incoming = (pd.DataFrame(rng.normal(size=(3000, 30))) for _ in "qp")
        incoming.iloc[:900] += 1.2
        support = sg.measure_support(reference, incoming)
        assert support.unsupported[900:].mean() < 0.01
        assert support.regions[-1].rule is None
        found.append(support.unsupported[:900].mean())
    assert np.mean(found) > 2 / 3


@pytest.mark.slow
def test_most_new_classes_in_an_embedding_are_flagged():
    images, labels = load_digits(return_X_y=True)
    photos = pd.DataFrame({"photo": list(images), "digit": labels}).sample(frac=1, random_state=1)
    reference, incoming = photos[:1000], photos[1000:]
    scores = [
        f1(
            sg.measure_support(
                reference[reference.digit != new], incoming, ignore="digit"
            ).unsupported,
            (incoming.digit == new).to_numpy(),
        )
        for new in range(10)
    ]
    assert np.median(scores) > 0.6


@pytest.mark.parametrize("name", ["pivot", "qualify"])
def test_a_rule_runs_in_duckdb(name):
    duckdb = pytest.importorskip("duckdb")
    reference, incoming, _ = holed(500, 0, HOLES["tail"][0])
    reference, incoming = (side.rename(columns={"age": name}) for side in (reference, incoming))
    support = sg.measure_support(reference, incoming)
    selected = duckdb.from_df(incoming[[name]]).filter(support.regions[0].rule).fetchall()
    assert len(selected) == support.unsupported.sum() > 0


def test_every_keyword_of_duckdb_can_name_a_column():
    duckdb = pytest.importorskip("duckdb")
    words = [
        word for (word,) in duckdb.sql("SELECT keyword_name FROM duckdb_keywords()").fetchall()
    ]
    columns = ", ".join(f'2 AS "{word}"' for word in words)
    rule = " AND ".join(f"{STANDARD.identifier(word)} = 2" for word in words)
    assert duckdb.sql(f"SELECT count(*) FROM (SELECT {columns}) WHERE {rule}").fetchall() == [(1,)]


def test_a_sliver_between_reference_rows_needs_more_evidence_than_a_wide_gap():
    def search(gap):
        values = np.array([0, 50 - gap, 49.999, 50.001, 50 + gap, 100], dtype=np.float32)
        counts = np.array([[9, 9, 0, 0, 9, 9], [9, 9, 5, 5, 9, 9]], dtype=np.int32)
        return ValueCounts(0, values, *counts, 0, 0).best_interval(price=30).search

    assert search(0.05) > search(10) + 3 and search(10) == search(20)
